"""Downloads the job logs of a URL, and merges each with the API's metadata."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.ci import Job, Run, SourceWarning
from pytest_cireplay.sources.github.address import parse_address
from pytest_cireplay.sources.github.client import Client, LogUnavailableError
from pytest_cireplay.sources.github.downloads import detect_timeout, download_log
from pytest_cireplay.sources.github.listing import ListedJob, list_jobs
from pytest_cireplay.sources.github.server import find_server
from pytest_cireplay.sources.logs import read_logs
from pytest_cireplay.text import format_count, to_one_line

_LOG = logging.getLogger("cireplay")
_MAX_PARALLEL_DOWNLOADS = 4
_MIN_LOGS_TO_ANNOUNCE = 10


def read_url(url: str, *, requires_log: bool = True) -> Run:
    """Return the finished jobs of `url`. A job whose log is not needed or unavailable has evidence "api".

    With `requires_log`, raises SourceError if all needed logs are unavailable.
    """
    address = parse_address(url)
    client = Client(find_server(address.host), address.repository, address.display_url)
    jobs = list_jobs(client, address)
    pool = ThreadPoolExecutor(_MAX_PARALLEL_DOWNLOADS)
    try:
        jobs = list(pool.map(partial(detect_timeout, client), jobs))
        finished_jobs, warnings = _select_finished_jobs(client, jobs)
        logged, missing_logs = _read_logs(client, finished_jobs, pool)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    for reason, names in missing_logs.items():
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        problem = f"{address.display_url}: job {to_one_line(names[0])!r}{more}: {reason}."
        if requires_log and not logged:
            raise SourceError(f"{problem} Run the job again, or add a saved log or the workflow file.")
        warnings.append(f"{problem} Only its name and result are used.")
    return Run(
        jobs=tuple(logged.get(listed.id, listed.job) for listed in finished_jobs),
        warnings=tuple(map(SourceWarning, warnings)),
    )


def _select_finished_jobs(client: Client, jobs: Sequence[ListedJob]) -> tuple[list[ListedJob], list[str]]:
    """Return the finished jobs, and warnings. A run in progress is accepted once a job has failed."""
    finished_jobs = [listed for listed in jobs if listed.finished and listed.job.conclusion]
    warnings = []
    unfinished = [listed for listed in jobs if not listed.finished]
    if unfinished:
        state = f"the run is still going, with {format_count(len(unfinished), 'job')} in progress or queued"
        if not any(listed.job.conclusion == "failure" for listed in finished_jobs):
            raise client.build_error(f"{state}. Try again when a job has failed or all have finished.")
        warnings.append(f"{client.subject}: {state}. Only finished jobs are read.")
    if not finished_jobs:
        raise client.build_error(
            "no job ran. Each was skipped or awaits approval, or the workflow is invalid. "
            "Pass another run, or the workflow file."
        )
    return finished_jobs, warnings


def _read_logs(
    client: Client, jobs: Sequence[ListedJob], pool: ThreadPoolExecutor
) -> tuple[dict[int, Job], dict[str, list[str]]]:
    """Download and parse the logs. Return (jobs by id, names of the jobs without a log, by reason)."""
    needed = jobs
    if any(listed.job.conclusion == "failure" for listed in jobs):
        needed = [listed for listed in jobs if listed.job.conclusion != "success"]
    if len(needed) >= _MIN_LOGS_TO_ANNOUNCE:
        _LOG.info("reading the logs of %d of %s", len(needed), format_count(len(jobs), "job"))
    logged: dict[int, Job] = {}
    missing_logs: dict[str, list[str]] = {}
    downloads = [pool.submit(download_log, client, listed.id) for listed in needed]
    for listed, download in zip(needed, downloads, strict=True):
        try:
            logged[listed.id] = _merge_api_job(_read_log_file(download.result(), client.subject), listed.job)
        except LogUnavailableError as error:
            missing_logs.setdefault(str(error), []).append(listed.job.name or "")
    return logged, missing_logs


def _read_log_file(path: Path, source: str) -> Job:
    """Return the job in a downloaded log.

    An invalid log is removed from the cache, and raises LogUnavailableError.
    """
    try:
        with path.open("rb") as stream:
            jobs = read_logs(stream, source)
    except SourceError:
        jobs = ()
    if not jobs:
        path.unlink(missing_ok=True)
        raise LogUnavailableError("what GitHub sent is empty or is not a job's log")
    return jobs[0]


def _merge_api_job(logged: Job, api_job: Job) -> Job:
    """Merge the job parsed from a log with the API's record of the same job.

    The conclusion comes from the API. The commit comes from the log, since for a pull request it is the merge
    commit.
    """
    return replace(
        logged,
        name=api_job.name,
        workflow=api_job.workflow or logged.workflow,
        url=api_job.url,
        conclusion=api_job.conclusion,
        repository=logged.repository or api_job.repository,
        commit=logged.commit or api_job.commit,
        started=logged.started or api_job.started,
        finished=logged.finished or api_job.finished,
        runner=logged.runner or api_job.runner,
        os=logged.os or api_job.os,
        arch=logged.arch or api_job.arch,
        failed_step=logged.failed_step or api_job.failed_step,
        cause=api_job.cause or logged.cause,
        failure=api_job.failure or logged.failure,
    )
