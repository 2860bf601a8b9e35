"""Formats the cells of a run as a table, as JSON, and as a matrix that GitHub accepts."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pytest_cireplay.conventions.cells import build_include_entry
from pytest_cireplay.conventions.jobnames import get_display_names
from pytest_cireplay.credentials import redact_data
from pytest_cireplay.model.ci import Cell, Run
from pytest_cireplay.text import format_count, format_table, to_one_line

_COLUMNS: dict[str, Callable[[Cell], str | None]] = {
    "python": lambda cell: cell.python,
    "os": lambda cell: cell.os,
    "arch": lambda cell: cell.arch,
    "accelerator": lambda cell: cell.accelerator_label,
    "needs GPU": lambda cell: "yes" if cell.needs_gpu else None,
    "image": lambda cell: cell.image,
    "outcome": lambda cell: cell.outcome,
}


def build_matrix_document(run: Run) -> dict[str, Any]:
    """Return the document of `matrix --json`."""
    logged_ids = _get_logged_cell_ids(run)
    cells = [
        {
            "id": cell.id,
            "python": cell.python,
            "os": cell.os,
            "arch": cell.arch,
            "accelerator": cell.accelerator,
            "accelerator_version": cell.accelerator_version,
            "needs_gpu": cell.needs_gpu,
            "image": redact_data(cell.image),
            "outcome": cell.outcome,
            "own": cell.id in logged_ids,
            "job": cell.job,
            "values": redact_data(cell.values),
        }
        for cell in run.cells
    ]
    return {"schema": 1, "cells": cells}


def format_matrix_table(run: Run, *, with_ids: bool = True) -> str:
    """Return one unwrapped line per cell, so that it can be searched. Empty columns are omitted."""
    summary = format_count(len(run.cells), "cell")
    if not run.cells:
        return summary
    marked = _get_logged_cell_ids(run)
    if len(marked) >= len(run.cells):
        marked = set()  # Marking every line would convey nothing.
    if marked:
        summary += "; * marks a log's own cell"

    names = get_display_names(run.cells)
    labels = [names[cell.id] + (" *" if cell.id in marked else "") for cell in run.cells]
    columns = [["cell", *labels]]
    for title, get_value in _COLUMNS.items():
        texts = [to_one_line(get_value(cell) or "") for cell in run.cells]
        if any(texts):
            columns.append([title, *(text or "-" for text in texts)])
    if with_ids and any(name != cell_id for cell_id, name in names.items()):
        columns.append(["id", *names])
    rows = format_table(list(zip(*columns, strict=True)))
    return "\n".join([*rows, "", summary])


def format_include_matrix(cells: Sequence[Cell]) -> str:
    """Return the cells as an `include` list, which is both JSON and YAML, with a line for each."""
    entries = (json.dumps(redact_data(build_include_entry(cell))) for cell in cells)
    return '{"include": [\n' + ",\n".join(f"  {entry}" for entry in entries) + "\n]}\n"


def is_generated_matrix(path: Path) -> bool:
    """Return whether the file at `path` has the layout that `format_include_matrix` produces."""
    with path.open("rb") as file:
        return file.readline(20).strip() == b'{"include": ['


def _get_logged_cell_ids(run: Run) -> set[str | None]:
    return {job.cell for job in run.jobs if job.evidence == "log"}
