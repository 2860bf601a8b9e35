"""Selects cells by `--ci-cell` and `--ci-failed`."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from pytest_cireplay.conventions.jobnames import get_display_names
from pytest_cireplay.conventions.values import format_scalar, iter_leaves, normalize_key
from pytest_cireplay.errors import UsageError
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.text import format_suggestion, to_one_line

_FIELDS = ("id", "python", "os", "arch", "accelerator", "accelerator_version", "image", "outcome", "job")


def select_cells(cells: Sequence[Cell], selectors: Sequence[str], *, failed: bool = False) -> list[Cell]:
    """Return the cells that any selector matches, and with `failed` only those that failed in CI.

    Without selectors, all cells match. Raises UsageError for a selector that matches none.
    """
    selected_ids: set[str] = set()
    for selector in selectors:
        # Job names are tried last, so that a selector that matches ids never selects more cells by name.
        matched = {cell.id for cell in cells if _matches_id_or_values(cell, selector)}
        matched = matched or {cell.id for cell in cells if _matches_name(cell, selector)}
        if not matched:
            raise UsageError(f"no cell matches {selector!r}.{_format_hint(selector, cells)}")
        selected_ids |= matched
    if selectors:
        cells = [cell for cell in cells if cell.id in selected_ids]
    if failed:
        cells = [cell for cell in cells if has_failed(cell)]
    return list(cells)


def has_failed(cell: Cell) -> bool:
    """Return whether `cell` failed in CI. A job that timed out is logged as cancelled."""
    if cell.outcome == "cancelled":
        return bool(cell.ci and cell.ci.failure and cell.ci.failure.was_killed)
    return cell.outcome == "failure"


def matches_selector(cell: Cell, selector: str) -> bool:
    """Return whether `selector` matches the id, the values or the job name of `cell`."""
    return _matches_id_or_values(cell, selector) or _matches_name(cell, selector)


def _matches_id_or_values(cell: Cell, selector: str) -> bool:
    if cell.id == selector or "=" not in selector:
        return _matches_glob(cell.id, selector)
    known = _list_selectable_values(cell)
    for key, glob in _parse_terms(selector):
        if not any(_matches_glob(value, glob) for value in known.get(normalize_key(key), ())):
            return False
    return True


def _matches_name(cell: Cell, selector: str) -> bool:
    """Match the job's name, or its name prefixed with the workflow's, as in a pull request's checks."""
    job = cell.ci
    if job is None or job.name is None or job.evidence == "sibling":
        return False
    return _matches_glob(job.name, selector) or _matches_glob(f"{job.workflow} / {job.name}", selector)


def _parse_terms(selector: str) -> list[tuple[str, str]]:
    """Return the key and the glob of each term in "key=glob,key=glob". A glob may hold commas."""
    terms = (term.partition("=") for term in re.split(r",(?=\s*[\w.-]+\s*=)", selector))
    return [(key.strip(), value.strip()) for key, _, value in terms]


def _list_selectable_values(cell: Cell) -> dict[str, list[str]]:
    """Return the values of `cell` as strings, by the matrix's keys and by the names of Cell's fields."""
    values: dict[str, list[str]] = {}
    for path, value in iter_leaves(cell.values):
        if not path:
            continue
        # A nested value is selected by its outermost key, or by its whole path.
        for key in {normalize_key(str(path[0])), normalize_key("".join(map(str, path)))}:
            values.setdefault(key, []).append(format_scalar(value))
    for name in _FIELDS:
        if value := getattr(cell, name):
            values.setdefault(normalize_key(name), []).append(value)
    if cell.python:  # python=3.10 selects 3.10.11.
        values["python"].append(re.sub(r"^(\D*\d+\.\d+)\.\d+", r"\1", cell.python))
    if cell.ci and cell.ci.name:
        values.setdefault("job", []).append(cell.ci.name)
    return values


def _matches_glob(value: str, glob: str) -> bool:
    return value.lower() == glob.lower() or fnmatchcase(value.lower(), glob.lower())


def _format_hint(selector: str, cells: Sequence[Cell]) -> str:
    """Return the sentences that follow "no cell matches": the nearest names or values that exist."""
    listing = " `cireplay matrix SOURCE` lists the cells."
    if "=" not in selector:
        return (
            format_suggestion(selector, [*(cell.id for cell in cells), *get_display_names(cells).values()])
            + listing
        )
    known = [_list_selectable_values(cell) for cell in cells]
    for key, glob in _parse_terms(selector):
        values: dict[str, None] = {}  # an ordered set
        for cell_values in known:
            values |= dict.fromkeys(cell_values.get(normalize_key(key), ()))
        if not values:
            keys = dict.fromkeys((*_FIELDS, *(name for cell in cells for name in cell.values)))
            return f" No cell has the key {key!r}.{format_suggestion(key, keys)}{listing}"
        if not any(_matches_glob(value, glob) for value in values):
            return (
                f"{format_suggestion(glob, values)} The values of {key} are {to_one_line(', '.join(values))}."
            )
    return listing
