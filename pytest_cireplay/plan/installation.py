"""Turns the `installation` value of a PyTorch-style matrix cell into a step."""

import re
import shlex

from pytest_cireplay.errors import CellError
from pytest_cireplay.model.plan import PlannedStep
from pytest_cireplay.plan.draft import Draft
from pytest_cireplay.text import to_one_line

_PIP_INSTALL = re.compile(r"(?:python[\d.]* -m |uv )?pip[\d.]* install ")
_OPERATOR_CHARACTERS = set("();<>|&")
_HINT = "Give the cell a `pip install ...` line, or run in an environment of your own with --ci-python."


def create_installation_step(draft: Draft, command: str) -> PlannedStep:
    """Return the step that runs `command` with pip. Raises CellError unless it is one `pip install`.

    `command` is a matrix value and not a script, so no shell interprets it.
    """
    subject = f"The cell's installation, `{to_one_line(command, 120)}`,"
    words = _split_simple_command(command)
    if words is None:
        hint = "Write one `pip install` command, and quote requirements that contain < or >."
        raise CellError(f"{subject} contains shell syntax, which is never run. {hint}")
    installer = _PIP_INSTALL.match(" ".join(words))
    if installer is None:
        raise CellError(f"{subject} {_describe_non_pip_command(words)}. {_HINT}")
    arguments = words[len(installer[0].split()) :]
    script = shlex.join(["python", "-m", "pip", "install", *arguments])
    return draft.create_step("Run the cell's installation", script)


def _split_simple_command(command: str) -> list[str] | None:
    """Return the command's words, or None if it has an operator, a substitution or several lines."""
    if "\n" in command.strip():
        return None
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        return None
    for word in words:
        if set(word) <= _OPERATOR_CHARACTERS or "$" in word or "`" in word:
            return None
    return words


def _describe_non_pip_command(words: list[str]) -> str:
    program = words[0] if words else ""
    if program in ("conda", "mamba", "micromamba"):
        return "uses conda, and such a cell installs from Python indexes"
    if "://" in program:
        return "is a download (libtorch), not a Python package"
    return "is not a pip command"
