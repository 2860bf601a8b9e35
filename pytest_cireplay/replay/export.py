"""Plans cells for an export, and replays them locally to resolve their package versions."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace

from pytest_cireplay import requirements
from pytest_cireplay.export import formats
from pytest_cireplay.export.cell import Export, build_export_from_plan, build_export_from_result
from pytest_cireplay.model.machine import Engine, Machine
from pytest_cireplay.model.plan import Backend, ReplayPlan, System
from pytest_cireplay.model.result import Result
from pytest_cireplay.replay import pool
from pytest_cireplay.replay.planning import plan_cells
from pytest_cireplay.replay.request import Request, detect_machine
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.variables import select_user_variables

_NO_REPLAY_REASON = "it was exported with --no-replay."
_MIN_SECRET_LENGTH = 8  # A shorter value, such as "1", may be in a step by chance.


def build_exports_without_replay(request: Request, output_format: str) -> list[Export]:
    """Return each selected cell with the versions that CI's log shows."""
    exports = (
        build_export_from_plan(plan, _NO_REPLAY_REASON) for plan in _plan_for_export(request, output_format)
    )
    return [formats.prepare_export(output_format, export, request.project) for export in exports]


def build_exports_with_replay(
    request: Request, output_format: str, context: Context, wait: Callable[[Future[Result]], None]
) -> list[Export]:
    """Return each selected cell with the versions that a replay resolves. `wait` shows its progress."""
    project = request.project
    exports = [
        build_export_from_plan(plan, "it cannot be exported.")
        for plan in _plan_for_export(request, output_format)
    ]
    exportable = set()
    for export in exports:
        # Check the export as if it had been replayed, because the replay evaluates its expressions.
        plan = formats.prepare_export(output_format, Export(plan=export.plan), project).plan
        if not (plan.skip or plan.error):
            exportable.add(plan.cell.id)
    results = _replay_cells(request, output_format, exportable, context, wait)

    project_setting = request.settings.project
    is_release = bool(project_setting and requirements.parse_requirement(project_setting))
    values = [*select_user_variables(request.settings.pass_env).values(), *request.settings.env.values()]
    private = [str(context.cache), *(value for value in values if len(value) >= _MIN_SECRET_LENGTH)]
    for index, export in enumerate(exports):
        if result := results.get(export.plan.cell.id):
            exports[index] = build_export_from_result(export.plan, result, private, tests_release=is_release)
    return [formats.prepare_export(output_format, export, project) for export in exports]


def _replay_cells(
    request: Request,
    output_format: str,
    ids: set[str],
    context: Context,
    wait: Callable[[Future[Result]], None],
) -> dict[str, Result]:
    """Replay the cells with these `ids` as `cireplay run` would, and return their results by id."""
    settings = replace(request.settings, backend=Backend.VENV, python=None, strict=False)
    # Only a Dockerfile runs in the cell's image, so only then may the versions be resolved in that image.
    if output_format == "dockerfile":
        settings = replace(settings, backend="auto")
    cells = tuple(cell for cell in request.cells if cell.id in ids)
    request = replace(request, settings=settings, cells=cells)
    machine = detect_machine(request)
    plans = plan_cells(request, machine)
    with pool.run_in_pool(plans, context, settings.jobs or machine.cores) as futures:
        for future in futures.values():
            wait(future)
        return {cell: future.result() for cell, future in futures.items()}


def _plan_for_export(request: Request, output_format: str) -> list[ReplayPlan]:
    """Return the plan of each selected cell for the machine that will run the export."""
    settings = replace(request.settings, backend=Backend.VENV, system=System.HOST, python=None, anyway=True)
    # The export runs on another machine, so a missing sandbox on this one is irrelevant.
    machine = replace(detect_machine(replace(request, settings=settings)), sandbox_problem=None)
    if output_format == "dockerfile":
        settings, machine = replace(settings, backend=Backend.DOCKER), _add_capable_engine(machine)
    plans = plan_cells(replace(request, settings=settings), machine)
    if request.settings.anyway:
        return plans
    return [_remove_machine_differences(plan) for plan in plans]


def _add_capable_engine(machine: Machine) -> Machine:
    """Return `machine` with an engine that can emulate and has GPUs. Writing a Dockerfile needs no engine."""
    return replace(machine, engine=Engine(os="linux", arch=machine.arch, nvidia_runtime=True, emulates=True))


def _remove_machine_differences(plan: ReplayPlan) -> ReplayPlan:
    """Return the plan without the Differences that a machine with the cell's OS and GPU would not have."""
    dropped = {"accelerator"}
    if plan.cell.os and any(difference.aspect == "os" for difference in plan.differences):
        dropped |= {"os", "arch"}
    remaining = tuple(difference for difference in plan.differences if difference.aspect not in dropped)
    return replace(plan, differences=remaining)
