"""Asks GitHub for a checkout's failed runs, and logs which they are or why there are none."""

import logging
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_cireplay.errors import NoRedRun, SourceError
from pytest_cireplay.model.project import Project
from pytest_cireplay.project import find_project, has_commit, is_ancestor, query_git
from pytest_cireplay.sources.github.checkout import Checkout
from pytest_cireplay.sources.github.checks import FailedCheck, list_failed_checks
from pytest_cireplay.sources.github.client import Client, LogUnavailableError, RequestRefusedError
from pytest_cireplay.sources.github.downloads import detect_timeout, download_log
from pytest_cireplay.sources.github.listing import iter_run_jobs
from pytest_cireplay.sources.github.runs import WorkflowRun, get_run
from pytest_cireplay.text import format_count, to_one_line

_LOG = logging.getLogger("cireplay")
_WORKFLOWS = ".github/workflows"
_MAX_SUGGESTED_WORKFLOWS = 5
_CONCLUSION_MESSAGES = {
    "action_required": "waits for a maintainer's approval",
    "cancelled": "was cancelled before any job failed",
    "failure": "failed before any job ran: its workflow may be invalid",
    "startup_failure": "could not start: its workflow may be invalid",
}


@dataclass(frozen=True, kw_only=True)
class RedRun:
    """A run in which a job has failed."""

    url: str
    event: str
    workflow_file: str | None  # the source to use instead, if the logs have expired


def find_red_runs(cwd: Path, pull: str | None) -> list[RedRun]:
    """Return the red runs on the newest commit of the branch or the pull request. There is at least one."""
    project = find_project(cwd)
    if not project.git:
        raise SourceError(
            "this directory is not a git checkout, so it has no run to find. "
            f"Name a log, a matrix or a run's URL.{_format_workflow_commands(project, cwd)}"
        )
    checkout = Checkout(project)
    try:
        runs = checkout.list_pull_runs(pull) if pull else checkout.list_newest_runs()
        red = [_check_red_run(checkout.get_client(run), run, project, cwd) for run in runs]
        checks = [] if any(red) else list(_list_other_failures(checkout, runs))
        linked_runs = {run.url: run for _, run in checks if run}
        red += [_check_red_run(checkout.get_client(run), run, project, cwd) for run in linked_runs.values()]
    except SourceError as error:
        raise SourceError(f"{error}{_format_workflow_commands(project, cwd)}") from None
    if any(red):
        return [run for run in red if run]
    subject = f"pull request {pull}" if pull else to_one_line(checkout.branch or "this commit")
    if checks:
        check = checks[0][0]
        failure = (
            f"the check {to_one_line(check.name)} of {subject} failed outside the jobs of GitHub Actions"
        )
        raise NoRedRun(
            f"{failure}: {to_one_line(check.url) or 'it has no URL'}{_format_workflow_commands(project, cwd)}"
        )
    is_green = bool(runs) and all(run.conclusion == "success" for run in runs)
    raise NoRedRun(
        _describe_missing_red_run(runs, subject, project) + _format_workflow_commands(project, cwd),
        is_green=is_green,
    )


def _list_other_failures(
    checkout: Checkout, runs: Sequence[WorkflowRun]
) -> Iterator[tuple[FailedCheck, WorkflowRun | None]]:
    """Yield each failed check on the commits of `runs` that no run of that commit explains, with its run."""
    for client, commit in dict.fromkeys((checkout.get_client(run), run.commit) for run in runs):
        for check in list_failed_checks(client, commit):
            linked_run = None
            if check.run_id:
                with suppress(RequestRefusedError):  # The run may have been deleted.
                    linked_run = get_run(client, check.run_id)
            if linked_run is None or linked_run.commit != commit:
                yield check, linked_run


def _check_red_run(client: Client, run: WorkflowRun, project: Project, cwd: Path) -> RedRun | None:
    """Log and return `run` if one of its jobs has failed. Otherwise return None.

    The run's own conclusion is not enough: it is missing until all jobs end, and is `cancelled` after a
    timeout.
    """
    if run.conclusion == "success":
        return None
    jobs = (detect_timeout(client, listed) for listed in iter_run_jobs(client, str(run.id)))
    failed = next((listed for listed in jobs if listed.job.conclusion == "failure"), None)
    if failed is None:
        return None
    attempt = f" in attempt {run.attempt}" if run.attempt > 1 else ""
    branch = f" of {to_one_line(run.branch)}" if run.branch else ""
    commit = _describe_commit(run.commit, project)
    _LOG.info("%s%s failed%s at %s\n%s", to_one_line(run.name), branch, attempt, commit, run.url)
    file = project.root / _WORKFLOWS / run.path.rpartition("/")[2]
    try:
        download_log(client, failed.id)
    except LogUnavailableError:
        if file.is_file():
            _LOG.info("its logs have expired, so the steps are those of your %s", file.name)
            return RedRun(url=run.url, event=run.event, workflow_file=os.path.relpath(file, cwd))
    return RedRun(url=run.url, event=run.event, workflow_file=None)


def _describe_commit(commit: str, project: Project) -> str:
    """Return the short hash of `commit`, and its relation to the commit that is checked out."""
    short = to_one_line(commit[:7])
    if commit == project.commit:
        return f"{short}, which is your commit"
    if not has_commit(project, commit):
        return f"{short}, which you have not fetched"
    if not is_ancestor(project.root, commit, "HEAD"):
        return f"{short}, which is not in your branch"
    behind = int(query_git(project.root, "rev-list", "--count", f"{commit}..HEAD") or 0)
    return f"{short}, {format_count(behind, 'commit')} older than yours"


def _describe_missing_red_run(runs: Sequence[WorkflowRun], subject: str, project: Project) -> str:
    """Return why the `runs` of a branch or a pull request have nothing to replay."""
    if not runs:
        return f"GitHub has no run of {subject}. Push it, or open a pull request for it."
    commit = _describe_commit(runs[0].commit, project)
    others = [run for run in runs if run.conclusion != "success"]
    if not others:
        return f"{subject} is green at {commit}, so there is nothing to replay."
    run = min(others, key=lambda run: run.is_finished)
    status = "is still running, and no job has failed so far"
    if run.is_finished:
        status = _CONCLUSION_MESSAGES.get(run.conclusion or "", "ended with no failed job")
    return f"{to_one_line(run.name)} of {subject} {status}. It ran at {commit}: {run.url}"


def _format_workflow_commands(project: Project, cwd: Path) -> str:
    """Return lines with the commands that replay the checkout's workflows, the likely tests first."""
    files = sorted((project.root / _WORKFLOWS).glob("*.y*ml"))
    files.sort(key=_is_named_like_tests, reverse=True)
    commands = [f"\n  cireplay run {shlex.quote(os.path.relpath(file, cwd))}" for file in files]
    if not commands:
        return ""
    return "\nTo run a workflow of this checkout here:" + "".join(commands[:_MAX_SUGGESTED_WORKFLOWS])


def _is_named_like_tests(workflow: Path) -> bool:
    return any(word in workflow.stem.lower() for word in ("test", "ci", "check"))
