"""Mirrors the working tree on a worker that shares no file system. Only changed files are sent.

execnet's RSync is unsuitable: it treats files with the same size and mtime as equal, so a worker could test
stale code. This module compares digests.
"""

import hashlib
import os
import platform
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from pytest_cireplay.errors import CellError
from pytest_cireplay.hostgit import lfs
from pytest_cireplay.model.plan import CheckoutOptions, Difference
from pytest_cireplay.model.project import Project
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.tree.checkout import check_out_files
from pytest_cireplay.run.tree.plain import EXECUTABLE, compute_file_digest, get_link_target
from pytest_cireplay.run.tree.snapshot import Snapshot, is_content_digest
from pytest_cireplay.store.files import (
    format_file_stamp,
    make_directory,
    read_record,
    remove_path,
    write_record,
)
from pytest_cireplay.store.layout import CacheDirectory, build_directory_name, get_lock_path
from pytest_cireplay.workers import wire
from pytest_cireplay.workers.history import RequiredHistory, create_git_directory
from pytest_cireplay.workers.protocol import Manifest

_BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class TreeSender:
    """The controller's side: the files of a project that a worker may request."""

    snapshot: Snapshot
    git_files: Mapping[str, Path]  # the source of each file in a `.git` that was made for the worker

    @property
    def project(self) -> Project:
        """Return the project whose files are sent."""
        return self.snapshot.project

    @cached_property
    def digests(self) -> dict[str, str]:
        """Return the digest of each file, by its path from the root."""
        git_digests = {name: _compute_git_file_digest(name, path) for name, path in self.git_files.items()}
        return {**self.snapshot.digests, **git_digests}

    def build_manifest(self) -> Manifest:
        """Return the Manifest from which a worker determines its missing files."""
        root = self.project.root
        return Manifest(
            name=build_directory_name(root.name, platform.node(), str(root)),
            directory=self.project.directory,
            commit=self.project.commit,
            digests=self.digests,
            submodules=self.snapshot.submodules,
        )

    def send_files(
        self, names: Sequence[str], send_item: Callable[[str | bytes | bool], None]
    ) -> Iterator[int]:
        """Send the files in `names` by calling `send_item`. Yield each file's index before sending it.

        A symlink is one string: its target. Any other file is a bool that says whether it is executable, then
        its compressed blocks, and then an empty block.
        """
        if unknown := [name for name in names if name not in self.digests]:
            raise CellError(f"the worker asked for {unknown[0]!r}, which is not in the working tree.")
        sources = {name: self.git_files.get(name) or self.snapshot.get_source_path(name) for name in names}
        with TemporaryDirectory(prefix="cireplay-") as temporary_directory:
            from_git = [name for name, source in sources.items() if source is None]
            check_out_files(self.snapshot, self.snapshot.group_by_tree(from_git), Path(temporary_directory))
            for index, name in enumerate(names):
                yield index
                path = sources[name] or Path(temporary_directory, name)
                if path.is_symlink():
                    send_item(
                        get_link_target(path, self.project.root) if sources[name] else str(path.readlink())
                    )
                    continue
                send_item(self.digests[name].startswith(EXECUTABLE))
                with path.open("rb") as file:
                    while block := file.read(_BLOCK_BYTES):
                        send_item(zlib.compress(block, 1))
                send_item(b"")


@contextmanager
def open_tree_sender(project: Project, context: Context, history: RequiredHistory) -> Iterator[TreeSender]:
    """Yield a sender of the project's files, and of the commits in `history`.

    The worker gets a repository for the project and each submodule, so it can apply any cell's checkout.
    """
    snapshot = context.select_workspace(project, CheckoutOptions(lfs=False))
    sources: dict[str, Path] = {}
    with ExitStack() as cleanup:
        for prefix, tree in snapshot.trees.items():
            repository = replace(project, root=tree.root)
            files = cleanup.enter_context(
                create_git_directory(repository, RequiredHistory() if prefix else history)
            )
            sources |= {prefix + name: path for name, path in files.items()}
        if history.lfs:
            resolved = context.select_workspace(project, CheckoutOptions())
            for prefix, names in resolved.group_by_tree(resolved.lfs_object_ids).items():
                for name in names:
                    object_path = lfs.get_object_path(resolved.lfs_object_ids[prefix + name])
                    sources[f"{prefix}.git/lfs/{object_path}"] = resolved.external[prefix + name]
        yield TreeSender(snapshot, sources)


def _is_git_file(name: str) -> bool:
    return "/.git/" in f"/{name}"


