"""Builds the `cireplay run` command lines that `why` and `bisect` suggest."""

import shlex
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from pytest_cireplay.config.options import format_arguments
from pytest_cireplay.conventions.jobnames import get_display_names
from pytest_cireplay.experiments.engine.plan_edits import IMPORT_ONLY_SUFFIX
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.plan import ReplayPlan, System
from pytest_cireplay.model.settings import DEFAULT_EVENT, Settings
from pytest_cireplay.project import has_edits, query_git
from pytest_cireplay.replay.request import Request


def format_replay_command(plan: ReplayPlan, request: Request, cwd: Path) -> str:
    """Return the `cireplay run` command line that replays the plan from the directory `cwd`."""
    arguments = list(map(_escape_path_argument, request.sources))
    for test in plan.selection.tests:
        path, separator, name = test.removesuffix(IMPORT_ONLY_SUFFIX).partition("::")
        arguments.append(
            _escape_path_argument(_format_relative_path(request.project.root / path, cwd)) + separator + name
        )
    options = ["--checkout"] if _needs_checkout(plan, request) else []
    options += _format_condition_options(plan)
    pytest_args = list(plan.selection.args)
    if "workers" in plan.seeds and plan.conditions.in_order and len(plan.selection.tests) != 1:
        pytest_args.append("-n0")
    return format_run_command(request, plan.cell, arguments, options, pytest_args)


def format_run_command(
    request: Request, cell: Cell, arguments: Sequence[str], options: Sequence[str], pytest_args: Sequence[str]
) -> str:
    """Return a `cireplay run` command line that selects `cell` and repeats the settings of `request`."""
    argv = ["cireplay", "run", *arguments]
    cells = request.run.cells
    if len(cells) > 1:
        argv.append(f"--cell={get_display_names(cells).get(cell.id, cell.id)}")
    argv += [*options, *_format_settings(request.settings)]
    if pytest_args:
        argv += ["--", *pytest_args]
    return shlex.join(argv)


def _format_settings(settings: Settings) -> list[str]:
    """Return the options that give another replay of a cell the same `settings`."""
    as_of = settings.as_of
    options: dict[str, object] = {
        "as-of": as_of.isoformat() if isinstance(as_of, datetime) else as_of,
        "backend": None if settings.backend == "auto" else settings.backend,
        "system": None if settings.system == System.AUTO else settings.system,
        "event": None if settings.event == DEFAULT_EVENT else settings.event,
        "python": settings.python,
        "network": settings.network,
        "timeout": settings.timeout,
    }
    for name in ("image", "index", "repository", "set"):
        options[name] = [f"{key}={value}" for key, value in getattr(settings, name)]
    options |= {"skip-step": list(settings.skip_step), "run-steps": settings.run_steps}
    return format_arguments(options)


def _needs_checkout(plan: ReplayPlan, request: Request) -> bool:
    """Return whether the plan tests CI's commit, and the working tree differs from that commit."""
    project, job = request.project, plan.cell.ci
    if job is None or plan.commit is None or plan.commit != job.commit:
        return False
    listing = query_git(project.root, "ls-files", "-z", "--others", "--exclude-standard") or ""
    untracked = {project.root / name for name in listing.split("\0") if name}
    untracked.discard(Path(job.source).resolve())
    return project.commit != plan.commit or has_edits(project) or bool(untracked)


def _format_condition_options(plan: ReplayPlan) -> list[str]:
    """Return a `--set` for the clock, and for each seed that is not CI's."""
    ci_seeds = plan.cell.ci.seeds if plan.cell.ci else {}
    options = [f"--set={name}={seed}" for name, seed in plan.seeds.items() if ci_seeds.get(name) != seed]
    if plan.conditions.clock:
        options.append(f"--set=clock={plan.conditions.clock}")
    return options


def _format_relative_path(path: Path, cwd: Path) -> str:
    if path.is_relative_to(cwd):
        return path.relative_to(cwd).as_posix()
    return str(path)


def _escape_path_argument(path: str) -> str:
    """Return `path` in a form that cannot be parsed as an option."""
    if path.startswith("-") and path != "-":
        return f"./{path}"
    return path
