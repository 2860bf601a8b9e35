"""Sanitizes text from a source or a cell for display, and formats parts of messages."""

import difflib
import re
from collections.abc import Iterable, Sequence

from pytest_cireplay.credentials import redact

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[@-Z\\-_])")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def sanitize(text: str) -> str:
    """Return the text without terminal escapes, control characters or credentials. Newlines and tabs stay."""
    return redact(_CONTROL.sub("", _ESCAPE_SEQUENCE.sub("", text)))


def to_one_line(text: str, width: int = 200) -> str:
    """Return the text, made printable, on one line of at most `width` characters."""
    line = " ".join(sanitize(text).split())
    if len(line) <= width:
        return line
    return line[: width - 3] + "..."


def format_suggestion(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the nearest known word, or "" if none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def format_count(number: int, noun: str) -> str:
    """Return the number with its noun, such as "1 cell" or "2 cells"."""
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def get_version_sort_key(text: str) -> list[tuple[int, str]]:
    """Return a sort key that puts 3.9 before 3.10, and 3.13 before 3.13t."""
    key = []
    for index, part in enumerate(re.split("([0-9]+)", text)):
        is_number = index % 2 == 1
        # Of two numbers the longer is the greater. int() would refuse a very long one.
        digits = len(part.lstrip("0")) if is_number else 0
        key.append((digits, part))
    return key


def format_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the lines of a table, with two spaces between its columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in rows]
