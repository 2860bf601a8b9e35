"""Writes the result of `cireplay why` to a file, as Markdown, HTML or JSON."""

import json
from pathlib import Path

from pytest_cireplay.model.why import Explanation
from pytest_cireplay.report import files
from pytest_cireplay.report.why import build_explanation_document
lazy from pytest_cireplay.report import html
lazy from pytest_cireplay.report.why_markdown import render_explanation


def write_explanation(path: Path, explanation: Explanation) -> None:
    """Write `explanation` to `path`, in the format that its extension selects."""
    if path.suffix.lower() == ".md":
        files.write_output_file(path, render_explanation(explanation))
    elif path.suffix.lower() == ".html":
        files.write_output_file(path, html.render_explanation(explanation))
    else:
        files.write_output_file(path, json.dumps(build_explanation_document(explanation), indent=2) + "\n")
