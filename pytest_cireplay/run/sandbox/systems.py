"""Defines what a sandbox needs from the system that supplies its root file system."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Protocol

from pytest_cireplay.model.conditions import User
from pytest_cireplay.model.plan import Difference
from pytest_cireplay.run.sandbox.api import Mount
from pytest_cireplay.run.tools.image_pythons import RunInCell
from pytest_cireplay.run.tools.interpreters import Interpreter

RUNNER = User(name="runner", id=1001)
ROOT = User(name="root", id=0)


class RootSystem(Protocol):
    """The host's system, or an image."""

    user: User
    identity: str  # changes when checkpoints that were built on this system are stale
    differences: list[Difference]
    layers: list[Path]  # the lower directories of the root, starting at the bottom

    def prepare(self, variables: Mapping[str, str]) -> None:
        """Build or find `layers`."""

    def populate_root(self, state: Path) -> Iterable[Mount]:
        """Add what is missing in the cell's `state` directory, and return the system's read-only mounts."""

    def list_cell_directories(self) -> dict[str, str]:
        """Return the writable directories inside the read-only mounts, each with its name in the state."""

    def mount_overlays(self, state: Path) -> dict[Path, Path]:
        """Mount overlays in `state`. Return a map from each replaced mount source to its overlay."""

    def get_variables(self) -> dict[str, str]:
        """Return the system's variables, with the PATH that follows cireplay's own directories."""

    def find_interpreter(self, version: str | None, run: RunInCell, *, is_system: bool) -> Interpreter | None:
        """Return the system's own Python of `version`, or None if the host has to supply one."""

    def get_foreign_arch(self) -> str | None:
        """Return the architecture to fetch static programs for, or None if the host's programs run here."""
