"""Renders the result of `cireplay why` as GitHub Markdown, for pasting into a pull request."""

import re
from collections import Counter
from collections.abc import Iterator

from pytest_cireplay.model.why import Cause, Explanation
from pytest_cireplay.report import why
from pytest_cireplay.report.markup import (
    format_code_block,
    format_collapsible,
    format_comment,
    format_inline_code,
    format_link,
    format_table,
)
from pytest_cireplay.text import format_count

_WORD = re.compile(r"`[^`]+`(?=\s|$)|\S+")
_PLAIN_WORD = re.compile(r"[A-Za-z]+(?:'s)?|\d+")
_WORD_IN_PUNCTUATION = re.compile(r"(\(?)(.+?)(\)?[.,:]?)")


def render_explanation(explanation: Explanation) -> str:
    """Return a section for each cause."""
    sections = ["\n\n".join(_iter_cause_blocks(cause)) for cause in explanation.causes]
    return format_comment(["## Why CI is red", why.format_closing(explanation)], sections, "cause")


def _iter_cause_blocks(cause: Cause) -> Iterator[str]:
    yield f"### {_escape_sentence(why.format_headline(cause))}"
    if cause.message:
        yield format_inline_code(cause.message)
    yield from map(_escape_sentence, why.format_evidence(cause))
    items = [
        f"Release: {format_link(factor.name or '', factor.link)}" for factor in cause.factors if factor.link
    ]
    items += [f"{label}: {_escape_sentence(text)}" for label, text in why.list_notes(cause)]
    if items:
        yield "\n".join(f"- {item}" for item in items)
    if cause.command:
        yield format_code_block(cause.command, "sh", clip=False)
    rows = []
    for change, statuses in why.group_runs_by_change(cause).items():
        counts = ", ".join(f"{count} {status.value}" for status, count in Counter(statuses).items())
        rows.append([format_inline_code(change, 200), counts])
    if rows:
        yield format_collapsible(format_count(len(cause.runs), "run"), format_table(["Change", "Runs"], rows))


def _escape_sentence(text: str) -> str:
    """Format each non-plain word of `text` as code, since it may come from a log, a test or a commit."""
    return " ".join(_escape_word(word) for word in _WORD.findall(text))


def _escape_word(word: str) -> str:
    match = _WORD_IN_PUNCTUATION.fullmatch(word)
    before, core, after = match.groups() if match else ("", word, "")
    if _PLAIN_WORD.fullmatch(core):
        return word
    return before + format_inline_code(core.strip("`") or core) + after
