"""`cireplay diff`: compare two jobs, or a job and a replay."""

import argparse
from pathlib import Path

from pytest_cireplay.cli import common
from pytest_cireplay.config.options import AUTO
from pytest_cireplay.conventions.jobnames import get_display_names
from pytest_cireplay.diagnose.diff import Side, compare_sides
from pytest_cireplay.errors import SourceError, UsageError
from pytest_cireplay.model.ci import Cell, Run
from pytest_cireplay.plan.select import select_cells
from pytest_cireplay.replay.lookup import (
    find_last_green_url,
    needs_lookup,
    resolve_sources,
    select_one_cell_per_cause,
)
from pytest_cireplay.replay.sides import select_one_cell, select_pair
from pytest_cireplay.report.diff import build_diff_document, format_diff
from pytest_cireplay.sources.github import is_url
from pytest_cireplay.sources.report import read_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of `cireplay diff`."""
    old = "a log, a run or a replay's JSON report; usually the green one (default: this branch's red run)"
    parser.add_argument("old", metavar="A", nargs="?", default=AUTO, help=old)
    new = "the same; without it, two cells of A, or a red job on GitHub and its last green run"
    parser.add_argument("new", metavar="B", nargs="?", help=new)
    parser.add_argument(
        "--cell",
        action="append",
        default=[],
        metavar="SEL",
        help="a job's name, an id, a glob or key=value,...: once for both sides, or twice for each in turn",
    )
    common.add_event(parser)
    common.add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    """Print what differs between the two sides."""
    if args.old == args.new == "-":
        raise UsageError("standard input can be read only once. For two cells of it, name `-` once.")
    sides = _read_sides(args.old, args.event)
    is_one_job = is_url(args.old) and len(sides) == 1
    if args.new is None and len(args.cell) < 2 and (is_one_job or needs_lookup(args.old)):
        new: Side = _select_failed_cell(list(map(_get_cell, sides)), args.cell, args.old)
        old_source, new_source = _find_last_green_run(_get_cell(new)), args.old
        [old] = _read_sides(old_source, args.event)
    else:
        old_source, new_source = args.old, args.new or args.old
        old, new = _select_named_pair(sides, args)

    diff = compare_sides(old, new)
    if args.json:
        common.print_json(build_diff_document(diff))
    else:
        print(
            format_diff(
                diff, _format_title(old_source, _get_cell(old)), _format_title(new_source, _get_cell(new))
            )
        )
    return 0


def _select_named_pair(old_sides: list[Side], args: argparse.Namespace) -> tuple[Side, Side]:
    """Return a side from each of the two sources, or two sides of the only one."""
    new_sides = _read_sides(args.new, args.event) if args.new else old_sides
    old_cells, new_cells = list(map(_get_cell, old_sides)), list(map(_get_cell, new_sides))
    sources = (args.old, args.new or args.old)
    old, new = select_pair(old_cells, new_cells, args.cell, sources, one_run=args.new is None)
    return old_sides[old_cells.index(old)], new_sides[new_cells.index(new)]


def _select_failed_cell(cells: list[Cell], selectors: list[str], source: str) -> Cell:
    """Return the cell to compare. Of several cells that fail for one cause, any will do."""
    if selectors or len(cells) == 1:
        return select_one_cell(cells, selectors, source)
    run = Run(cells=tuple(cells), jobs=tuple(cell.ci for cell in cells if cell.ci))
    return select_one_cell(select_one_cell_per_cause(run, select_cells(cells, (), failed=True)), (), source)


def _find_last_green_run(cell: Cell) -> str:
    """Return the URL of the last job on GitHub in which this cell passed."""
    green_url = find_last_green_url(cell.ci) if cell.ci else None
    if green_url is None:
        raise SourceError(
            f"no recent run has {get_display_names([cell])[cell.id]} passing, "
            "on its branch or the default one. "
            "Name a green log or URL first, and then the red one."
        )
    return green_url


def _format_title(source: str, cell: Cell) -> str:
    if needs_lookup(source) and cell.ci and cell.ci.url:
        return f"{cell.ci.url} ({cell.id})"
    return f"{source} ({cell.id})"


def _read_sides(source: str, event: str) -> list[Side]:
    """Return the results in a replay's report, or else the cells of any other source."""
    report = read_report(source)
    if report is not None:
        return list(report)
    found = resolve_sources([source], Path.cwd())
    return list(common.read_sources(found.names, found.event or event).cells)


def _get_cell(side: Side) -> Cell:
    return side if isinstance(side, Cell) else side.cell
