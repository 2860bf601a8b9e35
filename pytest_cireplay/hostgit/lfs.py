"""Reads and computes Git LFS pointers.

git-lfs itself cannot run on the host: it writes to the user's repository and contacts the server that the
tree's `.lfsconfig` names.
"""

import hashlib
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from pytest_cireplay.hostgit.process import check_git, join_entries, run_git, split_entries

_MAX_POINTER_BYTES = 1024
_POINTER = re.compile(rb"version https://\S+\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\nsize \d+\n")


def parse_pointer(content: bytes) -> str | None:
    """Return the LFS object id in `content`, or None if it is not a pointer."""
    match = _POINTER.fullmatch(content)
    return match[1].decode() if match else None


def compute_pointer(path: Path) -> bytes:
    """Return what LFS's clean filter would output for the file at `path`."""
    size = path.stat().st_size
    if size < _MAX_POINTER_BYTES:
        content = path.read_bytes()
        if not content or parse_pointer(content):
            return content
    with path.open("rb") as file:
        object_id = hashlib.file_digest(file, "sha256").hexdigest()
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{object_id}\nsize {size}\n".encode()


def is_content_of(path: Path, pointer: bytes) -> bool:
    """Return whether `path` is a regular file with the content that `pointer` refers to."""
    if not path.is_file(follow_symlinks=False) or not pointer.endswith(b"size %d\n" % path.stat().st_size):
        return False
    return compute_pointer(path) == pointer


def find_storage(root: Path) -> Path:
    """Return the LFS storage directory of the work tree at `root`."""
    configured = os.fsdecode(run_git(root, "config", "--local", "lfs.storage").stdout).rstrip("\n")
    return root / check_git(root, "rev-parse", "--git-common-dir") / (configured or "lfs")


def get_object_path(object_id: str) -> str:
    """Return the path of an LFS object, relative to the LFS storage directory."""
    return f"objects/{object_id[:2]}/{object_id[2:4]}/{object_id}"


def get_clean_filters(
    root: Path, names: Collection[str], env: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Return the filter's name for each regular file in `names` that `git add` would pass through one."""
    if not names:
        return {}
    query = run_git(root, "config", "-z", "--name-only", "--get-regexp", r"^filter\..*\.(clean|process)$")
    keys = split_entries(query.stdout.decode(errors="replace"))
    configured = {key.removeprefix("filter.").rpartition(".")[0] for key in keys}
    if not configured:
        return {}
    stdin = join_entries(names)
    fields = split_entries(check_git(root, "check-attr", "-z", "--stdin", "filter", stdin=stdin, env=env))
    return {
        name: value
        for name, value in zip(fields[::3], fields[2::3], strict=True)
        if value in configured and (root / name).is_file(follow_symlinks=False)
    }
