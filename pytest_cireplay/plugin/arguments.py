"""Converts pytest's parsed options into a Request.

The outer pytest is the one that the user started. An inner pytest runs in each cell. The `take` functions
also disable their options in the outer pytest.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import pytest

from pytest_cireplay.config.inner_options import build_inner_flags
from pytest_cireplay.config.options import NODE_PREFIX, get_option_values, split_node_ids
from pytest_cireplay.errors import CIReplayError, NoRedRun
from pytest_cireplay.replay.reading import read_request
from pytest_cireplay.replay.request import Request
from pytest_cireplay.report.advice import Invocation
from pytest_cireplay.report.messages import show_messages
from pytest_cireplay.report.progress import LineProgress, ask_at_terminal
from pytest_cireplay.text import sanitize


@contextmanager
def convert_to_usage_errors() -> Iterator[None]:
    """Convert a CIReplayError in the block to pytest's UsageError."""
    try:
        yield
    except CIReplayError as error:
        raise pytest.UsageError(sanitize(str(error))) from None


def take_workers(config: pytest.Config) -> list[str]:
    """Return the specs of `-n` and `--tx`. xdist then only starts the workers, and runs no session."""
    option = config.option
    if not hasattr(option, "tx"):
        return []
    option.dist = "no"
    return list(option.tx)


def build_request(config: pytest.Config, workers: Sequence[str]) -> Request:
    """Read the sources and select the cells. `workers` are the specs from `take_workers`."""
    option, cwd = config.option, config.invocation_params.dir
    options, tests = _split_options_and_tests(config)
    # --ci-python may name a path that only the workers have, so that it cannot be checked here.
    has_remote_workers = any(spec != "popen" for spec in workers)
    python_is_remote = has_remote_workers and option.ci_python and not (cwd / option.ci_python).exists()
    if python_is_remote:
        options["python"] = None
    try:
        with show_messages(option.verbose):
            request = read_request(
                option.ci_replay,
                options,
                cwd=cwd,
                tests=tests,
                pytest_args=[*_take_selection(config), *_list_inner_flags(config), *option.ci_inner],
                prefix="--ci-",
                ask=ask_at_terminal,
                run_needs=not option.collectonly,
                observer=LineProgress(),
            )
    except NoRedRun as no_red_run:
        pytest.exit(sanitize(str(no_red_run)), no_red_run.exit_code)
    if python_is_remote:
        return replace(request, settings=replace(request.settings, python=option.ci_python))
    return request


def parse_invocation(config: pytest.Config, request: Request) -> Invocation:
    """Return the user's command line, from which suggested commands are derived."""
    options, tests = _split_options_and_tests(config)
    inner = request.settings.selection.args
    return Invocation(sources=config.option.ci_replay, options=options, tests=tests, pytest_args=inner)


def _split_options_and_tests(config: pytest.Config) -> tuple[dict[str, object], list[str]]:
    return split_node_ids(get_option_values(config.option, "ci_"), list(map(str, config.option.file_or_dir)))


def _take_selection(config: pytest.Config) -> list[str]:
    """Return the options that select tests in the cells, and keep `-k` and `-m` from selecting cells."""
    option = config.option
    inner = []
    if option.keyword:
        inner += ["-k", option.keyword]
    if option.markexpr:
        inner += ["-m", option.markexpr]
    option.keyword = option.markexpr = ""
    paths = {"--deselect": option.deselect, "--ignore": option.ignore, "--ignore-glob": option.ignore_glob}
    for flag, values in paths.items():
        inner += [f"{flag}={value}" for value in values or () if not value.startswith(NODE_PREFIX)]
    return inner


def _list_inner_flags(config: pytest.Config) -> list[str]:
    """Return the other options that were given to this pytest, and are meant for the one in each cell."""
    option = config.option
    warnings = [f"-W{spec}" for spec in option.pythonwarnings or ()]
    shared = build_inner_flags(
        maxfail=option.maxfail, verbosity=option.verbose, tb=option.tbstyle, pdb=option.usepdb
    )
    switches = {
        "--showlocals": option.showlocals,
        "--runxfail": option.runxfail,
        "-pno:randomly": "no:randomly" in option.plugins,
        "--trace": option.trace,
    }
    return [*warnings, *shared, *(flag for flag, is_set in switches.items() if is_set)]
