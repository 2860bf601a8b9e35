"""Caches bytecode for the modules that a cell's tests import, which each run would otherwise compile again.

Bytecode that the tests wrote is never cached: it only indicates which modules to compile. The cached bytecode
has a hash of its source (PEP 552), so Python ignores it after an edit.
"""

import contextlib
import json
import os
import re
import stat
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_cireplay.run.cell_directory import CellDirectory
from pytest_cireplay.store.files import (
    make_directory,
    read_record,
    remove_path,
    write_atomically,
    write_record,
)

# Runs with the cell's Python, and reads the file that `write_request` wrote.
COMPILE_SCRIPT = '"$CIREPLAY_PYTHON" -I -S "$CIREPLAY_INSIDE/compile.py" "$CIREPLAY_EXCHANGE/bytecode"'

_BYTECODE_PATH = re.compile(r"(root/.*)/__pycache__/([^/]+)\.cpython-\d+\.pyc")
_MIN_COMPILE_BYTES = 100_000  # Compiling less than this is faster than starting Python.


class BytecodeCache:
    """The compiled modules in `store`. They are named by their paths in the cell's state."""

    def __init__(self, store: Path, directory: CellDirectory) -> None:
        self._store = store
        self._state = directory.state
        self._exchange = directory.exchange / "bytecode"
        self._leftovers: dict[str, os.stat_result] = {}
        self._pending: list[str] = []

    def record_leftover(self, name: str, status: os.stat_result) -> None:
        """Record a file that the previous test run left."""
        if name.endswith(".pyc") and _BYTECODE_PATH.fullmatch(name):
            self._leftovers[name] = status

    def record_python(self, executable: str) -> None:
        """Record the `executable` that ran the tests."""
        if self._record["python"] != executable:
            self._record["python"] = executable
            self._save_record()

    def is_empty(self) -> bool:
        """Return whether there is neither bytecode to link nor a module to compile."""
        return not (self._record["modules"] or self._leftovers)

    def clear(self) -> None:
        """Delete all bytecode."""
        remove_path(self._store)
        self._record = {"python": None, "modules": {}}

    def link_into_state(
        self, is_source: Callable[[str], bool], create_directory: Callable[[str], None]
    ) -> None:
        """Hard-link the bytecode of each module that `is_source` accepts into the state directory.

        No step may be running.
        """
        modules = self._record["modules"]
        directories: set[str] = set()
        for name, cached in list(modules.items()):
            if cached is None or not is_source(_get_source_path(name)):
                continue
            try:
                file = f"{self._store}/{cached[0]}"
                if _format_stamp(os.lstat(file)) != cached[1]:  # A test has written through the link.
                    del modules[name]
                    continue
                directory = name.rpartition("/")[0]
                if directory not in directories:
                    create_directory(directory)
                    directories.add(directory)
                os.link(file, f"{self._state}/{name}")
            except OSError:
                continue
            if name in self._leftovers and _format_stamp(self._leftovers[name]) == cached[1]:
                del self._leftovers[name]
        rejected = {name for name, cached in modules.items() if cached is None}
        self._pending = [
            name for name in self._leftovers.keys() - rejected if is_source(_get_source_path(name))
        ]

    def write_request(self) -> str | None:
        """Write the input of COMPILE_SCRIPT and return its Python, or None if it is not worth running."""
        python: str | None = self._record["python"]
        if (
            python is None
            or sum(self._leftovers[name].st_size for name in self._pending) < _MIN_COMPILE_BYTES
        ):
            return None
        sources = [_get_source_path(name).removeprefix("root") for name in self._pending]
        write_atomically(self._exchange / "sources.json", json.dumps(sources))
        return python

    def store_output(self) -> None:
        """Store the output of COMPILE_SCRIPT. A module that it rejected is not requested again."""
        make_directory(self._store)
        if self._exchange.is_symlink():
            return
        for index, name in enumerate(self._pending):
            previous = self._record["modules"].get(name)
            file = self._store / (previous[0] if previous else os.urandom(8).hex())
            self._record["modules"][name] = None
            with contextlib.suppress(OSError):
                (self._exchange / str(index)).replace(file)
                status = file.lstat()
                if stat.S_ISREG(status.st_mode):
                    self._record["modules"][name] = [file.name, _format_stamp(status)]
        self._save_record()

    @cached_property
    def _record(self) -> dict[str, Any]:
        """Return the tests' Python, and each module's cache file and stamp (None if it did not compile)."""
        return {"python": None, "modules": {}} | read_record(self._store / "record.json")

    def _save_record(self) -> None:
        write_record(self._store / "record.json", self._record)


def _get_source_path(name: str) -> str:
    directory, _, file = name.rpartition("/__pycache__/")
    return f"{directory}/{file.rpartition('.cpython-')[0]}.py"


def _format_stamp(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}"
