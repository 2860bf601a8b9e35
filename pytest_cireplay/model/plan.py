"""Defines ReplayPlan, which has all the data that is needed to show, run or export a cell."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Literal

from pytest_cireplay.model import capabilities
from pytest_cireplay.model.capabilities import Capabilities
from pytest_cireplay.model.ci import Cell, Package, Service, Step
from pytest_cireplay.model.conditions import Conditions
from pytest_cireplay.model.machine import GPU
from pytest_cireplay.model.provision import Provision

HOME = "/home/runner"
BASH = "bash --noprofile --norc -e -o pipefail {0}"


Aspect = Literal["python", "os", "arch", "accelerator", "image", "commit", "index", "package", "step", "env"]


class Backend(StrEnum):
    """What creates a cell's environment. The user chooses it with `--ci-backend`."""

    VENV = "venv"
    DOCKER = "docker"
    TOX = "tox"


class System(StrEnum):
    """What a sandbox has as its root file system. The user chooses it with `--ci-system`."""

    AUTO = "auto"
    IMAGE = "image"
    HOST = "host"


class Isolation(StrEnum):
    """What separates a cell from the user's files and network."""

    SANDBOX = "sandbox"  # bubblewrap
    CONTAINER = "container"
    UNCONFINED = "unconfined"  # nothing: it runs as the user

    @property
    def capabilities(self) -> Capabilities:
        """Return what this kind of isolation can do."""
        return _CAPABILITIES[self]


_CAPABILITIES = {
    Isolation.SANDBOX: capabilities.SANDBOX,
    Isolation.CONTAINER: capabilities.CONTAINER,
    Isolation.UNCONFINED: capabilities.UNCONFINED,
}


class DifferenceReason(StrEnum):
    """The causes of a Difference that code distinguishes. No code parses `Difference.why`."""

    OTHER = "other"
    STEP_NOT_RUN = "step-not-run"
    CACHE_NOT_RESTORED = "cache-not-restored"
    UNTRACKED_FILE = "untracked-file"  # the cell read a file that CI cannot have had
    UNKNOWN_VERSIONS = "unknown-versions"  # the source does not show CI's version of some packages
    NO_UPLOAD_TIMES = "no-upload-times"  # the date does not limit the version of a package
    PROJECT_REPLACED = "project-replaced"  # the working tree is installed instead of a published build
    IMAGE_SUBSTITUTED = "image-substituted"  # the image differs, or may differ, from CI's


@dataclass(frozen=True, kw_only=True)
class Difference:
    """One known way in which the replay differs from CI."""

    aspect: Aspect
    name: str | None = None
    ci: str | None = None
    local: str | None = None
    why: str
    reason: DifferenceReason = DifferenceReason.OTHER

    def to_json(self) -> dict[str, str | None]:
        """Return the fields that JSON documents have."""
        return {"aspect": self.aspect, "name": self.name, "ci": self.ci, "local": self.local, "why": self.why}


class SkipReason(StrEnum):
    """Why a cell does not run."""

    REMOVED_FROM_WORKFLOW = "removed-from-workflow"
    NOTHING_TO_REPLAY = "nothing-to-replay"
    OTHER_OS = "other-os"
    NO_GPU = "no-gpu"


@dataclass(frozen=True)
class Skip:
    """The decision not to run a cell. `message` has the cause, and what the user can do."""

    reason: SkipReason
    message: str


