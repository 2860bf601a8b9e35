"""Writes a replay as JUnit XML with a test case for each cell, as `pytest --ci-replay --junitxml` does."""

import re
from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree

from pytest_cireplay.config.options import PARENT_NODE
from pytest_cireplay.model.result import Outcome, Result
from pytest_cireplay.report.wording import format_failure

_TAGS = {Outcome.FAILED: "failure", Outcome.ERROR: "error", Outcome.SKIPPED: "skipped"}


def render_junit(results: Sequence[Result]) -> str:
    """Return the XML document of a replay."""
    counts = Counter(result.outcome for result in results)
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name="pytest",
        errors=str(counts[Outcome.ERROR]),
        failures=str(counts[Outcome.FAILED]),
        skipped=str(counts[Outcome.SKIPPED]),
        tests=str(len(results)),
        time=f"{sum(result.seconds for result in results):.3f}",
    )
    for result in results:
        names = {"classname": PARENT_NODE, "name": result.cell.id}
        case = ElementTree.SubElement(suite, "testcase", names, time=f"{result.seconds:.3f}")
        if tag := _TAGS.get(result.outcome):
            ElementTree.SubElement(case, tag, message=result.reason or "").text = format_failure(result)
    text = ElementTree.tostring(root, encoding="unicode")
    # A result contains no control characters, but XML also forbids these two.
    return '<?xml version="1.0" encoding="utf-8"?>' + re.sub("[\ufffe\uffff]", "", text) + "\n"
