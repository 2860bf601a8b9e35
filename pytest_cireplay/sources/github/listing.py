"""Lists the jobs of an Address, as the API describes them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from pytest_cireplay.conventions.runners import parse_runner_platform
from pytest_cireplay.dates import try_parse_date
from pytest_cireplay.model.ci import Conclusion, Job
from pytest_cireplay.sources.github.address import Address
from pytest_cireplay.sources.github.client import Client, RequestRefusedError
from pytest_cireplay.sources.github.runs import get_run, list_pull_runs

_CONCLUSIONS: dict[str, Conclusion] = {
    "success": "success",
    "failure": "failure",
    "timed_out": "failure",
    "startup_failure": "failure",
    "cancelled": "cancelled",
}


@dataclass(frozen=True, kw_only=True)
class ListedJob:
    """A Job, with the fields that only the API provides."""

    id: int
    run: str | None
    finished: bool
    job: Job  # It has no conclusion if it was skipped or is not finished.


def list_jobs(client: Client, address: Address) -> list[ListedJob]:
    """Return the jobs that the address represents."""
    if address.job:
        with client.convert_response_errors():
            job = _parse_job(client, client.get(f"actions/jobs/{address.job}"))
        return _resolve_workflow_name(client, [job])
    if not address.run:
        return _list_pull_jobs(client, address)
    jobs = list(iter_run_jobs(client, address.run, address.attempt))
    if not jobs and not get_run(client, address.run).is_finished:
        raise client.build_error("the run is still going, and has no jobs yet. Try again later.")
    return _resolve_workflow_name(client, jobs)


def _list_pull_jobs(client: Client, address: Address) -> list[ListedJob]:
    """Return the jobs of a pull request's runs. If any run failed, the successful runs are omitted."""
    runs = list_pull_runs(client, address.pull or "", address.commit)
    if any(_CONCLUSIONS.get(run.conclusion or "") == "failure" for run in runs):
        runs = [run for run in runs if run.conclusion != "success"]
    jobs = []
    for run in runs:
        jobs += _resolve_workflow_name(client, list(iter_run_jobs(client, str(run.id))))
    return jobs


def iter_run_jobs(client: Client, run: str, attempt: str | None = None) -> Iterator[ListedJob]:
    """Yield the jobs of `attempt` of `run`. By default this is the latest attempt."""
    if attempt:
        data = client.iter_items(f"actions/runs/{run}/attempts/{attempt}/jobs", "jobs")
    else:
        data = client.iter_items(f"actions/runs/{run}/jobs", "jobs", filter="latest")
    with client.convert_response_errors():
        for job in data:
            yield _parse_job(client, job)


def _resolve_workflow_name(client: Client, jobs: list[ListedJob]) -> list[ListedJob]:
    """Return one run's `jobs` with the real workflow name.

    The API reports `run-name` instead, if it is set.
    """
    if not jobs or not jobs[0].run:
        return jobs
    try:
        with client.convert_response_errors():
            run = client.get(f"actions/runs/{jobs[0].run}")
            has_run_name = run.get("display_title") in (None, jobs[0].job.workflow)
            if not has_run_name or not run.get("workflow_id"):
                return jobs
            name = str(client.get(f"actions/workflows/{int(run['workflow_id'])}")["name"])
    except RequestRefusedError:
        return jobs  # The workflow has been deleted.
    return [replace(listed, job=replace(listed.job, workflow=name)) for listed in jobs]


def _parse_job(client: Client, data: dict[str, Any]) -> ListedJob:
    """Convert a job object of the API to a ListedJob."""
    runner = ", ".join(map(str, data.get("labels") or ()))
    os, arch, _ = parse_runner_platform(runner)
    failed = [step["name"] for step in data.get("steps") or () if step.get("conclusion") == "failure"]
    job = Job(
        evidence="api",
        source=client.subject,
        name=str(data["name"]),
        workflow=data.get("workflow_name"),
        url=data.get("html_url"),
        conclusion=_CONCLUSIONS.get(data.get("conclusion") or ""),
        repository=client.repository,
        commit=data.get("head_sha"),
        started=try_parse_date(data.get("started_at")),
        finished=try_parse_date(data.get("completed_at")),
        runner=runner or None,
        os=os,
        arch=arch,
        failed_step=next(iter(failed), None),
    )
    run = str(int(data["run_id"])) if data.get("run_id") else None
    return ListedJob(id=int(data["id"]), run=run, finished=data["status"] == "completed", job=job)
