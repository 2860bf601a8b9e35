"""Expands a matrix into its cells, by the rules of GitHub's MatrixBuilder (actions/runner)."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_cireplay import limits
from pytest_cireplay.conventions.values import KeyPath, iter_leaves
from pytest_cireplay.errors import SourceError
from pytest_cireplay.expressions.values import is_equal
from pytest_cireplay.text import format_suggestion, to_one_line

_MAX_COUNTED_CELLS = 10**18  # Counting stops here.


@dataclass(frozen=True, kw_only=True)
class ExpandedCell:
    """One cell of a matrix."""

    values: dict[str, Any]  # in GitHub's order
    # The values in the default job name. They omit what `include` added to an existing combination.
    name_values: dict[str, Any]


@dataclass
class _Combination:
    """One value of each axis, and what include entries have added to them."""

    on_axes: dict[str, Any]
    extras: dict[str, Any] = field(default_factory=dict)
    _spellings: dict[str, str] = field(default_factory=dict)

    def extend(self, extras: Mapping[str, Any]) -> None:
        """Add or replace values. Keys ignore case, and keep their first spelling."""
        for key, value in extras.items():
            first_spelling = self._spellings.setdefault(key.lower(), key)
            self.extras[first_spelling] = value


def expand_matrix(matrix: Mapping[str, Any], location: str) -> list[ExpandedCell]:
    """Return the cells of `matrix` in GitHub's order. The list is empty if all are excluded.

    Raises a SourceError that starts with `location` if the matrix is not valid.
    """
    axes = {key: values for key, values in matrix.items() if key.lower() not in ("include", "exclude")}
    includes, excludes = _get_entries(matrix, "include", location), _get_entries(matrix, "exclude", location)
    _check_axes(axes, excludes, location)
    if not axes and not includes:
        raise SourceError(f"{location}: the matrix is empty: it has no axis and no include entry.")
    _check_size(axes, includes, excludes, location)

    product = _compute_product(axes, excludes)
    axis_names = {key.lower() for key in axes}
    added = []
    for entry in includes:
        on_axes = {key: value for key, value in entry.items() if key.lower() in axis_names}
        extras = {key: value for key, value in entry.items() if key not in on_axes}
        conditions = list(iter_leaves(on_axes))
        matching = [cell for cell in product if _matches(cell.on_axes, conditions)]
        for cell in matching:
            cell.extend(extras)
        if not matching:
            added.append(ExpandedCell(values=on_axes | extras, name_values=on_axes | extras))
    check_count(len(product) + len(added), location)
    return [
        ExpandedCell(values=cell.on_axes | cell.extras, name_values=cell.on_axes) for cell in product
    ] + added


def _compute_product(axes: Mapping[str, list[Any]], excludes: list[Mapping[str, Any]]) -> list[_Combination]:
    """Return each combination of the axes' values that no exclude entry matches."""
    if not axes:
        return []
    rows = [dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())]
    for entry in excludes:
        conditions = list(iter_leaves(entry))
        rows = [row for row in rows if not _matches(row, conditions)]
    return [_Combination(row) for row in rows]


def _matches(cell: Mapping[str, Any], conditions: list[tuple[KeyPath, Any]]) -> bool:
    """Return whether `cell` has each (path, value) in `conditions`, by the `==` of GitHub's expressions."""
    return all(is_equal(_get_path_value(cell, path), leaf) for path, leaf in conditions)


def _get_path_value(value: Any, path: KeyPath) -> Any:
    """Return the value at `path`, a sequence of case-insensitive keys and indexes, or None."""
    for component in path:
        if isinstance(value, Mapping) and component in value:
            value = value[component]
        elif isinstance(value, Mapping):
            value = next((item for key, item in value.items() if key.lower() == str(component).lower()), None)
        elif isinstance(value, list) and isinstance(component, int) and component < len(value):
            value = value[component]
        else:
            return None
    return value


def _get_entries(matrix: Mapping[str, Any], kind: str, location: str) -> list[Mapping[str, Any]]:
    """Return the validated entries under `kind`, which is "include" or "exclude"."""
    entries: list[Mapping[str, Any]] = []
    for listed in (value for key, value in matrix.items() if key.lower() == kind):
        if not isinstance(listed, list):
            raise SourceError(
                f"{location}: `{kind}` must be a list of mappings, not {_describe_value(listed)}."
            )
        entries += listed
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, Mapping):
            raise SourceError(
                f"{location}: {kind} entry {number} must be a mapping, not {_describe_value(entry)}."
            )
        if not entry:
            raise SourceError(f"{location}: {kind} entry {number} is empty. Give it a value or remove it.")
    return entries


def _check_axes(axes: Mapping[str, Any], excludes: list[Mapping[str, Any]], location: str) -> None:
    for key, values in axes.items():
        if values is None or values == []:
            raise SourceError(
                f"{location}: the axis {_describe_value(key)} has no values. Give it one or remove it."
            )
        if not isinstance(values, list):
            raise SourceError(
                f"{location}: the axis {_describe_value(key)} must be a list, "
                f"not {_describe_value(values)}. Put it in brackets."
            )
    axis_names = {key.lower() for key in axes}
    for key in itertools.chain(*excludes):
        if key.lower() not in axis_names:
            hint = format_suggestion(to_one_line(key), axes) or " Exclude is applied before include."
            raise SourceError(
                f"{location}: an exclude entry names {_describe_value(key)}, which is not an axis.{hint}"
            )


def _check_size(
    axes: Mapping[str, list[Any]],
    includes: list[Mapping[str, Any]],
    excludes: list[Mapping[str, Any]],
    location: str,
) -> None:
    """Refuse a matrix that is over the limits, before any time is spent on expanding it."""
    if not axes:
        check_count(len(includes), location)
        return
    cell_count = 1
    for values in axes.values():
        cell_count = min(cell_count * len(values), _MAX_COUNTED_CELLS)
    check_count(cell_count, location)
    size = sum(_count_values(values) * (cell_count // len(values)) for values in axes.values())
    if size + cell_count * _count_values([includes, excludes]) > limits.MATRIX_VALUES:
        raise SourceError(
            f"{location}: the matrix expands to over {limits.MATRIX_VALUES:,} values, the limit. Split it."
        )


def _count_values(value: Any) -> int:
    """Return the size of `value` for the limit: one per scalar, plus one per 64 characters of text."""
    if isinstance(value, Mapping):
        return sum(len(key) // 64 + _count_values(item) for key, item in value.items()) or 1
    if isinstance(value, list):
        return sum(map(_count_values, value)) or 1
    return 1 + len(value) // 64 if isinstance(value, str) else 1


def check_count(cell_count: int, location: str) -> None:
    """Raise SourceError if a matrix of that many cells is over the limit."""
    if cell_count > limits.CELLS:
        raise SourceError(
            f"{location}: the matrix has {'at least ' if cell_count == _MAX_COUNTED_CELLS else ''}"
            f"{cell_count:,} cells, and the limit is {limits.CELLS:,} "
            f"(GitHub's is {limits.GITHUB_CELLS}). Split it."
        )


def _describe_value(value: Any) -> str:
    """Return a short description of `value` for an error message."""
    if isinstance(value, Mapping):
        return "a mapping"
    if isinstance(value, list):
        return "a list"
    if value is None:
        return "nothing"
    return to_one_line(repr(value), 80)
