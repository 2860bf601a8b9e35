"""Formats a replay's results for the terminal: failures, Differences, outcomes, verdicts and next steps."""

from collections.abc import Iterable, Iterator, Sequence

from pytest_cireplay.conventions.differences import format_difference
from pytest_cireplay.model.plan import Difference
from pytest_cireplay.model.result import Outcome, Result, Verdict
from pytest_cireplay.report.advice import Suggestion
from pytest_cireplay.report.differences import could_matter, sort_differences
from pytest_cireplay.report.failures import SharedFailure, group_shared_failures, iter_failures
from pytest_cireplay.report.grid import build_grid
from pytest_cireplay.report.lines import Line, View, align_columns, get_line_length
from pytest_cireplay.report.wording import VERDICTS, format_name_list, format_not_in_ci_note, get_ci_cause
from pytest_cireplay.text import format_count, sanitize, to_one_line

OUTCOME_COLOURS = {
    Outcome.PASSED: "green",
    Outcome.FAILED: "red",
    Outcome.ERROR: "red",
    Outcome.SKIPPED: "yellow",
}
_VERDICT_COLOURS = {Verdict.CONFIRMED: "green", Verdict.REPRODUCED: "red", Verdict.NEW_FAILURE: "red"}
_MAX_CELLS_IN_LIST = 6
# These limits apply without -v.
_MAX_TRACEBACKS = 10
_MAX_FAILURES = 40
_MAX_DIFFERENCES = 8


def iter_test_lines(result: Result) -> Iterator[Line]:
    """Yield a line for each test of a cell."""
    for test in result.tests:
        yield [
            (f"    {to_one_line(test.id, 300)} ", ""),
            (test.outcome.upper(), OUTCOME_COLOURS[test.outcome]),
            (format_not_in_ci_note(test.counts_for_verdict), ""),
        ]


def iter_failure_lines(results: Sequence[Result], view: View) -> Iterator[Line]:
    """Yield each failure once, with the tests and cells that have it."""
    failures = group_shared_failures(results)
    visible = failures if view.verbose else failures[:_MAX_FAILURES]
    for number, failure in enumerate(visible):
        if view.tracebacks and (view.verbose or number < _MAX_TRACEBACKS):
            yield from _iter_traceback_lines(failure, len(results), view)
        else:
            yield [
                ("FAILED ", "red"),
                (f"{format_name_list(failure.titles, 1, 300)} - {failure.message}", ""),
            ]
    if omitted_count := len(failures) - len(visible):
        yield [(f"{format_count(omitted_count, 'more failure')}: -v shows them.", "")]


def _iter_traceback_lines(failure: SharedFailure, cell_count: int, view: View) -> Iterator[Line]:
    first, *others = failure.titles
    yield view.format_heading(to_one_line(first, 300) + format_not_in_ci_note(failure.in_ci), "_", "red")
    if cell_count > 1:
        yield from view.wrap_paragraph(f"In {view.format_cell_names(failure.cells, cell_count)}", "bold")
    if others:
        max_count = len(others) if view.verbose else 3
        yield from view.wrap_paragraph(f"Also {format_name_list(others, max_count, 300)}")
    for line in failure.text.strip("\n").split("\n"):
        yield [(line, "red" if line.startswith("E ") else "")]
    yield []


def iter_difference_lines(results: Sequence[Result], view: View) -> Iterator[Line]:
    """Yield the Differences that could matter, under the cells that share them, and count the rest."""
    executed = _omit_skipped(results)
    cells_by_difference = _group_cell_ids(
        (difference, result) for result in executed for difference in _select_differences(result, view)
    )
    differences_by_cells: dict[tuple[str, ...], list[Difference]] = {}
    for difference, ids in cells_by_difference.items():
        differences_by_cells.setdefault(tuple(ids), []).append(difference)
    for cells, differences in differences_by_cells.items():
        yield from view.wrap_paragraph(
            f"Differences from CI in {view.format_cell_names(cells, len(executed))}:", "bold"
        )
        for difference in differences:
            yield from view.wrap_paragraph(format_difference(difference), indent="  ")

    hidden = {
        difference for result in executed for difference in result.differences
    } - cells_by_difference.keys()
    if hidden:
        noun = "more difference" if cells_by_difference else "small difference"
        yield [(f"-v shows {format_count(len(hidden), noun)} from CI.", "")]


def _select_differences(result: Result, view: View) -> list[Difference]:
    differences = sort_differences(result)
    if view.verbose:
        return differences
    return [difference for difference in differences if could_matter(difference, result)][:_MAX_DIFFERENCES]


def iter_outcome_lines(results: Sequence[Result], view: View) -> Iterator[Line]:
    """Yield why cells were skipped, and then each cell's outcome: as a grid if that fits, else as a list."""
    skipped = [(result.reason or "", result) for result in results if result.outcome == Outcome.SKIPPED]
    for reason, ids in _group_cell_ids(skipped).items():
        yield from view.wrap_paragraph(f"skipped {view.format_cell_names(ids, len(results))}:", "yellow")
        yield from view.wrap_paragraph(reason, indent="  ")
    if skipped:
        yield []
    yield from _format_outcome_grid(results, view) or _iter_outcome_list(results, view)


