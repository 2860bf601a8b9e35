"""Runs a plan after the jobs that it needs, and gives the result its verdict."""

from dataclasses import replace
from functools import partial

from pytest_cireplay.diagnose.verdict import compute_verdict
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import FailureKind, Outcome, Result, Verdict
from pytest_cireplay.replay.needs import run_after_needs
from pytest_cireplay.replay.setup_control import run_with_setup_control
from pytest_cireplay.run.context import Context


def run_once(plan: ReplayPlan, context: Context, *, narrowed: bool = False) -> Result:
    """Run `plan` with its own selection of tests, and compare the result with CI's."""
    result = run_after_needs(plan, context, partial(run_with_setup_control, context=context))
    verdict = compute_verdict(result, narrowed=narrowed)
    if result.failure_kind == FailureKind.UNREACHABLE and verdict != Verdict.REPRODUCED:
        result = replace(result, outcome=Outcome.ERROR)  # The index failed, and not the project.
    return replace(result, verdict=verdict)
