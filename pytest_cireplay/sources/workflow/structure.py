"""Validates the top-level structure of a workflow, and finds its triggers, job order and called workflows."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from pytest_cireplay.conventions.pytorch.called_jobs import is_known_workflow
from pytest_cireplay.conventions.references import split_uses
from pytest_cireplay.conventions.values import iter_leaves
from pytest_cireplay.errors import SourceError
from pytest_cireplay.expressions.values import to_text
from pytest_cireplay.sources.workflow.repository import Repository
from pytest_cireplay.text import format_suggestion, to_one_line

MAX_CALL_DEPTH = 10  # GitHub's own limit


def check_jobs(workflow: Any, name: str) -> None:
    """Raise SourceError unless the workflow has jobs, and each is a mapping."""
    jobs = workflow.get("jobs") if isinstance(workflow, Mapping) else None
    if not isinstance(jobs, Mapping) or not jobs:
        raise SourceError(
            f"{name} has no jobs. A workflow needs `jobs`, a mapping of each job's id to the job."
        )
    for key, spec in jobs.items():
        if not isinstance(spec, Mapping):
            raise SourceError(f"{name}: job {to_one_line(key)!r} is not a mapping. Check its indentation.")


def get_trigger(workflow: Mapping[str, Any], event: str) -> Mapping[str, Any]:
    """Return the settings of `event` under the workflow's `on`, or an empty mapping."""
    triggers = workflow.get("on")
    settings = triggers.get(event) if isinstance(triggers, Mapping) else None
    return settings if isinstance(settings, Mapping) else {}


def sort_jobs_by_needs(jobs: Mapping[str, Any], name: str) -> dict[str, list[str]]:
    """Map each job's key to the keys that it needs, with needed jobs first. Raises SourceError."""
    keys = {key.lower(): key for key in jobs}  # `needs` ignores case.
    needs_by_job: dict[str, list[str]] = {key: [] for key in jobs}
    for key, spec in jobs.items():
        for _, leaf in iter_leaves(spec.get("needs")):
            needed = to_text(leaf)
            if not needed:
                continue
            if needed.lower() not in keys:
                suggestion = format_suggestion(needed, jobs)
                problem = f"{name}: job {key!r} needs {needed!r}, which is not a job.{suggestion}"
                raise SourceError(to_one_line(problem, 1000))
            needs_by_job[key].append(keys[needed.lower()])
    try:
        return {key: needs_by_job[key] for key in TopologicalSorter(needs_by_job).static_order()}
    except CycleError as error:
        cycle = to_one_line(", ".join(error.args[1]))
        raise SourceError(f"{name}: dependency cycle in `needs`: {cycle}.") from None


def locate_workflow(uses: str, origin: Repository) -> tuple[Repository | None, str]:
    """Return the repository that holds a called workflow, if available, and the file's path there."""
    if uses.startswith(("./", "$/")):
        return origin, f".{uses[1:]}"
    parts = split_uses(uses)
    if parts is None or is_known_workflow(uses):
        return None, uses
    reference, path = parts
    return origin.get_fetched(reference), path
