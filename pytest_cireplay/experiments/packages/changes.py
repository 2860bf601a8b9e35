"""Computes the packages that differ between the sides, and the dependencies between those changes."""

from collections.abc import Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from pytest_cireplay.experiments.engine.reduction import ChangeGraph, Names
from pytest_cireplay.experiments.packages.side import Packages, Side, is_direct_url, is_same_release
from pytest_cireplay.experiments.packages.trial_plans import Trial
from pytest_cireplay.model.bisect import Culprit
from pytest_cireplay.model.ci import Package
from pytest_cireplay.text import get_version_sort_key


class PackageChanges(ChangeGraph):
    """The packages that differ between two sides. To apply a change is to use the bad side's version."""

    def __init__(self, good: Side, bad: Side) -> None:
        self.good, self.bad = good.packages, bad.packages
        self._good_environment, self._bad_environment = good.environment, bad.environment
        all_names = {*self.good, *self.bad}
        self.names = Names(name for name in all_names if self._has_changed(name))
        super().__init__({name: self._find_direct_dependencies(name) for name in self.names})

    def apply_changes(self, changed: Names) -> Packages:
        """Return the good side's packages, with those in `changed` at the bad side's versions."""
        packages = {name: package for name, package in self.good.items() if name not in changed}
        for name, package in self.bad.items():
            if name in changed:
                packages[name] = package
        return packages

    def revert_culprits(self, culprits: Sequence[Culprit]) -> Trial:
        """Return a trial of the bad side's packages with each culprit at its last good release."""
        packages = dict(self.bad)
        releases: dict[str, Package] = {}
        for culprit in reversed(culprits):
            name, old = culprit.package, self.good.get(culprit.package)
            if old is None or culprit.last_good is None:
                packages.pop(name, None)
            elif name not in self.bad or is_direct_url(old):
                packages[name] = old
            else:
                version = culprit.last_good.version
                if name in releases:  # Two tests have different last good releases of this package.
                    version = _select_nearer_version(old.version, version, releases[name].version)
                releases[name] = Package(name=name, version=version, index=self.bad[name].index)
        coupled = Names()
        for group in self.get_groups():
            if not group.isdisjoint(releases):
                coupled |= group
        return Trial(packages, releases, coupled.intersection(packages).difference(releases))

    def list_dependents(self, name: str) -> tuple[str, ...]:
        """Return the packages that require `name` on the bad side, or on the good side if it was removed."""
        if name in self.bad:
            return self._bad_environment.list_dependents(name)
        return self._good_environment.list_dependents(name)

    def _has_changed(self, name: str) -> bool:
        return not is_same_release(self.good.get(name), self.bad.get(name))

    def _find_direct_dependencies(self, name: str) -> set[str]:
        """Return the changed packages that the new version of `name` requires or conflicts with.

        A requirement that CI's environment did not satisfy is ignored.
        """
        dependencies = set()
        for required, versions in self._bad_environment.requires.get(name, {}).items():
            if _satisfies_specifier(self.bad, required, versions) and not _satisfies_specifier(
                self.good, required, versions
            ):
                dependencies.add(required)
        for other in self.names:
            specifier = self._good_environment.requires.get(other, {}).get(name)
            if specifier is None:
                continue
            if _satisfies_specifier(self.good, name, specifier) and not _satisfies_specifier(
                self.bad, name, specifier
            ):
                dependencies.add(other)
        return dependencies & self.names


def _satisfies_specifier(packages: Packages, name: str, versions: SpecifierSet) -> bool:
    if name not in packages:
        return False
    try:
        return versions.contains(Version(packages[name].version), prereleases=True)
    except InvalidVersion:
        return True


def _select_nearer_version(start: str, first: str, second: str) -> str:
    """Return whichever of `first` and `second` is nearer to `start`, for an upgrade or a downgrade."""
    low, high = sorted((first, second), key=get_version_sort_key)
    return low if get_version_sort_key(start) <= get_version_sort_key(low) else high
