"""`commit`: one commit breaks the test, or adds a test that has never passed."""

from contextlib import suppress
from datetime import timedelta

from pytest_cireplay.errors import Stopped
from pytest_cireplay.experiments.engine.proof import prove_difference
from pytest_cireplay.experiments.engine.symptom import FailingStep, list_local_symptoms
from pytest_cireplay.experiments.engine.variants import Variant
from pytest_cireplay.experiments.why.case import Case
from pytest_cireplay.experiments.why.commit_search import (
    COMMIT,
    RECENT_COMMIT_AGE,
    Boundary,
    CommitSearch,
    format_commit,
)
from pytest_cireplay.experiments.why.detector import Detector, Finding, Priority, merge_findings
from pytest_cireplay.experiments.why.package_search import PackageSearch
from pytest_cireplay.model.bisect import Status
from pytest_cireplay.model.result import FailureKind, Outcome

_SPARSE_DEPTHS = (1, 16, 256)
_DENSE_DEPTHS = (1, 2, 4, 8, 16, 64, 256, 1024)


class LatestCommitsDetector(Detector):
    """Tests the commits since the last green run, or else the last commit (a push or a pull request)."""

    kind = COMMIT
    can_rule_out = False

    def get_priority(self, case: Case) -> Priority | None:
        return Priority.LIKELY if _has_history(case) else None

    def detect(self, case: Case) -> Finding | None:
        search = CommitSearch(case, case.base)
        green_depth = search.find_green_depth()
        if green_depth == 0:
            return None
        depths = [green_depth, 1] if green_depth else [1]
        boundary = search.find_failure_boundary(depths, past_absent=True)
        return _prove_breaking_commit(case, search, boundary) or _prove_adding_commit(case, search, boundary)


class EarlierCommitsDetector(Detector):
    """Tests older commits, at widely spaced depths."""

    kind = COMMIT

    def get_priority(self, case: Case) -> Priority | None:
        return Priority.NEXT if _has_history(case) else None

    def detect(self, case: Case) -> Finding | None:
        search = CommitSearch(case, case.base)
        if search.find_green_depth() == 0:
            return None
        return _prove_breaking_commit(case, search, search.find_failure_boundary(_SPARSE_DEPTHS))


class AnyCommitDetector(Detector):
    """Tests closely spaced depths, for when the oldest commits cannot be built or lack the test."""

    kind = COMMIT

    def get_priority(self, case: Case) -> Priority | None:
        return Priority.THOROUGH if _has_history(case) else None

    def detect(self, case: Case) -> Finding | None:
        search = CommitSearch(case, case.base)
        return _prove_breaking_commit(
            case, search, search.find_failure_boundary(_DENSE_DEPTHS, past_absent=True)
        )


class NewTestDetector(Detector):
    """Reports the recent commit that added the test or step, if no other change makes it pass."""

    kind = COMMIT

    def get_priority(self, case: Case) -> Priority | None:
        return Priority.LAST if _has_history(case) and _can_be_absent(case) else None

    def detect(self, case: Case) -> Finding | None:
        search = CommitSearch(case, case.base)
        return _prove_adding_commit(
            case, search, search.find_failure_boundary(_DENSE_DEPTHS, past_absent=True)
        )


def _has_history(case: Case) -> bool:
    return case.is_reproduced and len(case.cell.history.list_commits()) > 1


def _can_be_absent(case: Case) -> bool:
    """Return whether a run can show that an older commit lacks the test or the step."""
    return case.isolated is not None or isinstance(case.symptom, FailingStep)


def _prove_breaking_commit(case: Case, search: CommitSearch, boundary: Boundary | None) -> Finding | None:
    """Prove that the commit broke the test, and add a release that the failure also requires, if any."""
    finding = search.prove_boundary(boundary)
    if finding is None or boundary is None or case.plan.existing_python:
        return finding
    package_search = PackageSearch(case, case.base)
    earlier = package_search.create_green_variant()
    if earlier is None and boundary.good.date < case.cell.start_time - timedelta(days=1):
        earlier = package_search.create_dated_variant(boundary.good.date)
    with suppress(Stopped):  # The commit is already proven.
        if earlier and case.experiments.is_passing(earlier):
            return merge_findings(finding, package_search.find_breaking_release(earlier))
    return finding


def _prove_adding_commit(case: Case, search: CommitSearch, boundary: Boundary | None) -> Finding | None:
    """Prove that the commit added a test that has failed from the start."""
    if boundary is None or not _can_be_absent(case) or case.is_flaky:
        return None
    if search.evaluate_commit(boundary.good) is not Status.ABSENT or not _is_after_green_run(
        case, search, boundary
    ):
        return None
    if _may_have_renamed_test(case, boundary):
        return None
    proof = prove_difference(
        case.experiments, search.create_variant(boundary.bad), search.create_variant(boundary.good)
    )
    if proof is None:
        return None
    evidence = (
        f"{case.subject} came with {format_commit(boundary.bad)}, and fails there ({proof.failures}). "
        f"At {boundary.good.id[:7]} the job has no such failure."
    )
    return Finding(factors=(search.create_factor(boundary.bad, evidence),), proof=proof, is_fallback=True)


def _is_after_green_run(case: Case, search: CommitSearch, boundary: Boundary) -> bool:
    """Return whether the test was added after the last green run. An older test has passed in CI."""
    green_depth = search.find_green_depth()
    if green_depth is None:
        return case.cell.start_time - boundary.bad.date <= RECENT_COMMIT_AGE
    return boundary.bad not in search.commits[green_depth:]


def _may_have_renamed_test(case: Case, boundary: Boundary) -> bool:
    """Return whether the failure may have existed before the commit, under another test id."""
    label = f"the whole job at {format_commit(boundary.good)}"
    result = case.experiments.get_result(
        Variant(label, case.cell.history.move_to_commit(case.cell.plan, boundary.good.id))
    )
    if result.outcome == Outcome.ERROR or result.failure_kind == FailureKind.TIMEOUT:
        return True
    if result.outcome != Outcome.FAILED:
        return False
    return any(case.symptom.has_same_message(other) for other in list_local_symptoms(result))
