"""Finds mistakes for which GitHub rejects a whole workflow, and which the reader ignores."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from pytest_cireplay.expressions.values import to_text
from pytest_cireplay.shell.programs import make_word_set
from pytest_cireplay.text import to_one_line

_WORKFLOW_KEYS = make_word_set("name run-name on permissions env defaults concurrency jobs")
_JOB_KEYS = make_word_set(
    """name permissions needs if runs-on snapshot environment concurrency outputs env defaults steps
    timeout-minutes strategy continue-on-error container services uses with secrets"""
)
_STEP_KINDS = make_word_set("run uses parallel wait wait-all cancel")
_STEP_KEYS = _STEP_KINDS | make_word_set(
    "id if name working-directory shell with env continue-on-error timeout-minutes background"
)
_ACTION = re.compile(r"(?:\./|\$/|docker://).*|[^@\s]+/[^@\s]+@\S+")


def find_new_mistakes(workflow: Any, accepted: Any) -> list[str]:
    """Return the mistakes of `workflow` that are not in `accepted`, a revision that GitHub ran."""
    known = set(_find_mistakes(accepted))
    return [mistake for mistake in _find_mistakes(workflow) if mistake not in known]


def _find_mistakes(workflow: Any) -> Iterator[str]:
    if not isinstance(workflow, Mapping) or not isinstance(workflow.get("jobs"), Mapping):
        return
    yield from _find_unknown_keys(workflow, _WORKFLOW_KEYS, "the workflow")
    for key, job in workflow["jobs"].items():
        if not isinstance(job, Mapping):
            continue
        yield from _find_unknown_keys(job, _JOB_KEYS, "a job")
        if "runs-on" not in job and "uses" not in job:
            yield f"job {to_one_line(to_text(key))} has no `runs-on`"
        steps = job["steps"] if isinstance(job.get("steps"), list) else []
        steps = [step for step in steps if isinstance(step, Mapping)]
        id_counts = Counter(to_text(step["id"]).lower() for step in steps if "id" in step)
        yield from (
            f"two steps have the id {to_one_line(name)}" for name, count in id_counts.items() if count > 1
        )
        for step in steps:
            yield from _find_step_mistakes(step)


def _find_step_mistakes(step: Mapping[Any, Any]) -> Iterator[str]:
    yield from _find_unknown_keys(step, _STEP_KEYS, "a step")
    if "run" in step and "uses" in step:
        yield "a step has both `run` and `uses`"
    if _STEP_KINDS.isdisjoint(step):
        yield "a step has neither `run` nor `uses`"
    if "uses" in step and not _ACTION.fullmatch(uses := to_text(step["uses"]).strip()):
        yield f"`uses: {to_one_line(uses)}` is not OWNER/NAME@REF"
    if re.search(r"(?<![\w.'-])secrets\.", to_text(step.get("if"))):
        yield "`secrets` is not available in a step's `if`"


def _find_unknown_keys(mapping: Mapping[Any, Any], allowed: frozenset[str], owner: str) -> Iterator[str]:
    yield from (
        f"{owner} has the unknown key `{to_one_line(to_text(key))}`" for key in mapping if key not in allowed
    )
