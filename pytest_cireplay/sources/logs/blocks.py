"""Splits a stream into blocks of whole lines, and strips the characters that saving or copying a log adds.

In a block every line *starts* with a newline. A pattern that opens with that literal is searched for
several times faster than one that opens with `^`.
"""

import io
import re
from collections.abc import Iterator

from pytest_cireplay import limits
from pytest_cireplay.decoding import open_text

BLOCK_CHARACTERS = 2**19
TIMESTAMP = r"\d\d\d\d-\d\d-\d\dT\d\d:\d\d:\d\d[.\d]*Z"

# Runs on every line, and dots are a third faster than digits.
_TIMESTAMP_PREFIX = re.compile(r"\n20..-..-..T..:..:(?:..\........Z |[.0-9]*Z ?)")
_COLOUR = re.compile(r"\x1b\[[0-?]*[@-~]")
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\(B)")
# gh writes ESC as "^[". A Windows console and some editors replace it with other symbols.
_SPELLED_ESCAPES = {
    sign: re.escape(sign) + r"\[[\d;?]*[mKAGhl]" for sign in ("^[", "\u2190", "\u241b", "\ufffd")
}
# The runner opens each 2 MiB with a BOM. PowerShell decodes it as code page 437, 850 or 1252.
_BOMS = ("\ufeff", "\u2229\u2557\u2510", "\xb4\u2557\u2510", "\xef\xbb\xbf")

_MARGIN = r"[ \t>]{1,16}"  # the line prefix of a Markdown code block or quote
# `gh run view --log` puts the names of the job and the step before each line, with a tab after each.
_GH_LINE = re.compile(rf"\n[^\t\n]{{1,400}}\t[^\t\n]{{0,400}}\t(?:[^\t\n]{{0,3}}{TIMESTAMP}|##\[)")
_GH_PREFIX = rf"\n([^\t\n]{{1,400}})\t[^\t\n]{{0,400}}\t(?=[^\t\n]{{0,3}}{TIMESTAMP}|##\[|Current runner v)"
_LINES_WITH_ONE_PREFIX = r"(\n[^\t]*\t[^\t]*\t).*(?:\1.*)*"
# Copied from a terminal, gh's tabs have become spaces.
_WORDS = r"[^\s]{1,200}(?: [^\s]{1,200}){0,40}"
_SPACED_PREFIX = rf"\n(?!{TIMESTAMP})({_WORDS})  +({_WORDS})  +(?={TIMESTAMP}\s)"
# A line that only a log has: a timestamp in either form, a marker of the runner's, a step's header as the
# job's page shows it, or the output of pip or pytest.
_LOG_LINE = re.compile(
    rf"\n(?:(?:[^\n\"']{{0,3}}|{_MARGIN}){TIMESTAMP}\s|\w\w\w, \d\d \w\w\w \d{{4}} [\d:]{{8}} GMT"
    r"|[ \t]{0,8}(?:##\[(?:group|error|command)\]|Current runner version: |Successfully installed \S{1,99}-\d"
    r"|Error: (?:Process completed with exit code|The operation was canceled)"
    r"|Run ([^\n]{1,400})\n[ \t]*(?:\1|with:)\n|=+ (?:test session starts|short test summary info) =))"
)


def looks_like_log(head: str) -> bool:
    """Return whether the start of a text holds a line that only a job's log would."""
    text = strip_decorations("\n" + head.replace("\r\n", "\n").replace("\r", "\n"))
    return bool(_LOG_LINE.search(text)) or is_gh_output(text) or has_expanded_tabs(text)


def is_gh_output(block: str) -> bool:
    """Return whether the block is from `gh run view --log`."""
    return bool(_GH_LINE.search(block, 0, 2**16))


def has_expanded_tabs(block: str) -> bool:
    """Return whether this is gh's output with spaces between its columns."""
    marker = re.search(rf"  {TIMESTAMP} ##\[", block)
    if marker is None:
        return False
    line_start = block.rfind("\n", 0, marker.start())
    return line_start >= 0 and bool(re.compile(_SPACED_PREFIX).match(block, line_start))


def restore_tabs(block: str) -> str:
    """Return gh's output with the tabs that a terminal turned into spaces."""
    return re.sub(_SPACED_PREFIX, "\n\\1\t\\2\t", block)


def strip_preamble(block: str) -> str:
    """Return `block` without any text pasted above gh's output, which may be from a local run."""
    first = _GH_LINE.search(block)
    if first is None or "##[" in block[: first.start()]:
        return block
    return block[first.start() :]


def find_margin(block: str) -> str:
    """Return the prefix of each timestamp in a log that was indented or quoted as a whole."""
    found = re.search(rf"\n({_MARGIN}|){TIMESTAMP}\s", block)
    return found[1] if found else ""


def read_blocks(stream: io.BufferedReader) -> Iterator[str]:
    """Yield the stream's text in blocks of whole lines. The end of an overlong line is skipped."""
    text = open_text(stream)
    while block := text.read(BLOCK_CHARACTERS):
        rest = ""
        if not block.endswith("\n"):
            partial_length = len(block) - block.rfind("\n") - 1
            rest = text.readline(limits.LINE_CHARACTERS - partial_length)
        yield strip_decorations("\n" + (block + rest).removesuffix("\n"))
        while rest and not rest.endswith("\n"):
            rest = text.readline(BLOCK_CHARACTERS)
            yield ""  # lets the caller abort on an endless line


def strip_decorations(block: str) -> str:
    """Return the block without byte order marks, colours and no-break spaces."""
    if not block.isascii():
        for bom in _BOMS:
            block = block.replace(bom, "")
        block = block.replace("\xa0", " ")  # how a browser keeps indentation
    for escape in (_COLOUR, _ESCAPE):
        if "\x1b" in block:
            block = escape.sub("", block)
    for symbol, pattern in _SPELLED_ESCAPES.items():
        if symbol[0] in block and symbol + "[" in block:
            block = re.sub(pattern, "", block)
    return block


def strip_timestamps(block: str) -> str:
    """Return the block without the timestamp of each line."""
    return _TIMESTAMP_PREFIX.sub("\n", block)


def split_gh_output(block: str) -> Iterator[tuple[str | None, str]]:
    """Yield (job name, text) for each run of lines that share a `job<TAB>step<TAB>` prefix, which is removed.

    The name is None for lines that continue the previous block, or that have lost their prefix.
    """
    position = 0
    while position < len(block):
        found = re.compile(_GH_PREFIX).search(block, position)
        start = found.start() if found else len(block)
        if start > position:
            yield None, re.sub(r"\n[^\t\n]{1,400}\t[^\t\n]{0,400}\t", "\n", block[position:start])
        if not found:
            return
        run = re.compile(_LINES_WITH_ONE_PREFIX).match(block, start)
        assert run is not None  # this pattern matches wherever _GH_PREFIX does
        yield found[1], run[0].replace(run[1], "\n")
        position = run.end()
