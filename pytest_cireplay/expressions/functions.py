"""Implements the functions and comparisons of GitHub's expression language, on values that are known."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

from pytest_cireplay import limits
from pytest_cireplay.expressions.syntax import ExpressionError
from pytest_cireplay.expressions.values import (
    fold_case,
    is_equal,
    is_less,
    is_scalar,
    is_truthy,
    normalize_number,
    to_text,
)
from pytest_cireplay.text import to_one_line

# The closing quote is optional, so that an unterminated string is scanned only once.
_JSON_STRING = re.compile(r"""(["'])(?P<body>(?:\\.|(?!\1).)*+)(?P<end>\1)?""", re.DOTALL)


def _contains(container: Any, search_value: Any) -> bool:
    if isinstance(container, list):
        return any(is_equal(item, search_value) for item in container)
    return _make_text_comparison(str.__contains__)(container, search_value)


def _make_text_comparison(test: Callable[[str, str], bool]) -> Callable[[Any, Any], bool]:
    """Wrap the string predicate `test` to take any two values and ignore case."""

    def compare(a: Any, b: Any) -> bool:
        return is_scalar(a) and is_scalar(b) and test(fold_case(to_text(a)), fold_case(to_text(b)))

    return compare


def _format(template: Any, *arguments: Any) -> str:
    texts = [to_text(argument) for argument in arguments]
    pattern = to_text(template)
    check_size(pattern.count("{") * max(map(len, texts), default=0))

    def replace_placeholder(match: re.Match[str]) -> str:
        if match[0] in ("{{", "}}"):
            return match[0][0]
        if match[1] is None or int(match[1]) >= len(texts):
            raise ExpressionError(f"format() cannot fill {match[0]} in {to_one_line(pattern, 60)!r}")
        return texts[int(match[1])]

    return re.sub(r"\{\{|\}\}|\{(\d{1,3})\}|[{}]", replace_placeholder, pattern)


def _join(items: Any, separator: Any = ",") -> str:
    if not isinstance(items, list):
        return to_text(items) if is_scalar(items) else ""
    separator_text = to_text(separator) if is_scalar(separator) else ","
    check_size(len(items) * len(separator_text))
    return separator_text.join(map(to_text, items))


def _to_json(value: Any) -> str:
    text = json.dumps(value, indent=2, ensure_ascii=False, default=lambda _unknown: None)
    check_size(len(text))
    return text


def _from_json(text: Any) -> Any:
    try:
        return _normalize_numbers(json.loads(_JSON_STRING.sub(_to_double_quoted, to_text(text))), 0)
    except ValueError, RecursionError:
        raise ExpressionError(f"fromJSON() cannot read {to_one_line(to_text(text), 60)!r} as JSON") from None


def _to_double_quoted(string: re.Match[str]) -> str:
    """Return a string literal in JSON's syntax. GitHub's parser also accepts single quotes and `\\'`."""
    replacements = {"\\'": "'", '"': '\\"'}
    body = re.sub(r'\\.|"', lambda token: replacements.get(token[0], token[0]), string["body"])
    return f'"{body}"' if string["end"] else string[0]


def _normalize_numbers(value: Any, depth: int) -> Any:
    """Return the parsed JSON `value` with whole floats converted to ints, as GitHub prints them."""
    if depth > limits.NESTING:
        raise ExpressionError(f"fromJSON() was given JSON nested more than {limits.NESTING} deep")
    if isinstance(value, dict):
        return {key: _normalize_numbers(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_normalize_numbers(item, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(value)
    return normalize_number(value) if isinstance(value, float) else value


def check_size(characters: int) -> None:
    """Raise ExpressionError if `characters` exceeds the document size limit."""
    if characters > limits.DOCUMENT_BYTES:
        raise ExpressionError(f"an expression makes more than {limits.DOCUMENT_BYTES // 2**20} MiB of text")


# Each function with its minimum and maximum argument count.
FUNCTIONS: dict[str, tuple[Callable[..., Any], int, int]] = {
    "!": (lambda a: not is_truthy(a), 1, 1),
    "==": (is_equal, 2, 2),
    "!=": (lambda a, b: not is_equal(a, b), 2, 2),
    "<": (is_less, 2, 2),
    ">": (lambda a, b: is_less(b, a), 2, 2),
    "<=": (lambda a, b: is_less(a, b) or is_equal(a, b), 2, 2),
    ">=": (lambda a, b: is_less(b, a) or is_equal(a, b), 2, 2),
    "contains": (_contains, 2, 2),
    "startswith": (_make_text_comparison(str.startswith), 2, 2),
    "endswith": (_make_text_comparison(str.endswith), 2, 2),
    "format": (_format, 1, 255),
    "join": (_join, 1, 2),
    "tojson": (_to_json, 1, 1),
    "fromjson": (_from_json, 1, 1),
}
