"""Formats the result of `cireplay why` as text and JSON, and provides the sentences for other formats."""

from collections.abc import Iterator, Sequence

from pytest_cireplay.model.bisect import Status
from pytest_cireplay.model.why import FLAKY, UNKNOWN, Cause, CauseKind, Explanation, Factor, StopReason
from pytest_cireplay.report.wording import format_name_list
from pytest_cireplay.text import format_count, sanitize, to_one_line

_STOP_MESSAGES = {StopReason.BUDGET: "The budget ran out.", StopReason.INTERRUPT: "Interrupted."}
_MAX_LISTED_FILES = 8


def build_explanation_document(explanation: Explanation) -> dict[str, object]:
    """Return the JSON document of `--json`."""
    return {
        "schema": 1,
        "causes": [_build_cause_document(cause) for cause in explanation.causes],
        "stopped": explanation.stopped and explanation.stopped.value,
        "runs": explanation.runs,
        "resumed": explanation.resumed,
    }


def format_explanation(explanation: Explanation) -> str:
    """Return a paragraph for each cause, for the terminal."""
    paragraphs = []
    unexamined: list[str] = []
    for cause in explanation.causes:
        if cause.runs:
            paragraphs.append("\n".join(_iter_cause_lines(cause)))
        else:
            unexamined += cause.failures
    if unexamined:
        paragraphs.append(f"Not examined yet: {format_name_list(unexamined)}.")
    return sanitize("\n\n".join([*paragraphs, format_closing(explanation)]))


def format_headline(cause: Cause) -> str:
    """Return the sentence that names the job and its cause."""
    cell = cause.cells[0]
    job_name = cell.ci.name if cell.ci else None
    job = to_one_line(job_name or cell.id, 100)
    if cause.kind == UNKNOWN:
        return f"{job} fails, and no cause is proven."
    reasons = [factor.kind.headline.format(name=factor.name) for factor in cause.factors]
    return f"{job} fails because of {' together with '.join(reasons)}."


def format_evidence(cause: Cause) -> list[str]:
    """Return the sentences that prove the cause, or say what is known without one."""
    return [to_one_line(factor.evidence, 3000) for factor in cause.factors if factor.evidence]


def list_notes(cause: Cause) -> list[tuple[str, str]]:
    """Return a `(label, text)` pair for each additional detail of `cause`."""
    changed = [name for factor in cause.factors for name in factor.files]
    rows = {
        "The commit changed": format_name_list(changed, _MAX_LISTED_FILES),
        "These fail alike": format_name_list(cause.failures[1:]),
        "Also in": format_name_list([cell.id for cell in cause.cells[1:]], 6),
        "Ruled out": _format_kinds(cause.ruled_out),
        "Could not be tested": _format_kinds(cause.untestable),
    }
    return [(label, text) for label, text in rows.items() if text]


def group_runs_by_change(cause: Cause) -> dict[str, list[Status]]:
    """Return the statuses of each change's runs, in the order in which the changes were tried."""
    rows: dict[str, list[Status]] = {}
    for run in cause.runs:
        rows.setdefault(run.change, []).append(run.status)
    return rows


def format_closing(explanation: Explanation) -> str:
    """Return the number of runs, and whether the search finished."""
    runs = format_count(explanation.runs, "run")
    if explanation.resumed:
        runs += f", and {explanation.resumed} from an earlier call"
    if explanation.stopped:
        return f"{runs}. {_STOP_MESSAGES[explanation.stopped]} Rerun the same command to resume."
    if explanation.causes:
        return f"{runs}."
    if explanation.runs:
        return f"Nothing fails here, in {runs}."
    return "No job failed in the source."


def _iter_cause_lines(cause: Cause) -> Iterator[str]:
    yield format_headline(cause)
    yield from format_evidence(cause)
    for factor in cause.factors:
        if factor.link:
            yield f"Release: {factor.link}"
    for label, text in list_notes(cause):
        yield f"{label}: {text}."
    if cause.command:
        yield f"See it: {cause.command}"


def _format_kinds(kinds: Sequence[CauseKind]) -> str:
    return ", ".join("chance" if kind == FLAKY else kind.name for kind in kinds)


def _build_cause_document(cause: Cause) -> dict[str, object]:
    return {
        "cell": cause.cells[0].id,
        **_build_factor_document(cause.factors[0]),
        "summary": sanitize(" ".join([format_headline(cause), *format_evidence(cause)])),
        "together_with": [_build_factor_document(factor) for factor in cause.factors[1:]],
        "cells": [cell.id for cell in cause.cells],
        "failures": list(map(sanitize, cause.failures)),
        "message": cause.message and sanitize(cause.message),
        "ruled_out": [kind.name for kind in cause.ruled_out],
        "untestable": [kind.name for kind in cause.untestable],
        "runs": [{"change": sanitize(run.change), "outcome": run.status.value} for run in cause.runs],
        "command": cause.command and sanitize(cause.command),
    }


def _build_factor_document(factor: Factor) -> dict[str, object]:
    return {
        "kind": factor.kind.name,
        "name": factor.name and sanitize(factor.name),
        "link": factor.link,
        "files": list(factor.files),
    }
