"""Parses the probe's description of the environment that ran the tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from pytest_cireplay import requirements
from pytest_cireplay.model.result import Result


@dataclass(frozen=True, kw_only=True)
class Environment:
    """The path of the tests' Python, and the dependencies between its packages."""

    executable: str | None = None  # the path inside the cell
    requires: Mapping[str, Mapping[str, SpecifierSet]] = field(default_factory=dict)
    # The project, packages installed from a URL or path, and those bundled with the interpreter or image.
    unindexed: frozenset[str] = frozenset()

    def list_dependents(self, name: str) -> tuple[str, ...]:
        """Return the other packages that require `name`."""
        dependents = {other for other, required in self.requires.items() if name in required}
        return tuple(sorted(dependents - {name}))


def read_environment(result: Result) -> Environment:
    """Return the Environment of `result`, or an empty one if its dependency info is missing or invalid."""
    dependency_info = result.dependency_info
    try:
        requires: dict[str, dict[str, SpecifierSet]] = {}
        for name, lines in dependency_info.get("requires", {}).items():
            requires[canonicalize_name(name)] = _parse_specifiers(lines, dependency_info["markers"])
        unindexed = frozenset(map(canonicalize_name, dependency_info.get("unindexed", ())))
        return Environment(
            executable=str(dependency_info["executable"]), requires=requires, unindexed=unindexed
        )
    except KeyError, TypeError, AttributeError:  # The data comes from the cell, so it is untrusted.
        return Environment()


def _parse_specifiers(lines: Sequence[str], markers: dict[str, str]) -> dict[str, SpecifierSet]:
    """Return each package's version specifier in `lines`, omitting requirements whose marker is false."""
    specifiers: dict[str, SpecifierSet] = {}
    for line in lines:
        requirement = requirements.parse_requirement(line)
        if requirement and _matches_markers(requirement, markers):
            name = canonicalize_name(requirement.name)
            specifiers[name] = specifiers.get(name, SpecifierSet()) & requirement.specifier
    return specifiers


def _matches_markers(requirement: Requirement, markers: dict[str, str]) -> bool:
    try:
        return requirement.marker is None or requirement.marker.evaluate(markers)
    except UndefinedComparison, UndefinedEnvironmentName, ValueError:
        return False
