"""Takes the cache's file locks, which keep replays and `cireplay cache prune` from interfering."""

from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from pytest_cireplay.store.layout import CacheDirectory, get_lock_path

# Held by a prune, and for a moment by each replay that starts.
GATE = "gate"
# Each running replay holds a lock "replay-NUMBER". It covers what has no lock of its own, such as downloads.
REPLAY = "replay"


def try_lock(cache: Path, name: str, seconds: float = 0) -> BaseFileLock | None:
    """Acquire and return the lock `name`, or return None if it is still held after `seconds`."""
    lock = FileLock(get_lock_path(cache, name), thread_local=False)
    try:
        lock.acquire(timeout=seconds)
    except Timeout:
        return None
    return lock


def is_held(cache: Path, name: str) -> bool:
    """Return whether a process holds the lock `name`."""
    if not get_lock_path(cache, name).exists():
        return False
    lock = try_lock(cache, name)
    if lock:
        lock.release()
    return lock is None


def is_replay_running(cache: Path) -> bool:
    """Return whether any replay is using `cache`."""
    return any(is_held(cache, file.stem) for file in cache.glob(f"{CacheDirectory.LOCKS}/{REPLAY}-*.lock"))
