"""The messages between the controller and a worker.

1. The controller sends the `WorkerOptions`, and the worker answers READY.
2. The controller sends a TREE. If that is a `Manifest`, the worker answers MISSING_FILES, and
   the controller sends them as `tree.py` describes.
3. For each RUN, the worker sends PROGRESS, may ASK and get an ANSWER, and ends with a RESULT.

The worker sends ALIVE every few seconds. The controller stops it by sending a bare None.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

HEARTBEAT_SECONDS = 5


class Message(StrEnum):
    """The first item of a message. The comments name the items that follow it."""

    # From the controller:
    TREE = "tree"  # the tree's root on the controller, and a SharedTree or a Manifest
    RUN = "run"  # the tree's root on the controller, and a plan
    ANSWER = "answer"  # the question, and whether the user said yes

    # From a worker:
    READY = "ready"  # its Machine, and the interpreter that `--ci-python` names there
    MISSING_FILES = "missing-files"  # the names of the files to send
    PROGRESS = "progress"  # the arguments of `Observer.report_progress`
    ASK = "ask"  # a question for the user
    RESULT = "result"  # a Result, whose cell has only its id
    FAILED = "failed"  # why the worker cannot continue
    ALIVE = "alive"


@dataclass(frozen=True, kw_only=True)
class WorkerOptions:
    """How a worker is to run its cells."""

    detect: Mapping[str, bool]  # the arguments of `machine.inspect_machine`
    python: str | None  # `--ci-python`, as the user wrote it
    jobs: int
    refresh: bool
    narrowed: bool  # the user chose which tests run
    can_ask: bool  # the controller has a terminal
    single_run: bool  # run each plan exactly once, with no follow-up runs to confirm its verdict


@dataclass(frozen=True, kw_only=True)
class SharedTree:
    """A working tree that the worker reads from the controller's own disk. Most fields are a `Project`'s."""

    directory: str
    git: bool
    commit: str | None
    outputs: tuple[str, ...]  # report paths, which are excluded from the tree


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """Describes a working tree that must be sent, so that a worker can determine its missing files."""

    name: str  # of the directory for its mirror
    directory: str
    commit: str | None
    digests: Mapping[str, str]  # of each file, by its path from the root
    submodules: tuple[str, ...]
