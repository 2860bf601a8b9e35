"""Prunes the cache automatically to its size limit."""

import logging
import os
import time
from pathlib import Path

from pytest_cireplay.errors import CIReplayError
from pytest_cireplay.store.layout import get_lock_path
lazy from pytest_cireplay.store.prune import prune_cache

_VARIABLE = "CIREPLAY_CACHE_GB"
_DEFAULT_GB = 50
_DAY = 86400


def enforce_size_limit(cache: Path) -> None:
    """Once a day, prune `cache` to its size limit. Entries used in the last day are not removed."""
    stamp = get_lock_path(cache, "last-pruned")
    try:
        if not stamp.exists():
            stamp.touch()  # A new cache has nothing to prune.
        if stamp.stat().st_mtime > time.time() - _DAY:
            return
        stamp.touch()
        limit = float(os.environ.get(_VARIABLE) or _DEFAULT_GB) * 10**9
        prune_cache(cache, older_than=None, max_size=int(limit), spared_since=time.time() - _DAY)
    except ValueError, OverflowError:
        logging.getLogger("cireplay").warning(f"{_VARIABLE} must be a number of gigabytes, such as 20.")
    except CIReplayError, OSError:
        return  # The replay's result matters more, and `cireplay cache prune` says what is wrong.
