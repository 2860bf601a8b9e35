"""`history`: the test needs commits or tags that CI's checkout did not fetch."""

from dataclasses import replace

from pytest_cireplay.experiments.engine.variants import Variant
from pytest_cireplay.experiments.why.case import Case
from pytest_cireplay.experiments.why.detector import Detector, Finding, Priority, prove_fix
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.why import CauseKind
from pytest_cireplay.text import format_count


class FullHistoryDetector(Detector):
    """Gives the copy all commits and tags, as `fetch-depth: 0` does."""

    kind = CauseKind("history", "a shallow checkout")

    def get_priority(self, case: Case) -> Priority | None:
        is_shallow = case.plan.history.depth > 0
        if case.is_reproduced and is_shallow and case.cell.history.list_commits():
            return Priority.SCREENED
        return None

    def apply_change(self, case: Case, plan: ReplayPlan) -> ReplayPlan:
        return replace(plan, history=replace(plan.history, depth=0, tags=True))

    def detect(self, case: Case) -> Finding | None:
        history = case.plan.history
        fixed = Variant(
            "with all commits and tags, as from fetch-depth: 0", self.apply_change(case, case.plan)
        )
        in_ci = f"with CI's checkout of {format_count(history.depth, 'commit')}"
        if not history.tags:
            in_ci += " and no tags"
        return prove_fix(case, self.kind, ".git", fixed, in_ci=in_ci)
