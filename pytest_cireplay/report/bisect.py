"""Formats the result of `cireplay bisect` as text and as JSON."""

from collections.abc import Iterator

from pytest_cireplay.conventions.differences import format_difference
from pytest_cireplay.model.bisect import BisectResult, Culprit, Release
from pytest_cireplay.report.wording import format_name_list
from pytest_cireplay.text import format_count, sanitize

_MAX_OUTPUT_LINES = 20


def build_bisection_document(result: BisectResult) -> dict[str, object]:
    """Return the JSON document of `bisect --json`."""
    return {
        "schema": 1,
        "culprits": [_build_culprit_document(culprit) for culprit in result.culprits],
        "runs": result.runs,
        "resumed": result.resumed,
        "cause": result.cause and result.cause.value,
        "message": result.message and sanitize(result.message),
        "failure": result.failure,
        "verified": result.verified,
        "command": result.command and sanitize(result.command),
        "differences": [difference.to_json() for difference in result.differences],
    }


def format_bisection(result: BisectResult) -> str:
    """Return `result` as paragraphs for the terminal."""
    paragraphs = []
    if result.failure:
        paragraphs.append(f"Failure: {result.failure}")
    paragraphs.append(result.message or "")
    failures_differ = len({culprit.failures for culprit in result.culprits}) > 1
    for culprit in result.culprits:
        paragraphs.append("\n".join(_iter_culprit_lines(culprit, with_failures=failures_differ)))
    paragraphs.append("\n".join(_iter_advice_lines(result)))
    paragraphs.append("\n".join(result.output.splitlines()[-_MAX_OUTPUT_LINES:]))
    if result.differences:
        lines = [f"  {format_difference(difference)}" for difference in result.differences]
        paragraphs.append("\n".join(["That side differs from CI, which may be why:", *lines]))
    if result.command:
        paragraphs.append(f"To find the commit:\n  {result.command}")
    if result.cause:
        paragraphs.append(_format_run_count(result))
    return sanitize("\n\n".join(paragraph for paragraph in paragraphs if paragraph))


def _format_run_count(result: BisectResult) -> str:
    runs = format_count(result.runs, "test run")
    if result.resumed:
        return f"{runs}, and {result.resumed} before the interruption."
    return f"{runs}."


def _build_culprit_document(culprit: Culprit) -> dict[str, object]:
    return {
        "package": culprit.package,
        "last_good": culprit.last_good and culprit.last_good.version,
        "first_bad": culprit.first_bad and culprit.first_bad.version,
        "last_good_date": _format_release_date(culprit.last_good),
        "first_bad_date": _format_release_date(culprit.first_bad),
        "untestable": list(culprit.untestable),
        "constraint": culprit.constraint and sanitize(culprit.constraint),
        "together_with": list(culprit.together_with),
        "moves_with": list(culprit.moves_with),
        "required_by": list(culprit.required_by),
        "failures": list(culprit.failures),
    }


def _iter_culprit_lines(culprit: Culprit, *, with_failures: bool) -> Iterator[str]:
    heading = f"Culprit: {culprit.package}"
    if culprit.together_with:
        heading += f", only together with {', '.join(culprit.together_with)}"
    yield heading
    yield _format_row("last good", _format_release(culprit.last_good, "without it: it was added"))
    if culprit.untestable:
        yield _format_row(
            "untestable", f"{', '.join(culprit.untestable)} (any of these may be the first bad one)"
        )
    yield _format_row("first bad", _format_release(culprit.first_bad, "without it: it was dropped"))
    if culprit.required_by:
        yield _format_row(
            "required by" if culprit.first_bad else "came with", format_name_list(culprit.required_by, 6)
        )
    if culprit.moves_with:
        yield _format_row("moves with", format_name_list(culprit.moves_with, 6))
    if with_failures and culprit.failures:
        yield _format_row("breaks", format_name_list(culprit.failures, 6))


def _format_row(label: str, text: str) -> str:
    return f"  {label:<12} {text}"


def _iter_advice_lines(result: BisectResult) -> Iterator[str]:
    """Yield lines on how to avoid the culprits, and whether that was verified."""
    constraints = [culprit.constraint for culprit in result.culprits if culprit.constraint]
    if constraints:
        yield "Add to your requirements:"
    for line in dict.fromkeys(constraints):
        yield f"  {line}"
    for culprit in result.culprits:
        if culprit.constraint is None:
            remedies = f"uninstall {culprit.package}"
            if culprit.required_by:
                remedies += f", or hold back {format_name_list(culprit.required_by)}"
            yield f"A constraint cannot exclude a package: {remedies}."
    if result.verified:
        yield "With that, the bad side passes here."
    elif result.verified is False:
        yield "With that, the bad side still fails, so it has another cause too. Apply it, and bisect again."


def _format_release(release: Release | None, default: str) -> str:
    if release is None:
        return default
    return f"{release.version:<10} {_format_release_date(release) or ''}".rstrip()


def _format_release_date(release: Release | None) -> str | None:
    if release is None or release.date is None:
        return None
    return release.date.date().isoformat()
