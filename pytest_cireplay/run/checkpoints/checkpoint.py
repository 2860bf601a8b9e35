"""Defines the record of a cell's state after one step."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_cireplay.run.checkpoints.files import Entry
from pytest_cireplay.store.files import read_record, write_record


@dataclass(kw_only=True)
class BuildReads:
    """What a step's builds of the project did with its modules, as the probe reported it."""

    copied: list[str] = field(default_factory=list)  # modules copied into a wheel, relative to the tree
    packed: list[str] = field(default_factory=list)  # modules packed into an sdist
    used: list[str] = field(default_factory=list)  # base names of modules read for another reason
    has_backend: bool = False  # a build backend reported, so an empty list means that it read nothing
    has_runner: bool = False  # tox or nox reported the commands that it started
    has_runner_commands: bool = False  # one of those commands was neither an installer nor pytest
    is_opaque: bool = False  # an untraced program may have read any module


@dataclass(kw_only=True)
class Checkpoint:
    """The state after one step, as its changes to the checkpoint before it."""

    key: str  # a digest of its step, of those before it, and of the cell's settings
    created_at: float
    job: dict[str, Any]  # the job's variables, outputs and Differences
    saved: str | None  # the sandbox's own saved state, such as an image
    structure_digest: str | None  # None if the step depends only on the files that it reads
    tree_digest: str | None  # set if the step is not traced: then any edit of the tree invalidates it
    accessed: dict[str, str]  # the digests of the files that this step was the first traced one to access
    altered: list[str]  # the tree's files that this step changed or removed
    changed: dict[str, Entry]
    removed: list[str]
    build: BuildReads
    layer: str = ""  # its overlay layer, relative to the store
    # added by this step; relative to the tools directory
    tool_layers: list[str] = field(default_factory=list)
    # For a checkpoint at pytest's start: the coverage commands that the step runs after a pass. None until a
    # pass has been observed.
    final_commands: list[str] | None = None


def read_checkpoint(path: Path) -> Checkpoint | None:
    """Return the checkpoint in the file, or None if it is absent or damaged."""
    record = read_record(path)
    try:
        return Checkpoint(**{**record, "build": BuildReads(**record["build"])})
    except KeyError, TypeError:
        return None


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Replace the file with `checkpoint`."""
    write_record(path, {**vars(checkpoint), "build": vars(checkpoint.build)})
