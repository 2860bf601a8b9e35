"""What the user is told when a job that a cell needs does not pass."""

import os
import subprocess
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.ci import Cell, Job
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import Outcome, Result
from pytest_cireplay.model.settings import Indexes
from pytest_cireplay.project import find_project
from pytest_cireplay.replay.needs import get_job_outputs, run_after_needs
from pytest_cireplay.run.context import Context

BUILD = ReplayPlan(cell=Cell(id="build", ci=Job(evidence="workflow", source="ci.yml", label="build")))
HINT = "If a new release broke it, --ci-as-of DATE gives the packages of an earlier day: your commit is of 2024-03-05."


@pytest.fixture
def context(tmp_path, monkeypatch):
    monkeypatch.setenv("CIREPLAY_CACHE_DIR", str(tmp_path / "cache"))
    root = tmp_path / "project"
    subprocess.run(["git", "init", "-q", str(root)], check=True)
    commit = [
        "git",
        "-c",
        "user.name=a",
        "-c",
        "user.email=a@example.org",
        "commit",
        "-q",
        "--allow-empty",
        "-m",
        "first",
    ]
    env = {**os.environ, "GIT_COMMITTER_DATE": "2024-03-05T12:00:00Z"}
    subprocess.run(commit, cwd=root, env=env, check=True)
    with Context(find_project(root), Indexes()) as context:
        yield context


def create_failed_result(script):
    return Result(cell=script.cell, backend=script.backend, outcome=Outcome.FAILED, reason="exit code 1")


@pytest.mark.parametrize(
    ("as_of", "why"),
    [(None, f"exit code 1. {HINT}"), (datetime(2024, 1, 1, tzinfo=UTC), "exit code 1")],
)
def test_failure_with_todays_packages_suggests_as_of(context, as_of, why):
    build = replace(BUILD, as_of=as_of)

    result = run_after_needs(ReplayPlan(cell=Cell(id="test"), needs=(build,)), context, create_failed_result)
    assert result.reason == f"the job build, whose artifact it needs, did not pass: {why}"

    with pytest.raises(SourceError) as raised:
        get_job_outputs(build, context, create_failed_result)
    assert str(raised.value) == f"the job build, whose outputs are needed, did not pass: {why}"
