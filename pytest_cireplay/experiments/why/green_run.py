"""Finds when a failed cell last passed: from `--good`, or else from GitHub."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from pytest_cireplay.dates import parse_date
from pytest_cireplay.errors import SourceError, UsageError
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.project import Project
from pytest_cireplay.model.why import GreenRun
from pytest_cireplay.project import find_local_commit, query_git
from pytest_cireplay.replay.lookup import find_last_green_url
from pytest_cireplay.replay.planning import plan_cells
from pytest_cireplay.replay.request import Request
from pytest_cireplay.replay.sides import select_pair
from pytest_cireplay.sources import read


def create_green_run_finder(
    good: str | None, cell: Cell, request: Request, report_progress: Callable[[str], None]
) -> Callable[[], GreenRun | None]:
    """Return a function that finds the last passing run of `cell`.

    Raises UsageError for an invalid `good`.
    """
    if good is None:
        return cache(lambda: _fetch_from_github(cell, request, report_progress))
    if Path(good).exists() or "://" in good:
        green = _read_from_log(good, cell, request)
    else:
        green = _read_from_commit(good, request.project) or _read_from_date(good, cell)
    return lambda: green


def _fetch_from_github(
    failed_cell: Cell, request: Request, report_progress: Callable[[str], None]
) -> GreenRun | None:
    if failed_cell.ci is None:
        return None
    try:
        source = find_last_green_url(failed_cell.ci)
        if source:
            return _read_from_log(source, failed_cell, request)
    except (SourceError, UsageError) as error:
        report_progress(f"warning: {error} The search continues without a green run.")
    return None


def _read_from_log(source: str, failed_cell: Cell, request: Request) -> GreenRun:
    cells = read([source], event=request.settings.event).cells
    cell, _ = select_pair(cells, [failed_cell], (), (source, failed_cell.id))
    if cell.outcome == "failure" or cell.ci is None or cell.ci.evidence != "log":
        raise UsageError(f"{source} is not the log of a passing job. Pass one, or a date or a commit.")
    settings = replace(request.settings, checkout=False, set=())
    [plan] = plan_cells(replace(request, settings=settings, cells=(cell,)))
    commit = find_local_commit(cell.ci, request.project)
    return GreenRun(commit=commit, date=cell.ci.started, pins=plan.pins, python=cell.python)


def _read_from_commit(name: str, project: Project) -> GreenRun | None:
    if not project.git:
        return None
    options = ("-1", "--no-show-signature", "--format=%H %ct", "--end-of-options")
    output = query_git(project.root, "log", *options, f"{name}^{{commit}}", "--")
    if not output:
        return None
    commit, seconds = output.split()
    return GreenRun(commit=commit, date=datetime.fromtimestamp(int(seconds), UTC))


def _read_from_date(text: str, failed_cell: Cell) -> GreenRun:
    try:
        date = parse_date(text)
    except ValueError:
        raise UsageError(
            f"{text!r} is not a file, a commit of this repository, or a date such as 2025-07-02. "
            "Pass the log, commit or date of a passing job."
        ) from None
    started = failed_cell.ci.started if failed_cell.ci else None
    if date > (started or datetime.now(UTC)):
        raise UsageError(f"{text} is after the red job ran. Pass a date on which it still passed.")
    return GreenRun(date=date)
