"""Computes the tree that `git add --all && git commit` would create, in a private index.

The user's repository is only read: the index and all new objects are in the cache.
"""

import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from pytest_cireplay.errors import CellError
from pytest_cireplay.hostgit import lfs
from pytest_cireplay.hostgit.process import check_git, join_entries, quote_alternates, run_git, split_entries
from pytest_cireplay.store.files import read_regular_file, remove_path, write_atomically
from pytest_cireplay.store.layout import CacheDirectory, build_directory_name, compute_key, get_lock_path

SHA256_CONFIG = "[core]\n\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n"
_INDEX_SETTINGS = ("core.splitIndex=false", "index.sparse=false", "core.safecrlf=false", "core.compression=1")
# With these, one tree always gives the same commit.
_FIXED_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (
        ("NAME", "cireplay"),
        ("EMAIL", "cireplay@localhost"),
        ("DATE", "2020-01-01T00:00:00Z"),
    )
}
_CONVERSION_KEYS = r"^(core\.(autocrlf|eol|filemode|symlinks|attributesfile)|filter\..*)$"


@dataclass(frozen=True, kw_only=True)
class StagedTree:
    """The tree that a commit of all changes would have, in the project's repository or a submodule."""

    root: Path  # of the user's work tree
    store: Path  # the private git directory, which has the objects of uncommitted changes
    user_objects: Path
    tree_id: str
    untracked: tuple[str, ...]
    nested_repositories: tuple[str, ...]  # untracked directories that have a `.git`
    unfiltered: Mapping[str, str]  # for each changed file, the clean filter that was not applied

    def run_git(self, *arguments: str, index: Path, work_tree: Path, stdin: str = "") -> str:
        """Run git on this tree's objects with a runner's default configuration, and return its stdout."""
        env = {**self.default_env, "GIT_INDEX_FILE": str(index), "GIT_WORK_TREE": str(work_tree)}
        return check_git(work_tree, *arguments, stdin=stdin, env=env)

    def pack_commit(self, parent: str) -> tuple[str, bytes]:
        """Commit this tree on `parent`. Return the commit's id, and a pack of what `parent` lacks."""
        env = {**self.default_env, **_FIXED_IDENTITY}
        commit = check_git(self.store, "commit-tree", "-p", parent, "-m", "Edits", self.tree_id, env=env)
        revisions = f"{commit}\n^{parent}\n".encode()
        pack = run_git(self.store, "pack-objects", "--revs", "--stdout", stdin=revisions, env=env).stdout
        return commit, pack

    def read_blobs(self, object_ids: Sequence[str]) -> list[bytes]:
        """Return the content of each blob in `object_ids`. A missing one is empty."""
        stdin = "".join(f"{object_id}\n" for object_id in object_ids).encode()
        output = run_git(self.store, "cat-file", "--batch", stdin=stdin, env=self.default_env).stdout
        blobs, offset = [], 0
        for _ in object_ids:
            start = output.find(b"\n", offset) + 1
            size = output[offset:start].rpartition(b" ")[2].strip()
            end = start + int(size) if size.isdigit() else start
            blobs.append(output[start:end])
            offset = end + 1 if size.isdigit() else start
        return blobs

    @property
    def default_env(self) -> dict[str, str]:
        """Return the variables that select `store` and hide all of the user's configuration."""
        alternates = quote_alternates(self.user_objects)
        return {**build_default_env(self.store), "GIT_ALTERNATE_OBJECT_DIRECTORIES": alternates}


def build_default_env(store: Path) -> dict[str, str]:
    """Return the variables that make git use the git directory `store` and no other configuration."""
    return {
        "GIT_DIR": str(store),
        "HOME": str(store),
        "XDG_CONFIG_HOME": str(store),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_COUNT": "0",
        "GIT_CONFIG_PARAMETERS": "",
        "GIT_ATTR_NOSYSTEM": "1",
    }


def get_store_path(root: Path, cache: Path) -> Path:
    """Return the private git directory for the work tree at `root`."""
    return cache / CacheDirectory.TREES / build_directory_name(root.name, str(root))


def lock_store(store: Path) -> FileLock:
    """Return the lock that guards the index in `store`."""
    return FileLock(get_lock_path(store.parent.parent, f"tree-{store.name}"))


def create_git_directory(directory: Path, config: str = "") -> None:
    """Create an empty git directory, unless an intact one with that `config` exists."""
    head = "ref: refs/heads/main\n"
    is_intact = (
        read_regular_file(directory / "HEAD") == head and read_regular_file(directory / "config") == config
    )
    if not is_intact:
        remove_path(directory)
        write_atomically(directory / "config", config)
        write_atomically(directory / "HEAD", head)
    for name in ("objects", "refs"):
        (directory / name).mkdir(exist_ok=True)
    directory.touch()  # `cireplay cache` prunes by the last use.


def invalidate_git_directory(directory: Path) -> None:
    """Make the next `create_git_directory` rebuild `directory`. Running processes can still use it."""
    write_atomically(directory / "config", read_regular_file(directory / "config") + "# invalid\n")


