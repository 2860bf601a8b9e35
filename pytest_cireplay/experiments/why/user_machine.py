"""Collects the properties of the user's machine that a CI runner may lack."""

import getpass
import os
import platform
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from itertools import islice
from pathlib import Path

from pytest_cireplay.model.conditions import User
from pytest_cireplay.model.why import UserMachine
from pytest_cireplay.project import query_git
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.variables import select_user_variables

# Tools generate these files, and generate them again in the cell.
_GENERATED_NAME = re.compile(
    r"__pycache__|node_modules|\.git|\.tox|\.nox|\.pixi|\.hypothesis|\.\w*cache|.*\.egg-info|htmlcov"
    r"|\.coverage.*|.*\.py[co]|\.DS_Store|\.idea|\.vscode"
)
_MAX_FILES = 2000
_MAX_DIRECTORIES = 200
_MAX_BYTES = 500 * 2**20


def describe_user_machine(context: Context, now: datetime, *, is_cell_host: bool) -> UserMachine:
    """Return the user's time zone, account, Python and variables, and files if the cells run locally."""
    machine = UserMachine(
        now=now,
        timezone=_detect_timezone(),
        user=_detect_user(),
        python=platform.python_version(),
        variables=select_user_variables(["*"]),
        is_cell_host=is_cell_host,
    )
    project = context.project
    if not (project.git and is_cell_host):
        return machine
    staged = _list_git_paths(
        project.root, "diff", "--cached", "--name-only", "--no-renames", "--diff-filter=A"
    )
    return replace(
        machine,
        untracked_files=tuple(sorted({*context.get_snapshot(project).untracked, *staged})),
        ignored_files=tuple(_list_ignored_files(project.root, context.cache)),
        empty_directories=tuple(_list_empty_directories(project.root, context.cache)),
    )


def _detect_timezone() -> str | None:
    zone = os.environ.get("TZ", "").removeprefix(":")
    if zone and not zone.startswith("/"):
        return zone
    _, _, name = os.path.realpath(zone or "/etc/localtime").partition("/zoneinfo/")
    return name or None


def _detect_user() -> User | None:
    if sys.platform == "win32":
        return None
    try:
        name = getpass.getuser()
    except KeyError, OSError:
        name = ""
    if not re.fullmatch(r"[\w.@-]+", name):
        name = "user"
    return User(name=name, id=os.getuid())


def _list_ignored_files(root: Path, cache: Path) -> list[str]:
    """Return the smallest files that git ignores, up to _MAX_FILES and _MAX_BYTES."""
    sizes = {}
    for name in _list_git_paths(
        root, "ls-files", "--others", "--ignored", "--exclude-standard", "--directory"
    ):
        for path in islice(_walk_paths(root / name, cache), _MAX_FILES):
            if path.is_file():
                sizes[path.relative_to(root).as_posix()] = path.stat().st_size
    smallest_first = sorted(sizes, key=lambda name: (sizes[name], name))
    selected, total_bytes = [], 0
    for name in smallest_first[:_MAX_FILES]:
        total_bytes += sizes[name]
        if total_bytes <= _MAX_BYTES:
            selected.append(name)
    return sorted(selected)


def _list_empty_directories(root: Path, cache: Path) -> list[str]:
    """Return the empty directories, which git cannot track."""
    directories = []
    for name in _list_git_paths(root, "ls-files", "--others", "--directory"):
        for path in islice(_walk_paths(root / name, cache), _MAX_FILES):
            if path.is_dir():
                directories.append(f"{path.relative_to(root).as_posix()}/")
    return directories[:_MAX_DIRECTORIES]


def _list_git_paths(root: Path, *arguments: str) -> list[str]:
    listing = query_git(root, *arguments, "-z") or ""
    return [name for name in listing.split("\0") if name]


def _walk_paths(path: Path, cache: Path) -> Iterator[Path]:
    """Yield the regular files and empty directories at or below `path`, except generated ones."""
    if (
        path == cache
        or path.is_symlink()
        or _GENERATED_NAME.fullmatch(path.name)
        or not os.access(path, os.R_OK)
    ):
        return
    if path.is_file():
        yield path
    elif path.is_dir() and os.access(path, os.X_OK) and not _is_environment(path):
        children = sorted(path.iterdir())
        if not children:
            yield path
        for child in children:
            yield from _walk_paths(child, cache)


def _is_environment(directory: Path) -> bool:
    return (directory / "pyvenv.cfg").exists() or (directory / "conda-meta").exists()
