"""Parses the fields of a cireplay JSON report that `cireplay diff` compares."""

import json
import re
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from pytest_cireplay import limits
from pytest_cireplay.decoding import decode_file
from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.ci import Cell, Conclusion
from pytest_cireplay.model.plan import Backend, Difference
from pytest_cireplay.model.result import InnerTest, Result
from pytest_cireplay.sources.json_documents import find_json

_HEAD_BYTES = 2**16
_OUTCOMES: dict[str, Conclusion] = {"passed": "success", "failed": "failure", "error": "failure"}
_KEYS = re.compile(r'"(schema|cells|backend|verdict|differences|packages)"\s*:')


def read_report(source: str) -> list[Result] | None:
    """Return each cell's Result, or None if `source` is not a report.

    Each `cell.outcome` is the outcome of the replay, not of CI.
    """
    text = _read_report_text(Path(source))
    if text is None:
        return None
    try:
        document = json.loads(text)
    except ValueError, RecursionError:
        document = find_json(text, source)  # This accepts pasted JSON, or reports the error's location.
    if document.get("schema", 1) != 1:
        raise SourceError(
            f"{source} is a report of another version of cireplay. Write it again with this one."
        )
    try:
        return [_parse_result(cell) for cell in document["cells"]]
    except (KeyError, TypeError, AttributeError) as error:
        raise SourceError(
            f"{source} looks like a replay's report, but is incomplete ({type(error).__name__}: {error}). "
            "Write it again with --ci-report."
        ) from error


def _read_report_text(path: Path) -> str | None:
    """Return the file's text if its first bytes match a report, and otherwise None."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
            if not _is_report_header(decode_file(head)):
                return None
            return decode_file(head + stream.read(8 * limits.DOCUMENT_BYTES))
    except OSError, ValueError:
        return None  # The other readers report the error.


def _is_report_header(head: str) -> bool:
    keys = set(_KEYS.findall(head))
    has_results = bool(keys - {"cells", "schema"})  # A listing of a matrix has only those two.
    return head.lstrip().startswith(("{", "```")) and "cells" in keys and has_results


def _parse_result(cell: dict[str, Any]) -> Result:
    python = _to_optional_text(cell.get("python"))
    packages = cell.get("packages") or {}
    return Result(
        cell=Cell(id=str(cell["id"]), python=python, outcome=_OUTCOMES.get(cell["outcome"])),
        outcome=cell["outcome"],
        backend=cell.get("backend") or Backend.VENV,
        reason=_to_optional_text(cell.get("reason")),
        python=python,
        packages={canonicalize_name(name): str(version) for name, version in packages.items()},
        tests=tuple(map(_parse_test, cell.get("tests") or ())),
        differences=tuple(map(_parse_difference, cell.get("differences") or ())),
        output=_to_optional_text(cell.get("output")) or "",
    )


def _parse_test(test: dict[str, Any]) -> InnerTest:
    return InnerTest(
        id=str(test["id"]),
        outcome=test["outcome"],
        message=_to_optional_text(test.get("message")),
        traceback=_to_optional_text(test.get("traceback")),
    )


def _parse_difference(difference: dict[str, Any]) -> Difference:
    return Difference(
        aspect=difference["aspect"],
        name=_to_optional_text(difference.get("name")),
        ci=_to_optional_text(difference.get("ci")),
        local=_to_optional_text(difference.get("local")),
        why=str(difference.get("why")),
    )


def _to_optional_text(value: object) -> str | None:
    return None if value is None else str(value)
