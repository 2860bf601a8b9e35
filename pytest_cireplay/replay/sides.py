"""Selects the two cells that `diff`, `bisect` and `why` compare."""

from collections.abc import Sequence

from pytest_cireplay.errors import UsageError
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.plan.select import select_cells
from pytest_cireplay.text import to_one_line


def select_pair(
    old: Sequence[Cell],
    new: Sequence[Cell],
    selectors: Sequence[str],
    names: tuple[str, str],
    *,
    one_run: bool = False,
) -> tuple[Cell, Cell]:
    """Return the old cell and the new cell.

    A single selector applies to both sides. With two selectors, each side has its own. If several cells
    match, the new cell is the one that failed, and the old cell is the one with the same id.
    """
    if len(selectors) > 2:
        raise UsageError("give --cell once, for both sides, or twice, for each in turn.")
    old_choices, new_choices = _select_on_each_side(old, new, selectors)
    if one_run or (old == new and len(_prefer_logged(old)) > 1):
        return _select_pair_in_one_run(old_choices, new_choices, names)
    if len(old_choices) == 1:
        new_choices = _prefer_id(new_choices, old_choices[0].id)
    new_cell = _require_one_cell(_prefer_outcome(new_choices, "failure"), names[1])
    old_choices = _prefer_id(old_choices, new_cell.id)
    return _require_one_cell(_prefer_outcome(old_choices, "success"), names[0]), new_cell


def select_one_cell(cells: Sequence[Cell], selectors: Sequence[str], name: str) -> Cell:
    """Return the only cell that matches `selectors`, or the only matching cell that failed."""
    return _require_one_cell(_prefer_outcome(_select_logged_cells(cells, selectors), "failure"), name)


def _select_on_each_side(
    old: Sequence[Cell], new: Sequence[Cell], selectors: Sequence[str]
) -> tuple[list[Cell], list[Cell]]:
    old_selectors, new_selectors = selectors[:1], selectors[-1:]
    old_is_single, new_is_single = len(_prefer_logged(old)) == 1, len(_prefer_logged(new)) == 1
    if len(selectors) == 1 and old_is_single != new_is_single:
        # The side with a single cell needs no selector, and its cell may have another name.
        if old_is_single:
            old_selectors = ()
        else:
            new_selectors = ()
    return _select_logged_cells(old, old_selectors), _select_logged_cells(new, new_selectors)


def _select_pair_in_one_run(old: list[Cell], new: list[Cell], names: tuple[str, str]) -> tuple[Cell, Cell]:
    new = _prefer_outcome(new, "failure")
    if len(old) == 2 and old == new:
        return old[0], old[1]
    new_cell = _require_one_cell(new, names[1])
    others = [cell for cell in old if cell is not new_cell]
    if not others:
        raise UsageError(
            f"both sides are the cell {to_one_line(new_cell.id)}. Name two sources, or two cells."
        )
    return _require_one_cell(_prefer_outcome(others, "success"), names[0]), new_cell


def _select_logged_cells(cells: Sequence[Cell], selectors: Sequence[str]) -> list[Cell]:
    return _prefer_logged(select_cells(cells, selectors))


def _prefer_logged(cells: Sequence[Cell]) -> list[Cell]:
    """Return the cells that have a log, or else all. A log may also name the other cells of its matrix."""
    return [cell for cell in cells if cell.ci and cell.ci.evidence == "log"] or list(cells)


def _prefer_id(cells: list[Cell], cell_id: str) -> list[Cell]:
    return [cell for cell in cells if cell.id == cell_id] or cells


def _prefer_outcome(cells: list[Cell], outcome: str) -> list[Cell]:
    return [cell for cell in cells if cell.outcome == outcome] or cells


def _require_one_cell(cells: Sequence[Cell], name: str) -> Cell:
    if not cells:
        raise UsageError(f"{name} has no cell. Give a job's log.")
    if len(cells) > 1:
        ids = to_one_line(", ".join(cell.id for cell in cells), 400)
        raise UsageError(
            f"{name} has {len(cells)} matching cells: {ids}. "
            "Select with --cell: once for both sides, or twice for each in turn."
        )
    return cells[0]
