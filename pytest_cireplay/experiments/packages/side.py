"""Represents the good or the bad side after a local run, and lists its candidate packages."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from pytest_cireplay.experiments.packages.environment import Environment, read_environment
from pytest_cireplay.model.bisect import JobIndexes
from pytest_cireplay.model.ci import Package
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import Result

Packages = Mapping[str, Package]  # by name

_BUNDLED_PACKAGES = ("pip", "setuptools")
_URL = r"""["']?(https?://[^\s"'`;|&<>()$]+)(?![^\s"';|&)])"""
_INDEX = re.compile(
    rf"(?:\binstall\b.*\s-i|--(?:extra-|default-)?index(?:-url)?|\b(?:PIP|UV)_\w*INDEX(?:_URL)?)[ =]+{_URL}"
)
_FIND_LINKS = re.compile(rf"(?:\binstall\b.*\s-f|--find-links|\b(?:PIP|UV)_FIND_LINKS)[ =]+{_URL}")


@dataclass(frozen=True)
class Side:
    """A plan with its Result. The project and the packages in `exempt` are never candidates."""

    plan: ReplayPlan
    result: Result
    exempt: frozenset[str] = frozenset()

    @cached_property
    def environment(self) -> Environment:
        """Return what is known of the environment that ran the tests."""
        return read_environment(self.result)

    @cached_property
    def packages(self) -> Packages:
        """Return the packages of that environment that a trial may change."""
        pins = {pin.name: pin for pin in self.plan.pins}
        differing = {
            difference.name for difference in self.result.differences if difference.aspect == "package"
        }
        packages = {}
        for name, version in self.result.packages.items():
            is_replaceable = (
                name in pins or name in _BUNDLED_PACKAGES or name not in self.environment.unindexed
            )
            if name in self.exempt or name == self.plan.project_name or not is_replaceable:
                continue
            if name in pins and has_version(pins[name], version) and name not in differing:
                packages[name] = pins[name]  # The pin also records where CI downloaded it.
            else:
                packages[name] = Package(name=name, version=version)
        return packages

    def has_installed(self, name: str) -> bool:
        """Return whether the job installed package `name`, as opposed to Python bundling it."""
        if name not in self.packages:
            return False
        if any(pin.name == name for pin in self.plan.pins):
            return True
        if name in self.environment.unindexed:
            return False
        # A runner's Python always has the latest pip, so pip counts only if a package requires it.
        return name != "pip" or bool(self.environment.list_dependents(name))

    def get_indexes(self, *packages: Package) -> JobIndexes:
        """Return the indexes that the job's steps name, and those that served `packages` in CI."""
        texts = [f"{name}={value}" for name, value in self.plan.variables.items()]
        for step in self.plan.steps:
            texts.append((step.script or "").replace("\\\n", " "))
            texts += [f"{name}={value}" for name, value in step.env.items()]
        text = "\n".join(texts)
        indexes = [*_INDEX.findall(text), *(package.index for package in packages if package.index)]
        links = _FIND_LINKS.findall(text)
        return JobIndexes(extra=tuple(dict.fromkeys(indexes)), find_links=tuple(dict.fromkeys(links)))


def exempt_bundled_packages(good: Side, bad: Side) -> tuple[Side, Side]:
    """Return the sides with pip and setuptools exempt, unless one of the two jobs installed them."""
    bundled = {
        name for name in _BUNDLED_PACKAGES if not good.has_installed(name) and not bad.has_installed(name)
    }
    return replace(good, exempt=good.exempt | bundled), replace(bad, exempt=bad.exempt | bundled)


def has_version(package: Package, version: str) -> bool:
    """Return whether `version` satisfies the version of `package`: 2.1.0+cpu satisfies 2.1.0."""
    try:
        return SpecifierSet(f"=={Version(package.version)}").contains(Version(version), prereleases=True)
    except InvalidVersion:
        return package.version == version


def is_direct_url(package: Package) -> bool:
    """Return whether `package` was installed from a URL, so that no index lists its releases."""
    return package.origin in ("git", "url")


def is_same_release(first: Package | None, second: Package | None) -> bool:
    """Return whether both packages are present, with the same version and the same direct URL."""
    if first is None or second is None:
        return False
    if (is_direct_url(first) or is_direct_url(second)) and first.url != second.url:
        return False
    return has_version(first, second.version) and has_version(second, first.version)


def format_requirement(package: Package) -> str:
    """Return the requirement that pins `package` exactly."""
    if is_direct_url(package):
        return f"{package.name} @ {package.url}"
    return f"{package.name}=={package.version}"
