"""Parses GitHub's job names, and chooses the display name of a cell."""

import re
from collections import Counter
from collections.abc import Sequence

from pytest_cireplay.model.ci import Cell
from pytest_cireplay.text import to_one_line

_BRACKETS = re.compile(r" \(([^()]*)(?:\)|\.\.\.$)")


def get_display_names(cells: Sequence[Cell]) -> dict[str, str]:
    """Map each cell's id to its display name: GitHub's job name, or else the id.

    Each display name selects exactly one cell when it is passed to `--ci-cell`.
    """
    match_counts: Counter[str] = Counter()  # how many cells each word would select
    for cell in cells:
        if cell.ci and cell.ci.name:
            match_counts[cell.ci.name.lower()] += 1
        if cell.id.lower() != (_get_job_name(cell) or "").lower():
            match_counts[cell.id.lower()] += 1
    names = {}
    for cell in cells:
        name = _get_job_name(cell)
        names[cell.id] = name if name and match_counts[name.lower()] == 1 else cell.id
    return names


def parse_name_values(name: str | None) -> tuple[str, ...]:
    """Return the matrix values in a name: ("linux", "3.12") for "test (linux, 3.12) / run"."""
    values = []
    for bracketed in _BRACKETS.findall(name or ""):
        values += bracketed.split(", ")
    return tuple(filter(None, values))


def get_name_stem(name: str | None) -> str:
    """Return `name` without its matrix values: "test / run" for "test (linux, 3.12) / run"."""
    return _BRACKETS.sub("", name or "")


def get_name_words(name: str | None) -> set[str]:
    """Return the words of a name without its matrix values, in lower case."""
    return set(re.findall("[a-z]+", get_name_stem(name).lower()))


def _get_job_name(cell: Cell) -> str | None:
    """Return the job's name if it is known, is usable as an argument, and is more informative than the id."""
    job = cell.ci
    if job is None or not job.name or job.evidence == "sibling":
        return None
    is_build = "wheel-" in cell.id and cell.id in job.name  # PyTorch's users know the build's name.
    is_plain = job.name == to_one_line(job.name) and not re.search(r"^-|\$\{\{|[*?]", job.name)
    return job.name if is_plain and not is_build else None
