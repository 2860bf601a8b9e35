"""Defines a group of failed jobs before the groups are sorted and completed."""

from dataclasses import dataclass

from pytest_cireplay.model.triage import FailedJob, GroupKind


@dataclass(eq=False)
class DraftGroup:
    """The fields of a `Group` that are known as soon as its jobs are chosen."""

    kind: GroupKind
    summary: str
    rule: str
    failures: list[FailedJob]
    follows: DraftGroup | None = None
    replayable: bool = True  # False if replaying these jobs would not show a failure of their own
