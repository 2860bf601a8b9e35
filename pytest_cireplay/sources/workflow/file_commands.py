"""Finds what a script writes to `$GITHUB_ENV` and `$GITHUB_OUTPUT`, without running it."""

import re
from collections.abc import Iterator, Mapping

from tree_sitter import Node

from pytest_cireplay import limits
from pytest_cireplay.shell.bash import get_node_text, parse_bash

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
# Anything that may be the name in a line `name=value` or `name<<DELIMITER`.
_KEY = re.compile(
    r"""(?:["']|\b(?:echo|printf) +(?:-\w+ +)*|^[ \t]*)([A-Za-z_][\w-]*)(?:=|<<)""", re.MULTILINE
)
_EXIT = re.compile(r"\bexit\b")
_PAIR = re.compile(r"(?P<name>[A-Za-z_][\w-]*)=(?P<value>.*)")
_ASSIGNED = re.compile(r"\b(\w+)\+?=")


def find_written_values(script: str, file: str, env: Mapping[str, str]) -> dict[str, str | None]:
    """Return the names and values that `script` may write to the file that the variable `file` names.

    A value is None unless a plain, unconditional `echo` writes it.
    """
    if file not in script:
        return {}
    if len(script) > limits.SCRIPT_CHARACTERS:
        return dict.fromkeys(_KEY.findall(script))
    values: dict[str, str | None] = {}
    unchanged_env = dict(env)  # the variables that the script has not assigned to so far
    may_have_exited = False
    for statement in parse_bash(script).named_children:
        if statement.type == "comment":
            continue
        text = get_node_text(statement)
        if file in text:
            line = None if may_have_exited else _parse_echo(statement, file, unchanged_env)
            if pair := _PAIR.fullmatch(line or ""):
                values[pair["name"]] = pair["value"]
            else:
                values |= dict.fromkeys(_KEY.findall(text))
        else:
            for name in _ASSIGNED.findall(text):
                unchanged_env.pop(name, None)
        if _EXIT.search(text):
            may_have_exited = True
    return values


def _parse_echo(statement: Node, file: str, env: Mapping[str, str]) -> str | None:
    """Return the text of `echo TEXT >> $FILE` or `echo TEXT | tee -a $FILE`, and else None."""
    if statement.type not in ("redirected_statement", "pipeline") or statement.named_child_count != 2:
        return None
    command, destination = statement.named_children
    target = rf"""(?:>>?|tee +(?:-a|--append) )\s*"?\$\{{?(?:env:)?{file}\}}?"?"""
    if (
        command.type != "command"
        or statement.has_error
        or not re.fullmatch(target, get_node_text(destination))
    ):
        return None
    name, *arguments = command.named_children
    words = [_evaluate_word(argument, env) for argument in arguments]
    if get_node_text(name) != "echo" or None in words:
        return None
    return " ".join(filter(None, words))


def _evaluate_word(word: Node, env: Mapping[str, str]) -> str | None:
    """Return the value of a shell word, or None if it is known only at run time."""
    pieces = list(_iter_word_parts(word, env))
    text = "".join(filter(None, pieces))
    return None if None in pieces or "${{" in text else text


def _iter_word_parts(word: Node, env: Mapping[str, str]) -> Iterator[str | None]:
    """Yield the value of each part of a word, and None for each that is not known."""
    text = get_node_text(word)
    if word.type == "concatenation":
        for part in word.children:
            yield from _iter_word_parts(part, env)
    elif word.type == "raw_string":
        yield text[1:-1]
    elif word.type == "string":
        for piece in re.findall(r"""\\[$`"\\]|\$\w+|\$\{\w+\}|.""", text[1:-1], re.DOTALL):
            yield piece[-1] if piece[0] == "\\" else _expand_variable(piece, env)
    elif word.type in ("word", "number", "simple_expansion", "expansion") and "\\" not in text:
        yield _expand_variable(text, env)
    else:
        yield None


def _expand_variable(piece: str, env: Mapping[str, str]) -> str | None:
    if variable := _VARIABLE.fullmatch(piece):
        return env.get(variable[1] or variable[2])
    return None if piece[0] in "$`" else piece
