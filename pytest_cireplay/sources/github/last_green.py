"""Finds the last run in which a job passed."""

from collections.abc import Iterator

from pytest_cireplay.sources.github.address import parse_address
from pytest_cireplay.sources.github.client import Client
from pytest_cireplay.sources.github.listing import iter_run_jobs
from pytest_cireplay.sources.github.runs import WorkflowRun, get_run, iter_branch_runs
from pytest_cireplay.sources.github.server import find_server

# Of each branch, this many red runs and this many green ones are inspected. Each takes at least one request.
_MAX_INSPECTED_RUNS = 5


def find_last_green_job(url: str, name: str) -> str | None:
    """Return the URL of the last job called `name` that passed in a run before the run at `url`."""
    address = parse_address(url)
    if address.run is None:
        return None
    client = Client(find_server(address.host), address.repository, address.display_url)
    for run in _iter_earlier_runs(client, get_run(client, address.run)):
        for listed in iter_run_jobs(client, str(run.id)):
            if listed.job.name == name and listed.job.conclusion == "success":
                return f"{run.url}/job/{listed.id}"
    return None


def _iter_earlier_runs(client: Client, failed_run: WorkflowRun) -> Iterator[WorkflowRun]:
    """Yield earlier runs of the same workflow: those of the same branch, then those of the default one."""
    own_branch = (failed_run.branch, failed_run.head_repository)
    yield from _iter_candidate_runs(client, failed_run, *own_branch)
    with client.convert_response_errors():
        default = (str(client.get()["default_branch"]), client.repository.lower())
    if default != own_branch:
        yield from _iter_candidate_runs(client, failed_run, *default)


def _iter_candidate_runs(
    client: Client, failed_run: WorkflowRun, branch: str, repository: str
) -> Iterator[WorkflowRun]:
    """Yield the latest runs of `branch` before `failed_run`.

    Runs that did not succeed are included, because the job may have passed while another job failed.
    """
    green_count = other_count = 0
    for run in iter_branch_runs(client, branch, repository, failed_run.workflow):
        if run.id >= failed_run.id:
            continue
        if run.conclusion == "success":
            green_count += 1
            yield run
        elif other_count < _MAX_INSPECTED_RUNS:
            other_count += 1
            yield run
        if green_count == _MAX_INSPECTED_RUNS:
            return
