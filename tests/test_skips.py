"""In CI, only a test that needs a GPU may skip."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS_DIRECTORY = Path(__file__).parent
SKIPPING_TESTS = """
import pytest
def test_in_body(): pytest.skip("reason")
@pytest.mark.skipif(True, reason="reason")
def test_by_marker(): pass
@pytest.mark.gpu
def test_gpu(): pytest.skip("reason")
"""


@pytest.mark.parametrize(
    ("value", "expected"), [("", "4 skipped in"), ("1", "1 failed, 1 skipped, 2 errors in")]
)
def test_fail_on_skip_exempts_only_gpu_tests(tmp_path, value, expected):
    shutil.copy(TESTS_DIRECTORY / "conftest.py", tmp_path)
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers =\n  gpu\n  fast")
    (tmp_path / "test_a.py").write_text(SKIPPING_TESTS)
    (tmp_path / "test_b.py").write_text("import pytest\npytest.importorskip('absent')")
    env = os.environ | {"CIREPLAY_TEST_FAIL_ON_SKIP": value, "PYTHONPATH": str(TESTS_DIRECTORY)}
    argv = [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors"]
    output = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    assert expected in output.splitlines()[-1], output
