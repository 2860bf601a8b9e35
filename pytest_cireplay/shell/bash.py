"""Lists the commands in a bash or sh script, with tree-sitter. Nothing is run."""

import re
import shlex
from collections.abc import Iterator

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from pytest_cireplay.decoding import decode_output
from pytest_cireplay.shell.command import Command

_ALWAYS_SUCCEEDS = re.compile(r"true|:|echo\b.*", re.DOTALL)
_NON_WORD_NODES = ("variable_assignment", "file_redirect", "herestring_redirect", "comment")


def parse_bash(script: str) -> Node:
    """Return the root of the script's syntax tree."""
    parser = Parser(Language(tree_sitter_bash.language()))
    return parser.parse(script.encode(errors="replace")).root_node


def get_node_text(node: Node) -> str:
    """Return the source text of `node`."""
    return decode_output(node.text or b"")


def iter_bash_commands(script: str) -> Iterator[Command]:
    """Yield every command that the script may run, in the order written."""
    pending = [parse_bash(script.replace("\r\n", "\n") + "\n")]
    while pending:
        node = pending.pop()
        if node.type == "command":
            words = _list_words(node)
            yield Command(
                text=" ".join(words),
                argv=tuple(map(_unquote, words)),
                span=(node.start_byte, node.end_byte),
                is_status_ignored=_is_status_ignored(node),
            )
            # Descend only into assignments, as in `out=$(pytest) cmd`. Command substitutions in arguments are
            # skipped.
            pending += [child for child in node.children if child.type == "variable_assignment"]
        elif node.type != "heredoc_body":
            pending += reversed(node.children)


def list_expanded_variables(script: str) -> set[str]:
    """Return the names of the variables that the script expands."""
    names: set[str] = set()
    pending = [parse_bash(script)]
    while pending:
        node = pending.pop()
        if node.type in ("simple_expansion", "expansion"):
            names.update(get_node_text(child) for child in node.children if child.type == "variable_name")
        pending += node.children
    return names


def _is_status_ignored(command: Node) -> bool:
    """Return whether `command` is followed by `||` and a command that always succeeds, such as `true`."""
    node = command
    while node.parent and node.parent.type in ("redirected_statement", "pipeline"):
        node = node.parent
    operator = node.next_sibling
    if operator is None or operator.type != "||" or operator.next_sibling is None:
        return False
    return _ALWAYS_SUCCEEDS.fullmatch(get_node_text(operator.next_sibling)) is not None


def _list_words(command: Node) -> list[str]:
    """Return the words of a command as written, without its assignments and redirections."""
    nodes = [child for child in command.children if child.type not in _NON_WORD_NODES]
    # The grammar attaches the words after a redirection to the redirection node.
    redirect = command.next_sibling
    while redirect is not None and redirect.type == "file_redirect":
        nodes += redirect.children_by_field_name("destination")[1:]
        redirect = redirect.next_sibling
    words: list[str] = []
    end = -1
    for node in nodes:
        if node.start_byte == end:  # Adjacent nodes are one word.
            words[-1] += get_node_text(node)
        else:
            words.append(get_node_text(node))
        end = node.end_byte
    return words


def _unquote(word: str) -> str:
    try:
        return word if "$" in word else "".join(shlex.split(word))
    except ValueError:
        return word
