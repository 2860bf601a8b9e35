"""Runs a plan again if a checkpoint may have changed its result."""

from dataclasses import replace

from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import Result
from pytest_cireplay.run.cell import run_plan
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.steps.launch import RelaunchInconclusiveError


def run_with_retries(plan: ReplayPlan, context: Context, excusable_steps: frozenset[str]) -> Result:
    """Return the first result of `plan` that does not depend on a checkpoint."""
    while True:
        try:
            result = run_plan(plan, context, excusable_steps)
        except RelaunchInconclusiveError:
            continue  # The run has dropped its checkpoint at the start of pytest.
        if not (plan.uses_checkpoints and _has_failed_on_overlay_rename(result)):
            return result
        plan = replace(plan, uses_checkpoints=False)


def _has_failed_on_overlay_rename(result: Result) -> bool:
    """Return whether the run failed with EXDEV, as renaming a directory of a lower layer does."""
    if not (result.shares_layers and result.failed):
        return False
    texts = [result.output, *(test.message or "" for test in result.tests)]
    return any("cross-device link" in text.lower() for text in texts)
