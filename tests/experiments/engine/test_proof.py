"""Proofs for a job with no date, whose installs may differ. test_command.py covers real installs."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from support.simulated import JOB_START_TIME

from pytest_cireplay.experiments.engine.proof import prove_difference
from pytest_cireplay.experiments.engine.symptom import FailingTest
from pytest_cireplay.experiments.engine.variants import Experiments, Variant
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import InnerTest, Result

TEST = "test_it.py::test_it"
HINT = "A new release may have changed the result: the runs had dial 1 and 2."


def run_proof(fails, *, first_versions, as_of=None):
    """Return whether two commits are proven to differ, the hints, and the number of reinstalls."""

    def simulate_run(plan):
        is_new = plan.conditions.reinstalls
        version = "2" if is_new else first_versions[plan.commit]
        outcome = "failed" if fails(plan.commit, version) else "passed"
        tests = (InnerTest(id=TEST, outcome=outcome, message="KeyError"),)
        packages = {"dial": version, "widget": plan.commit}
        return Result(cell=plan.cell, backend="venv", outcome=outcome, tests=tests, packages=packages)

    runner = SimpleNamespace(run=lambda runs: [simulate_run(run.plan) for run in runs], report_progress=print)
    experiments = Experiments(
        runner, FailingTest(test=InnerTest(id=TEST, outcome="failed", message="KeyError"))
    )
    plan = ReplayPlan(cell=Cell(id="test"), python="3.12", project_name="widget", as_of=as_of)
    bad, good = (Variant(commit, replace(plan, commit=commit)) for commit in ("bad", "good"))
    is_proven = prove_difference(experiments, bad, good) is not None
    return is_proven, experiments.hints, sum("installed again" in run.change for run in experiments.log)


def test_fixing_release_is_not_attributed_to_commit():
    outcome = run_proof(lambda commit, version: version == "1", first_versions={"bad": "1", "good": "2"})
    assert outcome == (False, [HINT], 2)


def test_breaking_release_is_not_attributed_to_commit():
    is_proven, _, _ = run_proof(
        lambda commit, version: version == "2", first_versions={"bad": "2", "good": "1"}
    )
    assert not is_proven


@pytest.mark.parametrize(
    ("good_version", "as_of", "installs"), [("2", None, 2), ("1", None, 0), ("2", JOB_START_TIME, 0)]
)
def test_real_difference_is_proven_and_reinstalls_only_for_undated_version_changes(
    good_version, as_of, installs
):
    versions = {"bad": "1", "good": good_version}
    outcome = run_proof(lambda commit, version: commit == "bad", first_versions=versions, as_of=as_of)
    assert outcome == (True, [], installs)
