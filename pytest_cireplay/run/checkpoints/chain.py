"""Manages the checkpoints of one cell. A run starts from the last valid one.

A checkpoint is invalidated by a change to its step or an earlier one, to a file that they read, or to the
tree's list of files. Restoring it undoes everything that later steps and tests wrote. Editing a module that a
build only copied invalidates nothing: its installed copy is replaced.

File reads are traced only for installers. Any other step runs again after any edit, and if its output is
the same, the layers after it stay valid (early cutoff).
"""

import json
import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from pytest_cireplay.run.cell_directory import CellDirectory
from pytest_cireplay.run.checkpoints import files, modules
from pytest_cireplay.run.checkpoints.bytecode import BytecodeCache
from pytest_cireplay.run.checkpoints.checkpoint import BuildReads, Checkpoint
from pytest_cireplay.run.checkpoints.files import Entry, StaleCheckpointError
from pytest_cireplay.run.checkpoints.layer_files import list_hidden_entries
from pytest_cireplay.run.checkpoints.state import DEFAULT_DIRECTORY_MODE, StateDirectory
from pytest_cireplay.run.checkpoints.storage import StepOutput, Storage
from pytest_cireplay.run.sandbox.overlay import Overlay
from pytest_cireplay.run.tree.copy import GIT_INDEX, TreeCopy
from pytest_cireplay.store.files import read_record
from pytest_cireplay.store.layout import compute_key

type Predicate = Callable[[Checkpoint], bool]


