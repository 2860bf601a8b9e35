"""Merges several sources into one Run, in which each job and each cell appears once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_cireplay.conventions.cellids import assign_unique_ids
from pytest_cireplay.conventions.cells import make_cell
from pytest_cireplay.conventions.job_cells import infer_job_cell
from pytest_cireplay.conventions.pythons import merge_python_versions
from pytest_cireplay.conventions.pytorch.names import parse_job_name
from pytest_cireplay.model.ci import Cell, Job, Run, SourceWarning
from pytest_cireplay.sources import build_matrix
from pytest_cireplay.sources.job_matching import (
    EVIDENCE_ORDER,
    JobRecord,
    group_by_job,
    merge_job_records,
    normalize_job_name,
)
from pytest_cireplay.sources.merged_cells import MergedCell, MergedCells, is_from_workflow
lazy from pytest_cireplay.sources.workflow import combine

# The fields that any description of a cell may fill in.
_FILLABLE_FIELDS = ("python", "os", "arch", "accelerator", "accelerator_version", "image", "job")


@dataclass(kw_only=True)
class _MergedJob:
    """A job that ran, with each source's record of it."""

    job: Job
    records: Sequence[JobRecord]
    cell: MergedCell | None = None


def merge_runs(runs: Sequence[Run]) -> Run:
    """Merge `runs` into one Run. A job without a cell, such as a job from a log, gets an inferred cell."""
    jobs = [
        _MergedJob(job=merge_job_records(records), records=records)
        for records in group_by_job(_list_job_records(runs))
    ]
    merged_cells, matrix_warnings = _gather_cells(runs, jobs)
    cells = assign_unique_ids(map(_finalize_cell, merged_cells))
    ids: dict[MergedCell | None, str] = {}
    planned_jobs = []  # the workflow jobs that no source reports as having run
    for merged, cell in zip(merged_cells, cells, strict=True):
        ids[merged] = cell.id
        if cell.ci and is_from_workflow(cell) and not merged.jobs:
            planned_jobs.append(cell.ci)
    executed_jobs = [replace(each.job, cell=ids.get(each.cell)) for each in jobs]
    warnings = [warning for run in runs for warning in run.warnings]
    return Run(
        cells=cells,
        jobs=(*executed_jobs, *planned_jobs),
        pending=tuple(job for run in runs for job in run.pending),
        warnings=tuple(dict.fromkeys(warnings + matrix_warnings)),
    )


def _list_job_records(runs: Sequence[Run]) -> list[JobRecord]:
    """Return one record per source for each job that ran."""
    records = []
    for run_index, run in enumerate(runs):
        cells = {cell.id: cell for cell in run.cells}
        for job in run.jobs:
            if job.evidence != "workflow":
                cell = cells.get(job.cell or "")
                records.append(
                    JobRecord(job=job, run=run_index, cell=cell, os=(cell or infer_job_cell(job)).os)
                )
    return records


def _gather_cells(
    runs: Sequence[Run], jobs: Sequence[_MergedJob]
) -> tuple[list[MergedCell], list[SourceWarning]]:
    """Return the merged cells and the warnings, and set the `cell` of each of `jobs`.

    Descriptions are added from the most to the least complete: workflows, `build-matrix` inputs, matrices,
    and job names.
    """
    cells = MergedCells()
    indexed_cells = [(run_index, cell) for run_index, run in enumerate(runs) for cell in run.cells]
    for run_index, cell in indexed_cells:
        if is_from_workflow(cell):
            cells.add(cell, run_index)
    warnings = _add_build_matrices(jobs, cells)
    for run_index, cell in indexed_cells:
        if cell.ci is None:
            cells.add(cell, run_index)
    for job in jobs:
        if any(_has_cell(record, runs[record.run]) for record in job.records):
            job.cell = _add_job(job, cells)
    for run_index, cell in indexed_cells:
        if cell.ci and cells.find_by_description(cell) is None:  # The cell was inferred from an artifact.
            cells.add(cell, run_index, into=cells.find_by_job_name(cell.ci, cell))
    return cells.all, warnings


def _has_cell(record: JobRecord, run: Run) -> bool:
    """Return whether the job of `record` needs a cell.

    Dr. CI's entry for a whole workflow does not, and neither does a job that only generates a matrix.
    """
    if record.cell is not None:
        return True
    if run.cells:  # The reader created cells, but assigned none to this job.
        return False
    return bool(record.job.name) or record.job.evidence == "log"


