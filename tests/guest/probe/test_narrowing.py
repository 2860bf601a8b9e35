"""A selection reaches every pytest and unittest that the job starts."""

import os
import shutil

import pytest
from support.logs import Step, build_job_log
from support.project import PYTHON

pytestmark = pytest.mark.sandbox

UNITTEST = """
    import unittest
    class Case(unittest.TestCase):
        def test_good(self): pass
        def test_bad(self): self.assertEqual(1, 2)
"""
NESTING = """
    import subprocess, sys
    def test_outer(tmp_path):
        (tmp_path / "test_inner.py").write_text("def test_inner(): 1/0")
        assert subprocess.call([sys.executable, "-m", "pytest"], cwd=tmp_path, env={}) == 1
"""


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_unittest_behind_make_is_reported_and_narrowed(project):
    project.write(
        {"tests/__init__.py": "", "tests/test_a.py": UNITTEST, "tests/test_b.py": UNITTEST}
    ).workflow("make test")
    (project.root / "Makefile").write_text("test:\n\tPYTHONPATH=. python -m unittest\n")
    assert list(project.run().tests.values()) == ["failed", "passed"] * 2
    assert project.run("tests/test_b.py::Case::test_good").tests == {
        "tests/test_b.py::Case::test_good": "passed"
    }
    by_name = project.run("-k", "test_a and not bad")
    assert (by_name.code, by_name.tests) == (0, {"tests/test_a.py::Case::test_good": "passed"})


@pytest.mark.slow
def test_a_limit_on_coverage_and_a_tests_own_pytest_are_left_alone(project):
    files = {
        "lib.py": "def unused():\n    return 1",
        "unit/test_a.py": NESTING,
        "other/test_b.py": "def test_b(): pass",
    }
    project.write(files).workflow(
        "pip install pytest coverage",
        "coverage run --source . -m pytest unit",
        "coverage report --fail-under 100",
    )
    whole = project.run()
    assert (whole.cell["outcome"], whole.cell["failed_step"]) == (
        "failed",
        "Run coverage report --fail-under 100",
    )
    narrowed = project.run("unit/test_a.py")
    assert (narrowed.code, narrowed.tests) == (0, {"unit/test_a.py::test_outer": "passed"})
    beyond = project.run("other/test_b.py")
    assert (beyond.tests, beyond.differences("step")[0]["name"]) == (
        {"other/test_b.py::test_b": "passed"},
        "selection",
    )


def test_more_failed_tests_than_one_argument_can_hold_are_selected(project):
    function = "test_" + "long" * 75
    names = [f"test_many.py::{function}[{number}]" for number in range(1_000)]
    test = f"""
        import pytest
        @pytest.mark.parametrize("number", range(1_001))
        def {function}(number): pytest.fail("no", pytrace=False)
    """
    summary = [
        "=== short test summary info ===",
        *(f"FAILED {name} - Failed: no" for name in names),
        "=== 1000 failed in 9s ===",
    ]
    steps = (Step("pip install pytest"), Step("pytest -q --tb=no", "\n".join(summary), failed=True))
    ran = project.write({"test_many.py": test, "job.log": build_job_log(*steps, python=PYTHON)}).run(
        "--failed", source="job.log"
    )
    assert (ran.cell["verdict"], list(ran.tests)) == ("reproduced", names)


def test_named_tests_get_no_more_workers_than_there_are_cores(project):
    cores = max(os.cpu_count(), 2)
    test = f"import os\ndef test_it(): assert os.environ['PYTEST_XDIST_WORKER_COUNT'] == '{cores}'"
    project.write({"test_it.py": test}).workflow("pip install pytest-xdist", f"pytest -n {cores + 20}")
    ran = project.run("test_it.py")
    assert (ran.code, ran.differences("step")[0]["ci"]) == (0, str(cores + 20))
