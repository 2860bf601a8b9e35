"""Reports the differences from CI that are known only after a cell's steps have run."""

from collections.abc import Collection, Iterator, Sequence

from pytest_cireplay.model.plan import Difference, DifferenceReason, ReplayPlan
from pytest_cireplay.run.steps.outcome import StepOutcome, format_step_label

_MAX_UNTRACKED_FILES = 20


def report_unfiltered_steps(plan: ReplayPlan, outcomes: Sequence[StepOutcome]) -> Iterator[Difference]:
    """Yield a Difference for each test step that ran in full, although the user selected tests."""
    if not plan.selection.excludes_tests or any(outcome.events.has_session for outcome in outcomes):
        return
    why = "it started no pytest or unittest that the probe can observe, so the selection was not applied"
    for outcome in outcomes:
        if outcome.step.runs_tests and not (outcome.failed or outcome.step.is_generated):
            yield Difference(aspect="step", name="selection", local=format_step_label(outcome.step), why=why)


def report_untracked_files(read_files: Collection[str]) -> Iterator[Difference]:
    """Yield a Difference for each untracked file in `read_files`, which CI cannot have had."""
    names = sorted(read_files)
    why = "the cell read it, and git does not track it. Commit it, if CI needs it"
    for name in names[:_MAX_UNTRACKED_FILES]:
        yield Difference(
            aspect="commit",
            name=name,
            ci="absent",
            local="untracked",
            why=why,
            reason=DifferenceReason.UNTRACKED_FILE,
        )
    if remaining := names[_MAX_UNTRACKED_FILES:]:
        name = f"{len(remaining)} more files"
        yield Difference(aspect="commit", name=name, ci="absent", local=", ".join(remaining), why=why)
