"""Replaces the installed copy of an edited module, which avoids rebuilding the project."""

import base64
import hashlib
import os
import posixpath
import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from pytest_cireplay.run.checkpoints.checkpoint import Checkpoint
from pytest_cireplay.run.checkpoints.files import StaleCheckpointError
from pytest_cireplay.run.tree.copy import DIRTY, GIT_INDEX, TreeCopy
from pytest_cireplay.run.tree.plain import compute_file_digest
from pytest_cireplay.run.tree.snapshot import is_content_digest
from pytest_cireplay.store.files import read_record, read_regular_file, write_atomically

# pip and setuptools are installed from the interpreter's bundled wheels, not from the project.
_SEEDED = re.compile(r"/(?:pip|setuptools)-[^/]*/direct_url\.json")


def can_skip_rebuild(name: str, checkpoints: Sequence[Checkpoint], tree: TreeCopy) -> bool:
    """Return whether the steps of `checkpoints` did no more than copy the edited file `name`.

    The first of `checkpoints` is the one whose step read the file.
    """
    builds = [checkpoint.build for checkpoint in checkpoints]
    if any(build.is_opaque for build in builds) or not builds[0].has_backend:
        return False
    if any(build.packed for build in builds) and not any(build.copied for build in builds):
        return False  # The build that used the sdist was not traced.
    old_digest, new_digest = checkpoints[0].accessed[name], tree.get_digest(name)
    if new_digest is None:
        return False
    if name == GIT_INDEX:  # A version derived from git shows only that the tree is dirty.
        return old_digest.startswith(DIRTY) and new_digest.startswith(DIRTY)
    if not (is_content_digest(old_digest) and is_content_digest(new_digest)):
        return False
    is_used = any(name.rpartition("/")[2] in build.used for build in builds)
    return name.endswith(".py") and not is_used and _compiles_without_warnings(tree.read_content(name))


def _compiles_without_warnings(source: bytes) -> bool:
    """Return whether `source` compiles without warnings, so that skipping its compilation changes nothing."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            compile(source, "module", "exec", dont_inherit=True)
        except SyntaxError, ValueError, RecursionError:
            return False
    return True


def replace_installed(
    state: Path, files: Collection[str], name: str, old_digest: str, source: bytes, copied: Collection[str]
) -> None:
    """Write `source` to each installed copy of the module `name`.

    `files` lists the files that the steps wrote, relative to `state`. `copied` lists the modules that builds
    copied. Raises StaleCheckpointError unless the module was installed unmodified and under its own name, or
    was neither copied nor installed.
    """
    installed = {}  # the file of each copy, and its path in the package's RECORD
    other_modules = [f"/{other}" for other in copied if other != name]
    for record in _find_local_package_records(state, files):
        copies = _find_modules_by_digest(state, files, record, old_digest)
        for file, path in copies.items():
            is_this_module = f"/{name}".endswith(f"/{path}")
            if not is_this_module and any(other.endswith(f"/{path}") for other in other_modules):
                continue  # Another module has the same text, as empty ones do.
            # A symlink is installed under another name, and a non-Python backend reports no copies.
            if not is_this_module or name not in copied:
                raise StaleCheckpointError
            installed[file] = path
            _update_record_row(state / record, path, source)
        if len(installed.keys() & copies.keys()) > 1:
            raise StaleCheckpointError
    if name not in copied:
        return
    if not installed:
        raise StaleCheckpointError
    suffix = "/" + min(installed.values(), key=len)
    build_copies = [file for file in files if "/build/" in file and file.endswith(suffix)]
    for file in {*installed, *build_copies}:
        if compute_file_digest(state, file) == old_digest:
            _replace_module(state / file, source)


def _find_local_package_records(state: Path, files: Collection[str]) -> Iterator[str]:
    """Yield the RECORD file of each package that was installed from a directory or a file (PEP 610)."""
    for file in files:
        if not file.endswith("/direct_url.json") or _SEEDED.search(file):
            continue
        origin = read_record(state / file)
        if "dir_info" in origin or str(origin.get("url")).startswith("file:"):
            yield file.replace("direct_url.json", "RECORD")


def _find_modules_by_digest(state: Path, files: Collection[str], record: str, digest: str) -> dict[str, str]:
    """Map the file of each module in `record` whose content has `digest` to its path in `record`."""
    paths_by_file = {}
    for row in read_regular_file(state / record).splitlines():
        path = row.partition(",")[0]
        file = posixpath.normpath(f"{record}/../../{path}")
        if path.endswith(".py") and file in files and compute_file_digest(state, file) == digest:
            paths_by_file[file] = path
    return paths_by_file


def _replace_module(path: Path, source: bytes) -> None:
    """Write `source` to `path`, with a modification time that invalidates its bytecode."""
    status = path.lstat()
    path.unlink()  # It may be read-only.
    path.write_bytes(source)
    path.chmod(status.st_mode & 0o777)
    os.utime(path, (status.st_atime, status.st_mtime + 2))


def _update_record_row(record: Path, path: str, source: bytes) -> None:
    """Give a module's row in a RECORD file the hash and size of its new source."""
    digest = base64.urlsafe_b64encode(hashlib.sha256(source).digest()).rstrip(b"=").decode()
    row = f"{path},sha256={digest},{len(source)}"
    write_atomically(record, re.sub(rf"(?m)^{re.escape(path)},.*", lambda _: row, read_regular_file(record)))
