"""Plans the selected cells, for the working tree or for CI's commits."""

from pytest_cireplay.errors import CellError
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.machine import Machine
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.plan.draft import Tree
from pytest_cireplay.plan.planner import plan_cell
from pytest_cireplay.project import check_out_commit_copy, has_edits
from pytest_cireplay.replay.request import Request, detect_machine
lazy from pytest_cireplay.sources.pairing import define_at_commit, redefine_in_checkout


def plan_cells(request: Request, machine: Machine | None = None) -> list[ReplayPlan]:
    """Return a plan for each selected cell. With `--ci-checkout`, CI's commit is fetched to be read."""
    machine = machine or detect_machine(request)
    project = request.project
    if request.settings.checkout:
        return _plan_at_ci_commits(request, machine)
    has_commit_to_compare = project.git and any(cell.ci and cell.ci.commit for cell in request.cells)
    edited = has_commit_to_compare and has_edits(project)
    tree = Tree(project, request.settings, request.run.cells, edited=edited)
    return [plan_cell(cell, tree, machine) for cell in request.cells]


def _plan_at_ci_commits(request: Request, machine: Machine) -> list[ReplayPlan]:
    trees: dict[str, Tree] = {}
    plans = []
    for cell in request.cells:
        job = cell.ci
        if job is None or job.commit is None:
            plans.append(ReplayPlan(cell=cell, error=_describe_missing_commit(cell)))
            continue
        if job.commit not in trees:
            try:
                project = check_out_commit_copy(request.project, job.commit, job.repository, job.parents)
            except CellError as error:
                plans.append(ReplayPlan(cell=cell, error=str(error)))
                continue
            trees[job.commit] = Tree(project, request.settings, request.run.cells)
        tree = trees[job.commit]
        if job.evidence == "log":
            cell = redefine_in_checkout(cell, tree.project, request.references)
        else:
            cell = define_at_commit(cell, request.project, job.commit, request.references)
        plans.append(plan_cell(cell, tree, machine))
    return plans


def _describe_missing_commit(cell: Cell) -> str:
    if cell.ci and cell.ci.evidence == "log":
        return (
            "this log lacks the checkout step, which names CI's commit. "
            "Give the whole log, or check that commit out yourself."
        )
    return "the source does not show CI's commit. Add the job's log, or check that commit out yourself."