def _is_named_by_content(name: str) -> bool:
    return ".git/objects/pack/" in name or ".git/lfs/objects/" in name


def _compute_git_file_digest(name: str, path: Path) -> str:
    if _is_named_by_content(name):
        return name.rpartition("/")[2]
    return hashlib.sha256(path.read_bytes()).hexdigest()[:20]


class Mirror:
    """The worker's side: its copy of a tree, in its cache. No other worker uses it until `cleanup` ends."""

    def __init__(self, manifest: Manifest, cache: Path, cleanup: ExitStack) -> None:
        self._manifest = manifest
        self._digests = dict(manifest.digests)
        directory = _lock_free_directory(manifest.name, cache, cleanup)
        self._root = make_directory(directory / "tree")
        self._record = directory / "files.json"  # the state in which each file was received
        directory.touch()  # Cache pruning uses this mtime.

    def remove_outdated(self) -> list[str]:
        """Remove every file that differs from the manifest, and return the names of the missing files."""
        received_states = read_record(self._record)
        unchanged = set()
        for directory, subdirectories, files in os.walk(self._root, topdown=False):
            for entry in (*files, *subdirectories):
                path = Path(directory, entry)
                name = path.relative_to(self._root).as_posix()
                if name in self._digests and received_states.get(name) == self._get_file_state(name):
                    unchanged.add(name)
                elif path.is_symlink() or not path.is_dir() or not any(path.iterdir()):
                    remove_path(path)
        return [name for name in self._digests if name not in unchanged]

    def receive_files(self, names: Sequence[str], channel: wire.Channel) -> tuple[Project, Snapshot | None]:
        """Write the files in `names`. Return the mirror's project, and its Snapshot if it has no git."""
        for name in names:
            self._receive_file(name, channel)
        for name in names:
            # Without git, the user may have edited the file since the manifest was made.
            if not _is_git_file(name) and is_content_digest(self._digests[name]):
                self._digests[name] = compute_file_digest(self._root, name)
        write_record(self._record, {name: self._get_file_state(name) for name in self._digests})
        for name in self._manifest.submodules:
            if (self._root / name).resolve().is_relative_to(self._root):
                (self._root / name).mkdir(parents=True, exist_ok=True)
        return self._open_project()

    def _receive_file(self, name: str, channel: wire.Channel) -> None:
        path = self._root / name
        header = wire.receive_item(channel)
        if not path.parent.resolve().is_relative_to(self._root):
            raise CellError(f"{name!r} would be outside the worker's copy of the working tree.")
        path.parent.mkdir(parents=True, exist_ok=True)
        remove_path(path)  # On a case-insensitive file system, another file may have this name.
        if isinstance(header, str):
            _create_symlink(path, target=header)
            return
        with path.open("wb") as file:
            while block := wire.receive_item(channel):
                file.write(zlib.decompress(block))
        path.chmod(0o755 if header else 0o644)

    def _open_project(self) -> tuple[Project, Snapshot | None]:
        manifest = self._manifest
        is_repository = ".git/HEAD" in self._digests
        has_git = is_repository and shutil.which("git") is not None
        project = Project(root=self._root, directory=manifest.directory, git=has_git, commit=manifest.commit)
        if has_git:
            return project, None
        digests = {name: digest for name, digest in self._digests.items() if not _is_git_file(name)}
        reason = "git is not installed on the worker, so the checkout's inputs were not applied"
        differences = (Difference(aspect="commit", name="checkout", why=reason),) if is_repository else ()
        return project, Snapshot(project, digests, submodules=manifest.submodules, differences=differences)

    def _get_file_state(self, name: str) -> str:
        """Return a string that changes when the controller's file or the mirrored copy changes."""
        status = (self._root / name).lstat()
        if _is_named_by_content(name):  # git touches a pack when it finds an object there.
            return f"{self._digests[name]} {status.st_size}"
        return f"{self._digests[name]} {format_file_stamp(status)}"


def _lock_free_directory(name: str, cache: Path, cleanup: ExitStack) -> Path:
    """Return the first of the directories NAME-0, NAME-1, ... that no other worker here is using."""
    number = 0
    while True:
        try:
            cleanup.enter_context(FileLock(get_lock_path(cache, f"{name}-{number}"), timeout=0))
        except Timeout:
            number += 1
        else:
            return cache / CacheDirectory.RECEIVED / f"{name}-{number}"


def _create_symlink(path: Path, target: str) -> None:
    try:
        path.symlink_to(target)
    except OSError:
        if sys.platform != "win32":
            raise
        path.write_text(target, encoding="utf-8")  # git does the same without symlink permission.
