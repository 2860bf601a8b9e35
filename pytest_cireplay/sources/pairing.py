"""Pairs a job with its definition: the workflow cell whose steps run in the tree under test."""

from dataclasses import replace
from pathlib import Path

from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.ci import Cell, Job, ResolvedReferences
from pytest_cireplay.model.project import Project
from pytest_cireplay.project import find_local_commit
lazy from pytest_cireplay.sources.workflow.combination import combine
lazy from pytest_cireplay.sources.workflow.repository import WORKFLOW_DIRECTORY, Repository
lazy from pytest_cireplay.sources.workflow.revision import Revision
lazy from pytest_cireplay.sources.workflow.search import CellRemovedError, find_counterpart, find_definition
lazy from pytest_cireplay.sources.workflow.validation import find_new_mistakes


def pair_with_workflow(cell: Cell, project: Project, references: ResolvedReferences) -> Cell:
    """Return the logged `cell` with its job's definitions from the working tree and from CI's commit."""
    job = cell.ci
    if job is None or job.evidence != "log":
        return cell
    commit = find_local_commit(job, project)
    if job.definition:  # The user named the workflow.
        ci_definition = _read_at_commit(job.definition, job, project, commit, references) if commit else None
        return replace(cell, ci=replace(job, ci_definition=ci_definition))
    if not job.steps or not (commit or (project.root / ".github").is_dir()):
        return cell

    name = job.repository and job.repository.rpartition("/")[2]
    working_tree = Repository(project.root, references, name=name)
    revision = Revision(project.root, references, commit, name=name) if commit else None
    ci_definition = find_definition(cell, revision) if revision else None
    definition, is_removed = None, False
    if revision and ci_definition:
        try:
            definition = _find_in_working_tree(ci_definition, job, revision, working_tree)
        except CellRemovedError:
            is_removed = True
        except SourceError as error:
            return replace(cell, ci=replace(job, workflow_error=str(error)))
    if definition is None and (found := find_definition(cell, working_tree)):
        # Another cell of the same workflow does not replace one that was removed from it.
        is_moved = not (is_removed and ci_definition and _get_path(found) == _get_path(ci_definition))
        definition = found if is_moved else None
    if definition is None and is_removed:
        return replace(cell, ci=replace(job, is_removed=True, ci_definition=ci_definition))

    if definition is None and (ci_definition or working_tree.list_workflows()):
        problem = (
            f"no job in the working tree's {WORKFLOW_DIRECTORY} matches the log, so steps may be missing"
        )
        job = replace(job, definition_problem=problem)
    elif definition and definition.ci:
        job = replace(job, definition_problem=definition.ci.definition_problem)
    base_definition = ci_definition or definition
    if base_definition is None:
        return replace(cell, ci=job)
    combined = combine(base_definition, job).ci or job
    combined = replace(
        combined,
        cell=cell.id,
        name=job.name,
        definition=definition or base_definition,
        ci_definition=ci_definition,
    )
    return replace(
        cell,
        python=cell.python or base_definition.python,
        outcome=combined.conclusion or cell.outcome,
        ci=combined,
    )


def redefine_in_checkout(cell: Cell, checkout: Project, references: ResolvedReferences) -> Cell:
    """Return the logged `cell` with its job's definition from `checkout`, which is at CI's commit."""
    job = cell.ci
    assert job is not None
    job = replace(job, definition_problem=None, workflow_error=None, is_removed=False)
    if job.ci_definition:
        return replace(cell, ci=replace(job, definition=job.ci_definition))
    paired = pair_with_workflow(replace(cell, ci=replace(job, definition=None)), checkout, references)
    origin = job.definition.ci.origin if job.definition and job.definition.ci else None
    is_named_file = job.definition and (origin is None or WORKFLOW_DIRECTORY not in origin.path)
    return cell if is_named_file else paired


def define_at_commit(cell: Cell, project: Project, commit: str, references: ResolvedReferences) -> Cell:
    """Return `cell` with its job's definition from `commit`, or unchanged if `commit` has no such job."""
    job = cell.ci
    if job is None or not (job.definition or job.evidence == "workflow"):
        return cell
    current = job.definition or cell
    definition = _read_at_commit(current, job, project, commit, references)
    if definition is None:
        return cell
    ci_definition = job.ci_definition if job.evidence == "log" else current
    return replace(cell, ci=replace(job, definition=definition, ci_definition=ci_definition))


def _find_in_working_tree(
    ci_definition: Cell, job: Job, revision: Revision, working_tree: Repository
) -> Cell | None:
    """Return the working tree's counterpart of `ci_definition`. Raises as `find_counterpart` does."""
    if revision.matches_working_tree():
        return ci_definition
    path = _get_path(ci_definition).relative_to(working_tree.root).as_posix()
    if mistakes := find_new_mistakes(working_tree.peek_document(path), revision.peek_document(path)):
        raise SourceError(f"{path} is invalid: {mistakes[0]}.")
    return find_counterpart(ci_definition, working_tree, [job])


def _get_path(definition: Cell) -> Path:
    assert definition.ci is not None and definition.ci.origin is not None
    return Path(definition.ci.origin.path)


def _read_at_commit(
    definition: Cell, job: Job, project: Project, commit: str, references: ResolvedReferences
) -> Cell | None:
    origin = definition.ci.origin if definition.ci else None
    if origin is None or not Path(origin.path).is_relative_to(project.root):
        return None
    revision = Revision(project.root, references, commit, name=origin.repository_name)
    try:
        return find_counterpart(definition, revision, [job] if job.evidence == "log" else [])
    except SourceError:
        return None