def stage_work_tree(
    root: Path, cache: Path, select_untracked: Callable[[list[str]], list[str]]
) -> tuple[StagedTree, list[str]]:
    """Stage all changes below `root`. Return the tree, and its entries as `git ls-files --stage` prints them.

    `select_untracked` is given the untracked files that git does not ignore, and returns those to add.
    """
    query = ("rev-parse", "--show-object-format", "--git-path", "objects", "--git-path", "index")
    object_format, objects, index = check_git(root, *query).splitlines()
    store = get_store_path(root, cache)
    # Even a query writes objects, if it has to expand a sparse index.
    env = {
        "GIT_OBJECT_DIRECTORY": str(store / "objects"),
        "GIT_ALTERNATE_OBJECT_DIRECTORIES": quote_alternates(root / objects),
    }
    private_index = _PrivateIndex(root, store, env)
    with lock_store(store):
        create_git_directory(store, SHA256_CONFIG if object_format == "sha256" else "")
        listing = check_git(root, "ls-files", "-z", "--others", "--exclude-standard", env=env)
        others = select_untracked(split_entries(listing))
        untracked = [name for name in others if not name.endswith("/")]
        modified, deleted = _list_changes(root, env)
        changed = [*modified, *untracked]
        filters = lfs.get_clean_filters(root, changed, env)
        try:
            tree_id = private_index.write_tree(root / index, changed, deleted, filters)
        except CellError:
            invalidate_git_directory(store)
            raise
        entries = split_entries(private_index.run_git("ls-files", "-z", "--stage"))
    staged = StagedTree(
        root=root,
        store=store,
        user_objects=root / objects,
        tree_id=tree_id,
        untracked=tuple(untracked),
        nested_repositories=tuple(name.removesuffix("/") for name in others if name.endswith("/")),
        unfiltered={name: value for name, value in filters.items() if value != "lfs"},
    )
    return staged, entries


def _list_changes(root: Path, env: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """Return the tracked paths whose stat data differs from the user's index, and the deleted ones."""
    output = check_git(root, "diff-files", "-z", "--name-status", "--ignore-submodules=dirty", env=env)
    fields = split_entries(output)
    status_by_name = dict(zip(fields[1::2], fields[::2], strict=True))  # An unmerged path appears twice.
    modified = [name for name, status in status_by_name.items() if status != "D"]
    return modified, [name for name, status in status_by_name.items() if status == "D"]


class _PrivateIndex:
    """A copy of the user's index. It is reused, so that git does not hash a changed file on every run."""

    def __init__(self, root: Path, store: Path, env: Mapping[str, str]) -> None:
        self._root = root
        self._path = store / "index"
        self._key_path = store / "index-key"
        self._env = {**env, "GIT_INDEX_FILE": str(self._path)}

    def run_git(self, *arguments: str, stdin: str = "") -> str:
        """Run git with the user's configuration on this index, and return its stdout."""
        settings = [*_INDEX_SETTINGS, *(["core.fileMode=false"] if sys.platform == "win32" else [])]
        options = [argument for setting in settings for argument in ("-c", setting)]
        return check_git(self._root, *options, *arguments, stdin=stdin, env=self._env)

    def write_tree(
        self, user_index: Path, changed: Sequence[str], deleted: Sequence[str], filters: Mapping[str, str]
    ) -> str:
        """Apply the `changed` and `deleted` paths to `user_index`, and return the id of the new tree."""
        key = self._compute_key(user_index, changed, deleted)
        is_reusable = read_regular_file(self._key_path) == compute_key(key, _get_file_version(self._path))
        remove_path(self._key_path)  # A failure below must not leave a reusable index.
        remove_path(self._path.with_suffix(".lock"))
        if not is_reusable:
            remove_path(self._path)
            if user_index.exists():
                shutil.copy2(user_index, self._path)  # git needs its mtime to detect racy entries.
            self._update_index(["--force-remove"], deleted)
        lfs_names = [name for name in changed if filters.get(name) == "lfs"]
        self._update_index(
            ["--add", "--remove", "--replace"], [name for name in changed if filters.get(name) != "lfs"]
        )
        if lfs_names:
            self._add_lfs_pointers(lfs_names)
        tree_id = self.run_git("write-tree", "--missing-ok")
        write_atomically(self._key_path, compute_key(key, _get_file_version(self._path)))
        return tree_id

    def _compute_key(self, user_index: Path, changed: Sequence[str], deleted: Sequence[str]) -> str:
        """Return a digest of all that determines the index, except the content of the `changed` files."""
        attribute_files = [self._root / name for name in changed if name.endswith(".gitattributes")]
        versions = [_get_file_version(path) for path in (user_index, *attribute_files)]
        settings = run_git(self._root, "config", "--get-regexp", _CONVERSION_KEYS).stdout if changed else b""
        return compute_key(versions, settings, changed, deleted)

    def _update_index(self, options: Sequence[str], names: Sequence[str]) -> None:
        if names:
            self.run_git("update-index", *options, "-z", "--stdin", stdin=join_entries(names))

    def _add_lfs_pointers(self, names: Sequence[str]) -> None:
        """Stage the LFS pointer of each file in `names`, with the mode that `git add` would record."""
        self._update_index(["--add", "--replace", "--info-only"], names)
        modes = {}
        for entry in split_entries(self.run_git("ls-files", "-z", "--stage")):
            modes[entry.partition("\t")[2]] = entry.partition(" ")[0]
        pointer_directory = self._path.with_name("pointers")
        remove_path(pointer_directory)
        pointer_directory.mkdir()
        for index, name in enumerate(names):
            (pointer_directory / str(index)).write_bytes(lfs.compute_pointer(self._root / name))
        paths = "".join(f"{(pointer_directory / str(index)).as_posix()}\n" for index in range(len(names)))
        object_ids = self.run_git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=paths).split()
        entries = [f"{modes[name]} {blob}\t{name}" for name, blob in zip(names, object_ids, strict=True)]
        self.run_git("update-index", "-z", "--index-info", stdin=join_entries(entries))


def _get_file_version(path: Path) -> tuple[int, ...]:
    if not path.exists():
        return ()
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
