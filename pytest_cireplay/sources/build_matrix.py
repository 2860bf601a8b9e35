"""Parses a job's `build-matrix` input, which lists the job's own cell and those of its sibling jobs."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_cireplay.conventions.pytorch import names
from pytest_cireplay.conventions.values import get_value
from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.ci import Cell, Job, Run, SourceWarning
lazy from pytest_cireplay.sources.matrix import read_matrix

INPUT = "build-matrix"


def read_build_matrix(job: Job) -> Run:
    """Return the matrix in the job's `build-matrix` input.

    An invalid matrix is only a warning if the job has a name or steps, since the log is still usable.
    """
    location = f"{job.source}, input {INPUT}"
    try:
        run = read_matrix(job.inputs[INPUT], location)
        if run is None:
            raise SourceError(f"{location} is not a matrix.")
    except SourceError as error:
        if job.name is None and not job.steps:
            raise
        return Run(warnings=(SourceWarning(f"{error} Only the job's own cell is known."),))
    return run


def expand_build_call(call: Cell) -> list[Cell]:
    """Return a cell for each entry of the `build-matrix` that `call` passes to a build workflow."""
    assert call.ci is not None
    builds = read_build_matrix(call.ci)
    if builds.warnings and not builds.cells:
        return [call]
    cells = []
    for cell in builds.cells:
        name = f"{call.ci.name} / build-{_get_build_name(cell) or cell.id}"
        job = replace(call.ci, name=name, os=cell.os, arch=cell.arch, image=cell.image)
        cells.append(replace(cell, job=call.job, ci=job))
    return cells


def find_job_cell(job: Job, cells: Sequence[Cell]) -> Cell | None:
    """Return the cell of `job` among `cells`, matched by build name, or else by Python and CUDA version."""
    build = names.parse_job_name(job.name or "")
    name = build.build_name if build else (job.name or "")
    named = [cell for cell in cells if _get_build_name(cell) and name.endswith(_get_build_name(cell))]
    if named:
        return max(named, key=lambda cell: len(_get_build_name(cell)))
    if len(cells) == 1 and build is None:
        return cells[0]
    logged_versions = [(step.env.get("PYTHON_VERSION"), step.env.get("CU_VERSION")) for step in job.steps]
    matches = []
    for cell in cells:
        python, cuda = get_value(cell.values, "python_version"), get_value(cell.values, "desired_cuda")
        if cuda and (python, cuda) in logged_versions:
            matches.append(cell)
    return matches[0] if len(matches) == 1 else None


def _get_build_name(cell: Cell) -> str:
    return str(get_value(cell.values, "build_name") or "")


def build_sibling_job(job: Job) -> Job:
    """Return a Job with only the fields that `job` shares with the other jobs of its matrix."""
    return Job(
        evidence="sibling",
        source=job.source,
        workflow=job.workflow,
        repository=job.repository,
        commit=job.commit,
        parents=job.parents,
        started=job.started,
        uses=job.uses,
        inputs=job.inputs,
    )


def is_upload(job: Job) -> bool:
    """Return whether `job` only uploads a build's artifact, and so has no cell of its own."""
    build = names.parse_job_name(job.name or "")
    return build is not None and build.role == "upload"
