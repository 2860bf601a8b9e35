"""Declares and parses the arguments of all subcommands that plan cells."""

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pytest_cireplay.cli.common import SOURCE_HELP, print_message
from pytest_cireplay.config.options import AUTO, get_option_values, list_option_declarations, split_node_ids
from pytest_cireplay.conventions.jobnames import get_display_names
from pytest_cireplay.errors import UsageError
from pytest_cireplay.replay.reading import read_request
from pytest_cireplay.replay.request import Request
from pytest_cireplay.report.advice import Invocation
from pytest_cireplay.report.progress import LineProgress, ask_at_terminal

_MAX_LISTED_CELLS = 12


def add_replay_arguments(parser: argparse.ArgumentParser, *, without: Collection[str] = ()) -> None:
    """Declare the sources, the tests, and every shared option but those in `without`."""
    parser.add_argument("sources", nargs="*", metavar="SOURCE", help=f"{SOURCE_HELP}; then test paths")
    parser.set_defaults(pytest_args=[])  # what follows `--`
    parser.add_argument("-k", metavar="EXPRESSION", help="select tests by name, as in pytest")
    parser.add_argument("-m", metavar="MARKEXPR", help="select tests by mark, as in pytest")
    for name, keywords in list_option_declarations():
        if name not in without:
            declared: dict[str, Any] = keywords
            parser.add_argument(f"--{name}", **declared)
            # Messages name pytest's spelling, so that one works here too.
            hidden = {**declared, "dest": name.replace("-", "_"), "help": argparse.SUPPRESS}
            parser.add_argument(f"--ci-{name}", **hidden)


def split_sources_and_tests(names: list[str]) -> tuple[list[str], list[str]]:
    """Split the names into sources and test paths. No source means `auto`."""
    sources, tests = [], []
    for index, name in enumerate(names):
        # A directory in the first position is a source, such as a project, unless it is `tests`.
        is_source = index == 0 and Path(name).is_dir() and Path(name).name not in ("tests", "test", "testing")
        if is_source or not is_test_path(name):
            sources.append(name)
        else:
            tests.append(name)
    return sources or [AUTO], tests


def is_test_path(name: str) -> bool:
    """Return whether `name` is a Python file, a node id or a directory that contains Python files."""
    if "://" in name:
        return False
    if name.endswith(".py") or "::" in name:
        return True
    return Path(name).is_dir() and any(Path(name).rglob("*.py"))


def list_inner_arguments(args: argparse.Namespace) -> list[str]:
    """Return the options for the pytest in each cell."""
    arguments = []
    if args.k:
        arguments += ["-k", args.k]
    if args.m:
        arguments += ["-m", args.m]
    return [*arguments, *args.pytest_args]


def parse_invocation(args: argparse.Namespace) -> Invocation:
    """Return the command line, split into sources, options, tests and pytest arguments."""
    sources, paths = split_sources_and_tests(args.sources)
    options, tests = split_node_ids(get_option_values(args), paths)
    return Invocation(sources=sources, options=options, tests=tests, pytest_args=list_inner_arguments(args))


def build_request(args: argparse.Namespace, *, run_needs: bool = True) -> Request:
    """Read the sources and select the cells, with any warnings on stderr."""
    invocation = parse_invocation(args)
    request = read_request(
        invocation.sources,
        invocation.options,
        cwd=Path.cwd(),
        tests=invocation.tests,
        pytest_args=invocation.pytest_args,
        ask=ask_at_terminal,
        run_needs=run_needs,
        observer=LineProgress(),
    )
    for warning in request.run.warnings:
        print_message(f"warning: {warning.message}")
    return request


def require_one_cell(request: Request, command: str) -> None:
    """Raise a UsageError that names the choices, unless just one cell is selected."""
    if len(request.cells) == 1:
        return
    names, cells = get_display_names(request.run.cells), request.cells or request.run.cells
    choices = [names[cell.id] for cell in cells[:_MAX_LISTED_CELLS]]
    if len(cells) > _MAX_LISTED_CELLS:
        choices.append("... `cireplay matrix` lists them all.")
    problem = f"`cireplay {command}` needs one cell, not {len(request.cells)}. Select one with --cell:"
    raise UsageError("\n  ".join([problem, *choices]))
