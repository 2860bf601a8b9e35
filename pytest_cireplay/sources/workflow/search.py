"""Finds the job of a log among a repository's workflows, and the same job in another revision."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pytest_cireplay.conventions.pythons import get_minor_version
from pytest_cireplay.conventions.step_matching import could_print, count_conflicts, match_steps
from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.ci import Cell, Job, Run, Step
from pytest_cireplay.sources.job_matching import normalize_job_name
from pytest_cireplay.sources.workflow import read_workflow
from pytest_cireplay.sources.workflow.repository import Repository

_MAX_FILE_COUNT = 4
_OTHER_EVENTS = ("push", "pull_request", "schedule", "workflow_dispatch", "merge_group", "release")


class _Score(NamedTuple):
    """How well a workflow's cell matches a log. The fields are in order of importance."""

    has_name: bool
    exact_step_count: int
    step_count: int
    agreement: int  # minus the number of texts that the log contradicts


class CellRemovedError(SourceError):
    """A revision of a workflow has neither the requested cell nor a successor of that cell."""


def find_definition(cell: Cell, repository: Repository) -> Cell | None:
    """Return the workflow cell that best matches the log of `cell`, or None without a clear match."""
    job = cell.ci
    assert job is not None
    texts = _read_likely_workflows(job, repository)
    scored: list[tuple[_Score, Cell, Run]] = []
    for attempt, event in enumerate(_list_events(job)):
        for path, text in texts.items():
            if attempt and not re.search(rf"\b{event}\b", text):
                continue
            try:
                run = _read_file(path, text, event, repository, [job])
            except SourceError:
                continue  # The user did not name this file, and the log is usable without it.
            scored += [(score, candidate, run) for score, candidate in _score_cells(cell, run.cells)]
        if any(score.has_name or not job.name for score, *_ in scored):
            break
    if not scored:
        return None
    best_score = max(score for score, *_ in scored)
    (first, run), *others = ((candidate, run) for score, candidate, run in scored if score == best_score)
    if any(_list_script_steps(other) != _list_script_steps(first) for other, _ in others):
        return None
    return _attach_workflow_cells(first, run)


def find_counterpart(definition: Cell, repository: Repository, logs: Sequence[Job]) -> Cell | None:
    """Return the cell that corresponds to `definition` in `repository`, another revision of the project.

    Return None if the workflow file does not exist there. Raises CellRemovedError if the file has no such
    cell, and SourceError if the file is invalid, or omits the job with a warning.
    """
    job = definition.ci
    assert job is not None and job.origin is not None
    path = Path(job.origin.path).relative_to(repository.root).as_posix()
    text = repository.read(path)
    if text is None:
        return None
    run = _read_file(path, text, job.origin.event, repository, logs)
    same_job_cells = [cell for cell in run.cells if cell.ci and cell.ci.label == job.label]
    for cell in same_job_cells:
        if cell.values == definition.values:
            return cell
    problems = [warning.message for warning in run.warnings if definition.job in warning.job_keys]
    if problems and not same_job_cells:
        raise SourceError(problems[0])
    # Only a new cell can be a successor. A cell that CI's revision also has is a different configuration.
    new_cells = [
        cell
        for cell in same_job_cells or run.cells
        if cell.ci and (cell.ci.label, cell.values) not in job.workflow_cells
    ]
    successors = _find_successors(definition, new_cells) if same_job_cells or job.workflow_cells else []
    if not successors:
        raise CellRemovedError(f"{path} no longer has this cell.")
    first = successors[0]
    if first.ci and len(successors) > 1:
        problem = f"{len(successors)} cells of {path} replace this one, and only the first ran"
        return replace(first, ci=replace(first.ci, definition_problem=problem))
    return first


def _read_file(path: str, text: str, event: str, repository: Repository, logs: Sequence[Job]) -> Run:
    return read_workflow(
        text, path, path=repository.root / path, event=event, logged=logs, repository=repository
    )


def _attach_workflow_cells(cell: Cell, run: Run) -> Cell:
    assert cell.ci is not None
    cells = tuple((each.ci.label, each.values) for each in run.cells if each.ci)
    return replace(cell, ci=replace(cell.ci, workflow_cells=cells))


