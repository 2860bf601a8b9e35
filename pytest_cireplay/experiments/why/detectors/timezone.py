"""`timezone`: the test passes in the user's time zone, and fails in the job's."""

from pytest_cireplay.experiments.engine.plan_edits import (
    get_test_variables,
    override_test_variables,
    replace_conditions,
)
from pytest_cireplay.experiments.engine.variants import Variant
from pytest_cireplay.experiments.why.case import Case
from pytest_cireplay.experiments.why.detector import Detector, Finding, Priority, prove_fix
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.why import CauseKind


class TimezoneDetector(Detector):
    """Runs the tests in the time zone of the user's machine."""

    kind = CauseKind("timezone", "the time zone")

    def get_priority(self, case: Case) -> Priority | None:
        if case.is_reproduced and _get_user_timezone(case).removeprefix("Etc/") != _get_job_timezone(case):
            return Priority.SCREENED
        return None

    def apply_change(self, case: Case, plan: ReplayPlan) -> ReplayPlan:
        timezone = _get_user_timezone(case)
        return replace_conditions(override_test_variables(plan, {"TZ": timezone}), timezone=timezone)

    def detect(self, case: Case) -> Finding | None:
        timezone = _get_user_timezone(case)
        fixed = Variant(f"in your time zone, {timezone}", self.apply_change(case, case.plan))
        return prove_fix(case, self.kind, timezone, fixed, in_ci=f"in the job's, {_get_job_timezone(case)}")


def _get_user_timezone(case: Case) -> str:
    return case.cell.user_machine.timezone or "UTC"


def _get_job_timezone(case: Case) -> str:
    return get_test_variables(case.plan).get("TZ", "UTC").removeprefix("Etc/")
