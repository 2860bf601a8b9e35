"""Detects truncated YAML. YAML has no end marker, so a truncated document often still parses."""

import re
from collections.abc import Mapping
from typing import Any

from pytest_cireplay.conventions.axes import PYTHON_KEY
from pytest_cireplay.conventions.values import format_scalar, get_last_key, iter_leaves, normalize_key
from pytest_cireplay.errors import SourceError
from pytest_cireplay.text import to_one_line

_COMPLETE_ENDINGS = ("]", "}", "...", '\\n"')  # the last is the end of a file quoted as a JSON string
_DANGLING = re.compile(r"^ *-\s*$|:\s{0,8}$")


def check_matrix(text: str, matrix: Mapping[str, Any], source: str) -> list[str]:
    """Return a warning if `text` ends mid-line. Raises SourceError if its last entry is incomplete."""
    last_line = text.rpartition("\n")[2]
    indentation = len(text.lstrip("\n")) - len(text.lstrip())
    if len(last_line) <= indentation or last_line.rstrip().endswith(_COMPLETE_ENDINGS) or "#" in last_line:
        return []
    if _DANGLING.search(last_line) or _has_truncated_python(matrix) or _has_truncated_entry(matrix):
        raise _build_truncation_error(text, source)
    return [f"{source} ends in the middle of a line. If it was cut off there, cells are missing."]


def check_workflow(text: str, jobs: Mapping[str, Any], source: str) -> list[str]:
    """Return a warning if the last job has no steps. Raises SourceError if that job is clearly truncated.

    A job's matrix comes before its steps, and GitHub rejects a job without steps.
    """
    key, job = list(jobs.items())[-1]
    if "steps" in job or "uses" in job:
        return []
    line = text.rpartition("\n")[2]
    if _DANGLING.search(line) or not isinstance(job.get("strategy", {}), Mapping):
        raise _build_truncation_error(text, source)
    return [
        f"{source}: job {to_one_line(key, 60)!r} has no steps. If the file was cut off, cells are missing."
    ]


def _has_truncated_python(matrix: Mapping[str, Any]) -> bool:
    scalars = list(iter_leaves(matrix))
    if not scalars:
        return False
    path, value = scalars[-1]
    return bool(PYTHON_KEY.fullmatch(normalize_key(get_last_key(path)))) and format_scalar(value) in (
        "3",
        "3.",
        "3.1",
    )


def _has_truncated_entry(matrix: Mapping[str, Any]) -> bool:
    """Return whether the keys of the last list entry are a proper prefix of every other entry's keys."""
    entries = list(matrix.values())[-1]
    if not isinstance(entries, list) or len(entries) < 2 or not all(isinstance(e, dict) for e in entries):
        return False
    *others, last = map(list, entries)
    return all(len(keys) > len(last) and keys[: len(last)] == last for keys in others)


def _build_truncation_error(text: str, source: str) -> SourceError:
    lines = text.rstrip().split("\n")
    return SourceError(
        f"{source}, line {len(lines)}: the YAML looks cut off at {to_one_line(lines[-1], 60)!r}. "
        "Copy the whole of it again, with the line break at its end."
    )
