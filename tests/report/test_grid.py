from itertools import product

import pytest

from pytest_cireplay.model.ci import Cell, Job
from pytest_cireplay.report.grid import build_grid


def make_cells(*fields):
    return [Cell(id=f"c{number}", **cell_fields) for number, cell_fields in enumerate(fields)]


def test_rows_are_pythons_and_columns_are_accelerators_in_version_order():
    pairs = product(["3.13t", "3.10", "3.13", "3.9"], [("rocm", "7.14"), ("rocm", "7.2"), ("cpu", None)])
    cells = make_cells(*({"python": p, "accelerator": a, "accelerator_version": v} for p, (a, v) in pairs))
    grid = build_grid(cells)
    assert (grid.row_axis, grid.rows) == ("python", ("3.9", "3.10", "3.13", "3.13t"))
    assert (grid.column_axis, grid.columns) == ("accelerator", ("cpu", "rocm 7.2", "rocm 7.14"))
    assert grid.get_cells("3.13t", "rocm 7.14") == (cells[0],)
    assert grid.get_cells("3.8", "cpu") == ()


@pytest.mark.parametrize(
    ("fields", "row_axis", "column_axis"),
    [
        ([{"python": "3.12", "os": "linux"}], "python", "os"),
        ([{}], "", ""),
        ([{}, {}], "cell", ""),
        ([{"values": {"db": d, "orm": o}} for d, o in product("ab", (1, [2]))], "db", "orm"),
        ([{"python": "3.12", "values": {"numpy": n}} for n in "12"], "python", "numpy"),
        (
            [{"python": p, "os": "linux", "values": {"py": p, "np": n}} for p, n in product("12", "12")],
            "python",
            "np",
        ),
        (
            [
                {"python": p, "accelerator": a, "os": o}
                for p, a, o in product("12", ("cpu", "xpu"), ("linux", "windows"))
            ],
            "python / os",
            "accelerator",
        ),
        (
            [
                {"os": os, "values": {"runner": runner}}
                for os, runner in (("linux", "u22"), ("linux", "u24"), ("macos", "m15"))
            ],
            "runner",
            "",
        ),
        (
            [
                {"python": p, "ci": Job(evidence="log", source="-", name=f"test ({p}, {db})")}
                for p, db in product("12", "ab")
            ],
            "python",
            "value 2",
        ),
        ([{"values": {f"key{number}": 1}} for number in range(100)], "cell", ""),
    ],
)
def test_each_cell_has_distinct_position(fields, row_axis, column_axis):
    cells = make_cells(*fields)
    grid = build_grid(cells)
    assert (grid.row_axis, grid.column_axis) == (row_axis, column_axis)
    positions = [grid.get_cells(row, column) for row, column in product(grid.rows, grid.columns)]
    assert sorted(position[0].id for position in positions if len(position) == 1) == sorted(
        cell.id for cell in cells
    )


def test_no_cells_make_an_empty_grid():
    assert build_grid([]).rows == ()


def test_labels_contain_no_escape_codes():
    grid = build_grid(make_cells({"values": {"k\x1b[2J": "a\x1b[31m\nb"}}, {"values": {"k\x1b[2J": "c"}}))
    assert (grid.row_axis, grid.rows) == ("k", ("a b", "c"))


def test_patch_releases_share_a_row():
    fields = [("3.13.5t", "linux"), ("3.13t", "macos"), ("3.9.2", "linux"), ("3.9.25", "macos")]
    grid = build_grid(make_cells(*({"python": python, "os": os} for python, os in fields)))
    assert (grid.rows, grid.columns, grid.is_matrix) == (("3.9", "3.13t"), ("linux", "macos"), True)
