"""Decides which tests the user selected."""

from __future__ import annotations

import os
from typing import Any

from .channel import emit, settings


class Selection:
    """The user's paths and node ids, and the other options for pytest."""

    def __init__(self) -> None:
        self._root = os.path.realpath(settings["checkout"])
        self.names: dict[str, set[str]] = {}  # test names by path in the tree; "" selects all tests
        self._positions: dict[tuple[str | None, str], int] = {}
        self._paths: dict[str, str | None] = {}  # Resolving a path for each of many tests is slow.
        self._names_by_file: dict[str, set[str]] = {}
        for position, entry in enumerate(settings["tests"]):
            path, _, name = entry.partition("::")
            self._positions[path, name] = position
            self.names.setdefault(path, set()).add(name)
        self.expressions: dict[str, str] = {}  # -k and -m
        self.options: list[str] = []
        arguments = iter([*settings["arguments"], *_read_shell_arguments()])
        for argument in arguments:
            if argument in ("-k", "-m"):
                self.expressions[argument] = next(arguments, "")
            else:
                self.options.append(argument)

    @property
    def narrows(self) -> bool:
        """Return whether some of CI's tests are excluded."""
        return bool(settings["narrows"] or self.expressions)

    def list_files(self) -> list[str]:
        """Return the selected paths that exist, as absolute paths."""
        paths = [os.path.normpath(os.path.join(self._root, path)) for path in self.names]
        return [path for path in paths if os.path.exists(path)]

    def selects_test(self, file: str, name: str) -> bool:
        """Return whether the test `name` of `file`, such as "TestA::test_b[1]", is selected."""
        selected = self.get_selected_names(file)
        if "" in selected or name in selected:
            return True
        parts = name.partition("[")[0].split("::")
        return any("::".join(parts[:end]) in selected for end in range(1, len(parts) + 1))

    def get_position(self, file: str, name: str) -> int:
        """Return the index in the selection of the test `name`, or else of its `file`."""
        path = self._get_path_in_tree(file)
        return self._positions.get((path, name), self._positions.get((path, ""), 0))

    def get_selected_names(self, file: str) -> set[str]:
        """Return the names of the selected tests in `file`, where "" means all tests.

        `file` may be an installed copy of a file in the tree.
        """
        if not self.names:
            return {""}
        if file not in self._names_by_file:
            self._names_by_file[file] = self._find_names_in(file)
        return self._names_by_file[file]

    def _find_names_in(self, file: str) -> set[str]:
        path = self._get_path_in_tree(file)
        selected_names: set[str] = set()
        for selected, names in self.names.items():
            if path is not None:
                matches = selected in (".", path) or path.startswith(selected + "/")
            else:  # `file` is an installed copy, so compare the ends of the paths.
                tail = selected[4:] if selected.startswith(("src/", "lib/")) else selected
                matches = f"/{tail}/" in file.replace(os.sep, "/") + "/"
            if matches:
                selected_names |= names
        return selected_names

    def may_contain_tests(self, directory: str) -> bool:
        """Return whether `directory` may contain a selected test."""
        path = self._get_path_in_tree(directory)
        if path in (None, ".") or self.get_selected_names(directory):
            return True
        return any(selected.startswith(f"{path}/") for selected in self.names)

    def _get_path_in_tree(self, file: str) -> str | None:
        """Return `file` relative to the tree's root, or None if it is outside it or in site-packages."""
        if file not in self._paths:
            self._paths[file] = self._find_in_tree(file)
        return self._paths[file]

    def _find_in_tree(self, file: str) -> str | None:
        for path in (os.path.abspath(file), os.path.realpath(file)):
            relative = os.path.relpath(path, self._root).replace(os.sep, "/")
            if not relative.startswith("..") and "/site-packages" not in relative:
                return relative
        return None


def adapt_coverage(results: Any) -> None:
    """Disable coverage's `fail_under` if only some tests run, since it is meant for the whole suite."""

    def skip_limit(total: float, fail_under: float, *arguments: Any, **keywords: Any) -> bool:
        if fail_under:
            emit("coverage-limit")
        return False

    if Selection().narrows:
        results.should_fail_under = skip_limit


def _read_shell_arguments() -> list[str]:
    """Return what the user typed after `ci` in `cireplay shell`."""
    try:
        with open(f"{settings['exchange']}/arguments", encoding="utf-8") as file:
            return file.read().split("\0")[:-1]
    except OSError:
        return []
