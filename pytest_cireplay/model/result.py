"""Defines the result of replaying a cell."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

from pytest_cireplay.model.ci import Cell, Failure
from pytest_cireplay.model.plan import Backend, Difference, PlannedStep


class Outcome(StrEnum):
    """How a cell, or a test inside it, ended here."""

    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"  # the cell cannot be built, or the test's set-up or teardown failed
    SKIPPED = "skipped"


class Verdict(StrEnum):
    """How a cell's outcome here compares with its outcome in CI."""

    REPRODUCED = "reproduced"  # it fails here as it did in CI
    DIFFERENT = "different"  # it fails in both, in different ways
    NOT_REPRODUCED = "not-reproduced"  # it failed in CI and passes here
    CONFIRMED = "confirmed"  # it passes in both
    NEW_FAILURE = "new-failure"  # it passed in CI and fails here
    INCONCLUSIVE = "inconclusive"  # this run differs too much from CI's to compare them


class FailureKind(StrEnum):
    """A failure of a cell that no test's own result describes."""

    TIMEOUT = "timeout"
    CRASH = "crash"
    NO_TESTS = "no-tests"
    EXIT_CODE = "exit-code"  # a step failed, although none of its tests did
    UNREACHABLE = "unreachable"  # a package index did not answer


@dataclass(frozen=True, kw_only=True)
class InnerTest:
    """A test inside a cell. A script or another command counts as one, named by its command line."""

    id: str
    outcome: Outcome
    message: str | None = None  # "ExceptionType: text"
    traceback: str | None = None
    seconds: float = 0.0
    counts_for_verdict: bool = True  # False: CI did not run it

    @property
    def failed(self) -> bool:
        """Return whether the test failed, including in its set-up or teardown."""
        return self.outcome in (Outcome.FAILED, Outcome.ERROR)


@dataclass(frozen=True, kw_only=True)
class Result:
    """The result of replaying one cell."""

    cell: Cell
    outcome: Outcome
    backend: Backend
    reason: str | None = None  # the counts of its tests, or why it failed or was skipped
    failure_kind: FailureKind | None = None
    verdict: Verdict | None = None
    fixed: bool | None = None  # it fails at CI's commit and passes here; False: it passes there too
    proof: str | None = None  # a sentence that explains `fixed`, with what to do next
    caveats: tuple[str, ...] = ()  # why a pass proves less than a pass in CI
    python: str | None = None  # read from the environment that ran, like `packages`
    packages: Mapping[str, str] = field(default_factory=dict)
    dependency_info: Mapping[str, Any] = field(default_factory=dict)  # the packages' requirements, on request
    seconds: float = 0.0
    shares_layers: bool = False  # another run on the same machine can mount these set-up layers
    tests: tuple[InnerTest, ...] = ()
    differences: tuple[Difference, ...] = ()
    steps: tuple[str, ...] = ()  # the titles of CI's steps that ran here
    evaluated_steps: tuple[PlannedStep, ...] = ()  # with every expression evaluated, for an export
    omitted_steps: tuple[str, ...] = ()  # the steps that did not run, and may affect the result
    excused_steps: tuple[str, ...] = ()  # set-up steps that fail at CI's commit too, and were ignored
    # The title of a set-up step that passed only in CI. A control run decides whether to excuse it.
    suspect_step: str | None = None
    problem: str | None = None  # how the failed step ended, if no failed test explains it
    failed_step: str | None = None  # the title of the step that failed
    output: str = ""  # the lines that explain a crash, a timeout or a failed install or command
    failure: Failure | None = None  # parsed from that step's output, as CI's logs are
    gpu: str | None = None  # the device that it was given
    worker: str | None = None  # the xdist worker that ran it
    environment_age: float | None = None  # in seconds, if a cached environment was reused
    packages_as_of: datetime | None = None  # the upload time limit for the packages of a job without a date

    @property
    def failed(self) -> bool:
        """Return whether the cell failed or could not be built."""
        return self.outcome in (Outcome.FAILED, Outcome.ERROR)

    @property
    def failed_tests(self) -> list[InnerTest]:
        """Return the tests that failed, in the order in which they ran."""
        return [test for test in self.tests if test.failed]

    def list_changed_packages(self, other: Result) -> list[str]:
        """Return the names of the packages that both Results have, but in different versions."""
        return [
            name for name, version in self.packages.items() if other.packages.get(name, version) != version
        ]
