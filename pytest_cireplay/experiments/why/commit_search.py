"""Searches the history for the commit that introduced a failure, with the packages fixed."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from pytest_cireplay.errors import Stopped
from pytest_cireplay.experiments.engine.binary_search import find_boundary
from pytest_cireplay.experiments.engine.proof import prove_difference
from pytest_cireplay.experiments.engine.variants import Variant
from pytest_cireplay.experiments.why.case import Case
from pytest_cireplay.experiments.why.detector import Finding, merge_findings
from pytest_cireplay.model.bisect import Status
from pytest_cireplay.model.why import CauseKind, Commit, Factor
from pytest_cireplay.text import to_one_line

COMMIT = CauseKind("commit", "a commit ({name})")
RECENT_COMMIT_AGE = timedelta(days=30)

_MAX_RUNS = 19  # This leaves one run to check whether the failure also needs a release.


@dataclass(frozen=True, kw_only=True)
class Boundary:
    """A commit that has the failure, and its predecessor, which does not."""

    bad: Commit
    good: Commit


class CommitSearch:
    """A search of the commits that led to `failing`. A commit's depth is its distance from the tip."""

    def __init__(self, case: Case, failing: Variant) -> None:
        self._case = case
        self._failing = failing
        self._history = case.cell.history
        self.commits = self._history.list_commits()

    def create_variant(self, commit: Commit) -> Variant:
        """Return the failing variant moved to `commit`."""
        if commit.id == self.commits[0].id:
            return self._failing
        plan = self._history.move_to_commit(self._failing.plan, commit.id)
        return self._case.derive_variant(self._failing, f"at {format_commit(commit)}", plan)

    def evaluate_commit(self, commit: Commit) -> Status:
        """Return the status of the failing variant at `commit`."""
        return self._case.experiments.evaluate_variant(self.create_variant(commit))

    def find_green_depth(self) -> int | None:
        """Return the depth of the last commit that is known to have passed."""
        green = self._case.cell.find_green_run()
        if green is None or not self.commits:
            return None
        ids = [commit.id for commit in self.commits]
        if green.commit:
            head = ids[0] or ids[1]  # Uncommitted edits have no id.
            merge_base = self._history.find_merge_base(green.commit, head)
            if merge_base is not None and merge_base in ids:
                return ids.index(merge_base)
        if green.date:
            return self.find_depth_at(green.date)
        return None

    def find_depth_at(self, date: datetime) -> int:
        """Return the depth of the last commit before `date`, or else of the oldest."""
        for depth, commit in enumerate(self.commits):
            if commit.date <= date:
                return depth
        return len(self.commits) - 1

    def find_failure_boundary(self, depths: Sequence[int], *, past_absent: bool = False) -> Boundary | None:
        """Test the commits at `depths` until one lacks the failure, and then bisect.

        At a commit that does not have the test yet, the search continues only with `past_absent`.
        """
        failing_depths = [0]
        for depth in depths:
            depth = min(depth, len(self.commits) - 1)
            if depth <= 0:
                continue
            status = self.evaluate_commit(self.commits[depth])
            if status is Status.FAILED:
                failing_depths.append(depth)
            elif status is Status.ABSENT and not past_absent:
                return None
            elif status is not Status.UNTESTABLE:
                start = max(failing_depth for failing_depth in failing_depths if failing_depth < depth)
                return self._bisect_commits(self.commits[start : depth + 1])
        return None

    def prove_boundary(self, boundary: Boundary | None) -> Finding | None:
        """Return the Finding for `boundary`, if the test is proven to stop passing there."""
        if boundary is None or self.evaluate_commit(boundary.good) is not Status.PASSED:
            return None
        proof = prove_difference(
            self._case.experiments,
            self.create_variant(boundary.bad),
            self.create_variant(boundary.good),
            max_runs=_MAX_RUNS,
        )
        if proof is None:
            return None
        evidence = (
            f"{self._case.subject} passes at {boundary.good.id[:7]} ({proof.passes}), "
            f"and with the same packages fails with {format_commit(boundary.bad)} ({proof.failures})."
        )
        return Finding(factors=(self.create_factor(boundary.bad, evidence),), proof=proof)

    def create_factor(self, commit: Commit, evidence: str) -> Factor:
        """Return the commit as a Factor."""
        files = tuple(self._history.list_changed_files(commit))
        return Factor(
            kind=COMMIT, name=format_commit(commit), evidence=evidence, date=commit.date, files=files
        )

    def _bisect_commits(self, newest_first: Sequence[Commit]) -> Boundary | None:
        """Bisect `newest_first`, whose first commit has the failure and whose last does not."""
        commits = newest_first[::-1]
        good, bad = find_boundary(0, len(commits) - 1, lambda index: self.evaluate_commit(commits[index]))
        if bad - good > 1:
            self._case.experiments.add_hint(
                f"It began after {commits[good].id[:7]} and by {format_commit(commits[bad])}, "
                "but the commits between them cannot be tested."
            )
            return None
        return self._search_merged_branch(commits[bad]) or Boundary(bad=commits[bad], good=commits[good])

    def _search_merged_branch(self, merge: Commit) -> Boundary | None:
        """Return the boundary on the merged branch, or None if only the merge of both branches fails."""
        if len(merge.parents) != 2:
            return None
        branch = self._list_branch_commits(merge)
        if len(branch) < 2 or self.evaluate_commit(branch[0]) is not Status.FAILED:
            return None
        if self.evaluate_commit(branch[-1]) not in (Status.PASSED, Status.ABSENT):
            return None
        return self._bisect_commits(branch)

    def _list_branch_commits(self, merge: Commit) -> Sequence[Commit]:
        """Return the commits of the merged branch, newest first, down to the one at which it forked."""
        branch = self._history.list_commits(merge.parents[1])
        # A branch may have merged the mainline, so its first parents need not include the merge base.
        mainline = {commit.id for commit in self._history.list_commits(merge.parents[0])}
        for depth, commit in enumerate(branch):
            if commit.id in mainline:
                return branch[: depth + 1]
        return []


def add_required_commit(case: Case, finding: Finding, since: datetime | None) -> Finding:
    """Return `finding`, plus the commit that the failure also requires, if any.

    Only commits after the green run are searched, or after `since` if no green run is known.
    """
    search = CommitSearch(case, case.base)
    green_depth = search.find_green_depth()
    since = since or case.cell.start_time - RECENT_COMMIT_AGE
    depths = [1, search.find_depth_at(since)] if green_depth is None else [green_depth]
    if depths[-1] <= 0:
        return finding
    try:
        return merge_findings(finding, search.prove_boundary(search.find_failure_boundary(depths)))
    except Stopped:
        return finding  # The finding is already proven.


def format_commit(commit: Commit) -> str:
    """Return the commit's short hash and subject."""
    return to_one_line(f"{commit.id[:7]} {commit.subject}", 120)
