"""Searches for the release that introduced a failure, with the code fixed at one commit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from packaging.version import Version

from pytest_cireplay.conventions.pythons import get_minor_version
from pytest_cireplay.experiments.engine.binary_search import find_boundary
from pytest_cireplay.experiments.engine.proof import Proof, prove_difference
from pytest_cireplay.experiments.engine.symptom import FailingStep
from pytest_cireplay.experiments.engine.variants import Experiments, Variant
from pytest_cireplay.experiments.packages.changes import PackageChanges
from pytest_cireplay.experiments.packages.culprit_search import CulpritSearch
from pytest_cireplay.experiments.packages.side import Side, exempt_bundled_packages
from pytest_cireplay.experiments.packages.trial_plans import Trial
from pytest_cireplay.experiments.packages.trials import TrialOutcome, TrialPlanner
from pytest_cireplay.experiments.packages.versions import PYTHON_RELEASE_DATES
from pytest_cireplay.experiments.why.case import Case
from pytest_cireplay.experiments.why.detector import Finding
from pytest_cireplay.model.bisect import Culprit, Release, Status
from pytest_cireplay.model.why import CauseKind, Factor

PACKAGE = CauseKind("package", "a release ({name})")

# Each date costs a setup. A long interval is cheap to bisect, and a short one is more likely to satisfy the
# requirements.
_LOOKBACK_DAYS = (7, 180, 540, 1500, 45)
_WHEEL_AVAILABILITY_DELAY = timedelta(days=30)  # after a Python release
# Among this many packages, at least one has a release in this period, unless a lock file pins them all.
_LOCK_DETECTION_MIN_PACKAGES = 20
_LOCK_DETECTION_MIN_AGE = timedelta(days=180)
_UPLOAD_DURATION = timedelta(hours=6)  # from a release's first file to its last
_SECOND = timedelta(seconds=1)
# These are installed in isolated builds, so no environment lists them.
_BUILD_TOOLS = ("setuptools", "wheel", "cython", "setuptools-scm", "packaging")


class PackageSearch:
    """A search of the releases that `failing` installs and an earlier run did not."""

    def __init__(self, case: Case, failing: Variant) -> None:
        self._case = case
        self._experiments = case.experiments
        self._failing = failing
        self._until = failing.plan.as_of or case.cell.user_machine.now

    def create_dated_variant(self, date: datetime) -> Variant:
        """Return the failing variant with its requirements resolved as of `date`."""
        plan = replace(self._failing.plan, pins=(), as_of=date, reports_dependencies=True)
        return self._case.derive_variant(self._failing, f"packages as of {date:%Y-%m-%d %H:%M}", plan)

    def create_green_variant(self) -> Variant | None:
        """Return the failing variant with the packages of the last green run, if that is known."""
        green = self._case.cell.find_green_run()
        if green is None or not (green.pins or green.date):
            return None
        plan = replace(self._failing.plan, pins=green.pins, as_of=green.date, reports_dependencies=True)
        return self._case.derive_variant(self._failing, "the packages of the green run", plan)

    def iter_earlier_variants(self) -> Iterator[Variant]:
        """Yield variants with earlier packages, the most likely first. Stops if the versions are locked."""
        green = self.create_green_variant()
        if green:
            yield green
        dates = self._list_earlier_dates()
        for index, date in enumerate(dates):
            if any(self._is_locked_at(tried) for tried in dates[:index]):
                return
            yield self.create_dated_variant(date)

    def has_same_packages(self, variant: Variant) -> bool:
        """Return whether `variant` installs exactly the same versions as the failing variant."""
        return (
            self._experiments.get_result(variant).packages
            == self._experiments.get_result(self._failing).packages
        )

    def find_breaking_release(self, passing: Variant) -> Finding | None:
        """Return a Finding for the release that separates `passing` from the failing variant."""
        finding = self._bisect_installed_packages(passing) or self._bisect_release_dates(passing)
        if finding is None and prove_difference(self._experiments, self._failing, passing):
            self._experiments.add_hint(
                f"It passes with {passing.label}, but no single release is proven to be the cause."
            )
        return finding

    def _list_earlier_dates(self) -> list[datetime]:
        dates = [self._until - timedelta(days=days) for days in _LOOKBACK_DAYS]
        commits = self._case.cell.history.list_commits()
        if commits and commits[0].date < dates[0]:
            dates.insert(1, commits[0].date)  # The job probably passed when that commit was pushed.
        python = get_minor_version(self._case.result.python or "").removesuffix("t")
        if python in PYTHON_RELEASE_DATES:
            first_wheels = PYTHON_RELEASE_DATES[python] + _WHEEL_AVAILABILITY_DELAY
            dates = [max(date, first_wheels) for date in dates]
        return [date for date in dict.fromkeys(dates) if date < self._until]

    def _is_locked_at(self, date: datetime) -> bool:
        """Return whether the run as of `date` showed that the versions do not depend on the date."""
        variant = self.create_dated_variant(date)
        if self._until - date < _LOCK_DETECTION_MIN_AGE or not self._experiments.get_statuses(variant):
            return False
        return len(self._case.result.packages) >= _LOCK_DETECTION_MIN_PACKAGES and self.has_same_packages(
            variant
        )

    def _run_side(self, variant: Variant) -> Side:
        return Side(variant.plan, self._experiments.get_result(variant))

    def _bisect_installed_packages(self, passing: Variant) -> Finding | None:
        """Bisect the packages of the two environments, as `cireplay bisect` does."""
        with_dependency_info = Variant(
            self._failing.label, replace(self._failing.plan, reports_dependencies=True)
        )
        good, bad = exempt_bundled_packages(self._run_side(passing), self._run_side(with_dependency_info))
        symptom = self._case.symptom
        if isinstance(symptom, FailingStep) and len(bad.packages) < len(good.packages) / 2:
            return None  # The install is what fails, so there is no environment to bisect.
        changes = PackageChanges(good, bad)
        trials = _TrialExperiments(self._experiments, bad)
        search = CulpritSearch(
            side=bad,
            changes=changes,
            evaluate_trial=trials.evaluate_trial,
            runner=self._experiments.runner,
            failure_texts=[symptom.text],
            until=bad.plan.as_of,
        )
        groups = search.find_culprit_groups()
        if groups is None:
            return None
        culprits = search.find_culprits(groups)
        return self._create_finding(culprits, self._prove_culprits(trials, changes, culprits))

    def _prove_culprits(
        self, trials: _TrialExperiments, changes: PackageChanges, culprits: Sequence[Culprit]
    ) -> Proof | None:
        """Prove that the culprits' first bad releases fail together, and pass with any one reverted."""
        # A culprit that was added or removed has no release to pin.
        failing: Variant | None = self._failing
        if all(culprit.last_good and culprit.first_bad for culprit in culprits):
            failing = trials.create_variant(changes, first_bad=culprits, last_good=[])
        proof = None
        for culprit in culprits:
            others = [other for other in culprits if other is not culprit]
            passing = trials.create_variant(changes, first_bad=others, last_good=[culprit])
            if failing is None or passing is None:
                return None
            proof = prove_difference(self._experiments, failing, passing)
            if proof is None:
                return None
        return proof

    def _bisect_release_dates(self, passing: Variant) -> Finding | None:
        """Bisect the upload times of releases. This also finds a release that breaks a build."""
        releases = self._list_releases_since(passing)
        if not releases:
            return None
        times = [time for time, _ in releases]
        # Exactly `i` of the releases are published by `dates[i]`.
        dates = [*(time - _SECOND for time in times), self._until]
        good, bad = find_boundary(
            0,
            len(times),
            lambda count: _evaluate_variant(self._experiments, self.create_dated_variant(dates[count])),
        )
        if bad - good > 1 or times.count(times[good]) > 1:
            return None
        before = self.create_dated_variant(dates[good])
        if not self._experiments.is_passing(before):
            return None
        # The two dates are so close that a release of an unlisted package between them is unlikely.
        after = self.create_dated_variant(min(dates[bad], times[good] + _UPLOAD_DURATION))
        _, culprit = releases[good]
        return self._create_finding([culprit], prove_difference(self._experiments, after, before))

    def _list_releases_since(self, passing: Variant) -> list[tuple[datetime, Culprit]]:
        """Return each candidate release since the date of `passing`, with its time, oldest first."""
        since = passing.plan.as_of
        if since is None:
            return []
        side = self._run_side(passing)
        candidates = []
        for name in dict.fromkeys([*side.packages, *self._case.cell.build_requirements, *_BUILD_TOOLS]):
            index_releases = self._experiments.runner.list_releases(
                name, side.get_indexes(), side.result.python
            )
            final_releases = [
                release for release in index_releases if not Version(release.version).is_prerelease
            ]
            for index, release in enumerate(final_releases):
                if release.date and since < release.date <= self._until:
                    last_good = _find_newest_before(release.date, final_releases[:index])
                    candidates.append(
                        (release.date, Culprit(package=name, last_good=last_good, first_bad=release))
                    )
        return sorted(candidates, key=lambda pair: pair[0])

    def _create_finding(self, culprits: Sequence[Culprit], proof: Proof | None) -> Finding | None:
        if proof is None:
            return None
        good = " or ".join(_format_release(culprit.package, culprit.last_good) for culprit in culprits)
        bad = " and ".join(_format_release(culprit.package, culprit.first_bad) for culprit in culprits)
        subject = self._case.subject
        evidence = f"{subject} passes with {good} ({proof.passes}), and fails with {bad} ({proof.failures})."
        factors = [self._create_factor(culprits[0], evidence)]
        factors += [self._create_factor(culprit, "") for culprit in culprits[1:]]
        return Finding(factors=tuple(factors), proof=proof)

    def _create_factor(self, culprit: Culprit, evidence: str) -> Factor:
        name, first_bad = culprit.package, culprit.first_bad
        if culprit.untestable:
            evidence += f" The releases of {name} between these cannot be tested."
        if culprit.constraint:
            evidence += f" The requirement {culprit.constraint} avoids it."
        link = None
        if first_bad and self._is_from_pypi(name):
            link = f"https://pypi.org/project/{name}/{first_bad.version}/"
        return Factor(
            kind=PACKAGE,
            name=f"{name} {_format_version(culprit.last_good)} -> {_format_version(first_bad)}",
            evidence=evidence.strip(),
            date=first_bad.date if first_bad else None,
            link=link,
        )

    def _is_from_pypi(self, name: str) -> bool:
        for pin in self._failing.plan.pins:
            if pin.name == name:
                return pin.origin == "index" and pin.index is None
        return True