@dataclass(frozen=True, kw_only=True)
class PlannedStep(Step):
    """A step to run in the cell. Its `working_directory` is absolute, or relative to the workspace."""

    is_generated: bool = False  # cireplay generated it, as for a bare matrix
    runs_tests: bool = False  # it runs tests or is the job's check, so no checkpoint replaces it
    may_install: bool = True  # False: it only starts a test runner
    counts_for_verdict: bool = True  # False: CI ran no such step
    passed_in_ci: bool = False  # a log shows it passing
    ran_in_ci: bool | None = None  # from the log; it decides an `if` that cannot be evaluated here
    from_log: bool = False  # its script and variables come from the log, and not from a workflow
    workflow_title: str | None = None  # the title in the workflow, if `title` comes from the log
    has_secret: bool = False  # a workflow writes a secret into its script
    exported_env: Mapping[str, str] = field(default_factory=dict)  # the variables that it exported in CI
    service: str | None = None  # the service that it emulates, unless a container can run
    has_expressions: bool = False  # its strings may contain `${{ }}` that only the run can evaluate
    transfers_artifacts: bool = False  # it replaces upload-artifact or download-artifact
    builds_artifact: bool = False  # it builds the tree, instead of downloading an artifact
    provision: Provision | None = None  # what replaces its action


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The tests and pytest options that the user passed for the cells."""

    tests: tuple[str, ...] = ()  # paths and node ids, relative to the root of the working tree
    args: tuple[str, ...] = ()  # more of pytest's options: -k, -m, -x, and what follows `--`
    from_ci: bool = False  # the tests are those that failed in CI, and not the user's own choice

    @property
    def has_user_paths(self) -> bool:
        """Return whether the user selected tests by path or node id."""
        return bool(self.tests) and not self.from_ci

    @property
    def excludes_tests(self) -> bool:
        """Return whether fewer tests run than in CI."""
        selecting_options = ("-k", "-m", "--deselect", "--ignore", "-x", "--maxfail")
        return bool(self.tests) or any(arg.startswith(selecting_options) for arg in self.args)


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The runner's directories, as the steps see them."""

    workspace: str = f"{HOME}/work/project/project"  # GITHUB_WORKSPACE, where a step starts
    checkout: str = f"{HOME}/work/project/project"  # the root of the copy of the working tree
    temp: str = f"{HOME}/work/_temp"


class Submodules(StrEnum):
    """Which submodules a checkout populates. The values are those of actions/checkout's input."""

    NONE = "false"
    TOP_LEVEL = "true"
    RECURSIVE = "recursive"


@dataclass(frozen=True, kw_only=True)
class CheckoutOptions:
    """Which files CI's checkout creates. The defaults, for a job that shows no checkout, give all of them."""

    enabled: bool = True  # False: the workspace is empty
    submodules: Submodules = Submodules.RECURSIVE
    lfs: bool = True  # False: LFS files are pointers
    sparse_patterns: tuple[str, ...] = ()
    sparse_cone_mode: bool = True
    autocrlf: bool = False  # as on a Windows runner


@dataclass(frozen=True, kw_only=True)
class History:
    """What CI's checkout put into `.git`."""

    depth: int = 0  # the number of commits; 0 is all of them
    tags: bool = True
    fetches: bool = False  # a step fetches from `origin`
    # A step checks that nothing is uncommitted, so the user's edits are committed.
    requires_clean_tree: bool = False


@dataclass(frozen=True, kw_only=True)
class Omissions:
    """The parts of CI's job that a plan omits. A pass says nothing about them."""

    omitted_steps: tuple[str, ...] = ()  # the titles of steps that do not run, and may have mattered
    omitted_later_steps: tuple[str, ...] = ()  # such steps that follow CI's failed step
    step_ids: tuple[str, ...] = ()  # the ids of all omitted steps, whose outputs are unknown
    other_gap: str | None = None  # any other reason why a pass does not show that CI's job passes


