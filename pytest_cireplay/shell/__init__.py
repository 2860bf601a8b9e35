"""Finds the test commands in a step's script by static analysis, without running the script."""

import re

from pytest_cireplay import limits
from pytest_cireplay.shell.command import Command
from pytest_cireplay.shell.programs import Argv, get_program_name, strip_python_module, unwrap_launchers
from pytest_cireplay.shell.publishing import is_upload
from pytest_cireplay.shell.testing import runs_test_script, runs_tests
from pytest_cireplay.shell.windows import iter_windows_commands
lazy from pytest_cireplay.shell.bash import iter_bash_commands

WINDOWS_SHELLS = ("pwsh", "powershell", "cmd")
_LOOKS_LIKE_POWERSHELL = re.compile(r"(?im)\$env:\w|[ \t]`\r?$")
_EXPANSION = re.compile(r'"?(?:\$[\w:]+|\$\{.*\}|\$\(.*\)|%\w+%)"?')


def get_shell_name(shell: str | None) -> str:
    """Return the name of `shell`, such as `bash` for `/usr/bin/bash -e {0}`. The default is `bash`."""
    match = re.match(r"""(?i)\s*["']?([a-z]:\\.*?\.exe|[^\s"']+)""", shell or "bash")
    return get_program_name(match[1]).lower() if match else "bash"


def find_test_commands(script: str, shell: str | None = None, *, scripts: bool = False) -> list[str]:
    """Return the test commands of `script` in order, each on one line, without redirections and pipes.

    With `scripts`, running a file whose name suggests tests (`bash ci/run_tests.sh`) counts too.
    """
    test_commands = []
    for command in list_commands(script, shell):
        argv = _strip_launcher_variable(command)
        if runs_tests(argv) or (scripts and runs_test_script(argv)):
            test_commands.append(command.text)
    return test_commands


def ignores_test_failures(script: str, shell: str | None = None) -> bool:
    """Return whether `script` has test commands and ignores the exit status of all of them."""
    tests = [each for each in list_commands(script, shell) if runs_tests(_strip_launcher_variable(each))]
    return bool(tests) and all(command.is_status_ignored for command in tests)


def list_programs(script: str, shell: str | None = None) -> list[Argv]:
    """Return each command of the script without its launchers, and with its program's plain name."""
    commands = (
        strip_python_module(unwrap_launchers(command.argv)[1]) for command in list_commands(script, shell)
    )
    return [argv for argv in commands if argv]


def remove_uploads(script: str, shell: str | None = None) -> str:
    """Return a bash script with `true` in place of each command that uploads."""
    spans = [each.span for each in list_commands(script, shell) if each.span and is_upload(each.argv)]
    if not spans:
        return script
    content = script.replace("\r\n", "\n").encode(errors="replace")
    for start, end in sorted(spans, reverse=True):
        content = content[:start] + b"true" + content[end:]
    return content.decode()


def runs_only_tests(script: str, shell: str | None = None) -> bool:
    """Return whether the script is nothing but calls of pytest, unittest or coverage."""
    programs = set()
    for command in list_commands(script, shell):
        argv = strip_python_module(_strip_launcher_variable(command))
        if argv:
            programs.add(get_program_name(argv[0]))
    return bool(programs) and programs <= {"pytest", "unittest", "coverage", "echo", "cd", "tee"}


def list_commands(script: str, shell: str | None) -> list[Command]:
    """Return the commands of `script`. Without `shell`, PowerShell is detected from the syntax."""
    name = get_shell_name(shell)
    if len(script) > limits.SCRIPT_CHARACTERS or name == "python":
        return []
    if name in WINDOWS_SHELLS or (shell is None and _LOOKS_LIKE_POWERSHELL.search(script)):
        return list(iter_windows_commands(script))
    return list(iter_bash_commands(script))


def _strip_launcher_variable(command: Command) -> Argv:
    """Return `python -m pytest` for `$PYTHON -m pytest`, and `pytest` for `${CONDA_RUN} pytest`."""
    argv = command.argv
    if not argv or not _EXPANSION.fullmatch(argv[0]):
        return argv
    if argv[1:2] == ("-m",):
        return ("python", *argv[1:])
    return argv[1:]
