"""Applies `--ci-set` to a cell, and to the clock and seeds of its ReplayPlan."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pytest_cireplay.conventions.cells import make_cell
from pytest_cireplay.conventions.values import format_scalar, normalize_key
from pytest_cireplay.dates import parse_date
from pytest_cireplay.errors import CellError
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.plan import Aspect, Difference, ReplayPlan
from pytest_cireplay.text import format_suggestion

# The fields of a cell that can be set, each with the aspect of its Difference.
_FIELDS: dict[str, Aspect] = {
    "python": "python",
    "os": "os",
    "arch": "arch",
    "accelerator": "accelerator",
    "accelerator_version": "accelerator",
    "image": "image",
}
_CLOCK_AND_SEEDS = ("clock", "hash-seed", "randomly-seed", "random-order-seed", "hypothesis-seed")
_WHY = "--ci-set changes it"


def apply_overrides(cell: Cell, overrides: Sequence[tuple[str, str]]) -> tuple[Cell, list[Difference]]:
    """Return the cell with the user's values, and a Difference for each that changed."""
    differences = []
    for key, value in overrides:
        if key in _CLOCK_AND_SEEDS:
            differences.append(Difference(aspect="env", name=key, local=value, why=_WHY))
            continue
        changes = _get_changed_fields(cell, key, value)
        fields = [name for name in changes if name in _FIELDS]
        for name in fields:
            old, new = getattr(cell, name), changes[name]
            if new != old:
                differences.append(Difference(aspect=_FIELDS[name], ci=old, local=new, why=_WHY))
        if not fields:
            old = format_scalar(cell.values[_find_matrix_key(cell, key)])
            differences.append(Difference(aspect="env", name=key, ci=old, local=value, why=_WHY))
        cell = replace(cell, **changes)
    return cell, differences


def apply_clock_and_seeds(plan: ReplayPlan, overrides: Sequence[tuple[str, str]]) -> ReplayPlan:
    """Return the plan with the time and the seeds that the user has set for its tests."""
    for key, value in overrides:
        if key == "clock":
            try:
                clock = parse_date(value).isoformat()
            except ValueError as error:
                raise CellError(f"--ci-set: clock must be {error}, not {value!r}.") from None
            plan = replace(plan, conditions=replace(plan.conditions, clock=clock))
        elif key in _CLOCK_AND_SEEDS:
            if not value.isdecimal():
                raise CellError(f"--ci-set: {key} must be a whole number, not {value!r}.")
            plan = replace(plan, seeds={**plan.seeds, key: value})
    return plan


def _get_changed_fields(cell: Cell, key: str, value: str) -> dict[str, Any]:
    """Return the cell's fields that `key=value` sets. The key names a field, or a value of the matrix."""
    for name in _FIELDS:
        if normalize_key(name) == normalize_key(key):
            return {name: value}

    values = {**cell.values, _find_matrix_key(cell, key): value}
    before, after = make_cell(cell.values), make_cell(values)
    changes = {}
    for name in _FIELDS:
        if getattr(after, name) != getattr(before, name):
            changes[name] = getattr(after, name)
    job = cell.ci
    is_value_in_steps = job is not None and job.steps and not job.inputs
    if not changes and is_value_in_steps:
        raise CellError(
            f"--ci-set cannot change {key}, as the job's steps already contain its value. Edit the workflow."
        )
    return {**changes, "values": values}


def _find_matrix_key(cell: Cell, key: str) -> str:
    """Return the key as the cell's matrix spells it. Raises CellError if it has no such key."""
    for name in cell.values:
        if normalize_key(name) == normalize_key(key):
            return name
    hint = format_suggestion(key, [*_FIELDS, *_CLOCK_AND_SEEDS, *cell.values])
    hint = hint or " `cireplay matrix SOURCE --json` lists its values."
    raise CellError(f"--ci-set: the cell has no value {key!r}.{hint}")