def _find_successors(definition: Cell, cells: Sequence[Cell]) -> list[Cell]:
    """Return the `cells` that share the most matrix values with `definition`, preferring its platform."""
    same_platform = [cell for cell in cells if _has_same_platform(definition, cell)] or cells
    expected = definition.values
    counts = [sum(cell.values.get(key) == value for key, value in expected.items()) for cell in same_platform]
    max_count = max(counts, default=0)
    return [cell for cell, count in zip(same_platform, counts, strict=True) if count == max_count]


def _score_cells(logged: Cell, candidates: Sequence[Cell]) -> Iterator[tuple[_Score, Cell]]:
    """Yield each candidate that may be the log's job, with its score."""
    job = logged.ci
    assert job is not None
    named = [cell for cell in candidates if cell.ci and _has_matching_name(cell.ci, job)]
    for candidate in named or candidates:
        if candidate.ci is None or not (named or _has_same_platform(logged, candidate)):
            continue
        if score := _score_job(candidate.ci, job, has_name=bool(named)):
            yield score, candidate


def _score_job(definition: Job, job: Job, *, has_name: bool) -> _Score | None:
    steps, logged_steps = definition.deferred_steps, job.steps
    if definition.uses:  # Its steps are in a workflow that is not available, so only the call is compared.
        if not has_name:
            return None
        logged_steps = (Step(title="", uses=job.uses, inputs=job.inputs),)
    pairs = [
        (steps[index], logged_steps[logged_index])
        for logged_index, index in match_steps(steps, logged_steps).items()
    ]
    scripts = [(step, logged_step) for step, logged_step in pairs if logged_step.script]
    # If the names differ, the definition must contain the failed script, or any logged script if none failed.
    has_failed_script = any(step.failed and step.script for step in logged_steps)
    is_identified = any(logged_step.failed or not has_failed_script for _, logged_step in scripts)
    has_scripts = any(step.script for step in logged_steps)
    if not (
        is_identified
        or (has_name and (scripts or (pairs and not has_scripts) or definition.unfetched_references))
    ):
        return None
    return _Score(
        has_name=has_name,
        exact_step_count=sum(could_print(*pair) for pair in scripts),
        step_count=len(pairs),
        agreement=-sum(count_conflicts(*pair) for pair in pairs),
    )


def _has_matching_name(definition: Job, job: Job) -> bool:
    """Return whether `job` has the name of `definition`, or of a job that `definition` calls."""
    if not job.name or not definition.name:
        return False
    if definition.uses:
        return job.name.startswith(f"{definition.name} / ")
    return normalize_job_name(definition.name) == normalize_job_name(job.name)


def _read_likely_workflows(job: Job, repository: Repository) -> dict[str, str]:
    """Return the text, by path, of the few workflows that best match the log's commands, and of their
    callers.
    """
    phrases = {re.split(r" \(| / ", job.name)[0]} if job.name else set()
    for script in (job.inputs.get("script"), *(step.script for step in job.steps)):
        for line in (script or "").splitlines():
            if command := line.strip():
                phrases |= {command, command[:20]}  # The rest may have come from an expression.
    texts = {path: repository.read(path) or "" for path in repository.list_workflows()}
    hit_counts = {path: sum(phrase in text for phrase in phrases) for path, text in texts.items()}
    likely = [path for path in sorted(texts, key=lambda path: -hit_counts[path]) if hit_counts[path]]
    likely = likely[:_MAX_FILE_COUNT]
    # The commands of a reusable workflow are not in the file that names the job.
    callers = [path for path, text in texts.items() if any(f"/{called}" in text for called in likely)]
    return {path: texts[path] for path in (*likely, *callers[:_MAX_FILE_COUNT])}


def _list_events(job: Job) -> list[str]:
    """Return the events that may have triggered `job`, likeliest first. A log does not name the event."""
    likeliest = "pull_request" if job.parents or (job.ref or "").startswith("refs/pull/") else "push"
    return list(dict.fromkeys((likeliest, *_OTHER_EVENTS)))


def _has_same_platform(cell: Cell, other: Cell) -> bool:
    """Return whether the two have the same Python and OS, as far as those are known."""
    pythons = {get_minor_version(each.python) for each in (cell, other) if each.python}
    systems = {each.os for each in (cell, other) if each.os}
    return len(pythons) <= 1 and len(systems) <= 1


def _list_script_steps(cell: Cell) -> object:
    """Return each script of `cell` with its directory and env.

    Cells with equal results are interchangeable.
    """
    steps = cell.ci.deferred_steps if cell.ci else ()
    return [(step.script, step.working_directory, step.env) for step in steps if step.script]
