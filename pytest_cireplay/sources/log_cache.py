"""Caches parsed log files, since repeated replays usually read the same one."""

import contextlib
import hashlib
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from pytest_cireplay.model.ci import Run
from pytest_cireplay.store.layout import compute_key

_PACKAGE = Path(__file__).parents[1]
_PARSER_DIRECTORIES = ("", "conventions", "conventions/pytorch", "model", "shell", "sources", "sources/logs")


def read_cached(stream: BinaryIO, source: str, directory: Path, read: Callable[[], Run]) -> Run:
    """Return the Run cached in `directory` for the file's bytes. On a miss, call `read` and cache it."""
    stream.seek(0)
    digest = hashlib.sha256()
    while block := stream.read(1 << 20):
        digest.update(block)
    size = stream.tell()
    cache_file = directory / f"{compute_key(source, digest.hexdigest(), _list_parser_ctimes())}.pickle"
    with contextlib.suppress(Exception):  # The file may be missing or corrupt, and pickle may raise anything.
        run: Run = pickle.loads(cache_file.read_bytes())
        cache_file.touch()
        return run

    run = read()
    is_still_growing = os.fstat(stream.fileno()).st_size != size
    if not is_still_growing:
        with contextlib.suppress(OSError):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            cache_file.write_bytes(pickle.dumps(run))
    return run


def _list_parser_ctimes() -> list[tuple[str, int]]:
    """Return the ctime of each parser module, so that an upgrade invalidates the cache."""
    ctimes = []
    for directory in _PARSER_DIRECTORIES:
        with os.scandir(_PACKAGE / directory) as entries:
            ctimes += [(entry.path, entry.stat().st_ctime_ns) for entry in entries if entry.is_file()]
    return sorted(ctimes)
