"""Reads and writes cache files so that a crash, corruption or a cell cannot affect the next run."""

import contextlib
import json
import os
import shutil
import stat
import sys
import threading
from pathlib import Path
from typing import Any


def read_record(path: Path) -> dict[str, Any]:
    """Return the file's JSON object, or an empty one if the file is absent or damaged."""
    try:
        record = json.loads(read_regular_file(path))
    except ValueError:
        return {}
    return record if isinstance(record, dict) else {}


def write_record(path: Path, record: dict[str, Any]) -> None:
    """Replace the file with this JSON object."""
    write_atomically(path, json.dumps(record))


def read_regular_file(path: Path) -> str:
    """Return the text of `path` if it is a regular file, and else "". A cell could leave a symlink there."""
    try:
        flags = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
        with os.fdopen(os.open(path, flags), encoding="utf-8", errors="replace") as file:
            return file.read() if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else ""
    except OSError:
        return ""


def is_file_inside(path: Path, directory: Path) -> bool:
    """Return whether `path` is a regular file, and is inside `directory` with all links resolved."""
    return path.is_file() and _get_real_path(path).is_relative_to(_get_real_path(directory))


def _get_real_path(path: Path) -> Path:
    if sys.platform != "linux":
        return path.resolve()
    # `resolve` would follow /proc/PID/root as an ordinary link, and leave that process's mount namespace.
    descriptor = os.open(path, os.O_PATH)
    try:
        return Path(f"/proc/self/fd/{descriptor}").readlink()
    finally:
        os.close(descriptor)


def write_atomically(path: Path, text: str) -> None:
    """Replace `path` atomically with `text`, without writing through a symlink."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    temporary_path.unlink(missing_ok=True)
    with temporary_path.open("x", encoding="utf-8", errors="surrogateescape", newline="\n") as file:
        file.write(text)
    if path.is_dir():
        remove_path(path)
    temporary_path.replace(path)


def remove_path(path: Path) -> None:
    """Remove the file or directory at `path`, even if it is read-only. Symlinks are not followed."""
    if path.is_symlink() or (path.exists() and not path.is_dir()):
        try:
            path.unlink()
        except PermissionError:  # Windows refuses to delete a read-only file.
            if path.is_symlink():
                raise
            path.chmod(0o600)
            path.unlink()
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        path.chmod(0o700)
        for child in path.iterdir():
            remove_path(child)
        path.rmdir()


def make_directory(path: Path, *, empty: bool = False) -> Path:
    """Create a directory at `path`, replacing any file or symlink. With `empty`, remove its contents."""
    with contextlib.suppress(OSError):
        if not empty and stat.S_ISDIR(path.lstat().st_mode):
            return path
    # Another thread may be creating the directory, so remove it only for `empty`.
    if empty or path.is_symlink() or (path.exists() and not path.is_dir()):
        remove_path(path)
    path.mkdir(parents=True, exist_ok=True)
    return path


def format_file_stamp(status: os.stat_result) -> str:
    """Return a string that changes whenever the file does, even if its modification time is restored."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_mode}"
