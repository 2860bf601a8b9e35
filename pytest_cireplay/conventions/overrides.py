"""Matches a name against the globs of `--ci-index` and `--ci-image`."""

from collections.abc import Sequence
from fnmatch import fnmatchcase


def find_override(name: str, overrides: Sequence[tuple[str, str]]) -> str | None:
    """Return the override of the first glob in `overrides` that matches `name`."""
    stripped_name = name.rstrip("/")
    for glob, override in overrides:
        if (
            stripped_name == glob.rstrip("/")
            or fnmatchcase(stripped_name, glob)
            or fnmatchcase(f"{stripped_name}/", glob)
        ):
            return override
    return None
