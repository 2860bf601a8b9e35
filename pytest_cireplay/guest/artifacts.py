"""Implements upload-artifact and download-artifact, with a local directory as the artifact store.

Usage: artifacts.py upload|download. The action's inputs are in INPUT_* variables, as on a runner.
"""

import glob
import os
import shutil
import sys
import time
from fnmatch import fnmatchcase
from pathlib import Path


def upload(store: Path, name: str, patterns: "list[str]") -> None:
    """Copy the files that match `patterns` to `store/name`, relative to the patterns' common directory."""
    included = [os.path.abspath(os.path.expanduser(each)) for each in patterns if not each.startswith("!")]
    excluded = [os.path.abspath(each[1:]) for each in patterns if each.startswith("!")]
    files = _list_matching_files(included) - _list_matching_files(excluded)
    root = os.path.commonpath([_find_base_directory(pattern) for pattern in included] or ["/"])
    shutil.rmtree(store / name, ignore_errors=True)
    for file in files:
        target = store / name / os.path.relpath(file, root)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)


def download(store: Path, name: str, pattern: str, directory: Path, merges: bool) -> None:
    """Copy the artifact `name`, or else all artifacts that match `pattern`, into `directory`.

    Each artifact gets a subdirectory, unless `name` or `merges` is set.
    """
    artifacts = [path for path in store.glob("*") if fnmatchcase(path.name, name or pattern or "*")]
    if name and not artifacts:
        sys.exit(f"Error: Artifact not found for name: {name}")
    for artifact in artifacts:
        target = directory if name or merges else directory / artifact.name
        shutil.copytree(artifact, target, dirs_exist_ok=True)


def drop_old_stores(store: Path) -> None:
    """Remove the siblings of `store` that are over 6 hours old. Each edit of the tree creates a store."""
    for other in store.parent.glob("*"):
        if other != store and time.time() - other.stat().st_mtime > 6 * 3600:
            shutil.rmtree(other, ignore_errors=True)


def _list_matching_files(patterns: "list[str]") -> "set[str]":
    """Return the files that the patterns match, and those below the directories that they match."""
    matches = [path for pattern in patterns for path in glob.glob(pattern, recursive=True)]
    nested_files = [file for path in matches for file in glob.glob(f"{glob.escape(path)}/**", recursive=True)]
    return set(filter(os.path.isfile, matches + nested_files))


def _find_base_directory(pattern: str) -> str:
    """Return the deepest directory of a pattern that exists and has no wildcard."""
    while glob.has_magic(pattern) or not os.path.isdir(pattern):
        pattern = os.path.dirname(pattern)
    return pattern


def main(direction: str) -> None:
    """Upload or download, as the action's inputs say."""
    store = Path(os.environ["CIREPLAY_ARTIFACTS"])
    name, path = os.environ["INPUT_NAME"], os.environ["INPUT_PATH"]
    if direction == "upload":
        drop_old_stores(store)
        patterns = [line.strip() for line in path.splitlines() if line.strip()]
        upload(store, name.replace("/", "_") or "artifact", patterns)
    else:
        merges = os.environ["INPUT_MERGE_MULTIPLE"].lower() == "true"
        download(store, name, os.environ["INPUT_PATTERN"], Path(path or ".").expanduser(), merges)


if __name__ == "__main__":
    main(sys.argv[1])
