"""Defines the values of GitHub's expression language, and its rules of coercion."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Unknown:
    """A value that is known only at run time."""

    name: str  # such as "steps.build.outputs.wheel"


@dataclass(frozen=True)
class Assumed:
    """A value that is known only at run time, with its most likely value."""

    name: str
    value: Any


class OpenObject(dict[str, Any]):
    """An object whose properties cannot all be listed. `other(name)` returns an unlisted property."""

    def __init__(self, known: Mapping[str, Any], other: Callable[[str], Any]) -> None:
        super().__init__(known)
        self.other = other


def build_partial_object(name: str, known: Mapping[str, Any]) -> OpenObject:
    """Return an object called `name`, in which every property that is not in `known` is Unknown."""
    return OpenObject(known, lambda key: Unknown(f"{name}.{key}"))


def lookup(mapping: Mapping[Any, Any], key: str) -> Any:
    """Return the property `key` of `mapping`, ignoring case, or None if it is missing."""
    if key in mapping:
        return mapping[key]
    for name, value in mapping.items():
        if to_text(name).lower() == key.lower():
            return value
    return mapping.other(key) if isinstance(mapping, OpenObject) else None


def is_scalar(value: Any) -> bool:
    """Return whether the value is neither an object nor an array."""
    return not isinstance(value, Mapping | list)


def normalize_number(number: float) -> float:
    """Return `number` as an int if it is whole. GitHub prints a whole double without a decimal point."""
    return int(number) if number.is_integer() and abs(number) < 1e15 else number


def is_truthy(value: Any) -> bool:
    """Return whether the value counts as true. Unlike in Python, an empty array does, and NaN does not."""
    if not is_scalar(value):
        return True
    if isinstance(value, float) and math.isnan(value):
        return False
    return bool(value)


def to_text(value: Any) -> str:
    """Return the value as GitHub writes it into a string."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return f"{to_number(value):.15G}".replace("INF", "Infinity").replace("NAN", "NaN")
    if is_scalar(value):
        return str(value)
    return "Array" if isinstance(value, list) else "Object"


def to_number(value: Any) -> float:
    """Return `value` as a number, or NaN if it is not numeric."""
    if value is None or isinstance(value, bool):
        return int(bool(value))
    if isinstance(value, float) or (isinstance(value, int) and abs(value) < 1e15):
        return value
    text = str(value).strip() or "0"
    if re.fullmatch(r"0x[0-9a-fA-F]{1,16}|0o[0-7]{1,22}", text):
        return int(text, 0)
    if re.fullmatch(r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|Infinity)", text):
        return normalize_number(float(text))
    return math.nan


def fold_case(text: str) -> str:
    """Return `text` as GitHub compares it: in upper case, except for the Turkish dotless i."""
    dotless = "\N{LATIN SMALL LETTER DOTLESS I}"
    return dotless.join(part.upper() for part in text.split(dotless))


def is_equal(a: Any, b: Any) -> bool:
    """Return `a == b`. Strings ignore case, and values of different types compare as numbers."""
    if not (is_scalar(a) and is_scalar(b)):
        return a is b
    if isinstance(a, str) and isinstance(b, str):
        return fold_case(a) == fold_case(b)
    return to_number(a) == to_number(b)


def is_less(a: Any, b: Any) -> bool:
    """Return `a < b`, by the same rules as `is_equal`."""
    if isinstance(a, str) and isinstance(b, str):
        return fold_case(a) < fold_case(b)
    return is_scalar(a) and is_scalar(b) and to_number(a) < to_number(b)
