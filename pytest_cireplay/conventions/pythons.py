"""Parses and compares the Python version strings of setup actions, uv and logs."""

import re

from pytest_cireplay.text import get_version_sort_key

# One version, such as 3.12, cpython@3.12.1, pypy-3.10-v7.3, ~3.12.0, 3.14t-dev or 3.13.x.
_VERSION = re.compile(
    r"(?:c?python[-@]?)?(?P<kind>pypy|graalpy)?[-@]?(?:==|[=~v])?(?P<minor>\d+\.\d+)(?P<patch>\.\d+)?(?P<free>t)?"
    r"(?P<rest>\.[xX*]|-?(?:dev|alpha|beta|rc|a|b|v\d|nightly)[\w.-]*?)?(?P<also_free>t|\+freethreaded)?"
)
_BOUND = re.compile(r"(<=?|~=|==) *3\.(\d{1,2})(\.[\d*]+)?")
RELEASE = re.compile(r"(?P<minor>[a-z]*\d+\.\d+)(?P<patch>(?:\.\d+\w*?)?)(?P<free_threaded>t?)")


def parse_version_request(request: str) -> str | None:
    """Return "3.14" for "3.14-dev", "3.14.x" or ">=3.9 <3.15", and None for "3.x", which is the newest."""
    if match := _VERSION.fullmatch(request):
        return _format_version(match)
    if hyphen_range := re.fullmatch(r"\S+ +- +(\d+\.\d+)(?:\.\S+)?", request):
        return hyphen_range[1]
    if "||" not in request:
        return _find_highest_in_range(request)
    alternatives = []
    for part in request.split("||"):
        version = parse_version_request(part.strip())
        if version is None:
            return None
        alternatives.append(version)
    return max(alternatives, key=get_version_sort_key)


def _format_version(match: re.Match[str]) -> str:
    version = (match["kind"] or "") + match["minor"]
    is_exact = not match["rest"] and not match[0].startswith("~")
    if is_exact and match["patch"]:
        version += match["patch"]
    if match["free"] or match["also_free"]:
        version += "t"
    return version


def _find_highest_in_range(request: str) -> str | None:
    """Return the newest minor version that a range admits, or None if it has no upper bound."""
    bounds = []
    for operator, minor, patch in _BOUND.findall(request):
        if operator == "<" and patch in ("", ".0"):
            bounds.append(int(minor) - 1)
        elif patch or operator != "~=":  # ~=3.9 admits every later 3.x.
            bounds.append(int(minor))
    return f"3.{min(bounds)}" if bounds else None


def merge_python_versions(first: str | None, second: str | None) -> str | None:
    """Merge two forms of one version: "3.13t" and "3.13.5" give "3.13.5t".

    Return None if the minor versions differ.
    """
    if first is None or second is None:
        return first or second
    first_match, second_match = RELEASE.fullmatch(first), RELEASE.fullmatch(second)
    if not first_match or not second_match or first_match["minor"] != second_match["minor"]:
        return None
    patch = second_match["patch"] or first_match["patch"]
    free_threaded = first_match["free_threaded"] or second_match["free_threaded"]
    return first_match["minor"] + patch + free_threaded


def get_minor_version(version: str) -> str:
    """Return the version without its patch number, such as "3.13t" for "3.13.2t"."""
    return re.sub(r"(\d+\.\d+)\.\d+(?:(?:a|b|rc)\d+)?", r"\1", version)
