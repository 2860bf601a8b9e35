"""Formats the changes between two jobs as text and as JSON."""

from collections.abc import Iterator, Sequence

from pytest_cireplay.model.diff import Change, Diff
from pytest_cireplay.text import sanitize, to_one_line

_MAX_INLINE_LENGTH = 44  # characters, up to which a change is shown on one line
_MAX_LINES = 8


def build_diff_document(diff: Diff) -> dict[str, object]:
    """Return the document of `diff --json`."""
    changes = [
        {
            "aspect": change.aspect,
            "name": change.name and sanitize(change.name),
            "old": change.old and sanitize(change.old),
            "new": change.new and sanitize(change.new),
            "mentioned": change.mentioned,
        }
        for change in diff.changes
    ]
    failure = diff.failure and sanitize(diff.failure)
    return {"schema": 1, "changes": changes, "failure": failure, "unknown": list(diff.unknown)}


def format_diff(diff: Diff, old: str, new: str) -> str:
    """Return the comparison for a terminal. `old` and `new` are the names of its sides."""
    lines = [f"old: {to_one_line(old)}", f"new: {to_one_line(new)}"]
    if diff.failure:
        lines.append(f"failure: {to_one_line(diff.failure, 300)}")

    mentioned = [change for change in diff.changes if change.mentioned]
    others = [change for change in diff.changes if not change.mentioned]
    width = max((len(_format_subject(change)) for change in diff.changes if _is_short(change)), default=0)
    if mentioned:
        lines += ["", "The failure mentions:", *_iter_change_lines(mentioned, width)]
    if others:
        lines += ["", "Also changed:" if mentioned else "Changed:", *_iter_change_lines(others, width)]
    if not diff.changes:
        lines += ["", "Nothing that both sides show has changed."]
    if diff.unknown:
        lines += ["", f"Not compared, as a side does not show them: {', '.join(diff.unknown)}."]
    return "\n".join(lines)


def _iter_change_lines(changes: Sequence[Change], width: int) -> Iterator[str]:
    """Yield each short change on one line, and each long one as removed and added lines."""
    for change in changes:
        if _is_short(change):
            old, new = to_one_line(change.old or "(none)"), to_one_line(change.new or "(none)")
            yield f"  {_format_subject(change):<{width}}  {old} -> {new}"
        else:
            yield f"  {_format_subject(change)}"
            yield from _iter_prefixed_lines("-", change.old or "")
            yield from _iter_prefixed_lines("+", change.new or "")


def _iter_prefixed_lines(prefix: str, text: str) -> Iterator[str]:
    lines = text.splitlines()
    for line in lines[:_MAX_LINES]:
        yield f"    {prefix} {to_one_line(line)}"
    if len(lines) > _MAX_LINES:
        yield f"    {prefix} ... and {len(lines) - _MAX_LINES} more lines"


def _format_subject(change: Change) -> str:
    return to_one_line(f"{change.aspect} {change.name or ''}", 100)


def _is_short(change: Change) -> bool:
    texts = (_format_subject(change), change.old or "", change.new or "")
    return all(len(text) <= _MAX_INLINE_LENGTH and "\n" not in text for text in texts)
