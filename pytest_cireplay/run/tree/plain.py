"""Lists and hashes the files of a project that is not a git repository."""

import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

lazy from pathspec import GitIgnoreSpec

from pytest_cireplay.decoding import read_text
from pytest_cireplay.errors import CellError
from pytest_cireplay.hostgit.process import check_git, join_entries, split_entries
from pytest_cireplay.run.tree.staging import (
    build_default_env,
    create_git_directory,
    get_store_path,
    lock_store,
)
from pytest_cireplay.store.files import read_regular_file, remove_path, write_atomically
from pytest_cireplay.store.layout import compute_key

NEVER_COPIED = {".git", ".git-credentials", "__pycache__", ".pytest_cache", ".tox", ".nox"}
_DEFAULT_IGNORES = ("/build/", "/dist/", "*.egg-info/", "node_modules/", ".*_cache/", ".hg/", ".env")
_NO_CONVERSION = "* -text -ident -filter -working-tree-encoding\n"

# A digest is git's file mode, a space and the blob id. These are its prefixes.
LINK = "120000 "
EXECUTABLE = "100755 "
REGULAR = "100644 "


def list_files(root: Path, cache: Path) -> Iterator[str]:
    """Yield the regular files and symbolic links below `root`, except ignored ones and environments."""
    ignore_file = root / ".gitignore"
    patterns = read_text(ignore_file) if ignore_file.is_file() else ""
    ignored = GitIgnoreSpec.from_lines([*_DEFAULT_IGNORES, *patterns.splitlines()])
    pending = [""]
    while pending:
        directory = pending.pop()
        for entry in list(os.scandir(root / directory)):
            name = directory + entry.name
            if not entry.is_dir(follow_symlinks=False):
                if (entry.is_symlink() or entry.is_file()) and not ignored.match_file(name):
                    yield name
            elif not (
                entry.name in NEVER_COPIED
                or root / name == cache
                or ignored.match_file(f"{name}/")
                or (root / name / "pyvenv.cfg").exists()
                or (root / name / "conda-meta").exists()
            ):
                pending.append(f"{name}/")


def hash_files(root: Path, cache: Path, names: Sequence[str]) -> dict[str, str]:
    """Return the digest of each file in `names`. If git is installed, its index avoids reading them again."""
    try:
        digests = _hash_with_git(root, get_store_path(root, cache), names)
    except CellError, OSError:
        digests = {}
    for name in names:
        if name not in digests:
            try:
                digests[name] = compute_file_digest(root, name)
            except FileNotFoundError:
                continue
    return digests


def _hash_with_git(root: Path, store: Path, names: Sequence[str]) -> dict[str, str]:
    env = {**build_default_env(store), "GIT_WORK_TREE": str(root)}
    with lock_store(store):
        create_git_directory(store)
        key_path, key = store / "index-key", compute_key(str(root))
        if read_regular_file(key_path) != key:
            remove_path(store / "index")
            write_atomically(store / "info" / "attributes", _NO_CONVERSION)
        remove_path(key_path)  # A failure below must not leave a reusable index.
        remove_path(store / "index.lock")
        options = ("--add", "--remove", "--replace", "--info-only", "-z", "--stdin")
        check_git(root, "update-index", *options, stdin=join_entries(names), env=env)
        digests = parse_index_entries(split_entries(check_git(root, "ls-files", "-z", "--stage", env=env)))
        write_atomically(key_path, key)
    return {name: digests[name] for name in names if name in digests}


def parse_index_entries(entries: Sequence[str]) -> dict[str, str]:
    """Return the digest of each path in the output of `git ls-files --stage`."""
    digests = {}
    for entry in entries:
        digest, _, name = entry.partition(" 0\t")
        digests[name] = digest
    return digests


def compute_file_digest(root: Path, name: str) -> str:
    """Return the mode and the SHA-1 blob id that git would record for a file or a symbolic link."""
    path = root / name
    status = path.lstat()
    if stat.S_ISLNK(status.st_mode):
        target = os.readlink(os.fsencode(path))  # noqa: PTH115 (Path would normalize the target)
        return LINK + hashlib.sha1(b"blob %d\0%b" % (len(target), target)).hexdigest()
    with path.open("rb") as file:
        blob_id = hashlib.file_digest(file, lambda: hashlib.sha1(b"blob %d\0" % status.st_size)).hexdigest()
    return (EXECUTABLE if status.st_mode & stat.S_IXUSR else REGULAR) + blob_id


def get_link_target(path: Path, root: Path) -> str:
    """Return the target for a copy of the symlink `path`.

    An absolute target inside `root` becomes relative, so that a test cannot reach the user's file.
    """
    link = path.readlink()
    return Path(os.path.relpath(link, path.parent) if link.is_relative_to(root) else link).as_posix()
