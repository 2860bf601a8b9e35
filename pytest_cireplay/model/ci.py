"""Defines CI's runs, jobs and steps, as the sources describe them.

An unknown value is None or empty, and never a guess.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, Literal

OS = Literal["linux", "macos", "windows"]
Accelerator = Literal["cpu", "cuda", "rocm", "xpu"]
Conclusion = Literal["success", "failure", "cancelled"]

# The kind of source that a Job was read from. "sibling" represents a cell of a build-matrix whose own log is
# not available. It has only what all jobs of the matrix share: inputs, repository, commit and start.
Evidence = Literal["log", "workflow", "drci", "page", "api", "sibling"]


@dataclass(frozen=True, kw_only=True)
class Step:
    """A step that ran (in a log) or would run (in a workflow), with `${{ }}` already expanded."""

    title: str  # a workflow's `name`, or else "Run <first line>", which is what a log shows
    script: str | None = None  # of a `run` step
    shell: str | None = None  # the whole template, such as "bash -e {0}"
    uses: str | None = None  # of an action step, such as "actions/setup-python@v5"
    inputs: Mapping[str, str] = field(default_factory=dict)  # its `with`
    env: Mapping[str, str] = field(default_factory=dict)
    working_directory: str | None = None  # relative to the project's checkout
    failed: bool = False  # this step failed the job
    may_fail: bool = False  # continue-on-error, or it failed and the job went on
    background: bool = False  # the job goes on while it runs
    restored_cache: str | None = None  # the key of the cache that a log shows it restoring

    # Only the steps in `Job.deferred_steps` have the next fields. Each may contain expressions.
    id: str | None = None
    condition: str | None = None  # its `if`
    open_condition: str | None = None  # its `if` without assumed values, if it has any
    continue_on_error: str | None = None
    timeout_minutes: str | None = None
    waits_for: tuple[str, ...] = ()  # the ids of background steps; "*" is all of them
    cancels: bool = False  # it cancels the steps in `waits_for`, instead of waiting for them


@dataclass(frozen=True, kw_only=True)
class Package:
    """A distribution in the environment that ran the tests."""

    name: str  # normalised
    version: str
    # "local" is a directory or sdist on the runner; "artifact" is a wheel file on the runner.
    origin: Literal["index", "git", "url", "local", "artifact", "conda"] = "index"
    url: str | None = None  # "git+https://host/repo@<commit>", or where the wheel was downloaded from
    index: str | None = None  # the index that served it, unless that was the default index


@dataclass(frozen=True, kw_only=True)
class FailedTest:
    """A test that failed in CI."""

    id: str  # pytest's node id; a file's path for a collection error
    message: str | None = None  # "ExceptionType: text" or "assert ...", as complete as in the log


@dataclass(frozen=True, kw_only=True)
class Service:
    """A service container of a job."""

    name: str
    image: str
    env: Mapping[str, str] = field(default_factory=dict)
    ports: Mapping[str, str] = field(default_factory=dict)  # maps the container's ports to the runner's
    health_command: str | None = None
    entrypoint: str | None = None
    command: str | None = None


@dataclass(frozen=True, kw_only=True)
class Failure:
    """How a step failed, according to its output."""

    cause: str | None = None  # the line that states why
    exit_code: int | None = None
    findings: tuple[str, ...] = ()  # of a linter or a type checker, without their line numbers
    unittests: tuple[str, ...] = ()  # the failed unittest tests, as "module.Class.test"
    last_lines: tuple[str, ...] = ()  # its last lines
    was_killed: bool = False  # by the runner, a time limit or a lack of memory


@dataclass(frozen=True, kw_only=True)
class WorkflowOrigin:
    """How a workflow file was read, so that another revision of it can be read in the same way."""

    path: str  # absolute
    event: str
    repository_name: str  # as in the path of the runner's workspace


@dataclass(frozen=True, kw_only=True)
class Job:
    """One job of a run."""

    evidence: Evidence
    source: str  # the file or URL that it was read from, as the user named it
    name: str | None = None
    cell: str | None = None  # the id of its cell
    workflow: str | None = None  # the workflow's name
    url: str | None = None
    conclusion: Conclusion | None = None
    classification: str | None = None  # Dr. CI's category, such as "BROKEN_TRUNK"

    repository: str | None = None
    commit: str | None = None
    ref: str | None = None  # as `github.ref` has it
    parents: tuple[str, ...] = ()  # of a pull request's merge commit: head, then base
    started: datetime | None = None  # in UTC
    finished: datetime | None = None
    workspace: str | None = None  # where the project was checked out, on the runner or in its container

    os: OS | None = None
    arch: str | None = None  # "x86_64" or "aarch64"
    runner: str | None = None  # its label or type, such as "ubuntu-latest" or "linux.2xlarge"
    runner_image: str | None = None  # such as "ubuntu-24.04 20250623.1"
    gpu: bool = False  # the source shows that the job had a GPU
    python: str | None = None
    image: str | None = None
    image_digest: str | None = None
    image_template: str | None = None  # a workflow's `container`, if only a run can evaluate it
    services: tuple[str, ...] = ()  # the images of service containers
    service_settings: tuple[Service, ...] = ()  # empty if the source does not show them

    uses: str | None = None  # the reusable workflow that it ran
    inputs: Mapping[str, str] = field(default_factory=dict)  # that workflow's inputs
    actions: Mapping[str, str] = field(default_factory=dict)  # maps "owner/name@ref" to its commit
    # The local directory of each fetched composite action.
    fetched_actions: Mapping[str, str] = field(default_factory=dict)
    # Each "owner/name@ref" that has not been fetched, and may define steps or jobs of this job.
    unfetched_references: tuple[str, ...] = ()
    other_repositories: tuple[str, ...] = ()  # the repositories that it checks out, except the project
    steps: tuple[Step, ...] = ()
    # All of a workflow's steps that may run. Expressions that only a run can evaluate remain as `${{ }}`.
    deferred_steps: tuple[Step, ...] = ()
    # The expressions in `deferred_steps` that depend on the event, each with the value to use unless a log
    # shows the real one.
    assumptions: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)  # the container's, the workflow's and the job's
    # The variables of `env` that contain such expressions.
    env_templates: Mapping[str, str] = field(default_factory=dict)
    origin: WorkflowOrigin | None = None
    # The job as the tree under test defines it, and as CI's commit defines it.
    definition: Cell | None = field(default=None, repr=False)
    ci_definition: Cell | None = field(default=None, repr=False)
    # The label and matrix values of each cell in the job's workflow, to detect cells that an edit added.
    workflow_cells: tuple[tuple[str | None, Mapping[str, Any]], ...] = field(
        default=(), compare=False, repr=False
    )
    definition_problem: str | None = None  # why `definition` may not be this job in the tree's workflows
    is_removed: bool = False  # an edit has taken the cell out of its workflow
    workflow_error: str | None = None  # an edit has made the job's workflow invalid
    timeout_minutes: float | None = None
    label: str | None = None  # its key in the workflow, after those of its callers: "build / wheel"
    outputs: Mapping[str, str] = field(default_factory=dict)  # with `${{ }}`, like `deferred_steps`
    needs: tuple[str, ...] = ()  # the labels of its direct and indirect `needs`
    awaited_labels: tuple[str, ...] = ()  # the jobs that must run to provide outputs that it uses
    packages: Mapping[str, Package] = field(default_factory=dict)
    test_command: str | None = None
    test_directory: str | None = None  # pytest's rootdir, relative to the checkout

    failed_step: str | None = None  # the title of the step that failed the job
    failed_tests: tuple[FailedTest, ...] = ()
    ignores_test_failures: bool = False  # `failed_tests` come from a step that passed
    ran_no_tests: bool = False  # it started a test runner, and no test passed or failed
    cause: str | None = None  # the log line that states why it failed
    traceback: str | None = None  # a bounded excerpt around the cause
    failure: Failure | None = None  # of the step that failed, or that ran out of time
    # The seeds that the log prints, and xdist's number of "workers".
    seeds: Mapping[str, str] = field(default_factory=dict)
    # The same log, read as if its failed step had continue-on-error.
    if_tolerated: Job | None = field(default=None, compare=False, repr=False)
    captured_lines: tuple[str, ...] = ()  # the error lines that Dr. CI or a run page shows

    @property
    def duration(self) -> timedelta | None:
        """Return how long the job ran, if the sources show both its start and its end."""
        if self.started is None or self.finished is None:
            return None
        return self.finished - self.started


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One combination of a matrix's values, or a job without a matrix."""

    id: str
    values: Mapping[str, Any] = field(default_factory=dict)  # as written
    python: str | None = None  # "3.10", "3.13t", "3.10.11", "3.14.0t", "pypy3.10"
    os: OS | None = None
    arch: str | None = None
    accelerator: Accelerator | None = None
    accelerator_version: str | None = None
    needs_gpu: bool = False  # determined by its runner, and not by what it builds
    image: str | None = None  # only an image that CI really uses
    outcome: Conclusion | None = None
    job: str | None = None  # the workflow job's key
    ci: Job | None = None  # the job that ran, or would run, this cell

    @property
    def accelerator_label(self) -> str:
        """Return the accelerator with its version, such as "cuda 12.6", or "" if neither is known."""
        return " ".join(filter(None, (self.accelerator, self.accelerator_version)))

    def has_failed_in(self, step: str | None) -> bool:
        """Return whether CI failed in the step with the title `step`."""
        return bool(step and self.ci and self.ci.failed_step == step)


class WarningReason(StrEnum):
    """The scope and cause of a SourceWarning."""

    SOURCE = "source"  # it concerns a whole source, or the settings
    JOB = "job"
    DYNAMIC_MATRIX = "dynamic-matrix"  # only a run gives the matrix of the job


@dataclass(frozen=True)
class SourceWarning:
    """A problem that does not prevent reading a source."""

    message: str
    reason: WarningReason = WarningReason.SOURCE
    job_keys: frozenset[str] = frozenset()  # the keys of the workflow jobs that it concerns


@dataclass(frozen=True, kw_only=True)
class Run:
    """The merged contents of all sources."""

    cells: tuple[Cell, ...] = ()
    jobs: tuple[Job, ...] = ()
    pending: tuple[Job, ...] = ()  # jobs whose cells are unknown until the jobs that they await have run
    warnings: tuple[SourceWarning, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ResolvedReferences:
    """The repositories and job outputs that workflows refer to, as far as they are resolved."""

    directories: Mapping[str, str] = field(default_factory=dict)  # keyed by fetched "owner/name@ref"
    outputs: Mapping[tuple[str, str], Mapping[str, str]] = field(default_factory=dict)  # by source and label
