"""Removes what tests and invalid steps have left in a cell's state directory."""

import os
import stat
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from pathlib import Path

from pytest_cireplay.run.checkpoints import files
from pytest_cireplay.run.checkpoints.files import Entry, StaleCheckpointError
from pytest_cireplay.run.sandbox.overlay import is_opaque, set_opaque
from pytest_cireplay.run.tree.copy import TreeCopy
from pytest_cireplay.store.files import make_directory

DEFAULT_DIRECTORY_MODE = stat.S_IFDIR | 0o755

type Statuses = dict[str, os.stat_result]


class StateDirectory:
    """The directory that steps write to. With `is_overlay`, checkpoints' files are in layers below it."""

    def __init__(self, path: Path, tree: TreeCopy, *, is_overlay: bool) -> None:
        self.path = path
        self.prefix = tree.directory.relative_to(path).as_posix() + "/"  # the tree's path in the state
        self._tree = tree
        self._is_overlay = is_overlay

    def list_tree_paths(self, altered: Set[str]) -> set[str]:
        """Return the paths of the tree's files that no step has `altered`, and of their directories."""
        paths = {self.prefix + name for name in self._tree.names if name not in altered}
        return paths | self._list_tree_directories(altered)

    @contextmanager
    def reset(
        self,
        entries: Mapping[str, Entry],
        altered: Set[str],
        on_removal: Callable[[str, os.stat_result], None],
    ) -> Iterator[tuple[Statuses, Callable[[str], None]]]:
        """Remove all that is neither one of `entries` nor a current file of the tree.

        Yield the tree's remaining files, and a function that creates a directory. All directories are
        writable inside the block. Raises StaleCheckpointError if one of `entries` has changed.
        """
        resident = {} if self._is_overlay else entries
        directories = self._list_tree_directories(altered)
        directories |= {name for name, entry in resident.items() if stat.S_ISDIR(entry[0])}
        directories |= files.list_parents(resident)
        make_directory(self.path).chmod(0o755)
        remaining, tree_files = self._remove_leftovers(resident, directories, altered, on_removal)
        for name, entry in resident.items():
            if name not in directories and (
                name not in remaining or files.get_identity(remaining[name]) != entry
            ):
                raise StaleCheckpointError
        for name in sorted(directories - remaining.keys()):
            (self.path / name).mkdir()

        def add_directory(name: str) -> None:
            make_directory(self.path / name)
            directories.update(files.list_parents([f"{name}/"]))

        yield tree_files, add_directory
        for name in sorted(directories, reverse=True):
            mode = entries[name][0] if name in entries else DEFAULT_DIRECTORY_MODE
            if name not in remaining or remaining[name].st_mode != mode or files.is_locked(mode):
                (self.path / name).chmod(stat.S_IMODE(mode))

    def _list_tree_directories(self, altered: Set[str]) -> set[str]:
        directories = {name.rpartition("/")[0] for name in self._tree.names if name not in altered}
        directories.update(self._tree.get_empty_directories())
        return files.list_parents([self.prefix, *(f"{self.prefix}{name}/" for name in directories if name)])

    def _remove_leftovers(
        self,
        resident: Mapping[str, Entry],
        directories: Set[str],
        altered: Set[str],
        on_removal: Callable[[str, os.stat_result], None],
    ) -> tuple[Statuses, Statuses]:
        """Remove everything except `resident`, `directories` and the tree's current files.

        Return the statuses of the remaining `resident` files and `directories`, and those of the tree's
        files.
        """
        remaining, tree_files = {}, {}
        for name, status in reversed(files.scan_directory(self.path, unlock=True).items()):
            path, in_tree = f"{self.path}/{name}", name.removeprefix(self.prefix)
            is_directory = stat.S_ISDIR(status.st_mode)
            if is_directory and name in directories:
                remaining[name] = status
                if self._is_overlay and is_opaque(path):
                    set_opaque(path, False)
            elif not is_directory and name in resident and name not in directories:
                remaining[name] = status
            elif name != in_tree and in_tree not in altered and self._tree.is_current(in_tree, status):
                tree_files[in_tree] = status
            else:
                on_removal(name, status)
                files.remove_scanned(path, status)
        return remaining, tree_files
