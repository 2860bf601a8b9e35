"""Formats the cache's entries and the result of a prune, as text and as JSON."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from pytest_cireplay.store.entries import Entry, compute_total_size
from pytest_cireplay.store.prune import PruneResult
from pytest_cireplay.text import format_count, format_table, sanitize, to_one_line


def build_entries_document(cache: Path, entries: Sequence[Entry]) -> dict[str, object]:
    """Return the document of `cache --json`."""
    return {
        "schema": 1,
        "path": str(cache),
        "size": compute_total_size(entries),
        "entries": list(map(_build_entry_document, entries)),
    }


def build_prune_document(cache: Path, pruned: PruneResult) -> dict[str, object]:
    """Return the document of `cache prune --json`."""
    kept = [(entry, "in use") for entry in pruned.in_use] + pruned.failed
    return {
        "schema": 1,
        "path": str(cache),
        "size": pruned.size,
        "freed": pruned.freed,
        "removed": list(map(_build_entry_document, pruned.removed)),
        "kept": [{**_build_entry_document(entry), "why": why} for entry, why in kept],
    }


def format_entries(cache: Path, entries: Sequence[Entry], *, verbose: bool) -> str:
    """Return what is cached, with a row for each kind, or with `verbose` for each entry."""
    if not entries:
        return sanitize(f"Nothing is cached in {cache}")
    total = sanitize(f"{_format_size(compute_total_size(entries))} in {cache}")
    return f"{_format_entry_table(entries, verbose)}\n\n{total}"


def format_prune_result(pruned: PruneResult, *, verbose: bool, dry_run: bool) -> str:
    """Return what was removed, or with `dry_run` what would be."""
    verb = "Would free" if dry_run else "Freed"
    total = f"{verb} {_format_size(pruned.freed)}, leaving {_format_size(pruned.size)}."
    if not pruned.removed:
        return total
    return f"{_format_entry_table(pruned.removed, verbose)}\n\n{total}"


def _build_entry_document(entry: Entry) -> dict[str, object]:
    used = datetime.fromtimestamp(entry.used, UTC).isoformat(timespec="seconds")
    return {"kind": entry.kind, "name": entry.name, "size": entry.size, "used": used, "in_use": entry.in_use}


def _format_entry_table(entries: Sequence[Entry], verbose: bool) -> str:
    if verbose:
        rows = [("kind", "name", "size", "last used")]
        for entry in entries:
            rows.append(
                (entry.kind, to_one_line(entry.name), _format_size(entry.size), _format_last_use([entry]))
            )
    else:
        rows = [("kind", "count", "size", "last used")]
        for kind in sorted({entry.kind for entry in entries}):
            of_kind = [entry for entry in entries if entry.kind == kind]
            rows.append(
                (
                    kind,
                    str(len(of_kind)),
                    _format_size(compute_total_size(of_kind)),
                    _format_last_use(of_kind),
                )
            )
    return "\n".join(format_table(rows))


def _format_last_use(entries: Sequence[Entry]) -> str:
    if any(entry.in_use for entry in entries):
        return "in use"
    seconds = time.time() - max(entry.used for entry in entries)
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return f"{format_count(int(seconds / length), unit)} ago"
    return "just now"


def _format_size(size: int) -> str:
    for unit, factor in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size} B"
