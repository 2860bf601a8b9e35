"""Splits the annotations of a pasted run page, where nothing marks a line as a title or a message."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from pytest_cireplay.conventions.messages import (
    extract_message,
    find_missing_artifact,
    is_cancellation,
    is_wrapper,
)

_LOCATION = re.compile(r"(?:^|: )[^\s:]+#L\d+(?:-L?\d+)?$")
_MATRIX_NAME = re.compile(r"[\w./ -]+ \([^()]*(?:\)|\.\.\.)(?: / .*)?|[\w.-][\w./ -]* / .+")
_PLAIN_NAME = re.compile(r"[A-Za-z][\w.-]*(?: [\w.&+-]+){0,5}")
_SENTENCE = re.compile(r"(?<!\.\.)[.:!?;,]$|: | [=<>!]=? |^(?:assert|raise|File|at|E) |Error\b|Exception\b")
_KNOWN_WARNING = re.compile(
    r"(?:Node\.js \d+ actions|The `[\w-]+` command|The following actions?) .*(?:deprecated|run on|forced)"
    r"|Node\.js \d+ is deprecated|.* (?:label|pipelines|image) will (?:migrate|use|be migrated)"
    r"|Failed to (?:save|restore)|Cache (?:save|restore) failed|No files were found .* No artifacts will be"
)


@dataclass(frozen=True, kw_only=True)
class Annotation:
    """One entry in the list of a run's errors and warnings."""

    title: str  # the job's name, unless a tool gave a title of its own
    located: bool  # it points at a line of a file
    message: str


def parse_error_annotations(
    lines: Sequence[str], error_count: int, other_count: int, job_names: Collection[str]
) -> list[Annotation]:
    """Return the error annotations in `lines`.

    The page lists `error_count` errors, followed by `other_count` warnings and notices.
    """
    annotations = _split_annotations(lines, error_count + other_count, job_names)
    if other_count:
        annotations = [each for each in annotations if not _KNOWN_WARNING.match(each.message)]
    return annotations[:error_count]


def _split_annotations(lines: Sequence[str], count: int, job_names: Collection[str]) -> list[Annotation]:
    """Split `lines` into `count` annotations. Each is a title followed by its message lines."""
    starts = sorted(_find_title_indexes(lines, count, job_names))
    return [
        Annotation(
            title=_LOCATION.sub("", lines[start]),
            located=_LOCATION.search(lines[start]) is not None,
            message=" ".join(lines[start + 1 : end]),
        )
        for start, end in pairwise([*starts, len(lines)])
    ]


def _find_title_indexes(lines: Sequence[str], count: int, job_names: Collection[str]) -> set[int]:
    """Return the indexes of the `count` likeliest titles, of which no two are adjacent."""
    if len(lines) < 2:
        return set()
    repeats = Counter(lines)
    scores = {}
    for index in range(2, len(lines) - 1):
        line = lines[index]
        scores[index] = _score_title(line, lines[index + 1], job_names, is_repeated=repeats[line] > 1)
    titles = {0}
    for index in sorted(scores, key=lambda index: -scores[index]):
        is_adjacent = index - 1 in titles or index + 1 in titles
        if len(titles) < count and scores[index] > 0 and not is_adjacent:
            titles.add(index)
    if len(titles) < count and len(lines) == 2 * count:  # Titles and one-line messages must alternate.
        return set(range(0, len(lines), 2))
    return titles


def _score_title(line: str, next_line: str, job_names: Collection[str], *, is_repeated: bool) -> int:
    """Return a score for how likely `line` is a title. 0 means that it is not one."""
    if _is_github_message(line):
        return 0
    strong_signs = [_is_github_message(next_line), line in job_names, bool(_LOCATION.search(line[-500:]))]
    score = 4 * strong_signs.count(True)
    if _SENTENCE.search(line):
        return score
    if _MATRIX_NAME.fullmatch(line):
        return score + 3
    if _PLAIN_NAME.fullmatch(line):
        return score + (2 if is_repeated else 1)
    return score


def _is_github_message(line: str) -> bool:
    """Return whether the line opens one of the messages that GitHub itself writes."""
    message = extract_message(line)
    return (
        (is_wrapper(message) and message.startswith(("Process completed", "The process")))
        or is_cancellation(message)
        or (find_missing_artifact(message) is not None and message.startswith("Unable"))
        or _KNOWN_WARNING.match(message) is not None
    )
