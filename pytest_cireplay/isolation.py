"""Keeps the working tree's modules and plugins out of our Python processes on the host.

The tree reaches `sys.path` through the current directory, PYTHONPATH or an editable install. Its files can
shadow any module that is not yet loaded, so only `os` and `sys` are imported before it has been removed.
"""

import os
import sys
lazy from importlib.machinery import PathFinder
lazy from importlib.metadata import EntryPoint
lazy from types import TracebackType
lazy from urllib.request import url2pathname

_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))


def find_tree_root() -> str:
    """Return the enclosing repository, else the enclosing project, else the current directory."""
    for markers in ((".git",), ("pyproject.toml", "setup.py", "setup.cfg")):
        directory = os.getcwd()
        while directory != os.path.dirname(directory):
            if any(os.path.lexists(os.path.join(directory, marker)) for marker in markers):
                return directory
            directory = os.path.dirname(directory)
    return os.getcwd()


def get_python_command() -> list[str]:
    """Return the command prefix for a child interpreter that cannot import from the working tree."""
    return [sys.executable, "-P", "-X", f"cireplay={find_tree_root()}"]


def isolate_process(tree_root: str) -> None:
    """Remove the entries under `tree_root` from `sys.path` for the rest of this process."""
    removed_entries = [entry for _, entry in _remove_tree_entries(tree_root)]
    previous_hook = sys.excepthook

    def report_exception(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        module = error.name if isinstance(error, ModuleNotFoundError) else None
        if not (module and PathFinder.find_spec(module, removed_entries)):
            previous_hook(kind, error, trace)
            return
        print(
            f"cireplay: error: the module {module!r} is installed from the working tree {tree_root}, whose "
            "code must not run on the host. Install pytest-cireplay in a separate environment: "
            "`uv tool install --python 3.15 PATH`, where PATH is a clone of it or its git URL.",
            file=sys.stderr,
            flush=True,
        )
        os._exit(4)

    if removed_entries:
        sys.excepthook = report_exception


class IsolatedImports:
    """A context manager that removes the working tree from `sys.path`, and restores it on exit."""

    def __enter__(self) -> None:
        self._removed_entries = _remove_tree_entries(find_tree_root())

    def __exit__(self, *exception: object) -> None:
        for index, entry in self._removed_entries:
            sys.path.insert(index, entry)


def is_installed_from_tree(entry_point: EntryPoint) -> bool:
    """Return whether `entry_point` belongs to an editable install of a directory in the working tree."""
    origin = entry_point.dist.origin if entry_point.dist else None
    if not origin or not getattr(getattr(origin, "dir_info", None), "editable", False):
        return False
    return _is_tree_code(url2pathname(origin.url, require_scheme=True), find_tree_root())


def _remove_tree_entries(tree_root: str) -> list[tuple[int, str]]:
    """Remove the tree's entries from `sys.path`, and return them with their indexes."""
    removed_entries = [
        (index, entry) for index, entry in enumerate(sys.path) if _is_tree_code(entry, tree_root)
    ]
    for index, _ in reversed(removed_entries):
        del sys.path[index]
    return removed_entries


def _is_tree_code(directory: str, tree_root: str) -> bool:
    """Return whether `directory` is in the tree, and is not part of the installation that is running."""
    real_path = os.path.realpath(directory)
    if not any(_is_within(path, tree_root) for path in (real_path, os.path.abspath(directory))):
        return False
    prefixes = map(os.path.realpath, (sys.prefix, sys.base_prefix))
    in_environment = any(
        _is_within(real_path, prefix) and _is_within(prefix, tree_root) for prefix in prefixes
    )
    return not (in_environment or real_path == _PACKAGE_PARENT)


def _is_within(path: str, directory: str) -> bool:
    return os.path.normcase(os.path.join(path, "")).startswith(os.path.normcase(os.path.join(directory, "")))
