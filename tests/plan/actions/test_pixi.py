"""The script for setup-pixi, run by bash with a pixi that needs its table of names."""

import json
import os
import subprocess
import sys

import pytest

from pytest_cireplay.model.ci import Step
from pytest_cireplay.plan.actions.pixi import setup_pixi

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the script is for a Linux cell")

MANIFEST = '[workspace]\nplatforms = ["osx-arm64", "linux-64"]\n'


@pytest.fixture
def install(tmp_path):
    def install(*, host_answers):
        programs = {"pixi": "grep -q conda-pypi-map pixi.toml", "curl": "true" if host_answers else "false"}
        for name, command in programs.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{command}\n")
            (tmp_path / name).chmod(0o755)
        (tmp_path / "pixi.toml").write_text(MANIFEST)
        env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CIREPLAY_EXCHANGE": str(tmp_path)}
        script = setup_pixi(Step(title="")).script
        return subprocess.run(["bash", "-e", "-c", script], cwd=tmp_path, env=env).returncode

    return install


def test_unreachable_name_table_is_skipped_with_a_difference(install, tmp_path):
    assert install(host_answers=False) == 0
    assert "osx-arm64" not in (tmp_path / "pixi.toml").read_text()
    assert json.loads((tmp_path / "events").read_text())["name"] == "pixi's table of names"


def test_other_failures_are_not_retried(install, tmp_path):
    assert install(host_answers=True) == 1
    assert (tmp_path / "pixi.toml").read_text() == MANIFEST
