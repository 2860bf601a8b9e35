"""Writes a replay's report as JSON, Markdown or HTML, depending on the file extension."""

import json
from collections.abc import Sequence
from pathlib import Path

from pytest_cireplay.model.result import Result
from pytest_cireplay.report import files
lazy from pytest_cireplay.report import html, markdown


def build_results_document(results: Sequence[Result]) -> dict[str, object]:
    """Return the document of `run --json` and of a JSON report."""
    return {"schema": 1, "cells": [_build_cell_document(result) for result in results]}


def write_report(path: Path, results: Sequence[Result]) -> None:
    """Write `results` to `path`, in the format that its extension selects."""
    if path.suffix.lower() == ".md":
        files.write_output_file(path, markdown.render_results(results))
    elif path.suffix.lower() == ".html":
        files.write_output_file(path, html.render_results(results))
    else:
        files.write_output_file(path, json.dumps(build_results_document(results), indent=2) + "\n")


def _build_cell_document(result: Result) -> dict[str, object]:
    tests = [
        {
            "id": test.id,
            "outcome": test.outcome,
            "message": test.message,
            "traceback": test.traceback,
            "seconds": round(test.seconds, 3),
            "in_ci": test.counts_for_verdict,
        }
        for test in result.tests
    ]
    return {
        "id": result.cell.id,
        "outcome": result.outcome,
        "reason": result.reason,
        "verdict": result.verdict,
        "fixed": result.fixed,
        "proof": result.proof,
        "backend": result.backend,
        "gpu": result.gpu,
        "worker": result.worker,
        "python": result.python,
        "packages": dict(result.packages),
        "seconds": round(result.seconds, 3),
        "tests": tests,
        "differences": [difference.to_json() for difference in result.differences],
        "failed_step": result.failed_step,
        "output": result.output,
        "environment_age": result.environment_age and round(result.environment_age),
        "packages_as_of": result.packages_as_of and result.packages_as_of.isoformat(),
    }