def _format_outcome_grid(results: Sequence[Result], view: View) -> list[Line]:
    """Return the outcomes as a grid, or no lines where a list is better."""
    # A short list of cells is easier to read than a grid. A grid also has no room for a caveat.
    if len(results) <= _MAX_CELLS_IN_LIST or any(result.caveats for result in results):
        return []
    grid = build_grid([result.cell for result in results])
    if len(grid.columns) == 1:
        return []

    results_by_id = {result.cell.id: result for result in results}
    table: list[list[Line]] = [[[(label, "bold")] for label in (grid.row_axis, *grid.columns)]]
    for row in grid.rows:
        entries: list[Line] = [[(row, "")]]
        for column in grid.columns:
            entry: Line = []
            for cell in grid.get_cells(row, column):
                entry += _format_outcome(results_by_id[cell.id])
            entries.append(entry or [("-", "")])
        table.append(entries)
    lines = align_columns(table)
    return lines if max(map(get_line_length, lines)) < view.width else []


def _iter_outcome_list(results: Sequence[Result], view: View) -> Iterator[Line]:
    table = []
    for result in results:
        name: Line = [(view.names[result.cell.id], "")]
        table.append([name, _format_outcome(result), []])  # The empty column puts a gap before the detail.
    for row, result in zip(align_columns(table), results, strict=True):
        detail = _format_outcome_detail(result)
        if not view.wraps or get_line_length(row) + len(detail) < view.width:
            yield [*row, (detail, "")]
        else:
            yield row
            yield from view.wrap_paragraph(detail, indent="  ")


def _format_outcome(result: Result) -> Line:
    verdict = ""
    if result.verdict and result.outcome != Outcome.SKIPPED:
        verdict = f" ({result.verdict})"
    return [(result.outcome, OUTCOME_COLOURS[result.outcome]), (verdict, "")]


def _format_outcome_detail(result: Result) -> str:
    """Return a cell's test counts, or its failed step. Any other reason is printed earlier in the summary."""
    if result.outcome == Outcome.SKIPPED and not result.tests:
        return ""
    if result.outcome != Outcome.ERROR and not result.failure_kind:
        return to_one_line(result.reason or "", 300)
    if result.failed_step:
        return f"in `{to_one_line(result.failed_step.removeprefix('Run '), 60)}`"
    return ""


def iter_verdict_lines(results: Sequence[Result], view: View) -> Iterator[Line]:
    """Yield the verdicts, with the location in the user's files at which each cell fails."""
    executed = _omit_skipped(results)
    # A confirmed pass is mentioned only if every cell is confirmed.
    notable = [result for result in executed if result.verdict != Verdict.CONFIRMED] or executed
    for (sentence, colour), ids in _group_cell_ids(
        (_format_verdict(result), result) for result in notable
    ).items():
        if not sentence:
            continue
        yield from view.wrap_paragraph(sentence, colour)
        if len(ids) < len(executed):
            yield from view.wrap_paragraph(f"In {view.format_cell_names(ids)}", indent="  ")


def _format_verdict(result: Result) -> tuple[str, str]:
    """Return the summary sentence for `result`, which may be empty, and its colour."""
    if result.proof:
        return result.proof, "green" if result.fixed else "yellow"
    locations = dict.fromkeys(failure.location for failure in iter_failures(result) if failure.location)
    location_text = format_name_list(list(locations), 2, 300)
    if result.verdict is None:
        return f"It fails at {location_text}" if locations else "", "red"

    sentence = f"{result.verdict}: {VERDICTS[result.verdict]}"
    if locations and result.verdict != Verdict.INCONCLUSIVE:
        sentence = f"{sentence.removesuffix('.')}, at {location_text}"
    cause = get_ci_cause(result.cell)
    if cause and result.verdict in (Verdict.DIFFERENT, Verdict.INCONCLUSIVE):
        sentence = f"{sentence.removesuffix('.')}. CI's cause: {cause}"
    return sentence, _VERDICT_COLOURS.get(result.verdict, "yellow")


def iter_command_lines(suggestions: Sequence[Suggestion], view: View) -> Iterator[Line]:
    """Yield the suggested commands. They are never wrapped, so that they can be pasted."""
    width = max((len(command) for command, _ in suggestions), default=0)
    fit_on_one_line = all(len(f"Next:   # {purpose}") + width < view.width for _, purpose in suggestions)
    for number, (command, purpose) in enumerate(suggestions):
        if fit_on_one_line:
            label = "  or: " if number else "Next: "
            yield [(label, "bold"), (sanitize(command).ljust(width), "cyan"), (f"  # {purpose}", "")]
        else:
            label = "Or" if number else "Next"
            yield [(f"{label}, to {purpose}:", "bold")]
            yield [(f"  {sanitize(command)}", "cyan")]


def _omit_skipped(results: Sequence[Result]) -> list[Result]:
    return [result for result in results if result.outcome != Outcome.SKIPPED]


def _group_cell_ids[K](pairs: Iterable[tuple[K, Result]]) -> dict[K, list[str]]:
    """Return the ids of the cells that have each key."""
    groups: dict[K, list[str]] = {}
    for key, result in pairs:
        groups.setdefault(key, []).append(result.cell.id)
    return groups
