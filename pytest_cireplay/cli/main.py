"""Starts the `cireplay` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import gc
import importlib
import io
import os
import re
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn
lazy from importlib.metadata import version

from pytest_cireplay.config.options import AUTO
from pytest_cireplay.errors import CIReplayError, NoRedRun, Stopped, UsageError
from pytest_cireplay.report.messages import show_messages
from pytest_cireplay.text import format_suggestion, sanitize

COMMANDS = {
    "run": "replay cells; this is the default",
    "why": "find the cause of a red job by experiment",
    "shell": "open a shell in a cell",
    "triage": "group the failed jobs of a run by cause",
    "matrix": "list the cells of a source",
    "show": "show what a log says of each job",
    "plan": "show how each cell would be replayed, and change nothing",
    "export": "write a cell as a tox file, a Dockerfile, a script or requirements",
    "diff": "compare two jobs",
    "bisect": "find the release of a dependency that broke a job",
    "trust": "approve the project's settings that give a cell more than the working tree",
    "cache": "list or prune what is cached",
    "doctor": "check what this machine can run, and print the fix for each problem",
    "completion": "print the completion script for a shell",
}
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # Imports and large trees make many objects, and little garbage.
_DESCRIPTION = (
    "Replay the cells of a CI matrix on this machine. With no argument, find this branch's red run on "
    "GitHub and replay one job for each cause. `cireplay run --help` lists the options for that."
)


class _Parser(argparse.ArgumentParser):
    """A parser whose errors are a UsageError. argparse's exit code 2 means "interrupted" to pytest."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand and return one of pytest's exit codes."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with show_messages():
            return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except CIReplayError as error:
        kind = "" if isinstance(error, NoRedRun) else "error: "
        print(f"cireplay: {kind}{sanitize(str(error))}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        print("cireplay: interrupted", file=sys.stderr)
        return Stopped.exit_code
    except BrokenPipeError:
        # The reader closed the pipe, as `head` does. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def run_and_exit() -> NoReturn:
    """Run the `cireplay` command, and end the process with its exit code."""
    exit_code = main()
    gc.freeze()  # Python then ends without looking through every object for garbage.
    sys.exit(exit_code)


def build_full_parser(*, with_options: bool) -> tuple[argparse.ArgumentParser, list[argparse.ArgumentParser]]:
    """Return a parser for all commands, and each command's subparser. Their options are slow to load."""
    parser = _Parser(prog="cireplay", description=_DESCRIPTION)
    parser.add_argument("--version", action="version", version=f"cireplay {version('pytest-cireplay')}")
    parser.add_argument("--watch", action="store_true", help="replay again each time that a file is saved")
    commands = parser.add_subparsers(metavar="COMMAND")
    parsers = {name: commands.add_parser(name, help=summary) for name, summary in COMMANDS.items()}
    if with_options:
        for name, subparser in parsers.items():
            _import_command(name).add_arguments(subparser)
    return parser, list(parsers.values())


def _dispatch(argv: list[str]) -> int:
    """Parse the arguments of the subcommand that `argv` names, run it, and return its exit code."""
    name, arguments = _split_command(argv)
    command = _import_command(name)
    parser = _Parser(prog=f"cireplay {name}", description=COMMANDS[name], allow_abbrev=False)
    command.add_arguments(parser)
    takes_pytest_args = parser.get_default("pytest_args") is not None
    if takes_pytest_args and "--" in arguments:
        split = arguments.index("--")
        parser.set_defaults(pytest_args=arguments[split + 1 :])
        arguments = arguments[:split]
    exit_code: int = command.run(parser.parse_intermixed_args(arguments))
    return exit_code


def _split_command(argv: list[str]) -> tuple[str, list[str]]:
    """Return the command and its arguments. Without one it is `run`, but a bare word may be a typo."""
    first = argv[0] if argv else AUTO
    if first in COMMANDS:
        return first, argv[1:]
    if first in ("-h", "--help", "--version"):
        build_full_parser(with_options=False)[0].parse_args([first])  # It prints and exits.
    if first != AUTO and re.fullmatch("[a-z]+", first) and not os.path.lexists(first):
        hint = format_suggestion(first, COMMANDS)
        raise UsageError(f"{first!r} is neither a command nor a file.{hint} See `cireplay --help`.")
    return "run", argv


def _import_command(name: str) -> ModuleType:
    """Import a subcommand's module. Only the chosen one is loaded, so `matrix` never waits for Docker."""
    return importlib.import_module(f"pytest_cireplay.cli.{name}")