class Checkpoints:
    """The chain of checkpoints that a cell runs on."""

    def __init__(
        self,
        directory: CellDirectory,
        tree: TreeCopy,
        untracked: Set[str],
        storage: Storage,
        overlay: Overlay | None,
        *,
        uses_bytecode_cache: bool,
    ) -> None:
        self._directory = directory
        self._tree = tree
        self._untracked = untracked
        self._storage = storage
        self._overlay = overlay
        self._uses_bytecode_cache = uses_bytecode_cache
        self._has_bytecode = False
        self._state = StateDirectory(directory.state, tree, is_overlay=overlay is not None)
        self._keys: Sequence[str] = ()
        self._is_available: Predicate = bool
        self.chain: list[Checkpoint] = []
        self.bytecode = BytecodeCache(directory.path / "bytecode", directory)
        self.has_replaced_modules = False  # If so, the state differs from the chain, so save no checkpoint.
        self.can_fast_forward = False  # Early cutoff has made a later checkpoint valid: restore it.

    def restore_latest(
        self, keys: Sequence[str], is_available: Predicate, *, needs_new_checkpoint: bool = False
    ) -> None:
        """Restore the last checkpoint that is valid for the steps with these `keys`.

        With `needs_new_checkpoint`, prefer a rebuild to replacing modules, because no checkpoint can be saved
        after a replacement.
        """
        self._keys, self._is_available = keys, is_available
        self.can_fast_forward = False
        valid = self._extend_chain([], self._is_valid)
        if self._overlay and len(valid) < len(keys):
            self.chain = self._extend_chain(valid, lambda checkpoint: not self._must_run_again(checkpoint))
            is_whole_chain = len(self.chain) == self._storage.previous_length and not needs_new_checkpoint
            is_complete = len(self.chain) == len(keys) or is_whole_chain
            if len(valid) < len(self.chain) and is_complete and self._replace_modules(self._overlay):
                return None
        self.chain = valid
        while True:
            try:
                return self._restore_state(rebuilds=len(self.chain) < self._storage.previous_length)
            except StaleCheckpointError:
                self.chain.pop()

    def save(
        self,
        key: str,
        job: dict[str, Any],
        saved: str | None,
        *,
        is_traced: bool,
        is_plain_install: bool,
        build: BuildReads,
        keeps_access_times: bool,
        is_mid_step: bool = False,
    ) -> bool:
        """Add a checkpoint of the current state, and return whether that succeeded.

        `is_traced` means that the step only runs installers, and `is_plain_install` that it only installs
        what it names. Without `keeps_access_times`, the step counts as having read every file.
        """
        moves_files = self._overlay is not None and not is_mid_step
        if self._overlay and moves_files:
            self._overlay.unmount()
        try:
            statuses = files.scan_directory(self._state.path, unlock=moves_files)
        except OSError:
            return False
        if (build.has_backend or not is_plain_install) and files.can_clone_without_atime(
            self._directory.path
        ):
            keeps_access_times = False
        accessed, altered = self._find_new_accesses(statuses, keeps_access_times=keeps_access_times)
        tree_paths = self._state.list_tree_paths({*self._list_altered_files(), *altered})
        changed, removed = self._compute_changes(statuses, tree_paths)
        has_built = any(map(self._is_build_output, changed))
        if has_built and not (build.has_backend or build.has_runner):
            build = replace(build, is_opaque=True)
        depends_on_structure = has_built or altered or not is_plain_install
        checkpoint = Checkpoint(
            key=key,
            created_at=time.time(),
            job=json.loads(json.dumps(job)),
            saved=saved,
            structure_digest=self._tree.compute_structure_digest()
            if is_traced and depends_on_structure
            else None,
            tree_digest=None if is_traced else self._compute_copied_digest(),
            accessed=accessed,
            altered=altered,
            changed=changed,
            removed=removed,
            build=build,
        )
        output = StepOutput(found=statuses, tree_paths=tree_paths, is_mid_step=is_mid_step)
        candidates = () if is_traced or is_mid_step else self._list_usable(self.chain)
        try:
            self._storage.save([*self.chain, checkpoint], output, candidates)
        except OSError:
            if moves_files:  # Some of the step's files are gone.
                raise
            return False
        self.chain.append(checkpoint)
        if not (is_traced or is_mid_step):  # A running step could replace a file with a link out of the cell.
            self._reset_access_times(statuses)
            has_valid_successor = any(map(self._is_valid, self._list_usable(self.chain)))
            self.can_fast_forward = self._is_valid(checkpoint) and has_valid_successor
        return True

    def ends_with(self, key: str) -> bool:
        """Return whether the last checkpoint has the given `key`."""
        return bool(self.chain) and self.chain[-1].key == key

    def drop_last(self) -> None:
        """Forget the last checkpoint."""
        self._storage.drop_last(self.chain)
        self.chain.pop()

    def record_final_commands(self, commands: list[str]) -> None:
        """Record that the step of the last checkpoint runs only `commands` once its pytest has passed."""
        self.chain[-1].final_commands = commands
        self._storage.update(self.chain)

    def list_accessed_files(self) -> set[str]:
        """Return the files of the tree that the steps of the chain read or modified."""
        return {name for checkpoint in self.chain for name in checkpoint.accessed}

    def link_bytecode(self) -> None:
        """Add the bytecode of earlier test runs to the state, if every checkpoint has been saved."""
        if self._needs_bytecode() and not self._has_bytecode and not self.bytecode.is_empty():
            self._restore_state(rebuilds=False)

    def _needs_bytecode(self) -> bool:
        return self._uses_bytecode_cache and len(self.chain) == len(self._keys)

    def _extend_chain(self, chain: Sequence[Checkpoint], accepts: Predicate) -> list[Checkpoint]:
        """Return `chain`, followed by as many stored checkpoints as `accepts` allows."""
        extended = list(chain)
        while successor := next(filter(accepts, self._list_usable(extended)), None):
            extended.append(successor)
        return extended

    def _list_usable(self, chain: Sequence[Checkpoint]) -> Iterator[Checkpoint]:
        """Yield the checkpoints that could follow `chain`, ignoring the content of the tree's files."""
        if len(chain) < len(self._keys):
            for checkpoint in self._storage.list_successors(chain, self._keys[len(chain)]):
                if checkpoint.structure_digest in (
                    None,
                    self._tree.compute_structure_digest(),
                ) and self._is_available(checkpoint):
                    yield checkpoint

    def _is_valid(self, checkpoint: Checkpoint) -> bool:
        return not (self._must_run_again(checkpoint) or self._list_edited_files(checkpoint))

    def _must_run_again(self, checkpoint: Checkpoint) -> bool:
        """Return whether the step of `checkpoint` is untraced, and the tree has been edited since it ran."""
        return checkpoint.tree_digest is not None and checkpoint.tree_digest != self._tree_digest

    @cached_property
    def _tree_digest(self) -> str:
        digests = [(name, self._tree.get_digest(name)) for name in sorted(self._tree.names)]
        return compute_key(self._tree.compute_structure_digest(), digests)

    def _compute_copied_digest(self) -> str:
        """Return the tree's digest, or one that matches no tree if a file was edited as it was copied."""
        names = self._tree.names - self._list_altered_files()
        is_exact = all(self._tree.get_copied_digest(name) == self._tree.get_digest(name) for name in names)
        return self._tree_digest if is_exact else ""

    def _reset_access_times(self, statuses: Mapping[str, os.stat_result]) -> None:
        """Reset the access times after an untraced step, so that a later step's reads can be detected."""
        altered = self._list_altered_files()
        present = {name: statuses[self._state.prefix + name] for name in self._tree.names - altered}
        self._tree.synchronize(present, self._list_traced_reads(), altered, rebuilds=False)

    def _list_traced_reads(self) -> dict[str, str]:
        """Return the digest of each file that a traced step has read."""
        reads: dict[str, str] = {}
        for checkpoint in self.chain:
            if checkpoint.tree_digest is None:
                reads |= checkpoint.accessed
        return reads

    def _list_edited_files(self, checkpoint: Checkpoint) -> list[str]:
        return [name for name, digest in checkpoint.accessed.items() if self._tree.get_digest(name) != digest]

    def _replace_modules(self, overlay: Overlay) -> bool:
        """Restore the whole chain and update the installed copies of edited modules.

        Return False if a rebuild is needed.
        """
        written = self._merge_entries()
        old_digests = {}
        for index, checkpoint in enumerate(self.chain):
            for name in self._list_edited_files(checkpoint):
                # If a step rewrote the file, its version would hide the edit. A removed file is harmless.
                if self._state.prefix + name in written:
                    return False
                if not modules.can_skip_rebuild(name, self.chain[index:], self._tree):
                    return False
                old_digests[name] = checkpoint.accessed[name]
        old_digests.pop(GIT_INDEX, None)
        copied = {name for checkpoint in self.chain for name in checkpoint.build.copied}
        try:
            self._restore_state(rebuilds=False)
            view = overlay.get_view()
            for name, old_digest in old_digests.items():
                modules.replace_installed(
                    view, written, name, old_digest, self._tree.read_content(name), copied
                )
        except StaleCheckpointError, OSError:
            return False
        self.has_replaced_modules = True
        return True

    def _is_build_output(self, name: str) -> bool:
        """Return whether the new file `name` is in the tree, or records a directory install (PEP 610)."""
        if name.endswith("/direct_url.json") and "dir_info" in read_record(self._state.path / name):
            return True
        return name.startswith(self._state.prefix)

    def _compute_changes(
        self, statuses: Mapping[str, os.stat_result], tree_paths: Set[str]
    ) -> tuple[dict[str, Entry], list[str]]:
        """Return the entries that the last step added or changed, and the names that it removed."""
        entries = self._merge_entries()
        if self._overlay:
            removed = list_hidden_entries(self._state.path, statuses, entries)
        else:
            removed = sorted(entries.keys() - statuses.keys())
        for name in removed:
            entries.pop(name, None)
        changed = {}
        for name, status in statuses.items():
            if name not in tree_paths:
                previous = entries.get(name)
            elif stat.S_ISDIR(status.st_mode):
                previous = entries.get(name, [DEFAULT_DIRECTORY_MODE])
            else:
                continue
            if previous != files.get_identity(status):
                changed[name] = files.get_identity(status)
        return changed, removed

    def _list_altered_files(self) -> set[str]:
        return {name for checkpoint in self.chain for name in checkpoint.altered}

    def _merge_entries(self) -> dict[str, Entry]:
        """Return the entries that the steps of the chain have left in the state."""
        entries: dict[str, Entry] = {}
        for checkpoint in self.chain:
            for name in checkpoint.removed:
                entries.pop(name, None)
            entries |= checkpoint.changed
        return entries

    def _find_new_accesses(
        self, statuses: Mapping[str, os.stat_result], *, keeps_access_times: bool
    ) -> tuple[dict[str, str], list[str]]:
        """Return the tree's files that the last step was the first to access, and those that it modified."""
        previous_reads = self._list_traced_reads()
        accessed, altered = {}, []
        for name in self._tree.names - self._list_altered_files():
            status = statuses.get(self._state.prefix + name)
            if status is None or not self._tree.is_pristine(name, status):
                altered.append(name)
            elif keeps_access_times and not status.st_atime_ns:
                continue
            if name not in previous_reads:
                accessed[name] = self._tree.get_copied_digest(name)
        return accessed, altered

    def _restore_state(self, *, rebuilds: bool) -> None:
        """Restore the last checkpoint's state, with the current tree. Raises StaleCheckpointError."""
        self._storage.select(self.chain)
        entries, altered = self._merge_entries(), self._list_altered_files()
        if self._keys and not self.chain:
            self.bytecode.clear()
        with self._state.reset(entries, altered, self.bytecode.record_leftover) as (present, add_directory):
            rebuilds = rebuilds or not self._has_only_editable_uv_build(entries)
            self._tree.synchronize(present, self._list_traced_reads(), altered, rebuilds=rebuilds)
            self._has_bytecode = self._needs_bytecode()
            if self._has_bytecode:
                self.bytecode.link_into_state(partial(self._is_source, entries, altered), add_directory)

    def _is_source(self, entries: Mapping[str, Entry], altered: Set[str], name: str) -> bool:
        """Return whether the module `name` may get cached bytecode.

        Untracked files get none, so that their access times show whether the tests read them.
        """
        if name in entries:
            return stat.S_ISREG(entries[name][0])
        in_tree = name.removeprefix(self._state.prefix)
        is_excluded = in_tree in altered or in_tree in self._untracked
        return name != in_tree and in_tree in self._tree.names and not is_excluded

    def _has_only_editable_uv_build(self, entries: Mapping[str, Entry]) -> bool:
        """Return whether touching the build files would make `uv run` rebuild the project needlessly.

        uv also caches the non-editable wheel of a directory, and would install that after an edit.
        """
        is_installed = any(name.endswith("/uv_cache.json") for name in entries)
        return is_installed and not any(self._directory.downloads.glob("uv/sdists-v*/path"))
