"""Parses a step's failure from its output, for both CI logs and local runs."""

import re
from collections.abc import Sequence

from pytest_cireplay.model.ci import FailedTest, Failure
from pytest_cireplay.sources.logs.cause import find_cause

_MAX_FINDINGS = 2000
_ENDING_LINES = 10
_MAX_LINE_LENGTH = 300
_EXIT_CODE = re.compile(r"(?:completed with exit|exited with) code '?(\d{1,10})")
_STOPPED_BY_RUNNER = re.compile(r"has timed out|exceeded the maximum|received a shutdown|lost communication")
# `timeout` gives 124. A shell gives 137 for SIGKILL, as when memory runs out, and 143 for SIGTERM.
_KILLED_EXIT_CODES = (124, 137, 143)
_KILLED_LINE = re.compile(
    r"(?:line \d+: +\d+ |^)Killed\b|\bexit(?:ed with code|ed with status| code)? (?:-9|137)\b"
    r"|\] (?:Killed|Error 137)"
)

_POSITION = r":\d+(?::\d+){0,3}"
# The one-line form of flake8, ruff, mypy, pyright, pylint, codespell and Sphinx.
_FINDING = re.compile(
    rf"^(?:##\[error\])? {{0,4}}(?P<file>[^\s:]{{1,300}}\.\w{{1,8}}){_POSITION}:? (?:- )?"
    r"(?P<text>(?:[A-Z]{1,5}\d{2,4}\b|error\b|WARNING: |ERROR: |\S{1,50} ==> ).*)",
    re.MULTILINE,
)
# The form of newer ruff and of ty, whose position follows on a line of its own.
_FINDING_ABOVE = re.compile(
    r"^(?P<text>(?:[A-Z]{1,5}\d{2,4}\b|error\[|invalid-syntax).*)"
    rf"\n +--> (?P<file>[^\s:]{{1,300}}){_POSITION}$",
    re.MULTILINE,
)
# The forms of black and ruff, and of isort.
_UNFORMATTED = re.compile(
    r"^(?:[Ww]ould reformat:? (?P<file>\S+)|ERROR: (?P<unsorted>\S+) Imports are incorrectly sorted)",
    re.MULTILINE,
)
# Python 3.11 and later repeat the test's name after its class.
_UNITTEST = re.compile(r"\n={70}\n(?:ERROR|FAIL): ([\w.]+) \(([\w.]+?)(?:\.\1)?\)")
_WORKSPACE = re.compile(r"^.*?/(?:work|__w|a)/([^/]+)/\1/|^\./")


def read_failure(
    output: str,
    tests: Sequence[FailedTest] = (),
    annotations: Sequence[str] = (),
    exit_code: int | None = None,
) -> Failure:
    """Return the Failure parsed from `output`. `annotations` are the runner's errors that ended the step."""
    annotation_text = "\n".join(annotations)
    if found := _EXIT_CODE.search(annotation_text):
        exit_code = int(found[1])
    last_lines = _get_last_lines(output)
    was_killed = (
        exit_code in _KILLED_EXIT_CODES
        or bool(_STOPPED_BY_RUNNER.search(annotation_text))
        or any(map(_KILLED_LINE.search, last_lines))
    )
    return Failure(
        cause=find_cause(output, tests, annotations),
        exit_code=exit_code,
        findings=() if tests else _parse_findings(output),
        unittests=tuple(sorted({f"{owner}.{name}" for name, owner in _UNITTEST.findall(output)})),
        last_lines=tuple(last_lines),
        was_killed=was_killed,
    )


def _get_last_lines(output: str) -> list[str]:
    """Return the last lines that the step itself printed, without the runner's markers and commands."""
    lines = []
    for raw in output[-(2**14) :].split("\n"):
        line = raw.removeprefix("##[error]").strip()[:_MAX_LINE_LENGTH]
        if line and not line.startswith(("##[", "::")):
            lines.append(line)
    return lines[-_ENDING_LINES:]


def _parse_findings(output: str) -> tuple[str, ...]:
    """Return each finding of a linter or a type checker, without its position in the file."""
    output = output[-(2**20) :]
    pairs = []
    for found in (*_FINDING.finditer(output), *_FINDING_ABOVE.finditer(output)):
        pairs.append((found["file"], found["text"]))
    for found in _UNFORMATTED.finditer(output):
        pairs.append((found["file"] or found["unsorted"], "is not formatted"))
    findings = set()
    for file, text in pairs:
        path = _WORKSPACE.sub("", file.replace("\\", "/"))
        words = re.sub(r"\bline \d+", "line", text[:_MAX_LINE_LENGTH]).replace("[*] ", "").split()
        findings.add(f"{path}: {' '.join(words)}")
    return tuple(sorted(findings)[:_MAX_FINDINGS])