@dataclass(frozen=True, kw_only=True)
class ReplayPlan:
    """Everything that is decided about one cell before it runs."""

    cell: Cell
    backend: Backend = Backend.VENV
    isolation: Isolation = Isolation.SANDBOX
    python: str | None = None  # as exact as in the source; None accepts any
    replaced_python: str | None = None  # a step that requests this version gets `python` instead
    existing_python: str | None = None  # run in this interpreter's environment, installing nothing
    loads_sqlite_extensions: bool = False  # its steps install an extension that Python has to load
    image: str | None = None  # with "@sha256:..." where the digest is known
    is_image_overridden: bool = False  # the user named it with `--ci-image`
    may_fall_back_to_host: bool = False  # if `image` cannot be pulled, the sandbox gets the host's system
    missing_programs: tuple[str, ...] = ()  # programs that the runner lacked, according to CI's log
    uses_checkpoints: bool = True
    platform: str | None = None  # the container's platform, such as "linux/arm64", if it is emulated
    network: str | None = None
    gpus: tuple[GPU, ...] = ()  # the devices that can run the cell; it gets one of them
    share_gpu: bool = False  # it does not wait for a free GPU
    commit: str | None = None  # test this commit in place of the working tree

    layout: Layout = Layout()
    checkout_options: CheckoutOptions = CheckoutOptions()
    history: History = History()
    steps: tuple[PlannedStep, ...] = ()
    needs: tuple[ReplayPlan, ...] = ()  # the jobs that upload the artifacts which it downloads
    baseline: ReplayPlan | None = None  # the plan for CI's commit, if the tree's workflow may differ
    services: tuple[Service, ...] = ()  # started as containers, if their images are available
    variables: Mapping[str, str] = field(default_factory=dict)  # the runner's, then the job's
    env: Mapping[str, str] = field(default_factory=dict)  # the user's variables, which override a step's
    pass_env: tuple[str, ...] = ()  # globs: more of the user's variables that the cell sees
    selection: Selection = Selection()
    conditions: Conditions = field(default_factory=Conditions)

    failed_tests: tuple[str, ...] = ()  # CI's failed tests, in the format of `Selection.tests`
    seeds: Mapping[str, str] = field(default_factory=dict)  # CI's seeds, with the keys of `Job.seeds`
    omissions: Omissions = Omissions()
    logged_values: Mapping[str, str] = field(default_factory=dict)  # the values of expressions, from CI's log
    project_name: str | None = None  # the name of the package under test
    project_directory: str = ""  # as the steps see it
    had_built_copy: bool = False  # CI installed a published or prebuilt copy of the project
    lacks_packages: bool = False  # CI got packages from something omitted here, such as a cache
    pins: tuple[Package, ...] = ()  # the packages that CI's log shows
    as_of: datetime | None = None  # the upload time limit for packages without a pin
    is_undated: bool = False  # its log shows neither a date nor versions, and the user names no date
    index_overrides: tuple[tuple[str, str], ...] = ()  # a glob for CI's index, and a URL or "default"
    repository_overrides: tuple[tuple[str, str], ...] = ()  # "owner/name", and a local clone
    read_only_mounts: tuple[str, ...] = ()  # the user's files and directories that the cell may read

    sandbox_problem: str | None = None  # why the cell runs unconfined
    needs_consent: bool = False  # CI's scripts would run unconfined, so the user must confirm
    timeout: float | None = None  # for the set-up, and again for the tests
    job_timeout: float | None = None  # the workflow's own limit for the whole job
    strict: bool = False
    reports_dependencies: bool = False  # the Result also lists the requirements of each package

    differences: tuple[Difference, ...] = ()  # the Differences that are known before the run
    skip: Skip | None = None
    error: str | None = None  # why it cannot be built, and what the user can do

    @property
    def capabilities(self) -> Capabilities:
        """Return what the cell's backend can do."""
        return self.isolation.capabilities

    @property
    def uses_host_system(self) -> bool:
        """Return whether this machine's `/usr` is mounted in the cell."""
        return self.capabilities.can_mount_host_system and self.image is None

    @property
    def not_run_message(self) -> str | None:
        """Return the message of `skip` or `error`, or None if the cell can run."""
        return self.skip.message if self.skip else self.error

    @property
    def has_runner_profile(self) -> bool:
        """Return whether `image` emulates a hosted runner, and is not the job's own container."""
        return self.image is not None and self.cell.image is None

    @property
    def tests_ci_commit(self) -> bool:
        """Return whether the cell tests exactly the commit that CI tested."""
        if self.cell.ci is None or self.cell.ci.commit is None:
            return False
        if self.commit is not None:
            return True
        return all(difference.aspect != "commit" for difference in self.differences)
