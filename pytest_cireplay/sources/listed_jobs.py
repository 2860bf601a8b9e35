"""Builds a Run from job names and error lines, which are all that Dr. CI and a run page provide."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pytest_cireplay.conventions.cellids import assign_unique_ids
from pytest_cireplay.conventions.job_cells import infer_job_cell
from pytest_cireplay.conventions.messages import (
    extract_message,
    find_missing_artifact,
    is_failure_cause,
    parse_failed_test,
)
from pytest_cireplay.conventions.pytorch import names
from pytest_cireplay.model.ci import Cell, Job, Run, SourceWarning


def attach_error_lines(job: Job, lines: Iterable[str]) -> Job:
    """Return `job` with the error `lines`, and with the cause and the failed tests parsed from them."""
    messages = filter(None, map(extract_message, lines))
    captured = tuple(dict.fromkeys(messages))
    # Iterating in reverse makes the first line about a test supply its message.
    tests = {test.id: test for test in map(parse_failed_test, reversed(captured)) if test}
    return replace(
        job,
        captured_lines=captured,
        cause=next(filter(is_failure_cause, captured), None),
        failed_tests=tuple(reversed(tests.values())),
    )


def build_run(jobs: Sequence[Job], passed: Sequence[Cell] = (), warnings: Sequence[str] = ()) -> Run:
    """Return a Run with one cell for each named job. A build and its upload share a cell.

    `passed` are the cells that were inferred from artifacts, and that have no listed job.
    """
    groups = _group_indexes_by_cell(jobs)
    unlisted_cells: dict[object, Cell] = {(cell.ci and cell.ci.workflow, cell.id): cell for cell in passed}
    cells = []
    for key, indexes in groups.items():
        builds_first = sorted((jobs[index] for index in indexes), key=lambda job: not _is_build_job(job))
        artifact_cell = unlisted_cells.pop(key, None)
        if artifact_cell and not _is_build_job(builds_first[0]):
            # The artifact shows that the build passed, even if the upload job failed.
            cells.append(artifact_cell)
        else:
            cells.append(_infer_cell(builds_first))
    unique_cells = assign_unique_ids([*cells, *unlisted_cells.values()])
    cell_ids: dict[int, str] = {}
    for indexes, cell in zip(groups.values(), unique_cells, strict=False):
        cell_ids |= dict.fromkeys(indexes, cell.id)
    return Run(
        cells=unique_cells,
        jobs=tuple(replace(job, cell=cell_ids.get(index)) for index, job in enumerate(jobs)),
        warnings=tuple(map(SourceWarning, warnings)),
    )


def _group_indexes_by_cell(jobs: Sequence[Job]) -> dict[object, list[int]]:
    """Group the indexes of `jobs`: PyTorch builds by workflow and build name, other named jobs singly."""
    groups: dict[object, list[int]] = defaultdict(list)
    for index, job in enumerate(jobs):
        if build := names.parse_job_name(job.name or ""):
            groups[job.workflow, build.build_name].append(index)
        elif job.name:
            groups[index].append(index)
    return groups


def apply_artifact_platform(cell: Cell, artifact: names.Artifact) -> Cell:
    """Return `cell` with the platform of the wheel `artifact`, unless the cell has a different OS.

    The cell's OS wins because older Windows artifacts have the same suffix as macOS artifacts.
    """
    if cell.os not in (None, artifact.os):
        return cell
    return replace(cell, os=artifact.os, arch=cell.arch or artifact.arch)


def _is_build_job(job: Job) -> bool:
    build = names.parse_job_name(job.name or "")
    return build is not None and build.role == "build"


def _infer_cell(jobs: Sequence[Job]) -> Cell:
    """Return the cell of the first job. The name of a missing artifact in a cause may give the platform."""
    cell = infer_job_cell(jobs[0])
    for job in jobs:
        if artifact := names.parse_artifact_name(find_missing_artifact(job.cause or "") or ""):
            return apply_artifact_platform(cell, artifact)
    return cell
