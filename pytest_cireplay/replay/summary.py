"""Finishes a replay in the same way for every front end: the reports, the summary and the exit code."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_cireplay.errors import CIReplayError
from pytest_cireplay.model.result import Outcome, Result
from pytest_cireplay.plan.select import has_failed
from pytest_cireplay.replay.request import Request
from pytest_cireplay.report import terminal
from pytest_cireplay.report.advice import Invocation, suggest_next_commands
from pytest_cireplay.report.lines import Line, View
from pytest_cireplay.report.results import write_report
from pytest_cireplay.text import format_count, to_one_line

NOTHING_RAN = 5  # pytest's exit code for "no tests collected"

_DAY_SECONDS = 86400


def compute_exit_code(results: Sequence[Result]) -> int:
    """Return pytest's exit code for these results."""
    if any(result.failed for result in results):
        return 1
    if any(result.outcome == Outcome.PASSED for result in results):
        return 0
    return NOTHING_RAN


def write_reports(request: Request, results: Sequence[Result]) -> tuple[list[str], bool]:
    """Write each report that was asked for. Return a note on each, and whether all were written."""
    notes, all_written = [], True
    for name in request.settings.report:
        try:
            write_report(Path(name), results)
            notes.append(f"Wrote {name}")
        except CIReplayError as error:
            notes.append(f"error: {error}")
            all_written = False
    return notes, all_written


def format_summary(
    request: Request,
    results: Sequence[Result],
    view: View,
    *,
    invocation: Invocation | None,
    notes: Sequence[str] = (),
) -> Iterator[Line]:
    """Yield the lines of the failures, then of what may explain them, and last of the verdict.

    With `invocation`, the commands to run next follow. `notes` come from the front end.
    """
    yield from terminal.iter_failure_lines(results, view)
    yield view.format_heading("CI replay", "=")
    remarks = list(terminal.iter_difference_lines(results, view))
    for note in (*_list_notes(request, results, view), *notes):
        remarks += view.wrap_paragraph(to_one_line(note, 1000))
    final_lines = list(terminal.iter_verdict_lines(results, view))
    if invocation and results:
        others_failed = sum(map(has_failed, request.run.cells)) - len(results)
        commands = suggest_next_commands(results, invocation, view.names, others_failed=max(others_failed, 0))
        final_lines += terminal.iter_command_lines(commands, view)
    outcomes = list(terminal.iter_outcome_lines(results, view))
    sections = [section for section in (remarks, outcomes, final_lines) if section]
    for number, section in enumerate(sections):
        if number > 0:
            yield []
        yield from section


def _list_notes(request: Request, results: Sequence[Result], view: View) -> Iterator[str]:
    """Yield notes on the age of the packages, on where the cells ran, and on an empty selection."""
    ages = [result.environment_age for result in results if result.environment_age is not None]
    # A recent environment would be mentioned after every edit, and is of no interest.
    if ages and (view.verbose or max(ages) > _DAY_SECONDS):
        age = _format_age(max(ages))
        yield f"Cached environments, up to {age} old, were reused: --ci-refresh renews them."
    if hold_times := [result.packages_as_of for result in results if result.packages_as_of]:
        yield f"With packages as of {min(hold_times):%Y-%m-%d %H:%M} UTC: --ci-refresh gets newer releases."
    ids_by_location: dict[str, list[str]] = {}
    for result in results:
        if location := _format_location(result):
            ids_by_location.setdefault(location, []).append(result.cell.id)
    for location, ids in sorted(ids_by_location.items()):
        yield f"On {location}: {view.format_cell_names(ids)}"
    if not request.run.cells:
        yield "The source has no cells."
    elif not request.cells:
        yield "No selected cell is known to have failed in CI: leave out --ci-failed."
    elif keyword := _find_cell_keyword(request, results):
        yield f"-k selects tests in the cells, and matched none. To select cells: --ci-cell '*{keyword}*'"


def _format_location(result: Result) -> str:
    """Return the result's worker and GPU, if it had any."""
    parts = []
    if result.worker:
        parts.append(result.worker)
    if result.gpu:
        parts.append(f"GPU {result.gpu}")
    return ", ".join(parts)


def _find_cell_keyword(request: Request, results: Sequence[Result]) -> str | None:
    """Return the value of `-k` if it matched no test and is part of a cell's id."""
    args = request.settings.selection.args
    if "-k" not in args[:-1] or any("::" in test.id for result in results for test in result.tests):
        return None
    keyword = args[args.index("-k") + 1]
    return keyword if any(keyword.lower() in result.cell.id.lower() for result in results) else None


def _format_age(seconds: float) -> str:
    for unit, length in (("day", _DAY_SECONDS), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return format_count(int(seconds // length), unit)
    return format_count(int(seconds), "second")
