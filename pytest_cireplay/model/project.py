"""The user's project, as planning sees it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Project:
    """The working tree that the cells test."""

    root: Path  # what is copied: the top of the git work tree, else the project's directory
    directory: str = "."  # the project's directory in it, POSIX and relative
    git: bool = False  # it is a git work tree
    commit: str | None = None  # its HEAD
    repositories: tuple[str, ...] = ()  # "owner/name" of each remote
