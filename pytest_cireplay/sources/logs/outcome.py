"""Decides how a job ended, and which step failed it. A log states neither."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from pytest_cireplay.model.ci import Conclusion, FailedTest, Failure, Step
from pytest_cireplay.sources.logs.containers import Container
from pytest_cireplay.sources.logs.environments import Environment
from pytest_cireplay.sources.logs.pytest_report import PytestSession

_CANCELLED = (
    r"The operation was cancell?ed|A task was cancell?ed|The job .{0,200}exceeded the maximum|Canceling since"
    r"|\[\w+\] Step cancelled"
)
_RUNNER_ERROR = (
    r"Process completed with exit code|Unable to process file command|Invalid format "
    r"|The action .{0,300}has timed out|The runner has received a shutdown|Bash exited with code"
    r"|An error occurred trying to start process|Executing the custom container implementation failed"
)
_NOTICE = r"\s*(?:WARNING|DEPRECATION|\[notice\]|[Ww]arning|$)"
# Actions whose post step runs only if the job succeeds.
_POST_ON_SUCCESS = r"(?:actions/(?:setup-python|cache)|astral-sh/setup-uv)@"
_NO_POST = r"actions/(?:upload-artifact|download-artifact|github-script|cache/\w+)@"


@dataclass(kw_only=True)
class Segment:
    """A section of the log: a step, or what the runner does before, between and after them."""

    step: Step | None = None
    errors: list[str] = field(default_factory=list)  # the error messages that ended the segment
    cancelled: bool = False
    timed_out: bool = False
    tolerated: bool = False  # the runner reported that continue-on-error applied
    installed: bool = False
    ignores_tests: bool = False  # the script ignores test failures, so they are not the cause
    has_empty_unittest: bool = False
    container: Container | None = None  # the container that the script started
    sessions: list[PytestSession] = field(default_factory=list)
    session: PytestSession | None = None  # the first that failed, else the last
    tests: list[FailedTest] = field(default_factory=list)
    environment: Environment | None = None  # a snapshot from the end of the segment
    failure: Failure | None = None
    cause: str | None = None
    traceback: str | None = None

    def record_error(self, message: str) -> None:
        """Record a `##[error]` message, unless it is a warning or script output that a problem matcher
        marked.
        """
        is_script = self.step is not None and self.step.script is not None
        if re.match(_CANCELLED, message):
            self.cancelled = True
            self.timed_out = self.timed_out or "exceeded the maximum" in message
        elif re.match(_RUNNER_ERROR, message) or not (is_script or re.match(_NOTICE, message)):
            del self.errors[1:-8]  # The first and the last few are enough.
            self.errors.append(message[:1000])

    @property
    def conclusion(self) -> Conclusion | None:
        """Return how the segment ended the job, or None if it did not."""
        lost_runner = any(error.startswith("The runner has") for error in self.errors)
        if self.cancelled and not lost_runner:
            return "cancelled"
        return "failure" if self.errors else None


def infer_conclusion(
    segments: Sequence[Segment], post_steps: int, ended: bool
) -> tuple[Conclusion | None, Segment | None]:
    """Return the job's conclusion, and the segment that caused it.

    `ended` is true if the log reaches the job's clean-up. Otherwise the absence of a failure does not imply
    success.
    """
    stopping_indexes = _find_stopping_indexes(segments, post_steps, ended)
    if not stopping_indexes:
        return ("success" if ended else None), None
    # A failure must have been allowed if a later segment installed packages or ran tests. Failures of
    # segments that ran tests still count.
    last_work_index = _find_last_index(
        segments[: stopping_indexes[-1] + 1], lambda segment: segment.installed or segment.sessions
    )
    first = next(index for index in stopping_indexes if index >= last_work_index or segments[index].sessions)
    return segments[first].conclusion, segments[first]


def _find_stopping_indexes(segments: Sequence[Segment], post_steps: int, ended: bool) -> list[int]:
    """Return the indexes of the segments that failed or were cancelled, without allowed failures."""
    stopping_indexes = [
        index for index, segment in enumerate(segments) if segment.conclusion and not segment.tolerated
    ]
    succeeded = _infer_success_from_post_steps(segments, post_steps)
    if succeeded:
        last_step_index = _find_last_index(segments, lambda segment: segment.step)
        return [index for index in stopping_indexes if index > last_step_index or segments[index].cancelled]
    last_test_index = _find_last_index(segments, lambda segment: segment.sessions)
    if ended and succeeded is None and stopping_indexes and stopping_indexes[-1] < last_test_index:
        # Tests are hardly ever run with `if: always()` after another kind of step has failed the job.
        return [index for index in stopping_indexes if segments[index].sessions or segments[index].cancelled]
    return stopping_indexes


def _find_last_index(segments: Sequence[Segment], predicate: Callable[[Segment], object]) -> int:
    return max((index for index, segment in enumerate(segments) if predicate(segment)), default=-1)


def _infer_success_from_post_steps(segments: Sequence[Segment], post_steps: int) -> bool | None:
    """Infer from the number of post steps whether the job succeeded. Return None if it is ambiguous."""
    actions = [segment.step.uses for segment in segments if segment.step and segment.step.uses]
    only_on_success = [action for action in actions if re.match(_POST_ON_SUCCESS, action)]
    checkouts = [action for action in actions if action.startswith("actions/checkout@")]
    if not only_on_success or not checkouts or not post_steps:
        return None
    min_after_success = len(checkouts) + len(only_on_success)
    if post_steps < min_after_success:
        return False
    may_have_post_step = [action for action in actions if not re.match(_NO_POST, action)]
    max_after_failure = len(may_have_post_step) - len(only_on_success)
    return True if post_steps > max_after_failure else None
