"""Restores the masked braces of JSON in a log.

If a secret is multi-line JSON, the runner masks every brace in the log. See
https://github.com/actions/runner/issues/995.
"""

import re
from itertools import takewhile

from pytest_cireplay import limits
from pytest_cireplay.credentials import MASK
from pytest_cireplay.sources.json_documents import JSON_STRING

_KEY_FOLLOWS = re.compile(rf"\s*(?:{JSON_STRING})\s*:")
_MASKED_OPENING = re.compile(r'\*\*\*\s*"[\w-]{1,100}"\s*:')
_TOKEN = re.compile(rf"{JSON_STRING}|\*\*\*|[^\s*\"]")
_LIST_ENDS = re.compile(r"\s*(?:\]|$|,\s*\*\*\*)")


def restore_masked_braces(text: str) -> str:
    """Return `text` with each mask replaced by `{` or `}` where JSON's grammar requires a brace."""
    if len(text) > limits.LINE_CHARACTERS:
        return text
    first = _MASKED_OPENING.search(text)
    if first is None or "{" in text[: first.start()]:
        return text
    return _TOKEN.sub(_BraceRestorer().replace_token, text)


class _BraceRestorer:
    """Tracks the open brackets of one text, token by token."""

    def __init__(self) -> None:
        self._open_brackets: list[str] = []
        self._previous_token = ""

    def replace_token(self, token: re.Match[str]) -> str:
        restored = self._unmask(token) if token[0] == MASK else token[0]
        if restored in ("{", "["):
            self._open_brackets.append(restored)
        elif restored[0] in "}]":
            del self._open_brackets[-len(restored) :]
        self._previous_token = restored
        return restored

    def _unmask(self, mask: re.Match[str]) -> str:
        if _KEY_FOLLOWS.match(mask.string, mask.end()):
            return "{"
        if self._previous_token in (":", ",", "["):
            return f'"{MASK}"'  # It is a value, and stays masked.
        if self._open_brackets[-1:] != ["{"]:
            return MASK
        if not _LIST_ENDS.match(mask.string, mask.end()):
            return "}"
        # The runner prints adjacent masks as one, so this closes every object of the list's entry.
        return "".join("}" for _ in takewhile(lambda bracket: bracket == "{", reversed(self._open_brackets)))
