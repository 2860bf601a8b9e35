"""Writes the files of a Snapshot with `git checkout-index`, under a runner's default git configuration."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from pytest_cireplay.errors import CellError
from pytest_cireplay.hostgit.process import join_entries
from pytest_cireplay.run.tree.snapshot import Snapshot
from pytest_cireplay.run.tree.staging import invalidate_git_directory
from pytest_cireplay.store.files import format_file_stamp, read_regular_file, remove_path, write_atomically
from pytest_cireplay.store.layout import compute_key


class CheckoutIndex:
    """The index of one tree of `snapshot` for the files in `work_tree`. It is stored in `state_directory`."""

    def __init__(self, snapshot: Snapshot, state_directory: Path, work_tree: Path, prefix: str = "") -> None:
        self.path = state_directory / "index"
        self._key_path = state_directory / "index-key"
        self._tree = snapshot.trees[prefix]
        self._work_tree = work_tree
        self._autocrlf = snapshot.autocrlf
        self._skipped = () if prefix else snapshot.skipped
        self._lfs_names = snapshot.group_by_tree(snapshot.lfs_object_ids).get(prefix, [])

    def check_out(self, names: Sequence[str]) -> None:
        """Read the tree into the index, and write the files in `names`. Other entries keep stat data."""
        if read_regular_file(self._key_path) != self._compute_key():
            remove_path(self.path)
        remove_path(self._key_path)  # A failure must not leave a reusable index.
        remove_path(self.path.with_suffix(".lock"))
        try:
            self._run_git("read-tree", "--reset", "-i", self._tree.tree_id)
            self._run_git_on(names, "checkout-index", "--force", "--index")
        except CellError as error:
            invalidate_git_directory(self._tree.store)
            if "unable to read" not in error.output:
                raise
            raise CellError(
                f"git cannot read the objects of some files of {self._tree.root}. In a partial clone, run "
                "`git sparse-checkout disable` once to download them. Otherwise run this command again.",
                error.output,
            ) from None

    def refresh(self) -> None:
        """Record the current stat data of the files, so that `git status` in the cell need not read them."""
        self._run_git_on(self._skipped, "update-index", "--skip-worktree")
        self._run_git_on(self._lfs_names, "update-index", "--assume-unchanged")
        self._run_git("update-index", "-q", "--ignore-submodules", "--ignore-missing", "--refresh")
        write_atomically(self._key_path, self._compute_key())

    def _compute_key(self) -> str:
        """Return a digest of the index file's state, and of the flags that its entries should have."""
        state = format_file_stamp(self.path.stat()) if self.path.exists() else None
        return compute_key(state, str(self._work_tree), self._skipped, self._lfs_names)

    def _run_git_on(self, names: Sequence[str], *arguments: str) -> None:
        if names:
            self._run_git(*arguments, "-z", "--stdin", stdin=join_entries(sorted(names)))

    def _run_git(self, *arguments: str, stdin: str = "") -> None:
        if self.path.exists():
            # git reads each file that is not older than the index, and that would count as a step's read.
            future = time.time() + 3600
            os.utime(self.path, (future, future))
        settings = ("core.checkStat=minimal", "core.trustctime=false", f"core.autocrlf={self._autocrlf}")
        options = [argument for setting in settings for argument in ("-c", setting)]
        self._tree.run_git(*options, *arguments, index=self.path, work_tree=self._work_tree, stdin=stdin)


def check_out_files(
    snapshot: Snapshot, names_by_prefix: Mapping[str, Sequence[str]], directory: Path
) -> None:
    """Write files that `Snapshot.group_by_tree` has grouped into `directory`, and keep no index."""
    for prefix, names in names_by_prefix.items():
        (directory / prefix).mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=snapshot.trees[prefix].store) as scratch:
            CheckoutIndex(snapshot, Path(scratch), directory / prefix, prefix).check_out(names)
