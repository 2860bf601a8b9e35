"""Adds the runner's log markers to text that was copied from a job's web page."""

import re
import textwrap
from collections.abc import Iterator

_PAGE_TIMESTAMP = r"\n\w\w\w, \d\d \w\w\w \d{4} [\d:]{8} GMT ?(?:\n(?!\w\w\w, \d\d ))?"
_LINE_NUMBERS = r"\n\d{1,6}\n.*\n\d{1,6}\n.*\n\d{1,6}\n.*\n\d{1,6}\n"
_DURATION = r"(?:\d+[hms] ?)+"
# A collapsed header is just "Run <command>". This distinguishes it from prose and from a step's name.
_COMMAND = (
    r"(?:python[\d.]*|py|pip[3x]?|uvx?|pytest|tox|nox|poetry|pdm|hatch|pipenv|pixi|conda|(?:micro)?mamba|make"
    r"|coverage|ruff|black|flake8|mypy|pylint|isort|pre-commit|bash|sh|sudo|docker|echo|export|set|source|cd"
    r"|if|for|git|mkdir|curl|xvfb-run|[#.]|\w+=\S*|[\w.-]*/\S+)(?: |$)"
)
_HEADER_LINES = 1000
_HEADER_CHARACTERS = 2**16


def align_blocks_to_headers(blocks: Iterator[str]) -> Iterator[str]:
    """Yield `blocks`, moving a header that may span a boundary into the next block."""
    title = re.compile(rf"(?:{_PAGE_TIMESTAMP}|\n)[ \t]*Run ")
    block = next(blocks, "")
    for following in blocks:
        trailing_titles = title.finditer(block, len(block) - _HEADER_CHARACTERS)
        cut = max((found.start() for found in trailing_titles), default=len(block))
        yield block[:cut]
        block = block[cut:] + following
    yield block


def add_markers(block: str) -> str:
    """Return the block with `##[group]` around each step's header and `##[error]` before each error."""
    if " GMT" in block:
        block = re.sub(_PAGE_TIMESTAMP, "\n", block)
    if not re.search(r"\n[^\s`#]", block):  # indented as a whole, as a Markdown code block is
        block = textwrap.dedent(re.sub(r"\n[`#].*", "", block))
    if "\nRun " not in block and "\nError: " not in block:
        return block
    if re.search(_LINE_NUMBERS, block):
        block = re.sub(r"\n\d{1,6}(?=\n)", "", block)
    before, *steps = block.split("\nRun ")
    return (before + "".join(map(_mark_step_header, steps))).replace("\nError: ", "\n##[error]")


def _mark_step_header(text: str) -> str:
    """Return "Run " + `text` with group markers around its header, or without them if it is not a step."""
    title, *lines = text.split("\n", _HEADER_LINES)
    title = title.rstrip()
    length = _count_header_lines(title, lines)
    if not length:
        following = next((line for line in lines if line.strip()), "Run")
        is_step_name = following == "Run" or re.fullmatch(_DURATION, following.strip())
        if is_step_name or not re.match(_COMMAND, title):
            return f"\nRun {text}"
    indent = "  " if _is_indented(lines) else ""
    header = [line.removeprefix(indent).rstrip() for line in lines[:length]]
    return "\n".join(["", f"##[group]Run {title}", *header, "##[endgroup]", *lines[length:]])


def _is_indented(lines: list[str]) -> bool:
    return bool(lines) and lines[0].startswith("  ")


def _count_header_lines(title: str, lines: list[str]) -> int:
    """Return how many of the lines below `Run <title>` are its script, shell, inputs and variables."""
    if not lines or lines[0].strip() not in (title.strip(), "with:", "env:"):
        return 0
    end = 0
    if lines[0].strip() == title.strip():
        shells = (n for n, line in enumerate(lines) if line.lstrip().startswith("shell: ") and "{0}" in line)
        end = next(shells, 0) + 1
    entry = r" {4}\S" if _is_indented(lines) else r" *[\w.-]+:(?: |$)(?<!Error: )"
    while end < len(lines) and lines[end].strip() in ("with:", "env:"):
        end += 1
        while end < len(lines) and lines[end].strip() != "env:" and re.match(entry, lines[end]):
            end += 1
    return end
