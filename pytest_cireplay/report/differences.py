"""Orders a cell's Differences by how likely each is to change its result."""

from pytest_cireplay.conventions.pythons import get_minor_version
from pytest_cireplay.model.plan import Difference, DifferenceReason
from pytest_cireplay.model.result import Result, Verdict

_ASPECT_ORDER = ("os", "accelerator", "arch", "python", "image", "commit", "env", "package", "step", "index")


def sort_differences(result: Result) -> list[Difference]:
    """Return the Differences, with those that could matter first."""
    return sorted(
        result.differences,
        key=lambda difference: (not could_matter(difference, result), _ASPECT_ORDER.index(difference.aspect)),
    )


def could_matter(difference: Difference, result: Result) -> bool:
    """Return whether `difference` is likely enough to affect `result` to be shown without -v."""
    job = result.cell.ci
    if difference.aspect == "commit":
        # Testing the working tree instead of CI's commit is the user's intent.
        return job is None or (difference.ci or "") != job.commit
    if difference.aspect == "python":
        return get_minor_version(difference.ci or "") != get_minor_version(difference.local or "")
    if difference.reason == DifferenceReason.STEP_NOT_RUN:
        is_ci_step = job is not None and any(step.title == difference.name for step in job.steps)
        # A CI step that is not in `omitted_steps` is a cache or an upload.
        return difference.name in result.omitted_steps or not is_ci_step
    if difference.reason in (DifferenceReason.UNKNOWN_VERSIONS, DifferenceReason.CACHE_NOT_RESTORED):
        # CI's versions are unknown or came from its cache. That is irrelevant if the result matches CI's.
        return not result.fixed and result.verdict not in (Verdict.REPRODUCED, Verdict.CONFIRMED)
    return True
