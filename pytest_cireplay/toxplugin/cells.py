"""Converts tox's command line into a Request, and creates a tox environment for each cell."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tox.config.loader.memory import MemoryLoader
from tox.report import HandledError
from tox.session.state import State
from tox.tox_env.register import REGISTER

from pytest_cireplay.config.options import get_option_values
from pytest_cireplay.config.state import get_state_directory
from pytest_cireplay.conventions import toxenv
from pytest_cireplay.errors import CIReplayError
from pytest_cireplay.model.plan import Backend, ReplayPlan
from pytest_cireplay.replay.planning import plan_cells
from pytest_cireplay.replay.reading import read_request
from pytest_cireplay.replay.request import Request
from pytest_cireplay.report.files import validate_output_path
from pytest_cireplay.report.messages import show_messages
from pytest_cireplay.report.progress import ask_at_terminal
from pytest_cireplay.text import sanitize
from pytest_cireplay.toxplugin.environment import CellEnvironment, Cells, create_runner_class

_MAY_TAKE_A_VALUE = re.compile(r"-(?![qsvxl]+$)\w|--[\w-]+")


def add_cells(state: State) -> None:
    """Make the cells tox's only environments."""
    conf = state.conf
    work_directory = get_state_directory(f".tox/{CellEnvironment.id()}")
    conf.core.loaders.insert(0, MemoryLoader(work_dir=work_directory))
    if conf.options.work_dir:  # tox refuses to reuse a cell's directory for a real environment of that name.
        work_directory = conf.core["work_dir"] / CellEnvironment.id()
    chosen_names = list(getattr(conf.options, "env", None) or ())
    try:
        if result_path := getattr(conf.options, "result_json", None):
            validate_output_path(Path(result_path), conf.options.ci_replay)
        with show_messages():
            request = _build_request(state)
        plans = _plan_environments(request, chosen_names)
    except CIReplayError as error:
        raise HandledError(sanitize(str(error))) from None
    if not plans:
        raise HandledError("no cell is selected. `cireplay matrix SOURCE` lists them.")

    if unknown_names := [name for name in chosen_names if name not in plans]:
        raise HandledError(
            f"no selected cell is named {unknown_names[0]!r}. The cells are: {', '.join(plans)}. "
            "Run the project's own environments without --ci-replay."
        )

    runner = create_runner_class(Cells(request, plans))
    REGISTER.add_run_env(runner)
    for name, plan in plans.items():
        conf.memory_seed_loaders[name].append(_create_config_loader(plan, runner.id(), work_directory / name))
    conf.core["env_list"].envs[:] = plans


def _create_config_loader(plan: ReplayPlan, runner: str, directory: Path) -> MemoryLoader:
    """Return the settings of one cell's environment."""
    return MemoryLoader(
        runner=runner,
        env_dir=directory,
        env_tmp_dir=directory / "tmp",
        env_log_dir=directory / "log",
        description=toxenv.format_description(plan),
        labels=[toxenv.LABEL],
        parallel_show_output=True,  # A cell that passes has Differences too.
    )


def _build_request(state: State) -> Request:
    parsed = state.conf.options
    options = get_option_values(parsed, "ci_")
    tests, pytest_args = _split_tests_and_options(state.conf.pos_args(None) or ())
    request = read_request(
        parsed.ci_replay,
        options,
        cwd=Path.cwd(),
        tests=tests,
        pytest_args=pytest_args,
        prefix="--ci-",
        ask=ask_at_terminal,
    )
    for warning in request.run.warnings:
        logging.warning("%s", sanitize(warning.message))
    if request.settings.backend == "auto":
        return replace(request, settings=replace(request.settings, backend=Backend.TOX))
    return request


def _plan_environments(request: Request, chosen: Sequence[str]) -> dict[str, ReplayPlan]:
    """Return the plans of the selected cells, by environment name. `chosen` has the names after `-e`."""
    # All cells are named, so that a name does not depend on the selection.
    cells = request.run.cells
    names = toxenv.build_environment_names([ReplayPlan(cell=cell) for cell in cells])
    names_by_id = {cell.id: name for cell, name in zip(cells, names, strict=True)}
    if len(chosen) == 1 and chosen[0] in names:  # A cell that is named alone runs anyway, as with --ci-cell.
        request = replace(request, settings=replace(request.settings, anyway=True))
    return {names_by_id[plan.cell.id]: plan for plan in plan_cells(request)}


def _split_tests_and_options(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split tox's positional arguments. A path is a test, unless it may be the value of an option."""
    tests, options = [], []
    previous = ""
    for argument in arguments:
        may_be_test = not argument.startswith("-") and not _MAY_TAKE_A_VALUE.fullmatch(previous)
        if may_be_test and Path(argument.partition("::")[0]).exists():
            tests.append(argument)
        else:
            options.append(argument)
        previous = argument
    return tests, options
