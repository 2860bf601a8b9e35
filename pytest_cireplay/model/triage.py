"""The failed jobs of a run, grouped by cause."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from pytest_cireplay.model.ci import Cell, Job

# Dr. CI's classifications for a failure that the pull request did not cause.
UNRELATED_CLASSIFICATIONS = ("BROKEN_TRUNK", "FLAKY", "UNSTABLE")


class GroupKind(StrEnum):
    """The kind of a group of failed jobs, from the most to the least useful."""

    CAUSE = "cause"  # they share a specific error message
    OPAQUE = "opaque"  # they have no specific error message
    CONSEQUENCE = "consequence"  # they failed because another job did
    GATE = "gate"  # they only aggregate the results of other jobs


@dataclass(frozen=True, kw_only=True)
class Axes:
    """The axis values that describe some failed cells."""

    values: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # The number of comparable passed cells, none of which has these values. If it is 0, the failed cells
    # share the values, but the values do not separate them from passed cells.
    excluded_cell_count: int = 0


@dataclass(frozen=True, kw_only=True)
class FailedJob:
    """A job that failed or was cancelled."""

    name: str  # includes the workflow's name, if the run has several workflows
    job: Job
    cell: Cell | None = None
    message: str | None = None  # the most specific error line, without the runner's markers


@dataclass(frozen=True, kw_only=True)
class Replay:
    """The representative cell of a group. It has either a command or an obstacle."""

    cell: Cell
    command: str | None
    obstacle: str | None = None  # a sentence that says why no command here would replay the failure
    missing_resources: str | None = None  # what this machine lacks, if it can run no cell of the group


@dataclass(frozen=True, kw_only=True)
class Group:
    """Jobs that failed for one reason."""

    kind: GroupKind
    summary: str
    rule: str  # why these jobs are one group, of this kind
    failures: tuple[FailedJob, ...]
    messages: Mapping[str, int] = field(default_factory=dict)  # the job count of each distinct message
    classes: Mapping[str, int] = field(default_factory=dict)  # the job count of each Dr. CI classification
    axes: Axes = Axes()
    follows: int | None = None  # the index of the group that these are consequences of
    replay: Replay | None = None
    log_to_get: FailedJob | None = None  # the job whose log would show an opaque group's cause

    @property
    def command(self) -> str | None:
        """Return the command that replays the group's failure, if there is one."""
        return self.replay.command if self.replay else None


@dataclass(frozen=True, kw_only=True)
class Triage:
    """A run's failed jobs in groups, the most useful group first."""

    groups: tuple[Group, ...] = ()
    cells: tuple[Cell, ...] = ()  # all cells of the run, including passed ones
    undecided: tuple[str, ...] = ()  # the jobs whose conclusion is not in the sources

    @property
    def job_count(self) -> int:
        """Return the number of failed jobs."""
        return sum(len(group.failures) for group in self.groups)
