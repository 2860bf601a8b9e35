"""`package`: the test passes before one release of a dependency and fails with it."""

from itertools import islice

from pytest_cireplay.diagnose.mentions import compute_mention_rank
from pytest_cireplay.errors import CellError
from pytest_cireplay.experiments.engine.variants import Variant
from pytest_cireplay.experiments.why.case import Case
from pytest_cireplay.experiments.why.commit_search import CommitSearch, add_required_commit
from pytest_cireplay.experiments.why.detector import Detector, Finding, Priority, merge_findings
from pytest_cireplay.experiments.why.package_search import PACKAGE, PackageSearch
from pytest_cireplay.model.plan import DifferenceReason

_MAX_INITIAL_VARIANTS = 2


class MentionedReleaseDetector(Detector):
    """Tries the most likely earlier packages before older commits, if the failure names a package."""

    kind = PACKAGE
    can_rule_out = False

    def get_priority(self, case: Case) -> Priority | None:
        return Priority.LIKELY if _can_vary_packages(case) and _mentions_package(case) else None

    def detect(self, case: Case) -> Finding | None:
        search = PackageSearch(case, case.base)
        passing = case.experiments.find_first_passing(
            islice(search.iter_earlier_variants(), _MAX_INITIAL_VARIANTS)
        )
        if passing is None:
            return None
        return _find_breaking_release(case, search, passing)


class AnyReleaseDetector(Detector):
    """Tries the package versions of the last green run, and then those of earlier dates."""

    kind = PACKAGE

    def get_priority(self, case: Case) -> Priority | None:
        return Priority.NEXT if _can_vary_packages(case) else None

    def detect(self, case: Case) -> Finding | None:
        search = PackageSearch(case, case.base)
        passing = case.experiments.find_first_passing(search.iter_earlier_variants())
        if passing is None:
            _require_upload_times(case, search)
            return None
        return _find_breaking_release(case, search, passing)


class ReleaseAndCommitDetector(Detector):
    """Finds a release and a commit that each break the test, so that reverting only one has no effect."""

    kind = PACKAGE

    def get_priority(self, case: Case) -> Priority | None:
        has_history = len(case.cell.history.list_commits()) > 1
        return Priority.THOROUGH if _can_vary_packages(case) and has_history else None

    def detect(self, case: Case) -> Finding | None:
        package_search = PackageSearch(case, case.base)
        for earlier in package_search.iter_earlier_variants():
            if case.experiments.is_passing(earlier):
                return None
            if package_search.has_same_packages(earlier):
                continue  # The commits were already searched with these packages.
            commit_search = CommitSearch(case, earlier)
            depth = commit_search.find_green_depth() or commit_search.find_depth_at(
                earlier.plan.as_of or case.cell.start_time
            )
            boundary = commit_search.find_failure_boundary([depth or len(commit_search.commits)])
            commit_finding = commit_search.prove_boundary(boundary)
            if boundary is None or commit_finding is None:
                continue
            before_commit = CommitSearch(case, case.base).create_variant(boundary.good)
            if case.experiments.is_passing(before_commit):
                return commit_finding
            release_finding = PackageSearch(case, before_commit).find_breaking_release(
                commit_search.create_variant(boundary.good)
            )
            if release_finding is None:
                return None
            return merge_findings(commit_finding, release_finding)
        return None


def _can_vary_packages(case: Case) -> bool:
    return case.is_reproduced and not case.plan.existing_python


def _mentions_package(case: Case) -> bool:
    """Return whether the failure names an installed package other than the project and the test runner."""
    names = case.result.packages.keys() - {"pytest", "pluggy", "pip", case.plan.project_name}
    return any(compute_mention_rank(name, [case.symptom.text]) == 0 for name in names)


def _find_breaking_release(case: Case, search: PackageSearch, passing: Variant) -> Finding | None:
    finding = search.find_breaking_release(passing)
    if finding is None:
        return None
    return add_required_commit(case, finding, since=passing.plan.as_of)


def _require_upload_times(case: Case, search: PackageSearch) -> None:
    """Raise CellError if an index lacks upload times: runs at earlier dates then prove nothing."""
    tried = list(search.iter_earlier_variants())
    if not tried:
        return
    for difference in case.experiments.get_result(tried[-1]).differences:
        if difference.reason == DifferenceReason.NO_UPLOAD_TIMES:
            raise CellError(
                f"The index of {difference.name} gives no upload times. Pass a green log with --good."
            )
