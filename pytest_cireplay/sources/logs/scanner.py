"""Dispatches matching lines to their handlers with one regex search, without a Python loop over all lines."""

import re
from collections.abc import Callable, Sequence
from operator import itemgetter

# Consumes the lines after a handled line, until it returns False for one that it does not accept.
Follower = Callable[[str], bool]
Handler = Callable[[str], Follower | None]
# A pattern without capture groups, and the handler for a matching line. Start the pattern with a literal
# character where possible, so that the regex engine can reject other lines quickly.
Rule = tuple[str, Handler]

INDENT = " {0,2}"  # the prefix for a pattern whose line may be indented
_LINE_CHARACTERS = 2**16


class Scanner:
    """Calls the handler of each line that a rule matches.

    The `at_start` rules match at the start of a line, and the first match wins. The `inline` rules match
    anywhere in a line.
    """

    def __init__(self, at_start: Sequence[Rule], inline: Sequence[Rule]) -> None:
        unindented, indented = [], []
        for pattern, handler in at_start:
            if pattern.startswith(INDENT):
                indented.append((pattern.removeprefix(INDENT), handler))
            else:
                unindented.append((pattern, handler))
        self._at_start = re.compile(
            f"\n(?:{_join_patterns(unindented)}|{INDENT}(?:{_join_patterns(indented)}))", re.ASCII
        )
        self._handlers = [handler for _, handler in unindented + indented]
        self._inline = [(re.compile(pattern), handler) for pattern, handler in inline]
        self._follower: Follower | None = None

    def feed(self, block: str) -> None:
        """Scan a block of lines without timestamps. A line that a follower takes reaches no other handler."""
        consumed_offset = self._feed_follower(block, 0)
        for start, handler in self._find_matches(block):
            if start < consumed_offset:
                continue
            line, consumed_offset = _get_line(block, start)
            self._follower = handler(line)
            if self._follower:
                consumed_offset = self._feed_follower(block, consumed_offset)

    def end_step(self) -> None:
        """Send the active follower a sentinel line, so that it flushes its state."""
        if self._follower:
            self._follower("##[end]")
        self._follower = None

    def _find_matches(self, block: str) -> list[tuple[int, Handler]]:
        """Return the start of each line that a rule matches, with that rule's handler, in order."""
        handlers = self._handlers
        hits = [(hit.start(), handlers[(hit.lastindex or 0) - 1]) for hit in self._at_start.finditer(block)]
        for pattern, handler in self._inline:
            position = 0
            while position >= 0 and (hit := pattern.search(block, position)):
                hits.append((block.rfind("\n", 0, hit.start()), handler))
                position = block.find("\n", hit.start())
        return sorted(hits, key=itemgetter(0))

    def _feed_follower(self, block: str, position: int) -> int:
        """Give the follower lines until it refuses one, and return the position of that line."""
        while self._follower and position < len(block):
            line, end = _get_line(block, position)
            if self._follower(line):
                position = end
            else:
                self._follower = None
        return position


def _join_patterns(rules: Sequence[Rule]) -> str:
    # The empty group after each pattern tells which one matched.
    return "|".join(f"{pattern}()" for pattern, _ in rules) or "(?!)"


def _get_line(block: str, newline: int) -> tuple[str, int]:
    """Return the line after the offset `newline`, and the offset of its end."""
    end = block.find("\n", newline + 1)
    if end < 0:
        end = len(block)
    return block[newline + 1 : min(end, newline + _LINE_CHARACTERS)].rstrip(), end
