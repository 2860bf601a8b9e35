"""Markdown building blocks for the reports.

Text from a source or a cell is always formatted as code, so that it cannot add mentions, links or markup.
"""

import re
from collections.abc import Iterable, Sequence

from pytest_cireplay.report.wording import is_plain_url
from pytest_cireplay.text import format_count, sanitize, to_one_line

MAX_COMMENT_LENGTH = 65_000  # GitHub rejects a comment of more than 65,536 characters.
MAX_ROWS = 60
_MAX_CODE_BLOCK_LENGTH = 3000


def format_comment(head: Sequence[str], sections: Sequence[str], noun: str) -> str:
    """Join `head` with as many whole `sections` as fit in a GitHub comment.

    `noun` says what each section describes, for the note that counts the omitted sections.
    """
    blocks = [block for block in head if block]
    remaining_length = MAX_COMMENT_LENGTH - sum(len(block) + 2 for block in blocks)
    omitted_count = 0
    for section in sections:
        if len(section) + 2 <= remaining_length:
            blocks.append(section)
            remaining_length -= len(section) + 2
        else:
            omitted_count += 1
    if omitted_count:
        blocks.append(
            f"A comment has no room for {format_count(omitted_count, f'more {noun}')}: see the HTML report."
        )
    return "\n\n".join(blocks) + "\n"


def format_inline_code(text: str, width: int = 500) -> str:
    """Return the text as inline code, on one line of at most `width` characters."""
    line = to_one_line(text, width)
    if not line:
        return ""
    if "`" not in line:
        return f"`{line}`"
    fence = _build_fence(line, 1)
    return f"{fence} {line} {fence}"


def format_code_block(text: str, language: str = "text", *, clip: bool = True) -> str:
    """Return `text` as a fenced block. With `clip`, a long text is truncated at the start."""
    body = sanitize(text).strip("\n")
    if clip and len(body) > _MAX_CODE_BLOCK_LENGTH:
        body = "...\n" + body[-_MAX_CODE_BLOCK_LENGTH:]  # a traceback ends in its cause
    fence = _build_fence(body, 3)
    return f"{fence}{language}\n{body}\n{fence}"


def format_link(text: str, url: str | None) -> str:
    """Return the text as code, linked to the URL if that is safe."""
    if url and is_plain_url(url):
        return f"[{format_inline_code(text)}]({url})"
    return format_inline_code(text)


def format_bullet_list(items: Sequence[str]) -> str:
    """Return a list of the first MAX_ROWS `items`, and the count of the rest."""
    return "\n".join(f"- {item}" for item in items[:MAX_ROWS]) + format_omitted_rows(len(items))


def format_omitted_rows(total: int) -> str:
    """Return the note that follows a list or table of `total` rows if it was truncated, or else ""."""
    return f"\n\nAnd {total - MAX_ROWS} more." if total > MAX_ROWS else ""


def format_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table. `headings` and `rows` must already be Markdown, because only `|` is escaped."""
    lines = []
    for row in (headings, ["---"] * len(headings), *rows):
        escaped = [text.replace("|", r"\|") for text in row]
        lines.append(f"| {' | '.join(escaped)} |")
    return "\n".join(lines)


def format_collapsible(title: str, body: str) -> str:
    """Return a section that shows only its title until it is clicked."""
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _build_fence(text: str, min_length: int) -> str:
    """Return a run of backticks that is longer than any in the text."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(min_length, longest + 1)
