"""The sentences that all replay reports share. All are plain, printable text."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.result import Outcome, Result, Verdict
from pytest_cireplay.text import format_count, to_one_line

CI_OUTCOMES = {"success": "passed", "failure": "failed", "cancelled": "cancelled", None: "unknown"}
VERDICTS = {
    Verdict.REPRODUCED: "It fails here as it did in CI.",
    Verdict.DIFFERENT: "It fails here, but in another way than in CI.",
    Verdict.NOT_REPRODUCED: "It failed in CI and passes here.",
    Verdict.CONFIRMED: "It passes here, as it did in CI.",
    Verdict.NEW_FAILURE: "It passed in CI and fails here.",
    Verdict.INCONCLUSIVE: "This run is too unlike CI's to tell: see its reason and its Differences.",
}
_MAX_TRACEBACKS = 30


def format_name_list(names: Sequence[str], max_count: int = 3, width: int = 100) -> str:
    """Return the first `max_count` of `names`, each truncated to `width`, and the count of the rest."""
    text = ", ".join(to_one_line(name, width) for name in names[:max_count])
    if len(names) > max_count:
        text += f" and {len(names) - max_count} more"
    return text


def format_not_in_ci_note(in_ci: bool) -> str:
    """Return the remark that follows the id of a test which CI did not run, or else an empty string."""
    return "" if in_ci else " (CI did not run this)"


def format_results_headline(results: Sequence[Result]) -> str:
    """Return the number of cells with each outcome and verdict, as a sentence."""
    if not results:
        return "No cell was replayed."
    headline = (
        f"{format_count(len(results), 'cell')}: {_format_counts(result.outcome for result in results)}."
    )
    if verdicts := [result.verdict for result in results if result.verdict]:
        headline += f" Against CI: {_format_counts(verdicts)}."
    return headline


def format_result_facts(result: Result) -> str:
    """Return a phrase such as "venv, Python 3.12.4, 8.1 s, tests: 1 failed, 40 passed"."""
    if result.outcome == Outcome.SKIPPED:
        return ""
    facts: list[str] = [result.backend]
    if result.python:
        facts.append(f"Python {to_one_line(result.python)}")
    facts.append(f"{result.seconds:.1f} s")
    if result.tests:
        facts.append(f"tests: {_format_counts(test.outcome for test in result.tests)}")
    return ", ".join(facts)


def format_failure(result: Result) -> str:
    """Return the full description of a failed cell, as for JUnit. Its first line is the summary."""
    parts = [result.reason or str(result.outcome)]
    for number, test in enumerate(result.failed_tests):
        title = f" {to_one_line(test.id, 300)}{format_not_in_ci_note(test.counts_for_verdict)} "
        if test.traceback and number < _MAX_TRACEBACKS:
            text = test.traceback
        else:
            text = to_one_line(test.message or "", 300)
        parts.append(f"{title:-^79}\n{text}")
    if result.output and all(test.traceback != result.output for test in result.failed_tests):
        parts.append(result.output)
    cause = get_ci_cause(result.cell)
    if result.verdict and cause:
        parts.append(f"{result.verdict}: {VERDICTS[result.verdict]}\nCI's cause: {cause}")
    return "\n\n".join(parts)


def get_ci_cause(cell: Cell) -> str:
    """Return the line that states why the cell failed in CI, or an empty string."""
    if cell.ci is None or cell.outcome == "success":
        return ""
    return to_one_line(cell.ci.cause or next(iter(cell.ci.captured_lines), ""), 1000)


def sort_by_urgency(results: Sequence[Result]) -> list[Result]:
    """Return the results with failures first, and cells that did not run last."""
    order = (Outcome.FAILED, Outcome.ERROR, Outcome.PASSED, Outcome.SKIPPED)
    return sorted(results, key=lambda result: (order.index(result.outcome), result.cell.outcome != "failure"))


def is_plain_url(url: str) -> bool:
    """Return whether `url` is safe to link to: HTTP or HTTPS, with no credentials or quotes."""
    return re.fullmatch(r"https?://[\w.:-]+/[\w./?=&#%:+-]*", url, re.ASCII) is not None


def _format_counts(words: Iterable[str]) -> str:
    """Return a phrase such as "1 failed, 40 passed"."""
    return ", ".join(f"{count} {word}" for word, count in sorted(Counter(words).items()))