def _add_build_matrices(jobs: Sequence[_MergedJob], cells: MergedCells) -> list[SourceWarning]:
    """Add the cells of each job's `build-matrix`, set the job's own cell, and return the warnings."""
    warnings: list[SourceWarning] = []
    matrices: dict[tuple[str, str | None], Run] = {}
    for merged in sorted(jobs, key=lambda merged: build_matrix.is_upload(merged.job)):
        job = merged.job
        text = job.inputs.get(build_matrix.INPUT, "").strip()
        if not text:
            continue
        caller = _get_caller(job)
        origin = (text, caller)
        if origin not in matrices:
            matrices[origin] = build_matrix.read_build_matrix(job)
            warnings += matrices[origin].warnings
            for added in [cells.add(cell, origin, caller=caller) for cell in matrices[origin].cells]:
                added.sibling = added.sibling or build_matrix.build_sibling_job(job)
        if own_cell := build_matrix.find_job_cell(job, matrices[origin].cells):
            merged.cell = cells.find_by_description(own_cell)
    return warnings


def _add_job(merged: _MergedJob, cells: MergedCells) -> MergedCell:
    """Add the job `merged` and its cell descriptions to one MergedCell, and return that MergedCell."""
    job, target = merged.job, merged.cell
    descriptions = [(record.run, record.cell) for record in merged.records if record.cell]
    for _, cell in descriptions:
        target = target or cells.find_by_description(cell)
    if target is None:
        os = job.os or next((record.os for record in merged.records if record.os), None)
        inferred_cell = replace(infer_job_cell(replace(job, os=os)), outcome=None)
        target = cells.add(
            inferred_cell, into=cells.find_by_job_name(job, inferred_cell), caller=_get_caller(job)
        )
    for run_index, cell in descriptions:
        if cells.find_by_description(cell) is None:
            cells.add(cell, run_index, into=target)
    target.jobs.append(job)
    return target


def _get_caller(job: Job) -> str | None:
    """Return the name of the job that called PyTorch's workflow, if `job` is a build or an upload."""
    build = parse_job_name(job.name or "")
    if build and build.caller and build.role in ("build", "upload"):
        return normalize_job_name(build.caller)
    return None


def _finalize_cell(merged: MergedCell) -> Cell:
    """Return the primary description with the best job attached, and empty fields filled from the others."""
    candidates = [job for job in merged.jobs if not build_matrix.is_upload(job)]
    job = min(candidates, key=_get_job_sort_key, default=None)
    cell = _attach_job(merged.primary, job) if job else _attach_sibling_job(merged)
    has_log = job is not None and job.evidence == "log"
    for description in merged.descriptions:
        missing_fields = {
            name: getattr(description, name) for name in _FILLABLE_FIELDS if getattr(cell, name) is None
        }
        if cell.outcome is None and not has_log:
            missing_fields["outcome"] = description.outcome
        cell = replace(cell, **missing_fields)
    if cell.os in ("windows", "macos"):
        return replace(cell, image=None)
    return cell


def _attach_job(description: Cell, job: Job) -> Cell:
    if is_from_workflow(description):
        return combine(description, job)
    if not description.values:
        return replace(description, ci=job, outcome=job.conclusion)
    cell = make_cell(description.values, ci=job)
    python = merge_python_versions(description.python, cell.python) or cell.python
    return replace(cell, id=description.id, python=python)


def _attach_sibling_job(merged: MergedCell) -> Cell:
    """Return a cell whose own job is missing, with the data of its siblings, artifact or upload."""
    if is_from_workflow(merged.primary):
        return merged.primary
    candidates = [merged.sibling]
    candidates += [each.ci for each in merged.descriptions if each.ci and not build_matrix.is_upload(each.ci)]
    candidates += [build_matrix.build_sibling_job(upload) for upload in merged.jobs]
    return replace(merged.primary, ci=next(filter(None, candidates), None))


def _get_job_sort_key(job: Job) -> tuple[bool, int, float]:
    """Return a sort key that puts a build before its tests, a log before a listing, and a re-run first."""
    build = parse_job_name(job.name or "")
    is_post_build = build is not None and build.role != "build"
    started = job.started.timestamp() if job.started else 0
    return is_post_build, EVIDENCE_ORDER.index(job.evidence), -started
