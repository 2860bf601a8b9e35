"""Matches a workflow's steps with those of a log, or with those of another revision of the workflow."""

import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import pairwise

from pytest_cireplay.credentials import MASK
from pytest_cireplay.model.ci import Step

_EXPRESSION = re.compile(r"\$\{\{ *((?:'[^']*'|[^{}'])*?) *\}\}")
_WORD = re.compile(r"[\w./-]+")
_MIN_SIMILARITY = 0.5
_MAX_STEP_COUNT = 500  # per list, because the alignment takes quadratic time


@dataclass(frozen=True, kw_only=True)
class _Features:
    """The properties of a step that are compared."""

    step: Step
    action: str  # the action's name, without its version
    words: frozenset[str]  # the words of the script, without expressions


def match_steps(written: Sequence[Step], other: Sequence[Step]) -> dict[int, int]:
    """Map indexes of `other` to indexes of `written`, in order and with the greatest total similarity."""
    rows = [_extract_features(step) for step in other[:_MAX_STEP_COUNT]]
    columns = [_extract_features(step) for step in written[:_MAX_STEP_COUNT]]
    # totals[i][j] is the best score of rows[i:] with columns[j:].
    totals = [[0.0] * (len(columns) + 1) for _ in range(len(rows) + 1)]
    scores = [[_score_pair(column, row) for column in columns] for row in rows]
    for i in reversed(range(len(rows))):
        for j in reversed(range(len(columns))):
            totals[i][j] = max(totals[i + 1][j], totals[i][j + 1], totals[i + 1][j + 1] + scores[i][j])

    pairs = {}
    i = j = 0
    while i < len(rows) and j < len(columns):
        if scores[i][j] and totals[i][j] == totals[i + 1][j + 1] + scores[i][j]:
            pairs[i] = j
            i, j = i + 1, j + 1
        elif totals[i][j] == totals[i][j + 1]:
            j += 1
        else:
            i += 1
    return pairs


def is_folded(logged: Step) -> bool:
    """Return whether a log may show only the first line of the step's script, as a copied page does."""
    return logged.script is not None and logged.shell is None and "\n" not in logged.script


def could_print(written: Step, logged: Step) -> bool:
    """Return whether the runner could have printed the script of `logged` for the step `written`."""
    template = (written.script or "").strip()
    if is_folded(logged):
        template = template.partition("\n")[0]
    return _could_print_text(template, logged.script or "")


def count_conflicts(written: Step, logged: Step) -> int:
    """Return how many fields of `written` (script, variables and inputs) differ from those of `logged`."""
    text_pairs = [(text, logged.env.get(name, "")) for name, text in written.env.items() if logged.shell]
    text_pairs += [
        (text, logged.inputs[name]) for name, text in written.inputs.items() if name in logged.inputs
    ]
    conflicts = [not _could_print_text(template, printed) for template, printed in text_pairs]
    return sum(conflicts) + (not could_print(written, logged))


def find_logged_values(written: Step, logged: Step) -> Iterator[tuple[str, str]]:
    """Yield (expression, value) for each expression of `written` whose value `logged` shows."""
    pairs = [(text, logged.env[name]) for name, text in written.env.items() if name in logged.env]
    pairs += [(text, logged.inputs[name]) for name, text in written.inputs.items() if name in logged.inputs]
    pairs.append((written.script or "", logged.script or ""))
    for template, printed in pairs:
        if "${{" not in template:
            continue
        template, printed = template.strip(), printed.strip()
        if (values := match_template(template, printed)) is not None:
            yield from values.items()
            continue
        # Fall back to matching line by line, since a masked secret or an edit affects only its own line.
        for template_line, line in zip(template.split("\n"), printed.split("\n"), strict=False):
            yield from (match_template(template_line.strip(), line.strip()) or {}).items()


def match_template(template: str, text: str) -> dict[str, str] | None:
    """Map each expression of `template` to its part of `text`. Return None if the literal parts differ."""
    parts = _EXPRESSION.split(template)
    literals, expressions = parts[::2], parts[1::2]
    if not expressions:
        return {} if template == text else None
    prefix, *separators, suffix = literals
    if not text.startswith(prefix) or not text.removeprefix(prefix).endswith(suffix):
        return None
    remaining = text.removeprefix(prefix).removesuffix(suffix)
    values = {}
    ambiguous = set()
    for (expression, following), separator in zip(pairwise(expressions), separators, strict=True):
        if not separator:  # The boundary between adjacent expressions is unknown.
            ambiguous.add(following)
            continue
        values[expression], found, remaining = remaining.partition(separator)
        if not found:
            return None
    values[expressions[-1]] = remaining
    return {expression: value for expression, value in values.items() if expression not in ambiguous}


def _could_print_text(template: str, printed: str) -> bool:
    template, printed = "".join(template.split()), "".join(printed.split())
    if match_template(template, printed) is not None:
        return True
    if MASK not in printed:
        return False
    return fnmatchcase(template, "*".join(map(glob.escape, printed.split(MASK))))


def _extract_features(step: Step) -> _Features:
    words = _WORD.findall(_EXPRESSION.sub(" ", step.script or ""))
    return _Features(step=step, action=(step.uses or "").partition("@")[0].lower(), words=frozenset(words))


def _score_pair(definition: _Features, other: _Features) -> float:
    """Return how alike two steps are, or 0 if they cannot be the same step."""
    if definition.action != other.action or (definition.step.script is None) != (other.step.script is None):
        return 0
    similarity = 2 * len(definition.words & other.words) / (len(definition.words) + len(other.words) or 1)
    has_same_name = definition.step.title == other.step.title or (definition.step.id or 0) == other.step.id
    if definition.step.script == other.step.script:
        similarity = 2
    elif could_print(definition.step, other.step):
        similarity += 1 if definition.words else _MIN_SIMILARITY  # A bare expression could print anything.
    elif has_same_name:
        similarity += _MIN_SIMILARITY
    if similarity < _MIN_SIMILARITY:
        return 0
    # Break ties between identical commands by their variables, inputs and condition.
    penalty = min(count_conflicts(definition.step, other.step), 10) / 50
    if definition.step.condition == "false":
        penalty += 0.01
    if other.step.failed:  # Pasted text may repeat a step. Prefer the copy that failed.
        penalty -= 0.005
    return similarity - penalty
