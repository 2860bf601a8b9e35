"""Quotes text for a shell script, so that the shell and a human reader see the same text."""

import re

from pytest_cireplay.errors import CellError

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def check_visible(text: str, subject: str, hint: str) -> None:
    """Raise CellError if `text` has a control character. The message names `subject` and ends with `hint`."""
    if match := _CONTROL.search(text):
        raise CellError(
            f"{subject} contains the character {match[0]!a}, which could hide text from a reader. " + hint
        )


def format_here_document(command: str, text: str) -> str:
    """Return `command` with `text` as a quoted here-document, in which the shell expands nothing."""
    delimiter = "@END"
    while delimiter in text:
        delimiter += "_"
    if text and not text.endswith("\n"):
        text += "\n"
    return f"{command} <<'{delimiter}'\n{text}{delimiter}"
