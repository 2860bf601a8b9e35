"""Describes one command of a script, whatever its shell."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Command:
    """A command, without its redirections and the assignments in front of it."""

    text: str  # as written, on one line
    argv: tuple[str, ...]  # its words without their quotes; an expansion stays as written
    span: tuple[int, int] | None = None  # its byte offsets in a bash script with LF line ends
    is_status_ignored: bool = False  # `|| true` or the like follows it
