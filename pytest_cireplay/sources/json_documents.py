"""Finds and parses JSON in pasted text, and enforces the size limits."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pytest_cireplay import limits
from pytest_cireplay.errors import NestedTooDeeply, SourceError
from pytest_cireplay.text import to_one_line

# The start of an object with a key, or of a list of objects, possibly inside a string. "[CI]" in a title does
# not match.
_JSON_START = re.compile(r'(?:\[\s*)?\{(?:\s|\\{1,8}[nrt]){0,500}(?P<escapes>\\{0,15})"')
_QUOTED_LIST_START = re.compile(r"\[(?:\s|\\+[nrt])*$")
JSON_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
# Outside strings, these are blanked: a trailing comma, a `//` comment, and a browser's invisible spaces.
_STRING_OR_NOT_JSON = re.compile(rf"(?P<string>{JSON_STRING})|,(?=\s*[\]}}])|(?<!\S)//.*|[\xa0\u200b\ufeff]")
_CONTINUATION = re.compile(r'\s*(?:[\]}]|,\s*["{\[])')
_CURLY_QUOTES = str.maketrans("\u201c\u201d", '""')


def find_json(text: str, source: str, *, numbers_as_written: bool = False) -> Any:
    """Return the first JSON object, or list of objects, in the text. See `iter_json`."""
    for document in iter_json(text, source, numbers_as_written=numbers_as_written):
        return document
    raise SourceError(f"{source} holds no JSON object. Copy it again, from its opening brace.")


def contains_json(text: str) -> bool:
    """Return whether a JSON object starts anywhere in the text."""
    return _JSON_START.search(_normalize_quotes(text)) is not None


def iter_json(text: str, source: str, *, numbers_as_written: bool = False) -> Iterator[Any]:
    """Yield each JSON object, or list of objects, in `text`.

    A document may be embedded in other text or in a JSON string, and may have trailing commas and `//`
    comments. A malformed or truncated document raises SourceError, rather than yielding a valid fragment.
    """
    text = _normalize_quotes(text)
    while (start := _JSON_START.search(text)) and start["escapes"]:
        text = _unquote_document(text, start.start(), source)
    if start is None:
        return
    text = text[: start.start()] + _STRING_OR_NOT_JSON.sub(_blank_non_string, text[start.start() :])
    decoder = json.JSONDecoder(
        object_pairs_hook=_build_unique_mapping,
        parse_float=str if numbers_as_written else None,
        parse_constant=str,
    )
    for _ in range(limits.CELLS):  # JSON Lines has a document for each cell
        document, end = _decode(decoder, text, start.start(), source)
        if _CONTINUATION.match(text, end):
            line = text.count("\n", 0, end) + 1
            raise SourceError(
                f"{source}, line {line}: the JSON continues after its end, so its "
                "beginning is cut off or a bracket is missing. Copy the whole of it again."
            )
        _check_size(document, source)
        yield document
        if (start := _JSON_START.search(text, end)) is None:
            return
    raise SourceError(f"{source} holds more than {limits.CELLS:,} JSON documents, the limit.")


def _normalize_quotes(text: str) -> str:
    """Replace a word processor's curly quotes with straight quotes, if `text` has no straight ones."""
    return text if '"' in text else text.translate(_CURLY_QUOTES)


def _unquote_document(text: str, start: int, source: str) -> str:
    """Return the contents of the JSON string in which a document begins at `start`.

    The string's enclosing quotes may be missing.
    """
    if bracket := _QUOTED_LIST_START.search(text, max(start - 200, 0), start):
        start = bracket.start()
    try:
        inner: str = json.JSONDecoder(strict=False).raw_decode(f'"{text[start:].rstrip()}"')[0]
    except ValueError as error:
        raise SourceError(f"{source}: the JSON inside this string is cut off or wrongly escaped.") from error
    return inner


def _blank_non_string(match: re.Match[str]) -> str:
    """Return a string as it is, and spaces for anything else, so that errors keep their columns."""
    return match["string"] or " " * len(match[0])


def _build_unique_mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {to_one_line(key, 60)!r} is given twice in one object")
            seen.add(key)
    return mapping


def _decode(decoder: json.JSONDecoder, text: str, start: int, source: str) -> tuple[Any, int]:
    """Return the document at `start` and its end offset. Raises SourceError with the error's location."""
    try:
        return decoder.raw_decode(text, start)
    except RecursionError:
        raise NestedTooDeeply(source, limits.NESTING) from None
    except json.JSONDecodeError as error:
        location = f"{source}, line {error.lineno}, column {error.colno}"
        if text.find("}", error.pos) < 0 and text.find("]", error.pos) < 0:
            raise SourceError(f"{location}: the JSON is cut off. Copy the whole of it again.") from error
        near = to_one_line(text[error.pos : error.pos + 40])
        problem = error.msg.removesuffix(" at").removesuffix(" starting")
        raise SourceError(f"{location}: the JSON is broken or cut off near {near!r}: {problem}.") from error
    except ValueError as error:
        raise SourceError(f"{source}: the JSON cannot be read: {to_one_line(str(error))}.") from error


def _check_size(document: Any, source: str) -> None:
    """Refuse a document that is too large or too deep. It is walked level by level, without recursion."""
    level = [document]
    node_count = 0
    for _ in range(limits.NESTING):
        node_count += sum(map(len, level))
        if node_count > limits.JSON_NODES:
            raise SourceError(f"{source} holds more than {limits.JSON_NODES:,} values, the limit.")
        children: list[Any] = []
        for node in level:
            children += node.values() if isinstance(node, dict) else node
        level = [child for child in children if isinstance(child, dict | list)]
        if not level:
            return
    raise NestedTooDeeply(source, limits.NESTING)
