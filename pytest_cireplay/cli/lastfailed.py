"""Stores the failed cells for `--lf` in pytest's own file, so that pytest and `cireplay run` share them."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pytest_cireplay.config.options import NODE_PREFIX
from pytest_cireplay.config.state import get_state_directory
from pytest_cireplay.model.result import Result
from pytest_cireplay.store.files import read_record

_RECORD_PATH = Path("v", "cache", "lastfailed")


def read_failed_ids() -> set[str]:
    """Return the ids of the cells that failed when they last ran in this directory."""
    nodes = read_record(get_state_directory(".pytest_cache") / _RECORD_PATH)
    return {node.removeprefix(NODE_PREFIX) for node in nodes if node.startswith(NODE_PREFIX)}


def update_failed_ids(results: Sequence[Result]) -> None:
    """Record which of `results` failed. The entries of other cells and of the user's tests are preserved."""
    cache_directory = get_state_directory(".pytest_cache")
    record_path = cache_directory / _RECORD_PATH
    before = read_record(record_path)
    nodes = dict(before)
    for result in results:
        nodes.pop(NODE_PREFIX + result.cell.id, None)
        if result.failed:
            nodes[NODE_PREFIX + result.cell.id] = True
    if nodes == before:
        return
    with suppress(OSError):  # The directory may be read-only.
        if not cache_directory.exists():
            cache_directory.mkdir(parents=True)
            (cache_directory / ".gitignore").write_text("*\n", encoding="utf-8")
        record_path.parent.mkdir(parents=True, exist_ok=True)
        record_path.write_text(json.dumps(nodes, indent=2, sort_keys=True), encoding="utf-8")
