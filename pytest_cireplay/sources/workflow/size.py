"""Rejects a workflow with too many jobs before time is spent on evaluating them.

Only statically known jobs are counted here. WorkflowReader counts the rest during evaluation.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pytest_cireplay import limits
from pytest_cireplay.conventions.values import iter_leaves
from pytest_cireplay.errors import SourceError
from pytest_cireplay.sources.expansion import expand_matrix
from pytest_cireplay.sources.workflow.repository import Repository
from pytest_cireplay.sources.workflow.structure import MAX_CALL_DEPTH, locate_workflow

_FIRST_JOB = re.compile(r"^jobs: *\n(?: *(?:#.*)?\n)*(?P<indent> +)(?=\w)", re.MULTILINE)
_NEXT_TOP_LEVEL_KEY = re.compile(r"\n[^\s#]")


class WorkflowTooLargeError(SourceError):
    """Rejects the whole workflow, whereas other errors omit only one job."""


def build_job_limit_error(source: str) -> WorkflowTooLargeError:
    """Return the error for a workflow that is over the limit of jobs or of steps."""
    return WorkflowTooLargeError(
        f"{source} makes more than {limits.WORKFLOW_JOBS:,} jobs or "
        f"{limits.WORKFLOW_STEPS:,} steps, the limit. Split it."
    )


def check_text(text: str, source: str) -> None:
    """Raise WorkflowTooLargeError if `text` lists too many jobs. Parsing that many takes seconds."""
    first = _FIRST_JOB.search(text)
    if first is None:
        return
    end = _NEXT_TOP_LEVEL_KEY.search(text, first.end())
    jobs = text[first.start() : end.start() if end else None]
    if len(re.findall(rf"\n{first['indent']}[\w-]+:", jobs)) > limits.WORKFLOW_JOBS:
        raise build_job_limit_error(source)


def check_expanded(workflow: Any, repository: Repository, source: str) -> None:
    """Raise WorkflowTooLargeError if matrices and called workflows expand to too many jobs."""
    if _JobCounter().count(workflow, repository, depth=0) > limits.WORKFLOW_JOBS:
        raise build_job_limit_error(source)


class _JobCounter:
    """Counts a workflow's jobs, stopping at the limit. WorkflowReader reports malformed input."""

    def __init__(self) -> None:
        self._counts_by_file: dict[tuple[Repository, str], int] = {}

    def count(self, workflow: Any, origin: Repository, depth: int) -> int:
        jobs = _get_child(workflow, "jobs")
        if not isinstance(jobs, Mapping) or depth > MAX_CALL_DEPTH:
            return 0
        total = 0
        for job in jobs.values():
            cells = _count_cells(_get_child(_get_child(job, "strategy"), "matrix"))
            total += cells * (1 + self._count_called_jobs(_get_child(job, "uses"), origin, depth))
            if total > limits.WORKFLOW_JOBS:
                break
        return total

    def _count_called_jobs(self, uses: Any, origin: Repository, depth: int) -> int:
        if not isinstance(uses, str):
            return 0
        repository, path = locate_workflow(uses.strip(), origin)
        if repository is None:
            return 0
        key = (repository, path)
        if key not in self._counts_by_file:
            self._counts_by_file[key] = 0  # This ends the recursion if the file calls itself.
            with suppress(SourceError):
                self._counts_by_file[key] = self.count(repository.peek_document(path), repository, depth + 1)
        return self._counts_by_file[key]


def _count_cells(matrix: Any) -> int:
    """Return the number of cells of a matrix without expressions, and 1 for any other."""
    if not isinstance(matrix, Mapping) or any("${{" in str(leaf) for _, leaf in iter_leaves(matrix)):
        return 1
    try:
        return len(expand_matrix(matrix, ""))
    except SourceError:
        return 1


def _get_child(parent: Any, key: str) -> Any:
    return parent.get(key) if isinstance(parent, Mapping) else None
