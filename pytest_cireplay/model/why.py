"""The inputs and results of `cireplay why`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum

from pytest_cireplay.model.bisect import Status
from pytest_cireplay.model.ci import Cell, Package
from pytest_cireplay.model.conditions import User
from pytest_cireplay.model.plan import ReplayPlan


@dataclass(frozen=True)
class CauseKind:
    """A kind of cause. Each is defined in the module that detects it."""

    name: str  # the value in the JSON output
    headline: str  # follows "fails because of"; `{name}` is replaced by the Factor's name


# These two need no detector: they are reported if no cause is proven.
FLAKY = CauseKind("flaky", "chance")
UNKNOWN = CauseKind("unknown", "")


class StopReason(Enum):
    """Why a search ended early."""

    BUDGET = "budget"
    INTERRUPT = "interrupt"


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """One run of the cell, with the change that was made to it."""

    change: str
    status: Status


@dataclass(frozen=True, kw_only=True)
class Commit:
    """A commit of the project. The uncommitted edits count as one, whose id is empty."""

    id: str
    subject: str
    date: datetime
    parents: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class GreenRun:
    """The known properties of a passing run of the job."""

    commit: str | None = None
    date: datetime | None = None
    pins: tuple[Package, ...] = ()
    python: str | None = None


@dataclass(frozen=True, kw_only=True)
class UserMachine:
    """The properties of the user's machine that a CI runner may lack."""

    now: datetime
    timezone: str | None = None
    user: User | None = None
    python: str | None = None  # the version that runs `cireplay`
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    untracked_files: tuple[str, ...] = ()  # includes staged, uncommitted files
    ignored_files: tuple[str, ...] = ()
    empty_directories: tuple[str, ...] = ()  # each ends in a slash
    is_cell_host: bool = True  # False if the cells run on remote workers


@dataclass(frozen=True, kw_only=True)
class Factor:
    """One condition that a failure requires."""

    kind: CauseKind
    name: str | None = None
    evidence: str  # complete sentences, with the run counts of both variants
    date: datetime | None = None  # the date of the commit or the release
    link: str | None = None  # the URL of the release
    files: tuple[str, ...] = ()  # the files that the commit changed


@dataclass(frozen=True, kw_only=True)
class Cause:
    """Why some tests or a step fail, in one cell and in the cells with the same failure."""

    cells: tuple[Cell, ...]  # the first is the one that was examined
    failures: tuple[str, ...]  # the ids of the tests, or the title of the step
    message: str | None = None  # the message of the first failure
    factors: tuple[Factor, ...]  # more than one only if the failure requires all of them
    ruled_out: tuple[CauseKind, ...] = ()
    untestable: tuple[CauseKind, ...] = ()  # tried, but inconclusive
    runs: tuple[Experiment, ...] = ()
    reproducing_plan: ReplayPlan  # the smallest run that has the failure
    command: str | None = None  # the command line for that run

    @property
    def kind(self) -> CauseKind:
        """Return the kind of the main factor."""
        return self.factors[0].kind


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """The result of `cireplay why`."""

    causes: tuple[Cause, ...]
    stopped: StopReason | None = None
    runs: int = 0
    resumed: int = 0  # runs loaded from an interrupted search

    @property
    def exit_code(self) -> int:
        """Return 0 if every failure has a cause, and else 1."""
        if self.stopped and not self.causes:
            return 1
        return int(any(cause.kind == UNKNOWN for cause in self.causes))
