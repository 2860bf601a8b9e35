"""Locates the directories in which pytest and tox keep the state of a replay."""

from pathlib import Path

from pytest_cireplay.store.layout import CacheDirectory, compute_key, get_cache_root


def get_state_directory(relative_path: str) -> Path:
    """Return `relative_path` under the current directory, or a substitute in the cache if it has a symlink.

    pytest and tox follow symlinks when they write and delete, and a commit can point one at any file.
    """
    directory = Path.cwd() / relative_path
    if directory.resolve(strict=False) == directory and not _contains_symlink(directory):
        return directory
    return get_cache_root() / CacheDirectory.STATE / compute_key(str(directory)) / directory.name


def _contains_symlink(directory: Path) -> bool:
    return any(path.is_symlink() for path in directory.rglob("*"))
