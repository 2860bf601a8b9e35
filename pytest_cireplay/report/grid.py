"""Arranges cells in rows and columns, for every report format."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pytest_cireplay.conventions.jobnames import parse_name_values
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.text import get_version_sort_key, to_one_line

_MISSING = "-"
_AXIS_SEPARATOR = " / "
_ID_AXIS = "cell"
_MAIN_AXES = ("python", "accelerator")
# The patch version varies by OS, and is absent from job names.
_PATCH_VERSION = re.compile(r"(?<=\d\.\d)\.\d+|(?<=\d\.\d\d)\.\d+")
# Each `include` entry may add a new key. Beyond this many keys, cells are distinguished by id.
_MAX_MATRIX_AXES = 32


@dataclass(frozen=True, kw_only=True)
class Grid:
    """Cells in rows and columns.

    Labels are printable and on one line. An unused axis is "", and has the single label "".
    """

    row_axis: str
    column_axis: str
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    cells_by_position: Mapping[tuple[str, str], tuple[Cell, ...]]

    @property
    def is_matrix(self) -> bool:
        """Return whether the cells are distinguished by axes, and not only by their ids."""
        return _ID_AXIS not in (*self.row_axis.split(_AXIS_SEPARATOR), self.column_axis)

    def get_cells(self, row: str, column: str) -> tuple[Cell, ...]:
        """Return the cells at `row` and `column`."""
        return self.cells_by_position.get((row, column), ())


@dataclass(frozen=True, eq=False)
class _Axis:
    name: str
    labels: Sequence[str]  # one for each cell

    @property
    def varies(self) -> bool:
        return len(set(self.labels)) > 1

    @property
    def is_shared(self) -> bool:
        return len(set(self.labels)) == 1 and self.labels[0] != _MISSING


def build_grid(cells: Sequence[Cell]) -> Grid:
    """Arrange `cells` by Python and accelerator if those vary, or else by the matrix's keys."""
    axes = _choose_axes(cells)
    column_axes = axes[1:2]
    row_axes = axes[:1] + axes[2:]  # Any further axes are folded into the rows.
    cells_by_position = defaultdict(list)
    for index, cell in enumerate(cells):
        cells_by_position[_format_label(row_axes, index), _format_label(column_axes, index)].append(cell)
    return Grid(
        row_axis=_AXIS_SEPARATOR.join(axis.name for axis in row_axes),
        column_axis=_AXIS_SEPARATOR.join(axis.name for axis in column_axes),
        rows=tuple(sorted({row for row, _ in cells_by_position}, key=get_version_sort_key)),
        columns=tuple(sorted({column for _, column in cells_by_position}, key=get_version_sort_key)),
        cells_by_position={
            position: tuple(position_cells) for position, position_cells in cells_by_position.items()
        },
    )


def _format_label(axes: Sequence[_Axis], index: int) -> str:
    return _AXIS_SEPARATOR.join(axis.labels[index] for axis in axes)


def _choose_axes(cells: Sequence[Cell]) -> list[_Axis]:
    """Return a few axes that distinguish all `cells`, with Python first if it is among them."""
    fields = _list_field_axes(cells)
    main = [axis for axis in fields if axis.name in _MAIN_AXES and axis.varies]
    ids = _Axis(_ID_AXIS, [to_one_line(cell.id) for cell in cells])

    axes = list(main)
    position_count = _count_positions(axes)
    for axis in (*fields, *_iter_matrix_axes(cells), ids):
        if position_count >= len(cells):
            break
        new_position_count = _count_positions([*axes, axis])
        if new_position_count > position_count:
            axes.append(axis)
            position_count = new_position_count

    # A later axis can make an earlier one redundant: "ubuntu-22.04" implies "linux".
    for axis in axes[len(main) :]:
        others = [other for other in axes if other is not axis]
        if _count_positions(others) == position_count:
            axes = others

    # A value that all cells share is a better heading than none.
    for axis in fields:
        if len(axes) < 2 and axis.is_shared:
            axes.append(axis)
    return sorted(axes, key=lambda axis: axis is not fields[0])


def _count_positions(axes: Sequence[_Axis]) -> int:
    """Return the number of distinct grid positions that the cells occupy with `axes`."""
    positions = zip(*(axis.labels for axis in axes), strict=True)
    return max(len(set(positions)), 1)


def _list_field_axes(cells: Sequence[Cell]) -> list[_Axis]:
    """Return the axes that come from the fields of Cell, regardless of their keys in the matrix."""
    return [
        _Axis("python", [_format_value(_PATCH_VERSION.sub("", cell.python or "")) for cell in cells]),
        _Axis("accelerator", [_format_value(cell.accelerator_label) for cell in cells]),
        _Axis("os", [_format_value(cell.os) for cell in cells]),
        _Axis("arch", [_format_value(cell.arch) for cell in cells]),
        _Axis("job", [_format_value(cell.job) for cell in cells]),
    ]


def _iter_matrix_axes(cells: Sequence[Cell]) -> Iterator[_Axis]:
    """Yield an axis for each of the matrix's own keys."""
    values = [cell.values or _parse_name_values(cell) for cell in cells]
    keys = list(dict.fromkeys(key for cell_values in values for key in cell_values))
    for key in keys[:_MAX_MATRIX_AXES]:
        yield _Axis(
            to_one_line(str(key), 40), [_format_value(cell_values.get(key)) for cell_values in values]
        )


def _parse_name_values(cell: Cell) -> dict[str, str]:
    """Return the values in a job's name such as "test (3.12, ubuntu)", by their position."""
    values = parse_name_values(cell.ci.name) if cell.ci else ()
    return {f"value {position}": value for position, value in enumerate(values, 1)}


def _format_value(value: object) -> str:
    if value is None:
        return _MISSING
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return to_one_line(text, 60) or _MISSING
