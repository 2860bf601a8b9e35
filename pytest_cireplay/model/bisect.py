"""The inputs and results of a bisection.

A bisection compares two replays of a job, its sides: the good side passes, and the bad side fails.
"""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum

from pytest_cireplay.model.plan import Difference


class Status(Enum):
    """The outcome of one run with respect to the failure being searched for."""

    FAILED = "failed"
    PASSED = "passed"
    ABSENT = "absent"  # the test does not exist, as at a commit before it was added
    UNTESTABLE = "untestable"  # the cell cannot be built, or the test is skipped or fails in another way


class ChangeKind(Enum):
    """The kind of difference between two sides that causes the failure."""

    PACKAGE = "package"
    PYTHON = "python"
    CODE = "code"
    IMAGE = "image"
    JOB = "job"  # its commands, its variables, or the tools that build its packages


@dataclass(frozen=True, kw_only=True)
class JobIndexes:
    """Where a job looks for packages, besides the user's own indexes."""

    extra: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Release:
    """A version on an index."""

    version: str
    date: datetime | None = None  # the upload time of its first file, if the index provides it
    usable: bool = True  # it has a file that is not yanked and supports the cell's Python


@dataclass(frozen=True, kw_only=True)
class Culprit:
    """A package whose change breaks tests."""

    package: str
    last_good: Release | None  # None: it was added
    first_bad: Release | None  # None: it was removed
    untestable: tuple[str, ...] = ()  # the versions between these two, any of which may be the first bad one
    moves_with: tuple[str, ...] = ()  # packages that had to change for this one to change
    required_by: tuple[str, ...] = ()
    constraint: str | None = None  # the requirement line that avoids it; None: it was added
    failures: tuple[str, ...] = ()  # the tests that it breaks
    together_with: tuple[str, ...] = ()  # the other culprits that the failure also requires


@dataclass(frozen=True, kw_only=True)
class BisectResult:
    """The result of `cireplay bisect`."""

    cause: ChangeKind | None = None  # None: the search could not start or finish
    message: str | None = None  # an explanation, if `culprits` is not enough
    culprits: tuple[Culprit, ...] = ()
    verified: bool | None = None  # whether the bad side passes with the culprits reverted
    failure: str | None = None  # the first failure of the bad side
    command: str | None = None  # the `git bisect` command to run next, where the cause is CODE
    output: str = ""  # the output of the side that stopped the search
    differences: tuple[Difference, ...] = ()  # between that side and CI
    runs: int = 0  # how often the tests ran
    resumed: int = 0  # runs loaded from an interrupted search
