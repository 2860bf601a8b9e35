"""Lines of coloured text for the terminal. Each front end prints them with its own writer."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pytest_cireplay.report.wording import format_name_list

Line = list[tuple[str, str]]  # each segment's text, and its colour or ""

_ANSI_CODES = {"bold": 1, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


@dataclass(frozen=True, kw_only=True)
class View:
    """Display settings for results: the terminal width, the cell names and the level of detail."""

    names: Mapping[str, str]  # each cell's display name, by id
    width: int
    wraps: bool  # False for a pipe, so that each sentence is on one line and can be searched for
    verbose: bool = False
    tracebacks: bool = True

    def format_cell_names(self, ids: Sequence[str], total: int = 0) -> str:
        """Return a phrase that names the cells in `ids`, out of `total` cells."""
        if len(ids) == total and total > 2:
            return f"all {total} cells"
        return format_name_list([self.names[cell] for cell in ids], len(ids) if self.verbose else 3)

    def wrap_paragraph(self, text: str, colour: str = "", indent: str = "") -> Iterator[Line]:
        """Yield `text` as lines, wrapped at word boundaries if `wraps` is set."""
        if not self.wraps:
            yield [(indent + text, colour)]
            return
        lines = textwrap.wrap(
            text,
            max(self.width - 1, 40),
            initial_indent=indent,
            subsequent_indent=f"{indent}  ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        for line in lines:
            yield [(line, colour)]

    def format_heading(self, title: str, fill: str, colour: str = "bold") -> Line:
        """Return a heading as wide as the terminal, as pytest's are."""
        return [(f"{fill} {title} {fill}".center(self.width - 1, fill), colour)]


def render_lines(lines: Iterable[Line], *, coloured: bool = False) -> str:
    """Return the lines as text to print."""
    segments = []
    for line in lines:
        for text, colour in line:
            if coloured and colour:
                text = f"\x1b[{_ANSI_CODES[colour]}m{text}\x1b[0m"
            segments.append(text)
        segments.append("\n")
    return "".join(segments)


def align_columns(rows: Sequence[Sequence[Line]]) -> list[Line]:
    """Return a table's rows as lines, with two spaces between the columns."""
    widths = [max(map(get_line_length, column)) + 2 for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        line: Line = []
        for segments, width in zip(row, widths, strict=True):
            padding = " " * (width - get_line_length(segments))
            line += [*segments, (padding, "")]
        lines.append(line[:-1])
    return lines


def get_line_length(line: Line) -> int:
    """Return the number of characters in a line."""
    return sum(len(text) for text, _ in line)
