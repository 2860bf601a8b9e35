"""Opens a shell in a cell, in which `ci` runs CI's test steps."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from pytest_cireplay.model.plan import PlannedStep
from pytest_cireplay.run.cell_directory import EXCHANGE, CellDirectory
from pytest_cireplay.run.sandbox.api import Command, Sandbox
from pytest_cireplay.run.steps.shell import Shell
from pytest_cireplay.run.variables import select_user_variables
from pytest_cireplay.store.files import write_atomically

# The probe adds what is in the file `arguments` to each pytest that a step starts.
_SCRIPT_HEADER = """\
#!/bin/sh
set -e
trap 'rm -f "$CIREPLAY_EXCHANGE/arguments"' EXIT
for argument in "$@"; do printf '%s\\0' "$argument"; done > "$CIREPLAY_EXCHANGE/arguments"
"""
_SHELL = 'command -v bash >/dev/null && exec env PS1="$0" bash --norc; exec sh'


def open_shell(
    steps: Sequence[PlannedStep], cell: str, shell: Shell, sandbox: Sandbox, directory: CellDirectory
) -> None:
    """Run the user's shell with the variables and the directory of the first of `steps`."""
    commands = [shell.prepare_command(step, f"ci-{index}") for index, step in enumerate(steps)]
    first_command = commands[0] if commands else shell.prepare_command(PlannedStep(title="", script=""), "ci")
    program = directory.exchange / "bin" / "ci"
    write_atomically(
        program,
        _SCRIPT_HEADER + "".join(_format_command_line(command, first_command) for command in commands),
    )
    program.chmod(0o755)

    prompt = f"({re.sub(r'[^A-Za-z0-9._-]', '_', cell)}) $ "
    path = sandbox.translate_paths(f"{EXCHANGE}/bin") + ":" + first_command.env["PATH"]
    env = {**first_command.env, **select_user_variables(["TERM"]), "PS1": prompt, "PATH": path}
    sandbox.attach(replace(first_command, argv=["/bin/sh", "-c", _SHELL, prompt], env=env, installs=True))


def _format_command_line(command: Command, first_command: Command) -> str:
    """Return a shell line that runs `command`, given that the variables of `first_command` are set."""
    assignments = [
        f"{name}={value}" for name, value in command.env.items() if first_command.env.get(name) != value
    ]
    return f"(cd {shlex.quote(command.cwd)} && {shlex.join(['env', *assignments, *command.argv])})\n"
