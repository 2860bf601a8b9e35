"""Removes cache entries, least recently used first, and none that a replay is using."""

import os
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from pytest_cireplay.errors import CellError, UsageError
from pytest_cireplay.store.entries import Entry, Inode, compute_total_size, list_entries
from pytest_cireplay.store.files import read_record, remove_path
from pytest_cireplay.store.layout import DISCARDED, CacheDirectory
from pytest_cireplay.store.locks import GATE, try_lock
lazy from pytest_cireplay.store import images

_GATE_SECONDS = 10


@dataclass(kw_only=True)
class PruneResult:
    """What a prune did, or in a dry run would do. Sizes are in bytes."""

    removed: list[Entry] = field(default_factory=list)
    in_use: list[Entry] = field(default_factory=list)  # due for removal, but a replay may need them
    failed: list[tuple[Entry, str]] = field(default_factory=list)  # each with the reason
    freed: int = 0
    size: int = 0  # of what is left


def prune_cache(
    cache: Path,
    *,
    older_than: float | None,
    max_size: int | None,
    dry_run: bool = False,
    spared_since: float | None = None,
) -> PruneResult:
    """Remove the entries that were not used for `older_than` seconds, and then more until `max_size` is met.

    Entries that were used after `spared_since` are never removed. Raises UsageError if another prune is
    running.
    """
    if not (cache / CacheDirectory.LOCKS).is_dir() and not list_entries(cache):
        return PruneResult()  # Taking the lock would make a cache where there is none.
    gate = try_lock(cache, GATE, _GATE_SECONDS)
    if gate is None:
        raise UsageError(f"{cache} is being pruned already. Try again when that has ended.")
    try:
        entries = list_entries(cache)
        pruned = PruneResult(size=compute_total_size(entries))
        link_counts = Counter(inode for entry in entries for inode in entry.linked)
        for entry in entries:
            is_spared = spared_since is not None and entry.used > spared_since
            if not is_spared and _is_due(entry, pruned.size, older_than, max_size):
                _prune_entry(cache, entry, pruned, link_counts, dry_run)
        return pruned
    finally:
        gate.release()


def _is_due(entry: Entry, cache_size: int, older_than: float | None, max_size: int | None) -> bool:
    if older_than is not None and entry.used <= time.time() - older_than:
        return True
    if max_size is None:
        return False
    return cache_size > max_size or max_size == 0  # With 0, empty entries are removed too.


def _prune_entry(
    cache: Path, entry: Entry, pruned: PruneResult, link_counts: Counter[Inode], dry_run: bool
) -> None:
    """Remove `entry` unless it is in use, and record the outcome in `pruned`."""
    try:
        is_removed = not entry.in_use and (dry_run or _remove_entry(cache, entry))
    except (CellError, OSError) as error:
        pruned.failed.append((entry, str(error)))
        return
    if not is_removed:
        pruned.in_use.append(entry)
        return
    # A file that several entries link to is freed with the last of them.
    link_counts.subtract(entry.linked.keys())
    freed = entry.unshared_bytes + sum(size for inode, size in entry.linked.items() if not link_counts[inode])
    pruned.removed.append(entry)
    pruned.freed += freed
    pruned.size -= freed


def _remove_entry(cache: Path, entry: Entry) -> bool:
    """Remove `entry`. Return False if a replay has locked it since it was listed."""
    lock = try_lock(cache, entry.lock) if entry.lock else None
    if entry.lock and lock is None:
        return False
    try:
        if entry.is_engine_image or entry.has_checkpoint_images:
            _remove_images(cache, entry)
        # Rename first, so that an interrupted prune does not leave a partial entry under its own name.
        discarded = entry.path.with_name(DISCARDED)
        remove_path(discarded)
        if os.path.lexists(entry.path):
            remove_path(entry.path.rename(discarded))
    finally:
        if lock:
            lock.release()
    return True


def _remove_images(cache: Path, entry: Entry) -> None:
    """Remove the Docker images of `entry`. If that fails, its files remain as a record of them."""
    if entry.has_checkpoint_images:
        images.remove_checkpoints(cache, entry.path.name)
    else:
        images.remove_pulled(read_record(entry.path))
