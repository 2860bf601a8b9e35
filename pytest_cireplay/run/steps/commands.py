"""Determines from a step's script which parts of the working tree it can depend on."""

import re
from dataclasses import replace

from pytest_cireplay.model.plan import PlannedStep
from pytest_cireplay.plan import actions
from pytest_cireplay.run.checkpoints.checkpoint import BuildReads
from pytest_cireplay.shell import get_shell_name
lazy from pytest_cireplay.shell.bash import get_node_text, parse_bash

# A pip command that depends only on the files that it reads.
_PLAIN_INSTALL = re.compile(
    r"(?:python[\d.]* -m |uv )?pip[\d.]* install(?: +(?!-f|--find)[\w.,=<>!~'\"\[\]/:@+-]+)+"
)
# The commands that may precede a test runner whose pytest is relaunched.
_INSTALL = re.compile(
    rf"{_PLAIN_INSTALL.pattern}|(?:uv (?:sync|venv)|python[\d.]* -m venv)(?: +[\w.,=/-]+)*"
    r"|(?:source|\.) [\w./-]+/activate|(?:python[\d.]*|pip[\d.]*) (?:--version|-V|list|freeze)"
)
_START = r"(?:(?:uv run|uv tool run|uvx)(?: +--?[\w-]+(?:[ =][^\s-]\S*)?)* +)?(?:python[\d.]* -I?m *)?"
_ARGUMENTS = r"(?: (?:(?!\$\()[^;&|<>`])*)?"  # with no redirection and no further command
_RUNNER = re.compile(rf"{_START}(?:tox|nox){_ARGUMENTS}")
_PYTEST = re.compile(rf"{_START}(?:pytest|coverage run){_ARGUMENTS}")

# These commands read no module, or only through a build, which the probe reports on.
_REPORTING_COMMAND = re.compile(
    r"(?:(?:python[\d.]*t? -I?m ?)?(?:pip[\d.]*|uv pip) (?:install|uninstall|sync|list|freeze|check|show)"
    r"|(?:python[\d.]*t? -I?m ?)?uv (?:sync|venv)|python[\d.]*t? -I?m ?(?:venv|virtualenv|ensurepip)"
    r"|(?:source|\.) \S+/activate\"?|(?:python[\d.]*t?|pip[\d.]*|uv) (?:--version|-VV?)"
    r"|echo|printf|set|cd|pwd|true|mkdir|which)(?: .*)?",
    re.DOTALL,
)
_OTHER_INSTALLER = re.compile(
    r"(?:sudo (?:-\w+ |\w+=\S* )*)?(?:python[\d.]*t? -I?m ?)?"
    r"(?:apt|apt-get|dnf|yum|apk|virtualenv|build|pip[\d.]*"
    r"|uv (?:pip|lock|export|build|python|tool install)|pipx (?:install|inject|ensurepath)"
    r"|(?:poetry|pdm|pipenv|pixi|flit) (?:install|sync|lock|config|self|env|use|show|--version)"
    r"|(?:conda|mamba|micromamba) (?:install|create|update|env|config|activate|list|info)|hatch env create)"
    r"(?: .*)?",
    re.DOTALL,
)
_MTIME_OPERATORS = ("-nt", "-ot", "-N")


def is_traceable(step: PlannedStep, reported: BuildReads) -> bool:
    """Return whether `step` only runs installers, so that only the files that it read can invalidate it.

    Any other program may depend on a file's size or mtime, which access times do not reveal.
    """
    if step.is_generated or (step.uses and actions.get_action_name(step) not in actions.scripts.ACTIONS):
        return True
    commands = _list_unreported_commands(step, reported)
    if commands is None or reported.has_runner_commands:
        return False
    return all(map(_OTHER_INSTALLER.fullmatch, commands))


def is_plain_install(step: PlannedStep) -> bool:
    """Return whether `step` is unaffected by adding or deleting a file that it did not read."""
    if "hashfiles" in repr(step) or actions.get_action_name(step) in actions.scripts.ACTIONS:
        return False
    return bool(step.uses or step.is_generated) or all(
        map(_PLAIN_INSTALL.fullmatch, _list_command_lines(step))
    )


def ends_with_test_command(step: PlannedStep) -> bool:
    """Return whether the script only installs, and then calls tox, nox or pytest as its last command."""
    *earlier, last = _list_command_lines(step) or [""]
    return all(map(_INSTALL.fullmatch, earlier)) and bool(_RUNNER.fullmatch(last) or _PYTEST.fullmatch(last))


def get_build_reads(step: PlannedStep, reported: BuildReads) -> BuildReads:
    """Return `reported`, marked as opaque if `step` has a command that the probe does not observe."""
    if step.is_generated or _list_unreported_commands(step, reported) == []:
        return reported
    return replace(reported, is_opaque=True)


def _list_unreported_commands(step: PlannedStep, reported: BuildReads) -> list[str] | None:
    """Return the commands of `step` that the probe does not report on, or None if it cannot be parsed."""
    commands = _parse_commands(step)
    if commands is None:
        return None
    patterns = [_REPORTING_COMMAND]
    if reported.has_runner:
        patterns.append(_RUNNER)
    if step.runs_tests:  # Its checkpoint is taken before pytest has read anything.
        patterns.append(_PYTEST)
    return [command for command in commands if not any(pattern.fullmatch(command) for pattern in patterns)]


def _parse_commands(step: PlannedStep) -> list[str] | None:
    """Return every command of the script, nested ones too, without assignments and redirections.

    Return None unless it is valid bash in which the shell itself reads no file and compares no mtimes.
    """
    if get_shell_name(step.shell) not in ("bash", "sh"):
        return None
    root = parse_bash(f"{step.script or ''}\n")
    if root.has_error:
        return None
    commands, pending = [], [root]
    while pending:
        node = pending.pop()
        if node.type == "test_operator" and get_node_text(node) in _MTIME_OPERATORS:
            return None
        if node.type == "file_redirect" and "<" in get_node_text(node):
            return None
        if node.type == "command":
            words = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
            commands.append(" ".join(map(get_node_text, words)))
        pending += node.children
    return commands


def _list_command_lines(step: PlannedStep) -> list[str]:
    lines = [line.strip() for line in (step.script or "").replace("\\\n", " ").splitlines()]
    return [line for line in lines if line and not line.startswith("#")]
