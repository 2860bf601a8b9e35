"""Implements a GitHub runner's rules for one step: its shell, its variables and its file commands.

A replay and an export both use it. Each starts the process in its own way.
"""

from __future__ import annotations

import posixpath
import re
import shlex
from typing import Callable, Mapping, Protocol

FILE_COMMANDS = ("GITHUB_ENV", "GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STATE", "GITHUB_STEP_SUMMARY")

# A job cannot set these, because cireplay manages the download caches and uv's Pythons.
_RESERVED_VARIABLES = re.compile(
    r"(?:UV|PIP)_CACHE_DIR|UV_PYTHON_PREFERENCE|UV_MANAGED_PYTHON|CIREPLAY_(?:UV|INSIDE|EXCHANGE)"
)
# The program at the start of a shell's template. The groups are its name on Windows, and elsewhere.
_PROGRAM = re.compile(r"""\s*["']?(?:[A-Za-z]:\\.*?\\(\w+)\.(?i:exe)|(?:[^\s"']*/)?([^\s"']+))["']?""")
_BASH_OR_SH = 'command -v bash >/dev/null && exec bash -e -o pipefail "$0"; exec sh -e "$0"'


class RunnerState(Protocol):
    """What the steps of a job pass on to later ones."""

    env: dict[str, str]  # what was written to GITHUB_ENV
    logged: dict[str, str]  # the values that CI's log shows for those variables
    path: list[str]  # what was written to GITHUB_PATH, latest first


class StepRunner:
    """Computes each step's variables from `state`, and records its file commands there.

    `localize` translates the paths and URLs in one of CI's values for this machine.
    """

    def __init__(self, state: RunnerState, localize: Callable[[str], str]) -> None:
        self._state = state
        self._localize = localize
        self._just_written: list[str] = []  # the names in GITHUB_ENV since the last logged step began

    def merge_variables(
        self, job_env: Mapping[str, str], step_env: Mapping[str, str], *, from_log: bool
    ) -> dict[str, str]:
        """Return the job's variables, overridden by GITHUB_ENV's and then by the step's."""
        if from_log:
            step_env = self._remove_logged_variables(step_env)
        variables = {}
        for layer in (job_env, self._state.env, step_env):
            for name, value in layer.items():
                if _is_settable(name, value):
                    variables[name] = self._localize(value)
        return variables

    def apply_file_commands(self, read_file: Callable[[str], str]) -> dict[str, str]:
        """Apply GITHUB_PATH and GITHUB_ENV, and return the step's outputs.

        `read_file` returns the text of one of FILE_COMMANDS. Raises ValueError where a runner fails the step.
        """
        state = self._state
        for directory in filter(None, read_file("GITHUB_PATH").splitlines()):
            state.path = [directory, *(other for other in state.path if other != directory)]
        written = _parse_file_command(read_file("GITHUB_ENV"), "env")
        state.env.update(written)
        self._just_written += written
        return _parse_file_command(read_file("GITHUB_OUTPUT"), "output")

    def _remove_logged_variables(self, step_env: Mapping[str, str]) -> dict[str, str]:
        """Return `step_env` without the variables that the log shows only because of an earlier GITHUB_ENV.

        The log has CI's values for them, which must not override the values that the steps wrote locally.
        """
        logged = self._state.logged
        logged.update({name: step_env[name] for name in self._just_written if name in step_env})
        self._just_written.clear()
        return {name: value for name, value in step_env.items() if logged.get(name) != value}


def resolve_working_directory(working_directory: str | None, workspace: str) -> str:
    """Return the absolute path of a step's `working-directory`."""
    path = (working_directory or ".").replace("\\", "/")
    is_absolute = path.startswith("/") or path[1:2] == ":"
    return posixpath.normpath(path if is_absolute else f"{workspace}/{path}")


def build_argv(shell: str | None, script_file: str, *, allows_sh: bool = False) -> list[str]:
    """Return the command line for the template `shell`, without the runner's own path to the program.

    With `allows_sh` it is bash, or sh where there is no bash. Raises ValueError for an invalid template.
    """
    if allows_sh:
        return ["/bin/sh", "-c", _BASH_OR_SH, script_file]
    template = shell or "bash -e {0}"
    program = _PROGRAM.match(template)
    try:
        arguments = shlex.split(template[program.end() :]) if program else []
    except ValueError:
        program = None
    if program is None or "{0}" not in template:
        raise ValueError(f"{template!r} is no shell of GitHub's, and has no {{0}} for the script's file.")
    return [program[1] or program[2], *(argument.replace("{0}", script_file) for argument in arguments)]


def _is_settable(name: str, value: str) -> bool:
    """Return whether a job's variable is well formed, is no masked secret, and is not reserved."""
    if not name or "=" in name or "\0" in name + value:
        return False
    return "***" not in value and not _RESERVED_VARIABLES.fullmatch(name)


def _parse_file_command(text: str, command: str) -> dict[str, str]:
    """Return the NAME=VALUE and NAME<<DELIMITER entries. Raises ValueError where a runner fails the step."""
    problem = f"Unable to process file command '{command}' successfully."
    values = {}
    lines = iter(text.split("\n"))
    for line in lines:
        if not line:
            continue
        entry = re.match(r"(.+?)(=|<<)(.*)", line)
        if entry is None:
            raise ValueError(f"{problem} Invalid format '{line}'")
        name, operator, rest = entry.groups()
        if operator == "=":
            values[name] = rest
            continue
        body: list[str] = []
        for body_line in lines:
            if body_line == rest:
                break
            body.append(body_line)
        else:
            raise ValueError(f"{problem} Matching delimiter not found '{rest}'")
        values[name] = "\n".join(body)
    return values
