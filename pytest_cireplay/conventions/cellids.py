"""Builds cell ids that are short, stable, unique, and safe as a file name or a pytest node id."""

import json
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from pytest_cireplay.conventions.axes import PYTHON_KEY
from pytest_cireplay.conventions.values import (
    KeyPath,
    format_scalar,
    get_last_key,
    get_value,
    iter_leaves,
    normalize_key,
)
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.text import sanitize

_MAX_ID_LENGTH = 64
MAX_EXPLICIT_ID_LENGTH = 200  # for an id that the matrix sets explicitly
_MAX_WORD_LENGTH = 40
_UNSAFE = re.compile(r"[^A-Za-z0-9_.+]+")
_WINDOWS_DEVICE = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)", re.IGNORECASE)
_KEY_SUFFIX = re.compile(r"(?<=.)(?:arch)?(?:versions?|ver)$")
_COMPARISONS = str.maketrans({"<": "lt", ">": "gt"})


def build_cell_id(values: Mapping[str, Any], job: str | None = None) -> str:
    """Return the build name, or else an id made of `job` and `values`, such as `test-ubuntu-py3.12`."""
    build_name = get_value(values, "build_name")
    if isinstance(build_name, str) and build_name.strip():
        return sanitize_id(build_name, max_length=MAX_EXPLICIT_ID_LENGTH)
    scalars = list(iter_leaves(values))
    # For a workflow job, keep the order of GitHub's job name. Otherwise sort the values, because any tool may
    # reorder the keys of a matrix file.
    if not job:
        scalars.sort(key=_get_sort_key)
    words = [job or ""] + [_format_id_part(get_last_key(path), leaf) for path, leaf in scalars]
    return sanitize_id("-".join(dict.fromkeys(words)).lower())


def sanitize_id(text: str, max_length: int = _MAX_ID_LENGTH) -> str:
    """Convert `text` to an id. An id longer than `max_length` is truncated and ends in a digest."""
    unaccented = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    name = _UNSAFE.sub("-", unaccented.translate(_COMPARISONS)).strip("-.")
    if not name or _WINDOWS_DEVICE.match(name):
        name = f"cell-{name}".rstrip("-")
    if len(name) <= max_length:
        return name
    suffix = f"-{_compute_digest(name)}"
    return name[: max_length - len(suffix)].rstrip("-.") + suffix


def assign_unique_ids(cells: Iterable[Cell]) -> tuple[Cell, ...]:
    """Return `cells` in order, with a distinguishing suffix on each id that collides."""
    original_cells = tuple(cells)
    ids = [cell.id for cell in original_cells]
    for qualifier in _QUALIFIERS:
        for indexes in _find_collisions(ids):
            words = [qualifier(original_cells[index]) for index in indexes]
            if len(set(words)) == 1:
                continue
            for index, word in zip(indexes, words, strict=True):
                if word:
                    ids[index] += f"-{sanitize_id(word).lower()}"
    return tuple(map(_rename_cell, original_cells, _number_duplicates(ids), strict=False))


def _find_collisions(ids: list[str]) -> list[list[int]]:
    """Return the indexes of each id that occurs more than once."""
    indexes: dict[str, list[int]] = {}
    for index, name in enumerate(ids):
        indexes.setdefault(name.lower(), []).append(index)
    return [group for group in indexes.values() if len(group) > 1]


def _get_sort_key(leaf: tuple[KeyPath, Any]) -> tuple[bool, list[str]]:
    keys = [normalize_key(key) for key in leaf[0] if isinstance(key, str)]
    return not any(map(PYTHON_KEY.fullmatch, keys)), keys


def _format_id_part(key: str, leaf: Any) -> str:
    """Return the part of an id for the value `leaf`, or "" if it is false, prose, a URL or very long."""
    text = sanitize(format_scalar(leaf)).strip()
    if isinstance(leaf, bool):
        return key if leaf else ""
    if len(text.split()) > 2 or "://" in text:
        return ""
    text = text.rpartition("/")[2]
    if len(text) > _MAX_WORD_LENGTH:
        return ""
    if not re.match(r"[\d<>=~!]", text):
        return text
    # A bare number is prefixed with its key: `numpy1.26`, `shard2`.
    if PYTHON_KEY.fullmatch(normalize_key(key)):
        return f"py{text}"
    return _KEY_SUFFIX.sub("", normalize_key(key)) + text


def _compute_digest(text: str) -> str:
    return f"{zlib.crc32(text.encode('utf-8', 'replace')):08x}"[:6]


# Properties that may distinguish two cells with the same id, the most readable first.
_QUALIFIERS: tuple[Callable[[Cell], str | None], ...] = (
    lambda cell: cell.os,
    lambda cell: cell.ci.workflow if cell.ci else None,
    lambda cell: cell.arch,
    lambda cell: cell.job,
    lambda cell: format_scalar(get_value(cell.values, "channel")),
    lambda cell: _compute_digest(json.dumps(dict(cell.values), sort_keys=True, default=str)),
)


def _number_duplicates(ids: list[str]) -> list[str]:
    """Add `-2`, `-3` to each repeated id. Case is ignored, as some file systems ignore it."""
    used_ids = {name.lower() for name in ids}
    seen: Counter[str] = Counter()
    unique = []
    for name in ids:
        key = name.lower()
        seen[key] += 1
        if seen[key] > 1:
            while f"{key}-{seen[key]}" in used_ids:
                seen[key] += 1
            name = f"{name}-{seen[key]}"
            used_ids.add(name.lower())
        unique.append(name)
    return unique


def _rename_cell(cell: Cell, name: str) -> Cell:
    if cell.id == name and (cell.ci is None or cell.ci.cell == name):
        return cell
    return replace(cell, id=name, ci=cell.ci and replace(cell.ci, cell=name))
