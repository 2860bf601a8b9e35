"""Writes results, a triage or an explanation as one HTML page, which loads nothing and runs no script."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pytest_cireplay.conventions.jobnames import get_display_names
from pytest_cireplay.model.result import Result
from pytest_cireplay.model.triage import Triage
from pytest_cireplay.model.why import Explanation
from pytest_cireplay.report import triage_wording, why, wording
from pytest_cireplay.report.differences import could_matter, sort_differences
from pytest_cireplay.report.failures import group_shared_failures
from pytest_cireplay.report.grid import build_grid
from pytest_cireplay.text import format_count, sanitize


def render_results(results: Sequence[Result]) -> str:
    """Return the page of a replay."""
    return _render_template(
        "results.html",
        results=results,
        names=get_display_names([result.cell for result in results]),
        sort_differences=sort_differences,
        could_matter=could_matter,
        first_failing_cells={failure.cells[0] for failure in group_shared_failures(results)},
        grid=build_grid([result.cell for result in results]),
        results_by_id={result.cell.id: result for result in results},
    )


def render_triage(triage: Triage) -> str:
    """Return the page of a triage."""
    # A cell links to the first group that contains one of its jobs: its cause, not a consequence.
    group_numbers: dict[str, int] = {}
    for number, group in enumerate(triage.groups, 1):
        for failure in group.failures:
            if failure.cell:
                group_numbers.setdefault(failure.cell.id, number)
    return _render_template(
        "triage.html", triage=triage, grid=build_grid(triage.cells), group_numbers=group_numbers
    )


def render_explanation(explanation: Explanation) -> str:
    """Return the page of `cireplay why`, with each cause's experiments as a grid."""
    return _render_template("why.html", explanation=explanation, why=why)


def _render_template(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("pytest_cireplay.report"),
        autoescape=True,
        finalize=_finalize_value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(wording=wording, triage_wording=triage_wording, format_count=format_count)
    return environment.get_template(template).render(values)


def _finalize_value(value: object) -> object:
    """Return what a template shows for a value: nothing for None, and no control characters."""
    if value is None:
        return ""
    if isinstance(value, str) and not isinstance(value, Markup):
        return sanitize(value)
    return value
