"""Downloads and caches a finished job's log and annotations.

They never change: a re-run gets a new job id.
"""

import os
import re
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pytest_cireplay.model.ci import Failure
from pytest_cireplay.sources.github.client import Client, RequestRefusedError
from pytest_cireplay.sources.github.listing import ListedJob
from pytest_cireplay.store.layout import CacheDirectory, build_directory_name, get_cache_root

_TIMED_OUT = re.compile(rb"exceeded the maximum execution time[\w ]*")


def download_log(client: Client, job: int) -> Path:
    """Return the path of the job's downloaded log. Raises LogUnavailableError."""
    return _download_cached(client, f"actions/jobs/{job}/logs", str(job))


def detect_timeout(client: Client, listed: ListedJob) -> ListedJob:
    """Return the job as failed if it timed out. GitHub reports it as cancelled, with an annotation."""
    if listed.job.conclusion != "cancelled":
        return listed
    try:
        file = _download_cached(
            client, f"check-runs/{listed.id}/annotations?per_page=100", f"{listed.id}-annotations"
        )
    except RequestRefusedError:
        return listed  # The token may read Actions, and not Checks.
    found = _TIMED_OUT.search(file.read_bytes())
    if not found:
        return listed
    cause = f"The job has {found[0].decode()}"
    failure = Failure(cause=cause, was_killed=True)
    return replace(listed, job=replace(listed.job, conclusion="failure", cause=cause, failure=failure))


def _download_cached(client: Client, path: str, name: str) -> Path:
    """Return the cache file with the response for the API `path`, and download it if it is missing."""
    stem = build_directory_name(f"{name}-{client.repository.lower()}", client.server.api)
    file = get_cache_root() / CacheDirectory.LOGS / f"{stem}.log"
    if file.is_file():
        with suppress(OSError):
            os.utime(file)  # Cache pruning uses the mtime as the time of last use.
        return file
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=file.parent, suffix=".partial")
        try:
            with os.fdopen(descriptor, "wb") as stream:
                client.download(path, stream)
            Path(partial).replace(file)
        finally:
            Path(partial).unlink(missing_ok=True)
    except OSError as error:
        raise client.build_error(
            f"its log cannot be saved in {file.parent}: {error.strerror}. "
            "Set CIREPLAY_CACHE_DIR to a writable directory with free space."
        ) from error
    return file
