"""Formats a triage for the terminal and as JSON."""

from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.triage import Group, GroupKind, Triage
from pytest_cireplay.report import triage_wording, wording
from pytest_cireplay.report.grid import Grid, build_grid
from pytest_cireplay.text import sanitize, to_one_line

_KIND_STYLES = {
    GroupKind.CAUSE: "bold red",
    GroupKind.OPAQUE: "bold yellow",
    GroupKind.CONSEQUENCE: "bold blue",
    GroupKind.GATE: "bold blue",
}
_OUTCOME_STYLES = {"success": "green", "failure": "bold red", "cancelled": "yellow", None: "dim"}
_MAX_MESSAGES = 4
_MAX_GRID_ROWS = 10
_INDENT = " " * 3


def build_triage_document(triage: Triage) -> dict[str, Any]:
    """Return the document of `triage --json`."""
    return {
        "schema": 1,
        "jobs": triage.job_count,
        "groups": [_build_group_document(group) for group in triage.groups],
        "undecided": list(triage.undecided),
    }


def _build_group_document(group: Group) -> dict[str, Any]:
    log = group.log_to_get
    return {
        "kind": group.kind,
        "summary": group.summary,
        "jobs": [failure.name for failure in group.failures],
        "axes": {sanitize(axis): list(map(sanitize, values)) for axis, values in group.axes.values.items()},
        "follows": group.follows,
        "replay": sanitize(group.command) if group.command else None,
        "no_replay": group.replay.obstacle if group.replay else None,
        "separates": group.axes.excluded_cell_count > 0,
        "cells": list(dict.fromkeys(failure.cell.id for failure in group.failures if failure.cell)),
        "classes": dict(group.classes),
        "messages": dict(group.messages),
        "log": {"job": log.name, "url": log.job.url} if log else None,
        "rule": group.rule,
    }


def print_triage(triage: Triage, console: Console, *, verbose: bool = False) -> None:
    """Print a few lines for each group. With `verbose`, add its rule, its messages and its jobs."""
    console.print(Text(triage_wording.format_headline(triage), "bold"))
    for note in triage_wording.list_notes(triage):
        console.print(Text(note))
    if triage.groups and any(cell.outcome == "success" for cell in triage.cells):
        _print_grid(build_grid(triage.cells), console, verbose)
    needs_gap = True
    for number, group in enumerate(triage.groups, 1):
        if needs_gap:
            console.print()
        _print_group(number, group, console, verbose)
        needs_gap = verbose or group.replay is not None


def _print_grid(grid: Grid, console: Console, verbose: bool) -> None:
    """Print CI's outcomes as a grid, if it fits the terminal and is small or `verbose` is set."""
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in (grid.row_axis, *grid.columns):
        table.add_column(Text(heading), no_wrap=True)
    for row in grid.rows:
        entries = [
            Text(" ").join(map(_format_ci_outcome, grid.get_cells(row, column))) for column in grid.columns
        ]
        table.add_row(Text(row), *entries)

    width = console.measure(table, options=console.options.update_width(10_000)).maximum
    is_small = grid.is_matrix and len(grid.rows) <= _MAX_GRID_ROWS
    if width <= console.width and (is_small or verbose):
        console.print(table)


def _format_ci_outcome(cell: Cell) -> Text:
    return Text(wording.CI_OUTCOMES[cell.outcome], _OUTCOME_STYLES[cell.outcome])


def _print_group(number: int, group: Group, console: Console, verbose: bool) -> None:
    console.print(_format_heading(number, group))
    for detail in _iter_details(group, verbose):
        for line in detail.wrap(console, max(console.width - len(_INDENT), 20)):
            line.rstrip()
            console.print(_INDENT, line, sep="", soft_wrap=True)
    # URLs and commands are never wrapped, so that they can be pasted.
    if group.log_to_get and group.log_to_get.job.url:
        console.print(Text(_INDENT + to_one_line(group.log_to_get.job.url, 500)), soft_wrap=True)
    if group.command:
        console.print(Text(_INDENT + sanitize(group.command), "cyan"), soft_wrap=True)


def _format_heading(number: int, group: Group) -> Text:
    kind = (str(group.kind), _KIND_STYLES[group.kind])
    heading = Text.assemble(f"{number}. ", kind, f": {triage_wording.format_group_size(group)}")
    if classes := triage_wording.format_classifications(group):
        heading.append(f" ({classes})", "magenta")
    return heading


def _iter_details(group: Group, verbose: bool) -> Iterator[Text]:
    """Yield the paragraphs below a group's heading."""
    if group.kind == GroupKind.GATE and not verbose:
        yield _create_truncated_text(f"{group.summary}: {_format_job_names(group)}")
        return
    style = "bold" if group.replay else ""
    if verbose:
        yield Text(to_one_line(group.summary, 1000), style)
        yield from _iter_full_evidence(group)
    else:
        yield Text(to_one_line(group.summary, 240), style)
        yield from _iter_brief_evidence(group)
    for sentence in (
        triage_wording.describe_axes(group),
        triage_wording.format_replay_caveat(group),
        triage_wording.format_opaque_advice(group),
    ):
        if sentence:
            yield Text(sentence)
    if group.log_to_get and not group.log_to_get.job.url:
        yield Text(group.log_to_get.name)


def _iter_full_evidence(group: Group) -> Iterator[Text]:
    yield Text(group.rule, "dim")
    for message, count in group.messages.items():
        yield Text(f"{count:>3} x {message}")
    for failure in group.failures:
        line = f"- {failure.name}"
        if failure.job.classification:
            line += f" ({triage_wording.format_classification(failure.job.classification)})"
        yield Text(line)


def _iter_brief_evidence(group: Group) -> Iterator[Text]:
    if group.kind == GroupKind.CAUSE and len(group.messages) > 1:
        for message, count in list(group.messages.items())[:_MAX_MESSAGES]:
            yield _create_truncated_text(f"{count:>2} x {message}", "dim")
    elif group.replay and len(group.failures) <= 2:
        yield _create_truncated_text(f"In {_format_job_names(group)}", "dim")


def _format_job_names(group: Group) -> str:
    return wording.format_name_list([failure.name for failure in group.failures])


def _create_truncated_text(text: str, style: str = "") -> Text:
    return Text(text, style, no_wrap=True, overflow="ellipsis")
