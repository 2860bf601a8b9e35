"""Reads package names and requirement lines. A line may also be a bare URL or a path.

`packaging` is imported only where it is used, as it takes longer to load than a warm replay takes to plan.
"""

import re
from functools import lru_cache

lazy from packaging.requirements import InvalidRequirement, Requirement
lazy from packaging.specifiers import InvalidSpecifier, SpecifierSet

_SEPARATORS = re.compile(r"[-_.]+")


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Return a package's name as indexes compare it, like `packaging.utils.canonicalize_name`."""
    return _SEPARATORS.sub("-", name).lower()


def parse_requirement(line: str) -> Requirement | None:
    """Return the requirement, or None for a path, a bare URL or a line that is not valid."""
    if line.endswith((".whl", ".tar.gz", ".zip")) and "@" not in line:
        return None
    try:
        return Requirement(line)
    except InvalidRequirement:
        return None


def get_requirement_name(line: str) -> str | None:
    """Return the normalised name of the package that the line asks for, if it names one."""
    requirement = parse_requirement(line)
    return normalize_name(requirement.name) if requirement else None


def allows_python(required: str | None, python: str | None) -> bool:
    """Return whether the `requires-python` specifier `required` allows the version `python`.

    "3.9" means any of its patch releases. If either value is invalid, the result is True.
    """
    version = re.search(r"\d+\.\d+(?P<patch>\.\d+)?", python or "")
    if not required or version is None:
        return True
    try:
        specifiers = SpecifierSet(required)
    except InvalidSpecifier:
        return True
    if version["patch"]:
        return specifiers.contains(version[0])
    return any(specifiers.contains(f"{version[0]}.{patch}") for patch in range(100))
