"""Looks up matrix values regardless of key case and separators, and formats them as GitHub does."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

KeyPath = tuple[str | int, ...]

_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")


def normalize_key(key: str) -> str:
    """Return `key` without case or separators, so that `python_version` equals `pythonVersion`."""
    return _NOT_ALPHANUMERIC.sub("", key).lower()


def get_value(values: Mapping[str, Any], key: str) -> Any:
    """Return the value of `key` in `values`, ignoring case and separators in keys, or None."""
    if key in values:
        return values[key]
    normalized_key = normalize_key(key)
    return next((value for name, value in values.items() if normalize_key(name) == normalized_key), None)


def iter_leaves(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield each scalar in nested data, depth first, with the keys and indexes that lead to it."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from iter_leaves(item, (*path, key))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from iter_leaves(item, (*path, index))
    else:
        yield path, value


def get_last_key(path: KeyPath) -> str:
    """Return the innermost string key of `path`, skipping list indexes, or "" if it has none."""
    return next((key for key in reversed(path) if isinstance(key, str)), "")


def format_scalar(scalar: Any) -> str:
    """Return the scalar as GitHub prints it in a name or a script."""
    if scalar is None:
        return ""
    if isinstance(scalar, bool):
        return "true" if scalar else "false"
    return f"{scalar:.15G}" if isinstance(scalar, float) else str(scalar)
