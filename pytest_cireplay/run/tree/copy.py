"""Maintains the cell's copy of the working tree, and tracks which of its files a step has read.

A file is created with an access time of zero. The kernel updates that time on any read, so it shows which
files a step depends on, whichever program read them. As after a checkout, all files have the same
modification time, so `make` does not see which of them the user edited last.
"""

import os
import shutil
import time
from collections.abc import Collection, Iterator, KeysView, Mapping, Set
from pathlib import Path

from pytest_cireplay.model.plan import Difference
from pytest_cireplay.run.tree.checkout import CheckoutIndex, check_out_files
from pytest_cireplay.run.tree.history import GitDirectory
from pytest_cireplay.run.tree.ownership import chown_file, get_file_owner
from pytest_cireplay.run.tree.plain import EXECUTABLE, LINK, compute_file_digest, get_link_target
from pytest_cireplay.run.tree.snapshot import Snapshot, is_content_digest
from pytest_cireplay.store.files import format_file_stamp, read_record, remove_path, write_record
from pytest_cireplay.store.layout import compute_key

GIT_INDEX = ".git/index"
DIRTY = "dirty:"  # the prefix of the index's digest if there are uncommitted edits

# uv reuses the wheel of a directory until the ctime of one of these changes.
_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


class TreeCopy:
    """Keeps the files of the working tree in `directory`. The file `record` stores their stamps."""

    def __init__(
        self,
        directory: Path,
        record: Path,
        snapshot: Snapshot,
        git: GitDirectory | None,
        *,
        confined: bool,
        checkout_time: int,
    ) -> None:
        self.directory = directory
        self._record = record
        self._snapshot = snapshot
        self._git = git
        self._confined = confined
        self._digests = dict(snapshot.digests)
        self._git_files: dict[str, str] = {}  # the generated files of `.git`
        if git:
            self._git_files = {f".git/{name}": text for name, text in git.texts.items()}
            self._digests |= {name: compute_key(text) for name, text in self._git_files.items()}
            self._digests[GIT_INDEX] = f"{DIRTY}{git.tree}" if git.is_dirty else git.tree
        self._has_deleted_files = False
        self._copied: dict[str, str] = read_record(record)  # each file's "stamp digest"
        self._owner = get_file_owner(record.parent)
        self._checkout_time = checkout_time

    @property
    def names(self) -> KeysView[str]:
        """Return the path of each file, from the copy's root."""
        return self._digests.keys()

    def get_digest(self, name: str) -> str | None:
        """Return the digest of a file of the working tree, or None if it has no such file."""
        return self._digests.get(name)

    def read_content(self, name: str) -> bytes:
        """Return the content of a file whose digest `is_content_digest`."""
        return self._snapshot.read_unconverted(name)

    def get_copied_digest(self, name: str) -> str:
        """Return the digest of the file as it was copied, since the user may edit it during a replay."""
        return self._copied[name].partition(" ")[2]

    def compute_structure_digest(self) -> str:
        """Return a digest of what a step can observe without reading a file: names, modes and links."""
        deleted = (
            sorted(self._snapshot.digests.keys() - self._digests.keys()) if self._has_deleted_files else []
        )
        return compute_key(self._snapshot.structure_digest, sorted(self._git_files), deleted)

    def is_pristine(self, name: str, status: os.stat_result) -> bool:
        """Return whether the file `name` is unmodified since it was copied."""
        return str(self._copied.get(name)).startswith(f"{format_file_stamp(status)} ")

    def is_current(self, name: str, status: os.stat_result) -> bool:
        """Return whether the file is pristine, and equal to the working tree's."""
        has_owner = self._owner in (None, status.st_uid)
        return (
            has_owner and self._copied.get(name) == f"{format_file_stamp(status)} {self._digests.get(name)}"
        )

    def get_empty_directories(self) -> tuple[str, ...]:
        """Return the empty directories of submodules. If one were missing, git would report a dirty tree."""
        return self._snapshot.submodules

    def synchronize(
        self,
        present: Mapping[str, os.stat_result],
        accessed: Mapping[str, str],
        altered: Set[str],
        *,
        rebuilds: bool,
    ) -> None:
        """Create each missing file, and reset the access times of those not in `accessed`.

        The files that an earlier step `altered` are not touched.
        """
        missing = self._digests.keys() - present.keys() - altered
        self._create_files(missing, accessed)
        for name, status in present.items():
            is_unread = name not in accessed
            if is_unread and status.st_mtime_ns != self._checkout_time and name != GIT_INDEX:
                self._reset_times(name, self._checkout_time)
            elif (
                (is_unread and status.st_atime_ns)
                or (is_unread and missing and name.endswith(".gitattributes"))  # git has just read it.
                or (rebuilds and name.endswith(_BUILD_FILES))
            ):
                self._reset_times(name, status.st_mtime_ns)
        for name in self._copied.keys() - self._digests.keys():
            del self._copied[name]
        write_record(self._record, self._copied)

    def list_accessed(self, names: Collection[str]) -> Iterator[str]:
        """Yield the files in `names` that have been read since they were copied."""
        for name in names:
            try:
                if (self.directory / name).lstat().st_atime_ns:
                    yield name
            except OSError:
                continue

    def list_differences(self) -> Iterator[Difference]:
        """Yield the snapshot's Differences, and one for each symlink that is dangling in the copy."""
        yield from self._snapshot.differences
        why = "it is a link to something that the copy of the working tree lacks"
        for name in self._snapshot.links:
            if self._is_dangling(name):
                yield Difference(aspect="commit", name=name, local="a dangling link", why=why)

    def _is_dangling(self, link: str) -> bool:
        root = self._snapshot.project.root
        target = Path(os.path.realpath(root / link))
        if not target.is_relative_to(root):
            return not (self._confined and target.is_relative_to("/usr") and target.exists())
        if self._snapshot.trees and (root / link).is_symlink() and (root / link).readlink().is_absolute():
            return True
        relative_name = target.relative_to(root).as_posix()
        if relative_name == "." or relative_name in self._digests or not target.exists():
            return False
        return not any(name.startswith(f"{relative_name}/") for name in self._digests)

    def _create_files(self, names: Set[str], accessed: Mapping[str, str]) -> None:
        """Create the files in `names`, each with an access time of zero."""
        snapshot = self._snapshot
        mtimes = {name: self._choose_mtime(name, accessed) for name in names if name != GIT_INDEX}
        digests = {name: self._digests[name] for name in mtimes}
        from_git = []
        for name in list(mtimes):
            if name in self._git_files:
                (self.directory / name).write_text(self._git_files[name], encoding="utf-8", newline="\n")
            elif (source := snapshot.get_source_path(name)) is None:
                from_git.append(name)
            elif digest := self._copy_file(name, source):
                digests[name] = digest
            else:
                del mtimes[name], digests[name], self._digests[name]
                self._has_deleted_files = True
        index = None
        if from_git or GIT_INDEX in names:
            groups = snapshot.group_by_tree(from_git)
            index = CheckoutIndex(snapshot, self._record.parent, self.directory)
            index.check_out(groups.pop("", []))
            check_out_files(snapshot, groups, self.directory)
        links = [name for name, digest in digests.items() if digest.startswith(LINK)]
        if not self._confined:
            self._disable_escaping_links(links)
        for name, mtime in mtimes.items():
            chown_file(f"{self.directory}/{name}", self._owner)
            _set_times(f"{self.directory}/{name}", mtime)
        if index:
            index.refresh()
            if GIT_INDEX in names:
                shutil.copyfile(index.path, self.directory / GIT_INDEX)
                chown_file(f"{self.directory}/{GIT_INDEX}", self._owner)
                mtimes[GIT_INDEX] = time.time_ns()
        for name, mtime in mtimes.items():
            self._reset_times(name, mtime, digests.get(name, self._digests[name]))

    def _choose_mtime(self, name: str, accessed: Mapping[str, str]) -> int:
        """Return the checkout's time, unless a checkpoint may have bytecode of the file's earlier content."""
        if name not in accessed:
            return self._checkout_time
        old_stamp, _, old_digest = str(self._copied.get(name)).partition(" ")
        if old_digest == self._digests[name]:
            return int(old_stamp.split(":")[1])
        return self._checkout_time if accessed[name] == self._digests[name] else time.time_ns()

    def _reset_times(self, name: str, mtime: int, digest: str | None = None) -> None:
        """Set a file's access time to zero and its modification time to `mtime`, and record its state."""
        path = f"{self.directory}/{name}"
        _set_times(path, mtime)
        self._copied[name] = f"{format_file_stamp(os.lstat(path))} {digest or self.get_copied_digest(name)}"

    def _copy_file(self, name: str, source: Path) -> str | None:
        """Copy `source` to `name`. Return the copy's digest, or None if `source` no longer exists."""
        path, digest = self.directory / name, self._digests[name]
        try:
            if source.is_symlink():
                path.symlink_to(get_link_target(source, self._snapshot.project.root))
                return digest
            shutil.copyfile(source, path)
        except FileNotFoundError:
            if os.path.lexists(source):
                raise
            remove_path(path)  # It was deleted after the snapshot, like an editor's swap file.
            return None
        path.chmod(0o755 if digest.startswith(EXECUTABLE) else 0o644)
        # The user may have edited the file since the snapshot.
        return compute_file_digest(self.directory, name) if is_content_digest(digest) else digest

    def _disable_escaping_links(self, links: Collection[str]) -> None:
        """Replace each link that leads out of the copy. Without a sandbox, a step could write through it."""
        root = self.directory.resolve()
        for name in links:
            path = self.directory / name
            if not Path(os.path.realpath(path)).is_relative_to(root):
                path.unlink()
                path.symlink_to("outside-the-tree")


def _set_times(path: str, mtime: int) -> None:
    """Set the access time of `path` to zero and its modification time to `mtime`, following no link."""
    if os.utime in os.supports_follow_symlinks:
        os.utime(path, ns=(0, mtime), follow_symlinks=False)
    elif not Path(path).is_symlink():
        os.utime(path, ns=(0, mtime))


def load_checkout_time(record: Path) -> int:
    """Return the modification time of the copy's files, in nanoseconds. The first call chooses it."""
    seconds = read_record(record).get("seconds")
    if not isinstance(seconds, int):
        seconds = int(time.time()) - 2  # git reads a file again if it is as recent as the index.
        write_record(record, {"seconds": seconds})
    record.touch()  # `cireplay cache` prunes by the last use.
    return seconds * 10**9
