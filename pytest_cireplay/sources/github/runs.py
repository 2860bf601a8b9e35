"""Lists the workflow runs of a commit, a branch or a pull request."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any

from pytest_cireplay.sources.github.client import Client, RequestRefusedError

_MAX_LISTED_RUNS = 150
_QUEUE_BRANCH = re.compile(r"gh-readonly-queue/.+/pr-(?P<pull>\d+)-\w+")


@dataclass(frozen=True, kw_only=True)
class WorkflowRun:
    """One run of a workflow, in its latest attempt."""

    id: int
    url: str
    repository: str
    name: str
    workflow: str  # the workflow's id
    path: str  # the path of the workflow file
    event: str
    attempt: int
    commit: str
    branch: str
    head_repository: str  # the repository that contains `branch`, in lower case
    pull_numbers: tuple[str, ...]  # the open pull requests from `branch`; empty for a fork's branch
    is_finished: bool
    conclusion: str | None


def get_run(client: Client, run: str) -> WorkflowRun:
    """Return the run of that id."""
    with client.convert_response_errors():
        return _parse_run(client, client.get(f"actions/runs/{run}"))


def list_commit_runs(client: Client, commit: str) -> list[WorkflowRun]:
    """Return the runs of `commit`, a full SHA, under any ref. Of repeated runs, only the newest is kept."""
    with client.convert_response_errors():
        runs = [
            _parse_run(client, each)
            for each in client.iter_items("actions/runs", "workflow_runs", head_sha=commit)
        ]
    newest = {}
    for run in sorted(_filter_project_runs(runs), key=lambda run: run.id):
        # Each `workflow_run` run has a different trigger, which the API does not show.
        trigger = run.id if run.event == "workflow_run" else run.event
        newest[run.workflow, trigger, run.branch, run.head_repository] = run
    return list(newest.values())


def list_pull_runs(client: Client, pull: str, commit: str | None = None) -> list[WorkflowRun]:
    """Return the runs of `commit` in pull request `pull`, or by default its head's and merge queue's runs."""
    with client.convert_response_errors():
        if commit is not None:
            return list_commit_runs(
                client, commit if len(commit) >= 40 else client.get(f"commits/{commit}")["sha"]
            )
        head = str(client.get(f"pulls/{pull}")["head"]["sha"])
    runs = list_commit_runs(client, head)
    return runs + list_merge_queue_runs(client, runs, pull)


def list_merge_queue_runs(
    client: Client, head_runs: Sequence[WorkflowRun], pull: str | None = None
) -> list[WorkflowRun]:
    """Return the runs of a pull request's last merge queue entry, if that is newer than its `head_runs`.

    Without `pull`, it is the pull request whose head is the commit of `head_runs`.
    """
    first_id = min((run.id for run in head_runs), default=0)
    with client.convert_response_errors():
        listed = islice(
            client.iter_items("actions/runs", "workflow_runs", event="merge_group"), _MAX_LISTED_RUNS
        )
        newer = list(takewhile(lambda run: run.id > first_id, (_parse_run(client, each) for each in listed)))
    queued = [(match["pull"], run) for run in newer if (match := _QUEUE_BRANCH.fullmatch(run.branch))]
    if not queued:
        return []
    numbers = {pull} if pull else _list_pull_numbers(client, head_runs)
    commit = next((run.commit for number, run in queued if number in numbers), None)
    return list_commit_runs(client, commit) if commit else []


def _list_pull_numbers(client: Client, head_runs: Sequence[WorkflowRun]) -> set[str]:
    """Return the numbers of the pull requests whose head is the commit of `head_runs`.

    The API is queried too, because a run's `pull_numbers` omits pull requests from forks.
    """
    numbers = {number for run in head_runs for number in run.pull_numbers}
    with client.convert_response_errors(), suppress(RequestRefusedError):
        for commit in {run.commit for run in head_runs}:
            pulls = client.get(f"commits/{commit}/pulls")
            numbers |= {str(pull["number"]) for pull in pulls if pull["head"]["sha"] == commit}
    return numbers


def iter_branch_runs(
    client: Client, branch: str, repository: str, workflow: str | None = None
) -> Iterable[WorkflowRun]:
    """Yield the recent runs of `branch` in `repository`, newest first.

    GitHub filters only by branch name, and any fork may have a `main` or a `patch-1`.
    """
    path = f"actions/workflows/{workflow}/runs" if workflow else "actions/runs"
    with client.convert_response_errors():
        listed = islice(client.iter_items(path, "workflow_runs", branch=branch), _MAX_LISTED_RUNS)
        for run in _filter_project_runs(_parse_run(client, data) for data in listed):
            if run.head_repository == repository:
                yield run


def _filter_project_runs(runs: Iterable[WorkflowRun]) -> Iterable[WorkflowRun]:
    """Omit skipped runs, and those that GitHub generates, such as Dependabot's."""
    return (run for run in runs if run.conclusion != "skipped" and run.event != "dynamic")


def _parse_run(client: Client, data: dict[str, Any]) -> WorkflowRun:
    number = int(data["id"])
    head = data.get("head_repository", {"full_name": client.repository}) or {}  # null: a deleted fork
    return WorkflowRun(
        id=number,
        url=f"https://{client.server.host}/{client.repository}/actions/runs/{number}",
        repository=client.repository,
        name=data.get("name") or "The workflow",
        workflow=str(data.get("workflow_id") or data.get("path") or data.get("name")),
        path=(data.get("path") or "").partition("@")[0],
        event=data.get("event") or "",
        attempt=int(data.get("run_attempt") or 1),
        commit=data.get("head_sha") or "",
        branch=data.get("head_branch") or "",
        head_repository=head.get("full_name", "").lower(),
        pull_numbers=tuple(str(pull["number"]) for pull in data.get("pull_requests") or ()),
        is_finished=data.get("status", "completed") == "completed",
        conclusion=data.get("conclusion"),
    )
