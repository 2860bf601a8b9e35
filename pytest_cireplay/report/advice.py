"""Chooses the commands to suggest after a replay."""

import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_cireplay.config.options import AUTO, format_arguments
from pytest_cireplay.model.result import Outcome, Result

# These options apply to a single run, or each suggestion sets them itself.
_NON_REPEATED_OPTIONS = ("cell", "failed", "refresh", "report")


@dataclass(frozen=True, kw_only=True)
class Invocation:
    """The user's arguments, independent of the front end."""

    sources: Sequence[str]
    options: Mapping[str, object]
    tests: Sequence[str] = ()
    pytest_args: Sequence[str] = ()


class Suggestion(NamedTuple):
    """A command to run next."""

    command: str
    purpose: str  # completes "Next, to ..."


def suggest_next_commands(
    results: Sequence[Result], invocation: Invocation, names: Mapping[str, str], *, others_failed: int
) -> list[Suggestion]:
    """Return the commands to suggest. `others_failed` counts CI's failed cells that were not replayed."""
    if "-" in invocation.sources:
        return []  # Standard input cannot be read again.

    def get_selection_options(result: Result) -> list[str]:
        if len(results) > 1 or invocation.options.get("cell") or invocation.options.get("failed"):
            return ["--cell", names[result.cell.id]]
        return []

    # A cell whose tests failed is more useful than one that could not start.
    for result in sorted(results, key=lambda result: result.outcome == Outcome.ERROR):
        if result.failed:
            return _suggest_after_failure(result, invocation, get_selection_options(result))
    for result in results:
        if result.fixed is False:
            return [
                Suggestion(
                    _format_command("why", invocation, *get_selection_options(result)),
                    "find what brings the failure back",
                )
            ]
    if others_failed and all(result.fixed for result in results):
        return [Suggestion(_format_command("run", invocation, "--failed"), "replay every job that failed")]
    return []


def _suggest_after_failure(
    result: Result, invocation: Invocation, selection: Sequence[str]
) -> list[Suggestion]:
    """Return the suggestions for a cell that failed here. `selection` are the options that select it."""
    arguments = [*invocation.tests, *selection]
    if invocation.options.get("failed"):
        arguments.append("--failed")
    pytest_args = ["--", *invocation.pytest_args] if invocation.pytest_args else []
    if result.outcome == Outcome.ERROR:
        command = _format_command("run", invocation, *arguments, "-s", *pytest_args)
        return [Suggestion(command, "see all that its steps print")] if result.output else []

    command = _format_command("run", invocation, *arguments, "--watch", *pytest_args)
    suggestions = [Suggestion(command, "replay on each save")]
    if result.cell.outcome == "failure":
        suggestions.append(Suggestion(_format_command("why", invocation, *selection), "find the cause"))
    return suggestions


def _format_command(subcommand: str, invocation: Invocation, *arguments: str) -> str:
    """Return the shortest command line with the user's sources and options, and then `arguments`."""
    options = {name: value for name, value in invocation.options.items() if name not in _NON_REPEATED_OPTIONS}
    if subcommand == "why":
        options.pop("strict", None)

    sources = list(invocation.sources)
    if sources == [AUTO]:
        sources = []
    if not sources and arguments and not arguments[0].startswith("-"):
        sources = [AUTO]  # Otherwise a test directory would be parsed as the source.

    argv = ["cireplay"]
    if subcommand != "run" or sources:
        argv.append(subcommand)
    argv += [*sources, *format_arguments(options), *arguments]
    return subprocess.list2cmdline(argv) if sys.platform == "win32" else shlex.join(argv)
