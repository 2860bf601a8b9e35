"""Finds the matrix axis values that separate failed cells from passed ones."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from pytest_cireplay.conventions.jobnames import get_name_stem, parse_name_values
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.triage import Axes
from pytest_cireplay.text import get_version_sort_key

_CELL_FIELDS = ("python", "accelerator", "accelerator_version", "os", "arch")
_MAX_AXES = 3  # a rule with more axes only describes the cells, and explains nothing
_MAX_CANDIDATE_AXES = 12

_Point = Mapping[str, str]  # a cell's value on each axis that is known for it
_Values = dict[str, tuple[str, ...]]  # the values that some cells have on each axis


class PassedCells:
    """The cells of a run that passed, with which each group's failed cells are compared."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        self._by_matrix: dict[tuple[str | None, str], list[_Point]] = defaultdict(list)
        for cell in cells:
            if cell.outcome == "success":
                self._by_matrix[_get_matrix_key(cell)].append(_get_coordinates(cell))

    def find_separating_axes(self, failed: Sequence[Cell]) -> Axes:
        """Return the fewest values that separate `failed` from the passed cells, else their shared values."""
        points = [_get_coordinates(cell) for cell in failed]
        # A job outside any matrix, such as a linter, has no axes and must not hide those of the others.
        matrix_points = [point for point in points if point]
        axes = _list_common_axes(matrix_points)
        passed = self._list_comparable(failed, axes)
        if separating := _find_smallest_separation(_collect_axis_values(axes, matrix_points), passed):
            return Axes(values=separating, excluded_cell_count=len(passed))
        fields = [axis for axis in _list_common_axes(points) if axis in _CELL_FIELDS]
        shared = {
            axis: values for axis, values in _collect_axis_values(fields, points).items() if len(values) == 1
        }
        return Axes(values=shared)

    def _list_comparable(self, failed: Sequence[Cell], axes: Sequence[str]) -> list[_Point]:
        """Return the passed cells of the same matrix, or else similar cells of the same workflow.

        Other jobs are excluded: a linter that passes on 3.12 is no evidence about the tests on 3.12.
        """
        matrices = {_get_matrix_key(cell) for cell in failed}
        comparable = []
        for matrix in matrices:
            comparable += self._by_matrix.get(matrix, [])
        if comparable or not axes:
            return comparable
        workflows = {workflow for workflow, _ in matrices}
        required_axes = {"python", "accelerator"}.intersection(axes)
        for (workflow, _), points in self._by_matrix.items():
            if workflow in workflows or workflow is None or None in workflows:
                comparable += [point for point in points if required_axes <= point.keys()]
        return comparable


def _get_matrix_key(cell: Cell) -> tuple[str | None, str]:
    """Return the names of the cell's workflow and job."""
    if cell.ci is None:
        return None, cell.job or ""
    return cell.ci.workflow, cell.job or get_name_stem(cell.ci.name)


def _get_coordinates(cell: Cell) -> _Point:
    point = {field: getattr(cell, field) for field in _CELL_FIELDS if getattr(cell, field)}
    if cell.python:
        # A log includes the patch version, but an artifact name does not.
        point["python"] = re.sub(r"(\d+\.\d+)\.\d+", r"\1", cell.python)
    # The keys of a build matrix only duplicate the cell's fields.
    if "build_name" not in cell.values:
        for key, value in cell.values.items():
            point.setdefault(str(key), str(value))
    if cell.ci and not cell.values:
        # A job's name gives values without their keys.
        for position, value in enumerate(parse_name_values(cell.ci.name), 1):
            point[f"{get_name_stem(cell.ci.name)} value {position}"] = value
    return point


def _list_common_axes(points: Sequence[_Point]) -> list[str]:
    if not points:
        return []
    return [axis for axis in points[0] if all(axis in point for point in points)]


def _collect_axis_values(axes: Sequence[str], points: Sequence[_Point]) -> _Values:
    values = {}
    for axis in axes:
        values[axis] = tuple(sorted({point[axis] for point in points}, key=get_version_sort_key))
    return values


def _find_smallest_separation(failed: _Values, passed: Sequence[_Point]) -> _Values:
    """Return the smallest subset of `failed` that excludes every passed cell, or {} if there is none."""
    ruled_out = {}  # the indexes of the passed cells that differ on each axis
    for axis, values in failed.items():
        indexes = {index for index, point in enumerate(passed) if _differs_on_axis(point, axis, values)}
        if indexes:
            ruled_out[axis] = indexes

    separations = []
    for axes in _iter_axis_combinations(list(ruled_out)[:_MAX_CANDIDATE_AXES]):
        if len(set().union(*(ruled_out[axis] for axis in axes))) == len(passed):
            separations.append({axis: failed[axis] for axis in axes})
    return min(separations, key=lambda values: sum(map(len, values.values())), default={})


def _iter_axis_combinations(axes: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for size in range(1, _MAX_AXES + 1):
        yield from combinations(axes, size)


def _differs_on_axis(point: _Point, axis: str, values: Sequence[str]) -> bool:
    if axis in point:
        return point[axis] not in values
    # An unknown value could be anything, but a CPU build is known to have no CUDA version.
    return axis == "accelerator_version" and point.get("accelerator") == "cpu"
