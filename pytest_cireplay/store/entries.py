"""Finds what is in the cache, how large it is and when it was last used. Symlinks are not followed."""

import os
import re
import stat
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_cireplay.store import layout
from pytest_cireplay.store.files import read_record, read_regular_file
from pytest_cireplay.store.layout import CacheDirectory, EntryKind
from pytest_cireplay.store.locks import is_held, is_replay_running
lazy from pytest_cireplay.store import images

Inode = tuple[int, int]  # a file's device and inode numbers


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One item in the cache, which is pruned as a whole."""

    kind: EntryKind
    name: str
    path: Path  # for an image in a Docker engine, the file that records it
    used: float  # when it was last used
    unshared_bytes: int  # the size of the files without hard links
    linked: Mapping[Inode, int] = field(default_factory=dict)  # the size of each file with hard links
    lock: str | None = None  # the name of the lock that a replay holds while it uses the entry
    in_use: bool = False
    has_checkpoint_images: bool = False  # some of this cell's checkpoints are Docker images
    is_engine_image: bool = False

    @property
    def size(self) -> int:
        """Return the entry's size in bytes, with the files that it shares with others."""
        return self.unshared_bytes + sum(self.linked.values())


def list_entries(cache: Path) -> list[Entry]:
    """Return the entries, least recently used first. An image follows the cells whose checkpoints need it."""
    running = is_replay_running(cache)
    entries = []
    directories = dict.fromkeys(directory for directory, _, _ in layout.ENTRY_PATTERNS)
    leftovers = [(directory, layout.DISCARDED, EntryKind.LEFTOVER) for directory in directories]
    for directory, pattern, kind in (*layout.ENTRY_PATTERNS, *leftovers):
        for path in _list_children(cache, directory, pattern):
            entries.append(_read_entry(cache, path, kind, running=running))
    record_paths = _list_children(cache, CacheDirectory.IMAGES, layout.PULLED_IMAGE_PATTERN)
    records = {path: read_record(path) for path in record_paths}
    if records or any(entry.has_checkpoint_images for entry in entries):
        entries, base_use_times = _add_checkpoint_images(cache, entries)
        entries += _list_pulled_images(records, base_use_times, running=running)
    return sorted(entries, key=lambda entry: (entry.used, entry.kind == EntryKind.IMAGE, entry.name))


def compute_total_size(entries: Iterable[Entry]) -> int:
    """Return the entries' size in bytes. A file that is linked into several of them counts once."""
    unshared_bytes = 0
    linked: dict[Inode, int] = {}
    for entry in entries:
        unshared_bytes += entry.unshared_bytes
        linked.update(entry.linked)
    return unshared_bytes + sum(linked.values())


def _list_children(cache: Path, directory: str, pattern: str) -> list[Path]:
    path = cache / directory
    if not path.is_dir():
        return []
    return [child for child in path.iterdir() if re.fullmatch(pattern, child.name)]


def _walk_statuses(path: Path) -> Iterator[os.stat_result]:
    """Yield the status of `path`, and then of each of its descendants."""
    pending = [str(path)]  # A Path for each file would be slow.
    while pending:
        name = pending.pop()
        try:
            status = os.lstat(name)
            yield status
            if stat.S_ISDIR(status.st_mode):
                pending += [child.path for child in os.scandir(name)]
        except OSError:
            continue  # A running replay has removed the path, or root owns it.


def _measure_entry(path: Path, *, by_newest_file: bool) -> tuple[int, dict[Inode, int], float]:
    """Return the `unshared_bytes`, `linked` and `used` of the entry at `path`.

    cireplay touches an entry when it uses it. uv and conda do not, so their entries need `by_newest_file`.
    """
    unshared_bytes, used = 0, 0.0
    linked = {}
    for index, status in enumerate(_walk_statuses(path)):
        if index == 0 or by_newest_file:
            used = max(used, status.st_mtime)
        if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
            linked[status.st_dev, status.st_ino] = _get_size_on_disk(status)
        else:
            unshared_bytes += _get_size_on_disk(status)
    return unshared_bytes, linked, min(used, time.time())


def _get_size_on_disk(status: os.stat_result) -> int:
    if sys.platform == "win32":
        return status.st_size
    return status.st_blocks * 512


def _read_entry(cache: Path, path: Path, kind: EntryKind, *, running: bool) -> Entry:
    directory = path.parent.name
    is_cell = directory == CacheDirectory.CELLS and kind != EntryKind.LEFTOVER
    lock = path.name if directory in layout.LOCKED_DIRECTORIES else None
    unshared_bytes, linked, used = _measure_entry(path, by_newest_file=kind == EntryKind.DOWNLOADS)
    image_name = read_record(path / layout.IMAGE_RECORD).get("name") if kind == EntryKind.IMAGE else None
    return Entry(
        kind=kind,
        name=f"{image_name} (unpacked)" if image_name else f"{directory}/{path.name}",
        path=path,
        used=used,
        unshared_bytes=unshared_bytes,
        linked=linked,
        lock=lock,
        in_use=is_held(cache, lock) if lock else running,
        has_checkpoint_images=is_cell and _has_image_checkpoint(path),
    )


def _has_image_checkpoint(cell: Path) -> bool:
    """Return whether a checkpoint of `cell` is an image, by a substring search, because parsing is slow."""
    return any('"saved": "' in read_regular_file(record) for record in cell.glob("checkpoints/*.json"))


def _add_checkpoint_images(cache: Path, entries: list[Entry]) -> tuple[list[Entry], dict[str, float]]:
    """Add the engine's checkpoints to their cells. Also return when each base image was last used."""
    by_name = {entry.name: entry for entry in entries}
    base_use_times: dict[str, float] = {}
    for cell, checkpoint_images in images.list_checkpoint_images(cache).items():
        if not re.fullmatch(rf"(?=[\w.-]+$){layout.CELL_PATTERN}", cell):
            continue
        name = f"{CacheDirectory.CELLS}/{cell}"
        entry = by_name.get(name) or Entry(
            kind=EntryKind.LEFTOVER,
            name=name,
            path=cache / name,
            used=checkpoint_images.made,
            unshared_bytes=0,
            lock=cell,
            in_use=is_held(cache, cell),
        )
        by_name[name] = replace(
            entry, unshared_bytes=entry.unshared_bytes + checkpoint_images.size, has_checkpoint_images=True
        )
        for base in checkpoint_images.bases:
            base_use_times[base] = max(entry.used, base_use_times.get(base, 0))
    return list(by_name.values()), base_use_times


def _list_pulled_images(
    records: Mapping[Path, dict[str, Any]], base_use_times: Mapping[str, float], *, running: bool
) -> Iterator[Entry]:
    """Yield an entry for each pulled image, or for its record if the image no longer exists."""
    complete_records = {
        path: record for path, record in records.items() if {"id", "names", "size"} <= record.keys()
    }
    removed_ids = images.find_removed_images(list(complete_records.values())) if complete_records else set()
    for path, record in records.items():
        used = path.lstat().st_mtime
        entry = Entry(
            kind=EntryKind.RECORD,
            name=f"{CacheDirectory.IMAGES}/{path.name}",
            path=path,
            used=used,
            unshared_bytes=0,
            in_use=running,
        )
        if path in complete_records and record["id"] not in removed_ids:
            used = max(used, base_use_times.get(record["id"], 0))
            entry = replace(
                entry,
                kind=EntryKind.IMAGE,
                name=", ".join(record["names"]),
                used=used,
                unshared_bytes=record["size"],
                is_engine_image=True,
            )
        yield entry
