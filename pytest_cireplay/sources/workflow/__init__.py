"""Reads a workflow file into the cells that GitHub would run, each with its steps.

jobs       orders the jobs by their `needs`, and expands each into one instance per matrix cell
instance   converts an instance to a Cell; `containers` reads its image and services, `interpreter` its Python
steps      evaluates the steps, assuming that all succeed; `deferred` converts them to templates for a replay
dynamic    recovers the instances of a matrix that is generated at run time, from the names of logged jobs
"""

from collections.abc import Sequence
from pathlib import Path

from pytest_cireplay.conventions.cellids import assign_unique_ids
from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.ci import (
    Job,
    ResolvedReferences,
    Run,
    SourceWarning,
    WorkflowOrigin,
)
from pytest_cireplay.sources import truncation
from pytest_cireplay.sources.workflow import size
from pytest_cireplay.sources.workflow.combination import combine
from pytest_cireplay.sources.workflow.jobs import WorkflowReader
from pytest_cireplay.sources.workflow.repository import Repository
from pytest_cireplay.sources.workflow.warnings import build_lost_zero_warnings
from pytest_cireplay.sources.yaml_documents import load_yaml

__all__ = ["combine", "read_workflow"]


def read_workflow(
    text: str,
    source: str,
    *,
    path: Path | None,
    event: str,
    logged: Sequence[Job] = (),
    references: ResolvedReferences | None = None,
    repository: Repository | None = None,
) -> Run:
    """Return the cells of a run of this workflow for `event` in which every job succeeds. Raises SourceError.

    `logged` are the jobs from the other sources. A matrix that is generated at run time gets one cell for
    each logged job with a matching name, so that cell and log are later paired by name. `repository` defaults
    to the repository that contains `path`.
    """
    size.check_text(text, source)
    workflow = load_yaml(text, source, numbers_as_written=False)
    repository = repository or Repository.find_enclosing(path, references or ResolvedReferences())
    origin = None
    if path:
        origin = WorkflowOrigin(path=str(path.resolve()), event=event, repository_name=repository.name)
    size.check_expanded(workflow.data, repository, source)
    ref = next((job.ref for job in logged if job.ref), None)
    reader = WorkflowReader(source, event, repository, origin, ref)
    cells = reader.read_cells(workflow.data)
    truncation_warnings = truncation.check_workflow(text, workflow.data["jobs"], source)
    if logged:
        # The first pass identifies the logged jobs that no static matrix accounts for.
        names = {cell.ci.name for cell in cells if cell.ci}
        if unpaired := [job for job in logged if job.name not in names]:
            reader = WorkflowReader(source, event, repository, origin, ref, unpaired)
            cells = reader.read_cells(workflow.data)
    job_warnings = reader.warnings.list_warnings()
    if not cells and not logged:
        raise SourceError("\n".join(warning.message for warning in job_warnings))
    number_warnings = []
    for name, document in {source: workflow, **repository.documents}.items():
        number_warnings += build_lost_zero_warnings(document, name)
    unique_cells = assign_unique_ids(cells)
    return Run(
        cells=unique_cells,
        jobs=tuple(cell.ci for cell in unique_cells if cell.ci),
        pending=tuple(reader.pending),
        warnings=(
            *map(SourceWarning, number_warnings),
            *job_warnings,
            *map(SourceWarning, truncation_warnings),
        ),
    )
