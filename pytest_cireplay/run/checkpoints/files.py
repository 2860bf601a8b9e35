"""Lists the files of a cell's state directory, and detects changes to them."""

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
lazy import fcntl

from pytest_cireplay.store.files import remove_path

_FICLONE = 0x40049409  # ioctl_ficlone(2)

type Entry = list[int]  # the result of `get_identity`


class StaleCheckpointError(Exception):
    """The state that a checkpoint describes cannot be restored."""


def scan_directory(directory: Path, *, unlock: bool = False) -> dict[str, os.stat_result]:
    """Return the status of every entry below `directory` by relative path, parents first.

    With `unlock`, each directory that `is_locked` gets full owner access. The result has its earlier mode.
    """
    statuses: dict[str, os.stat_result] = {}
    pending = [("", directory.stat())]
    while pending:
        parent, scanned = pending.pop()
        with (
            _open_scanned_directory(f"{directory}/{parent}", scanned) as pinned,
            os.scandir(pinned) as entries,
        ):
            for entry in entries:
                name = parent + entry.name
                status = statuses[name] = entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(status.st_mode):
                    if unlock and is_locked(status.st_mode):
                        os.chmod(directory / name, status.st_mode | 0o700)
                    pending.append((f"{name}/", status))
    return statuses


def is_locked(mode: int) -> bool:
    """Return whether `mode` is that of a directory which its owner cannot list or modify."""
    return stat.S_ISDIR(mode) and mode & 0o700 != 0o700


def list_parents(names: Iterable[str]) -> set[str]:
    """Return every ancestor directory of the relative paths in `names`."""
    parents: set[str] = set()
    for name in names:
        directory = name.rpartition("/")[0]
        while directory and directory not in parents:
            parents.add(directory)
            directory = directory.rpartition("/")[0]
    return parents


@contextmanager
def _open_scanned_directory(path: str, scanned: os.stat_result) -> Iterator[str | int]:
    """Yield the scanned directory for `os.scandir`. On Linux it is a descriptor, which is faster."""
    if sys.platform != "linux":
        yield path
        return
    with _open_scanned(path, os.O_RDONLY | os.O_DIRECTORY, scanned) as descriptor:
        yield descriptor


@contextmanager
def _pin_scanned_path(path: str, scanned: os.stat_result) -> Iterator[str]:
    """Yield a /proc path to the file with the status `scanned`. Raises OSError if `path` was replaced.

    A step may still be running, and could replace any directory with a symlink to the user's files.
    """
    if sys.platform != "linux":
        raise OSError("overlay layers need Linux")
    with _open_scanned(path, os.O_PATH, scanned) as descriptor:
        yield f"/proc/self/fd/{descriptor}"


@contextmanager
def _open_scanned(path: str, flags: int, scanned: os.stat_result) -> Iterator[int]:
    """Yield a descriptor for `path`. Raises OSError if it is no longer the file with the status `scanned`."""
    descriptor = os.open(path, flags)
    try:
        if not os.path.samestat(os.fstat(descriptor), scanned):
            raise OSError(f"{path} has been replaced")
        yield descriptor
    finally:
        os.close(descriptor)


def can_clone_without_atime(directory: Path) -> bool:
    """Return whether `cp` can copy a file in `directory` without updating its atime, as on Btrfs and XFS."""
    if sys.platform != "linux":
        return False
    with tempfile.TemporaryFile(dir=directory) as source, tempfile.TemporaryFile(dir=directory) as copy:
        try:
            os.write(source.fileno(), b".")
            os.utime(source.fileno(), (0, 0))
            fcntl.ioctl(copy, _FICLONE, source.fileno())
        except OSError:
            return False
        return not os.fstat(source.fileno()).st_atime_ns


def get_identity(status: os.stat_result) -> list[int]:
    """Return the stat fields that change with a file, even if its size and mtime are restored."""
    if stat.S_ISDIR(status.st_mode):
        return [status.st_mode]
    return [status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def copy_scanned(path: str, status: os.stat_result, target: str) -> None:
    """Copy the file, symlink or whiteout at `path` to `target`. Safe while a step runs. Raises OSError."""
    if sys.platform != "linux":
        raise OSError("overlay layers need Linux")
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(path), target)
    elif stat.S_ISREG(status.st_mode):
        with _pin_scanned_path(path, status) as pinned:
            shutil.copy2(pinned, target)
    else:
        os.mknod(target, status.st_mode, 0)


def remove_scanned(path: str, status: os.stat_result) -> None:
    """Remove a file, or a directory that has been emptied."""
    try:
        if stat.S_ISDIR(status.st_mode):
            os.rmdir(path)
        else:
            os.unlink(path)
    except OSError:
        remove_path(Path(path))