class _TrialExperiments:
    """Runs the trials of a bisection through Experiments, which repeats and records them."""

    def __init__(self, experiments: Experiments, side: Side) -> None:
        self._experiments = experiments
        self._side = side
        self._planner = TrialPlanner(lambda plan, label: experiments.get_result(Variant(label, plan)))

    def evaluate_trial(self, trial: Trial, label: str) -> TrialOutcome:
        """Return whether the trial has the failure, and one of its Results."""
        plan, problem = self._planner.find_plan(self._side, trial, label)
        variant = Variant(label, plan)
        status = Status.UNTESTABLE if problem else _evaluate_variant(self._experiments, variant)
        return TrialOutcome(status, self._experiments.get_result(variant))

    def create_variant(
        self, changes: PackageChanges, *, first_bad: Sequence[Culprit], last_good: Sequence[Culprit]
    ) -> Variant | None:
        """Return a variant with each culprit at its `first_bad` or `last_good` release.

        Return None if those releases cannot be installed.
        """
        reverted, names = [], []
        for culprit in first_bad:
            names.append(_format_release(culprit.package, culprit.first_bad))
            if culprit.last_good and culprit.first_bad:
                reverted.append(replace(culprit, last_good=culprit.first_bad))
        for culprit in last_good:
            names.append(_format_release(culprit.package, culprit.last_good))
            reverted.append(culprit)
        label = " and ".join(names)
        plan, problem = self._planner.find_plan(self._side, changes.revert_culprits(reverted), label)
        if problem:
            return None
        return Variant(label, plan)


def _evaluate_variant(experiments: Experiments, variant: Variant) -> Status:
    """Return the status of `variant`. The code is fixed, so an absent test is untestable."""
    status = experiments.evaluate_variant(variant)
    return Status.UNTESTABLE if status is Status.ABSENT else status


def _find_newest_before(date: datetime, releases: Sequence[Release]) -> Release | None:
    for release in reversed(releases):
        if release.date and release.date < date:
            return release
    return None


def _format_release(name: str, release: Release | None) -> str:
    return f"{name} {release.version}" if release else f"no {name}"


def _format_version(release: Release | None) -> str:
    return release.version if release else "(none)"
