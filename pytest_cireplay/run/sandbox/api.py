"""Defines the interface of the sandbox in which steps run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pytest_cireplay.model.plan import Difference
from pytest_cireplay.run.cell_directory import CellDirectory
from pytest_cireplay.run.process import CommandResult, Deadline, Watcher
from pytest_cireplay.run.sandbox.overlay import Overlay
from pytest_cireplay.run.tools.interpreters import Interpreter

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True, kw_only=True)
class Command:
    """One program to run in the cell."""

    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: str = "/"
    installs: bool = True  # False if the command does not need the project's download cache
    may_change_owners: bool = False  # as root, its `chown` and `setuid` calls have to succeed
    may_mount: bool = False  # it calls `sudo mount`


@dataclass(frozen=True, kw_only=True)
class Mount:
    """A file or directory of this machine that the cell may read."""

    source: Path | None  # None hides what is at `target`
    target: str


class Sandbox(Protocol):
    """Runs one cell's commands. A string is a path as the cell sees it, and a Path is this machine's."""

    identity: str  # changes when the checkpoints that were built here are stale
    differences: Sequence[Difference]
    host_address: str | None  # where a host server can listen for the cell, if anywhere
    overlay: Overlay | None  # over the cell's state directory, where the kernel supports one

    def forward_ports(self, ports: Sequence[int]) -> None:
        """Let the cell reach these `ports` of the host's loopback. Call it before `start`."""

    def prepare_system(self, variables: Mapping[str, str]) -> None:
        """Build the root file system if it is not cached. `variables` has the proxies and certificates."""

    def start(self, saved: str | None, mounts: Sequence[Mount]) -> None:
        """Prepare to run commands. `saved` is a result of `save`, or None."""

    def translate_paths(self, text: str) -> str:
        """Return `text` with each runner directory replaced by the path that commands use here."""

    def get_variables(self) -> dict[str, str]:
        """Return the base environment variables of every command, including PATH."""

    def get_interpreter(self, version: str | None, *, is_system: bool = False) -> Interpreter:
        """Return a Python of `version`. With `is_system` it may be the Linux distribution's Python."""

    def has_interpreter(self, version: str | None, identity: str) -> bool:
        """Return whether a checkpoint's Python with that `identity` is still available for `version`."""

    def get_foreign_arch(self) -> str | None:
        """Return the architecture to fetch programs for, or None if the host's programs run here."""

    def run(self, command: Command, deadline: Deadline, watcher: Watcher | None = None) -> CommandResult:
        """Run `command`. Its background processes, such as a server, run until the cell ends."""

    def attach(self, command: Command) -> CommandResult:
        """Run a command at the user's terminal."""

    def is_idle(self) -> bool:
        """Return whether no command has left a process running."""

    def save(self) -> str | None:
        """Save the changes outside the cell's directory, and return an id for them."""

    def has_saved(self, saved: str) -> bool:
        """Return whether the state with the id `saved` still exists."""

    def discard(self, saved: str) -> None:
        """Delete the state with the id `saved`."""


def get_root_view(sandbox: Sandbox, directory: CellDirectory) -> Path:
    """Return the path at which the host sees the cell's `/`, including what is in its checkpoints."""
    return sandbox.overlay.get_view() / "root" if sandbox.overlay else directory.root
