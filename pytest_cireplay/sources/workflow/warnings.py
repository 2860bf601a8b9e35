"""Collects the warnings about one workflow, deduplicated across cells."""

from collections.abc import Iterable

from pytest_cireplay.expressions.values import Assumed, Unknown, to_text
from pytest_cireplay.model.ci import SourceWarning, WarningReason
from pytest_cireplay.sources.yaml_documents import Yaml
from pytest_cireplay.text import to_one_line

_MAX_LISTED_NAMES = 4
_UNKNOWN_VALUES_NOTE = (
    "a condition that only a run can decide counts as true, and a script goes without such a value. "
    "Pass the run's log too for their values."
)


class Warnings:
    """Collects warnings by the labels of their jobs.

    A label is a job's key prefixed with the keys of its callers, such as "build / wheel".
    Each `dict[str, None]` serves as a set that keeps its order.
    """

    def __init__(self, source: str) -> None:
        self._source = source
        self._jobs_by_message: dict[tuple[str, WarningReason], dict[str, None]] = {}
        self._uncertain_by_job: dict[str, dict[str, None]] = {}
        self._jobs_with_unknowns: dict[str, None] = {}

    def add(self, job: str, message: str, reason: WarningReason = WarningReason.JOB) -> None:
        """Record a message about a job."""
        self._jobs_by_message.setdefault((message, reason), {})[job] = None

    def add_uncertain(self, job: str, values: Iterable[Unknown | Assumed]) -> None:
        """Record the `values` that `job` uses and that are known only at run time."""
        for value in values:
            description = value.name
            if isinstance(value, Assumed):
                description += f" (taken as {to_one_line(to_text(value.value), 24)!r})"
            else:
                self._jobs_with_unknowns[job] = None
            self._uncertain_by_job.setdefault(job, {})[description] = None

    def list_warnings(self) -> list[SourceWarning]:
        """Return the warnings. A warning about a called job is attributed to its top-level caller's key."""
        jobs_by_message = {key: list(jobs) for key, jobs in self._jobs_by_message.items()}
        for job, values in self._uncertain_by_job.items():
            key = (f"only a run gives {_format_names(values)}.", WarningReason.JOB)
            jobs_by_message.setdefault(key, []).append(job)

        warnings = []
        for (message, reason), jobs in jobs_by_message.items():
            noun = "job" if len(jobs) == 1 else "jobs"
            warnings.append(
                self._build_warning(f"{noun} {_format_names(map(repr, jobs))}: {message}", reason, jobs)
            )
        if self._jobs_with_unknowns:
            warnings.append(
                self._build_warning(_UNKNOWN_VALUES_NOTE, WarningReason.JOB, self._jobs_with_unknowns)
            )
        return warnings

    def _build_warning(self, line: str, reason: WarningReason, labels: Iterable[str]) -> SourceWarning:
        job_keys = frozenset(label.partition(" / ")[0] for label in labels)
        return SourceWarning(f"{self._source}: {to_one_line(line, 1000)}", reason, job_keys)


def _format_names(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - _MAX_LISTED_NAMES} more" if len(listed) > _MAX_LISTED_NAMES else ""
    return ", ".join(listed[:_MAX_LISTED_NAMES]) + more


def build_lost_zero_warnings(document: Yaml, source: str) -> list[str]:
    """Return a warning for each unquoted version that loses a trailing zero, as 3.10 becomes 3.1."""
    line_numbers: dict[tuple[str, str], dict[str, None]] = {}
    for zero in document.lost_zeros:
        misreading = (zero.written, to_text(zero.value))
        line_numbers.setdefault(misreading, {})[str(zero.line)] = None
    return [
        f"{source}, line {_format_names(lines)}: GitHub reads the unquoted {written} as {parsed}, "
        f'and so does this replay. {written} was probably meant: write "{written}".'
        for (written, parsed), lines in line_numbers.items()
    ]
