"""Parses a `uses` reference to an action or a workflow in another repository."""

import posixpath
import re

_REMOTE = re.compile(r"(?P<repository>\w[\w-]*/(?!\.+[/@])[\w.-]+)(?:/(?P<path>[^@]*))?@(?P<ref>\w[\w./+-]*)")


def split_uses(uses: str) -> tuple[str, str] | None:
    """Return "owner/name@ref" and the path inside that repository, or None if `uses` names none."""
    found = _REMOTE.fullmatch(uses)
    if found is None or ".." in found["ref"]:
        return None
    return f"{found['repository']}@{found['ref']}", found["path"] or "."


def get_action_directory(reference: str, workspace: str) -> str:
    """Return the directory in which a runner with `workspace` stores `reference`, an "owner/name@ref"."""
    work = "/home/runner/work"
    if workspace.startswith("/"):
        work = posixpath.dirname(posixpath.dirname(workspace))
    return f"{work}/_actions/{reference.replace('@', '/')}"
