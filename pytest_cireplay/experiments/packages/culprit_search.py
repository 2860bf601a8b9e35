"""Finds the fewest package changes that cause a failure, and then the first bad release of each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from pytest_cireplay.diagnose.mentions import compute_mention_rank
from pytest_cireplay.experiments.engine.binary_search import find_boundary
from pytest_cireplay.experiments.engine.reduction import Names, find_required_groups
from pytest_cireplay.experiments.engine.runner import Runner
from pytest_cireplay.experiments.packages.changes import PackageChanges
from pytest_cireplay.experiments.packages.side import Packages, Side, format_requirement, is_direct_url
from pytest_cireplay.experiments.packages.trial_plans import Trial
from pytest_cireplay.experiments.packages.trials import TrialOutcome
from pytest_cireplay.experiments.packages.versions import (
    find_release,
    format_constraint,
    list_releases_between,
)
from pytest_cireplay.model.bisect import Culprit, Release, Status
from pytest_cireplay.model.ci import Package


@dataclass(frozen=True, kw_only=True)
class CulpritSearch:
    """The search for one failure. Every trial runs the job of `side`, so that only packages vary."""

    side: Side
    changes: PackageChanges
    evaluate_trial: Callable[[Trial, str], TrialOutcome]  # takes a trial and its label
    runner: Runner
    failure_texts: Sequence[str]  # a package mentioned here is the more likely culprit
    until: datetime | None  # later releases are not candidates

    def try_changes(self, changed: Names) -> TrialOutcome:
        """Run the tests with the good side's packages and the changes in `changed`."""
        return self.evaluate_trial(Trial(self.changes.apply_changes(changed)), self._format_label(changed))

    def find_culprit_groups(self) -> list[Names] | None:
        """Return the groups of changes that cause the failure, or None if packages do not explain it."""
        return find_required_groups(self.changes, self.changes.get_groups(), self._evaluate_changes)

    def find_culprits(self, groups: Sequence[Names]) -> list[Culprit]:
        """Return the culprit of each of `groups`, with its last good and first bad release."""
        packages = self.changes.apply_changes(self.changes.add_dependencies(Names().union(*groups)))
        primaries = [self._select_primary_package(group) for group in groups]
        culprits = []
        for primary, group in zip(primaries, groups, strict=True):
            culprit = replace(
                self._find_first_bad_release(primary, packages, group - {primary}, primaries),
                moves_with=tuple(sorted(self.changes.add_dependencies(group).difference(primaries))),
                required_by=self.changes.list_dependents(primary),
                together_with=tuple(sorted(set(primaries) - {primary})),
            )
            culprits.append(culprit)
        return sorted(culprits, key=lambda culprit: culprit.package)

    def _evaluate_changes(self, changed: Names) -> Status:
        return self.try_changes(changed).status

    def _format_label(self, changed: Names) -> str:
        if not changed:
            return "the good side's packages"
        if len(changed) <= 2:
            return ", ".join(self._describe_change(name) for name in sorted(changed))
        roots = [name for name in changed if self.changes.add_dependencies([name]) == changed]
        if len(roots) == 1:
            return f"{self._describe_change(roots[0])} and what it needs"
        return f"{len(changed)} of {len(self.changes.names)} changes"

    def _describe_change(self, name: str) -> str:
        if name not in self.changes.bad:
            return f"without {name}"
        return f"{name} {self.changes.bad[name].version}"

    def _select_primary_package(self, group: Names) -> str:
        """Return the package in `group` that requires the others."""
        roots = [name for name in group if group.isdisjoint(self.changes.list_dependents(name))]
        if len(roots) == 1:
            return roots[0]

        # If several pin one package, as torchvision and torchaudio pin torch, any may be the culprit.
        def get_sort_key(name: str) -> tuple[int, int, str]:
            dependents = group.intersection(self.changes.list_dependents(name))
            return compute_mention_rank(name, self.failure_texts), -len(dependents), name

        return min(group, key=get_sort_key)

    def _find_first_bad_release(
        self, name: str, packages: Packages, coupled: Names, primaries: Sequence[str]
    ) -> Culprit:
        """Bisect the releases of `name`. `coupled` packages follow it, and other `primaries` are fixed."""
        old, new = self.changes.good.get(name), self.changes.bad.get(name)
        indexes = self.side.get_indexes(new or self.changes.good[name])
        index_releases = self.runner.list_releases(name, indexes, self.side.result.python)
        if old is None or new is None or is_direct_url(old) or is_direct_url(new):
            return _create_unbisected_culprit(name, old, new, index_releases)
        between = list_releases_between(old, new, index_releases, self.until)
        releases = [find_release(old, index_releases), *between, find_release(new, index_releases)]
        other_primaries = {
            primary: packages[primary] for primary in primaries if primary != name and primary in packages
        }

        def evaluate_release(index: int) -> Status:
            release = Package(name=name, version=releases[index].version, index=new.index)
            trial = Trial(packages, {name: release, **other_primaries}, coupled.intersection(packages))
            return self.evaluate_trial(trial, f"{name} {release.version}").status

        good, bad = find_boundary(0, len(releases) - 1, evaluate_release)
        return Culprit(
            package=name,
            last_good=releases[good],
            first_bad=releases[bad],
            untestable=tuple(release.version for release in releases[good + 1 : bad]),
            constraint=format_constraint(name, releases[good].version, releases[good + 1].version),
        )


def _create_unbisected_culprit(
    name: str, old: Package | None, new: Package | None, index_releases: Sequence[Release]
) -> Culprit:
    """Return the Culprit for a package that was added, removed or installed from a URL."""
    first_bad = find_release(new, index_releases) if new else None
    if old is None:
        return Culprit(package=name, last_good=None, first_bad=first_bad)
    requirement = format_requirement(old)
    if new is None and not is_direct_url(old):
        requirement = name  # It was removed, so any release is acceptable.
    return Culprit(
        package=name, last_good=find_release(old, index_releases), first_bad=first_bad, constraint=requirement
    )
