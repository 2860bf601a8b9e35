"""Creates files in a cell's root from the host, without following a link that a step or an image left."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_cireplay.store.files import remove_path, write_atomically


def ensure_directory(root: Path, name: str) -> Path:
    """Return the directory `name` below `root`, replacing each component that is not a directory."""
    path = root
    for component in filter(None, name.split("/")):
        path = path / component
        if not stat.S_ISDIR(_get_mode(path)):
            with _make_writable(path.parent):
                remove_path(path)
                path.mkdir()
                path.chmod(0o755)
    return path


def ensure_file(root: Path, name: str) -> None:
    """Make `name` below `root` a regular file, to serve as a mount point."""
    path = _ensure_parent(root, name)
    if not stat.S_ISREG(_get_mode(path)):
        with _make_writable(path.parent):
            remove_path(path)
            path.touch(exist_ok=False)


def ensure_symlink(root: Path, name: str, target: Path) -> None:
    """Create a symlink at `name` below `root`, unless something is there."""
    path = _ensure_parent(root, name)
    if not os.path.lexists(path):
        with _make_writable(path.parent):
            path.symlink_to(target)


def write_file(root: Path, name: str, text: str, mode: int = 0o644) -> None:
    """Replace the file `name` below `root`."""
    path = _ensure_parent(root, name)
    with _make_writable(path.parent):
        write_atomically(path, text)
    path.chmod(mode)


def set_directory_mode(directory: Path, mode: int) -> None:
    """Set the mode of a directory that `ensure_directory` returned, unless it has that mode."""
    if stat.S_IMODE(_get_mode(directory)) != mode:
        directory.chmod(mode)


def _ensure_parent(root: Path, name: str) -> Path:
    parent, _, base_name = name.rpartition("/")
    return ensure_directory(root, parent) / base_name


def _get_mode(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.lstat().st_mode
    return 0


@contextmanager
def _make_writable(directory: Path) -> Iterator[None]:
    """Grant the owner write access inside the block. System directories are read-only for the runner."""
    mode = stat.S_IMODE(directory.lstat().st_mode)
    directory.chmod(mode | 0o700)
    try:
        yield
    finally:
        directory.chmod(mode)
