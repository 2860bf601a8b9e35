"""Writes results and triage as GitHub's Markdown, for a pull request's comment or a step summary."""

from collections.abc import Callable, Iterator, Sequence

from pytest_cireplay.conventions.jobnames import get_display_names
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.result import InnerTest, Result
from pytest_cireplay.model.triage import Group, GroupKind, Triage
from pytest_cireplay.report import markup, triage_wording, wording
from pytest_cireplay.report.differences import sort_differences
from pytest_cireplay.report.grid import build_grid
from pytest_cireplay.report.markup import (
    format_bullet_list,
    format_code_block,
    format_collapsible,
    format_inline_code,
    format_link,
)
from pytest_cireplay.text import format_count

_MAX_DETAILED_TESTS = 5
_EMOJI = {
    "passed": "\N{WHITE HEAVY CHECK MARK}",
    "failed": "\N{CROSS MARK}",
    "error": "\N{COLLISION SYMBOL}",
    "skipped": "\N{HEAVY MINUS SIGN}",
    "cancelled": "\N{NO ENTRY SIGN}",
    "unknown": "\N{WHITE QUESTION MARK ORNAMENT}",
}


def render_results(results: Sequence[Result]) -> str:
    """Return a replay as a comment: a grid of the cells, and a section for each."""
    cells = [result.cell for result in results]
    results_by_id = {result.cell.id: result for result in results}
    grid = _render_grid(cells, lambda cell: _format_grid_entry(results_by_id[cell.id]))
    names = get_display_names(cells)
    sections = []
    for result in wording.sort_by_urgency(results):
        sections.append("\n\n".join(_iter_result_blocks(result, names[result.cell.id])))
    return markup.format_comment(
        ["## CI replay", wording.format_results_headline(results), grid], sections, "cell"
    )


def render_triage(triage: Triage) -> str:
    """Return a triage as a comment, with a section for each group."""
    head = ["## CI triage", triage_wording.format_headline(triage), *triage_wording.list_notes(triage)]
    if any(cell.outcome == "success" for cell in triage.cells):
        head.append(_render_grid(triage.cells, _format_ci_outcome))
    sections = [
        "\n\n".join(_iter_group_blocks(number, group)) for number, group in enumerate(triage.groups, 1)
    ]
    return markup.format_comment(head, sections, "group")


def _render_grid(cells: Sequence[Cell], describe: Callable[[Cell], str]) -> str:
    if not cells:
        return ""
    grid = build_grid(cells)
    rows = []
    for row in grid.rows:
        entries = ["<br>".join(map(describe, grid.get_cells(row, column))) for column in grid.columns]
        rows.append([format_inline_code(row), *entries])
    table = markup.format_table([format_inline_code(label) for label in (grid.row_axis, *grid.columns)], rows)
    if len(table) >= markup.MAX_COMMENT_LENGTH // 2:
        return "The grid is too large for a comment."
    return table


def _format_grid_entry(result: Result) -> str:
    if result.cell.outcome is None:
        return _format_outcome(result.outcome)
    entry = f"CI {_format_ci_outcome(result.cell)}<br>here {_format_outcome(result.outcome)}"
    if result.verdict:
        entry += f"<br>**{result.verdict}**"
    return entry


def _iter_result_blocks(result: Result, name: str) -> Iterator[str]:
    heading = f"### {format_inline_code(name)}: {_format_outcome(result.outcome)}"
    if result.verdict:
        yield f"{heading}, {result.verdict}"
        yield wording.VERDICTS[result.verdict]
    else:
        yield heading
    facts = {
        "Proof": result.proof,
        "Ran": wording.format_result_facts(result),
        "Reason": result.reason,
        "Failed step": result.failed_step,
        "CI's cause": wording.get_ci_cause(result.cell),
    }
    yield "\n".join(f"- {label}: {format_inline_code(text)}" for label, text in facts.items() if text)
    yield from _iter_failed_test_blocks(result.failed_tests)
    if result.output:
        yield format_collapsible("Output", format_code_block(result.output))
    if result.cell.ci and result.cell.ci.traceback:
        yield format_collapsible("CI's traceback", format_code_block(result.cell.ci.traceback))
    if result.differences:
        yield format_collapsible(
            f"{format_count(len(result.differences), 'difference')} from CI",
            _render_differences_table(result),
        )


def _iter_failed_test_blocks(tests: Sequence[InnerTest]) -> Iterator[str]:
    for test in tests[:_MAX_DETAILED_TESTS]:
        note = "" if test.counts_for_verdict else " (CI did not run it)"
        yield f"{_format_outcome(test.outcome)}: {format_inline_code(test.id)}{note}"
        if test.message:
            yield format_inline_code(test.message)
        if test.traceback:
            yield format_collapsible("Traceback", format_code_block(test.traceback))
    if others := tests[_MAX_DETAILED_TESTS:]:
        yield format_collapsible(
            f"{len(others)} more", format_bullet_list([format_inline_code(test.id) for test in others])
        )


def _render_differences_table(result: Result) -> str:
    rows = []
    for difference in sort_differences(result)[: markup.MAX_ROWS]:
        texts = (difference.name, difference.ci, difference.local, difference.why)
        rows.append([difference.aspect, *(format_inline_code(text or "", 200) for text in texts)])
    table = markup.format_table(["Aspect", "Name", "CI", "Here", "Why"], rows)
    return table + markup.format_omitted_rows(len(result.differences))


def _iter_group_blocks(number: int, group: Group) -> Iterator[str]:
    yield f"### {number}. {group.kind.capitalize()}: {triage_wording.format_group_size(group)}"
    if group.kind in (GroupKind.CAUSE, GroupKind.OPAQUE):
        # This summary is untrusted job output. Other kinds have fixed summaries.
        yield format_inline_code(group.summary)
    else:
        yield f"{group.summary}."
    if group.kind == GroupKind.CAUSE and len(group.messages) > 1:
        yield format_bullet_list(
            [f"{count} x {format_inline_code(message)}" for message, count in group.messages.items()]
        )
    if classes := triage_wording.format_classifications(group):
        yield f"Dr. CI: {format_inline_code(classes)}"
    if axes := triage_wording.describe_axes(group):
        yield format_inline_code(axes)
    yield from _iter_next_step_blocks(group)
    yield format_collapsible(
        format_count(len(group.failures), "job"), f"{group.rule}\n\n{_render_job_list(group)}"
    )


def _iter_next_step_blocks(group: Group) -> Iterator[str]:
    if advice := triage_wording.format_opaque_advice(group):
        if group.log_to_get:
            advice += f" {format_link(group.log_to_get.name, group.log_to_get.job.url)}."
        yield advice
    if caveat := triage_wording.format_replay_caveat(group):
        yield caveat
    if group.command:
        yield format_code_block(group.command, "sh", clip=False)


def _render_job_list(group: Group) -> str:
    shows_classes = bool(triage_wording.format_classifications(group))
    items = []
    for failure in group.failures:
        item = format_link(failure.name, failure.job.url)
        if shows_classes and failure.job.classification:
            item += f" {format_inline_code(triage_wording.format_classification(failure.job.classification))}"
        items.append(item)
    return format_bullet_list(items)


def _format_ci_outcome(cell: Cell) -> str:
    return _format_outcome(wording.CI_OUTCOMES[cell.outcome])


def _format_outcome(outcome: str) -> str:
    return f"{_EMOJI[outcome]} {outcome}"
