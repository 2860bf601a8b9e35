"""Wraps a sandbox's compilers with ccache, so that a rebuild compiles only what has changed."""

import time
from pathlib import Path

from pytest_cireplay.errors import CellError
from pytest_cireplay.run.cell_directory import TOOLS, CellDirectory
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.tools import programs
from pytest_cireplay.run.tree.snapshot import Snapshot
from pytest_cireplay.store.files import make_directory, write_atomically, write_record
from pytest_cireplay.store.layout import CacheDirectory

_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".pyx")
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".ipp", ".tcc")
_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "x86_64-linux-gnu-gcc", "x86_64-linux-gnu-g++")
_SYSTEM_PROGRAMS = Path("/usr/bin")
_RETRY_INTERVAL_SECONDS = 24 * 3600


def enable_ccache(snapshot: Snapshot, directory: CellDirectory, context: Context, cell: str) -> None:
    """Create a wrapper for each of the system's compilers, if `snapshot` has sources to compile."""
    compilers = [name for name in _COMPILERS if (_SYSTEM_PROGRAMS / name).exists()]
    if not compilers or not snapshot.find_by_suffix(*_SOURCES):
        return
    ccache = context.compute_once("ccache", lambda: _find_ccache(context, cell))
    if ccache is None:
        return
    make_directory(directory.downloads / "ccache")
    (directory.control / "ccache").symlink_to(ccache)
    # ccache does not detect a new header that shadows another or changes the result of `__has_include`.
    write_atomically(directory.control / "headers", "\n".join(snapshot.find_by_suffix(*_HEADERS)))
    wrappers = make_directory(directory.control / "compilers")
    for name in compilers:
        (wrappers / name).symlink_to("../inside/compiler.sh")


def _find_ccache(context: Context, cell: str) -> str | None:
    """Return the path of ccache in a sandbox, or None if it is unavailable, which only slows builds."""
    installed = _SYSTEM_PROGRAMS / "ccache"
    if installed.exists():
        return str(installed)
    failure_record = context.cache / CacheDirectory.INTERPRETERS / "missing-ccache"
    has_failed_recently = (
        failure_record.exists() and time.time() - failure_record.stat().st_mtime < _RETRY_INTERVAL_SECONDS
    )
    if has_failed_recently and not context.refresh:
        return None
    try:
        return f"{TOOLS}/{programs.get_conda_program('ccache', context, cell, None)}"
    except CellError:
        write_record(failure_record, {})
        return None
