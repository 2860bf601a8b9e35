"""Finds the mounts that a cell needs in order to run in the environment of `--ci-python`."""

import json
from collections.abc import Iterator
from pathlib import Path

from pytest_cireplay.config.indexes import get_local_path
from pytest_cireplay.errors import CellError
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.sandbox.api import Mount
from pytest_cireplay.run.tools.discovery import inspect_interpreter
from pytest_cireplay.run.tools.interpreters import Interpreter
from pytest_cireplay.store.files import read_regular_file

_PREFIX_ENTRIES = ("bin", "lib", "lib64", "include", "share", "etc", "ssl", "pyvenv.cfg")


def inspect_existing_python(python: str, context: Context) -> Interpreter:
    """Return the Interpreter for the executable `python`. Raises CellError if it does not run."""
    interpreter = inspect_interpreter(python, context, refresh=True)
    if interpreter is None:
        raise CellError(f"{python} does not run as a Python. Name another with --ci-python.")
    return interpreter


def list_existing_mounts(interpreter: Interpreter) -> Iterator[Mount]:
    """Yield the mounts for the environment of `interpreter`, and for its packages in other directories."""
    prefixes = {Path(interpreter.prefix), Path(interpreter.base_prefix)} - {Path("/usr")}
    paths = {prefix / part for prefix in prefixes for part in _PREFIX_ENTRIES}
    paths.update(_follow_symlinks(Path(interpreter.executable)))
    for directory in {*map(Path, interpreter.search_path), *_list_editable_directories(interpreter)}:
        if not any(map(directory.is_relative_to, prefixes)):
            paths.update(_list_importable_paths(directory))
    for path in sorted(paths):
        is_inside_another = any(parent in paths for parent in path.parents)
        if path.exists() and not is_inside_another and not str(path).startswith(("/usr/lib", "/usr/bin")):
            yield Mount(source=path, target=str(path))


def _follow_symlinks(executable: Path) -> Iterator[Path]:
    """Yield each intermediate symlink's directory and the final target, which may be outside any prefix."""
    while executable.is_symlink():
        executable = executable.parent / executable.readlink()
        yield executable.parent if executable.is_symlink() else executable


def _list_importable_paths(directory: Path) -> list[Path]:
    """Return the importable paths in `directory`. The rest, such as `.git` or `.env`, is not mounted."""
    if directory.name.endswith("-packages"):
        return [directory]
    patterns = ("*.py", "*.so", "*.egg-info", "src", "lib")
    packages = [file.parent for file in directory.glob("*/__init__.py")]
    return [*packages, *(path for pattern in patterns for path in directory.glob(pattern))]


def _list_editable_directories(interpreter: Interpreter) -> Iterator[Path]:
    """Yield the source directory of each package that is installed as editable."""
    for directory in interpreter.search_path:
        for file in Path(directory).glob("*.dist-info/direct_url.json"):
            origin = json.loads(read_regular_file(file) or "{}")
            if origin.get("dir_info", {}).get("editable") and (path := get_local_path(origin["url"])):
                yield path
