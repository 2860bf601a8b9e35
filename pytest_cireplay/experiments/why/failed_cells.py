"""Selects the cells to explain, and gathers the context that the experiments need for each."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from pytest_cireplay import requirements
from pytest_cireplay.errors import CellError
from pytest_cireplay.experiments.why.case import FailedCell
from pytest_cireplay.experiments.why.green_run import create_green_run_finder
from pytest_cireplay.experiments.why.history import JobHistory
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.machine import Machine
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.project import Project
from pytest_cireplay.model.why import UserMachine
from pytest_cireplay.plan.metadata import Metadata, read_metadata
from pytest_cireplay.plan.placement import compute_distance_from_ci
from pytest_cireplay.plan.select import has_failed
from pytest_cireplay.project import check_out_commit_copy, has_edits
from pytest_cireplay.replay.planning import plan_cells
from pytest_cireplay.replay.request import Request
from pytest_cireplay.run.context import Context


def plan_failed_cells(
    request: Request, machine: Machine, report_progress: Callable[[str], None]
) -> list[ReplayPlan]:
    """Return a whole-job plan for each failed cell, or else for each cell without a result.

    The plans closest to CI come first, because a failure that several cells share is examined only once.
    """
    cells = [cell for cell in request.cells if _has_ci_failure(cell)]
    settings = replace(request.settings, failed=False)
    if cells:
        # Tests that the user named filter CI's failures, and do not narrow the job.
        settings = replace(settings, anyway=True, selection=replace(settings.selection, tests=()))
    else:
        cells = [cell for cell in request.cells if cell.outcome is None]
    plans = [
        _plan_at_ci_commit(replace(request, settings=settings, cells=(cell,)), machine, report_progress)
        for cell in cells
    ]
    return sorted(plans, key=compute_distance_from_ci)


def create_failed_cell(
    plan: ReplayPlan,
    request: Request,
    context: Context,
    machine: Machine,
    user_machine: UserMachine,
    good: str | None,
    report_progress: Callable[[str], None],
) -> FailedCell:
    """Return the FailedCell for a plan, with its files, history and sibling cells' Pythons."""
    project = _get_tested_project(plan, request.project)
    metadata = read_metadata(project.root / project.directory)
    return FailedCell(
        plan=plan,
        failed_in_ci=_has_ci_failure(plan.cell),
        files=context.get_snapshot(project).digests.keys(),
        history=JobHistory(plan, request, project, machine, user_machine.now),
        user_machine=user_machine,
        find_green_run=create_green_run_finder(good, plan.cell, request, report_progress),
        sibling_pythons=_list_sibling_pythons(plan.cell, request.run.cells),
        requires_python=metadata.requires_python,
        build_requirements=_list_build_requirements(metadata),
        named_tests=request.settings.selection.tests,
    )


def _has_ci_failure(cell: Cell) -> bool:
    """Return whether the job or one of its tests failed in CI. A partial log may show only the test."""
    return has_failed(cell) or bool(cell.ci and cell.ci.failed_tests)


def _plan_at_ci_commit(
    request: Request, machine: Machine, report_progress: Callable[[str], None]
) -> ReplayPlan:
    """Plan the cell at CI's commit: the user's later edits and untracked files may hide the failure."""
    project, job = request.project, request.cells[0].ci
    is_clean = project.git and not has_edits(project, untracked=True)
    if job and job.commit and not (is_clean and project.commit == job.commit):
        try:
            check_out_commit_copy(project, job.commit, job.repository, job.parents)
        except CellError as error:
            report_progress(f"warning: {error} Until then, the working tree is used instead.")
        else:
            request = replace(request, settings=replace(request.settings, checkout=True))
    [plan] = plan_cells(request, machine)
    if plan.commit is not None or not _has_ci_failure(plan.cell):
        return plan
    if project.git and not is_clean and not has_edits(project):
        return replace(plan, commit=project.commit)  # The same code, without the untracked files.
    return plan


def _list_sibling_pythons(cell: Cell, cells: Sequence[Cell]) -> tuple[str, ...]:
    """Return the Pythons of the job's cells that did not fail."""
    pythons = []
    for other in cells:
        if other.job == cell.job and other.python and not _has_ci_failure(other):
            pythons.append(other.python)
    return tuple(pythons)


def _get_tested_project(plan: ReplayPlan, project: Project) -> Project:
    job = plan.cell.ci
    if plan.commit is None or job is None:
        return project
    return check_out_commit_copy(project, plan.commit, job.repository, job.parents)


def _list_build_requirements(metadata: Metadata) -> tuple[str, ...]:
    names = []
    for line in metadata.build_requirements:
        requirement = requirements.parse_requirement(line)
        if requirement:
            names.append(canonicalize_name(requirement.name))
    return tuple(names)
