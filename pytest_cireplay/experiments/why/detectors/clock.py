"""`clock`: the test fails at the time at which the job ran, and passes at another."""

from datetime import datetime, timedelta

from pytest_cireplay.experiments.engine.plan_edits import replace_conditions
from pytest_cireplay.experiments.engine.proof import prove_difference
from pytest_cireplay.experiments.engine.symptom import FailingTest
from pytest_cireplay.experiments.engine.variants import Variant
from pytest_cireplay.experiments.why.case import Case
from pytest_cireplay.experiments.why.detector import Detector, Finding, Priority
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.why import CauseKind, Factor

# Each offset also changes the weekday, hour and minute. The first goes back past most recent expiry dates.
_CLOCK_OFFSETS = (
    timedelta(days=-402, hours=-7, minutes=-23),
    timedelta(days=-2, hours=-14, minutes=-41),
    timedelta(days=-131, hours=-19, minutes=-11),
    timedelta(days=-2000, hours=-3, minutes=-52),
    timedelta(days=47, hours=12, minutes=17),
)
_JOB_TEARDOWN_TIME = timedelta(seconds=10)  # from the last test to the end of the job


class ClockDetector(Detector):
    """Runs both variants under libfaketime, so that the library itself cannot be the cause."""

    kind = CauseKind("clock", "the time at which it ran ({name})")

    def get_priority(self, case: Case) -> Priority | None:
        if case.is_flaky or not isinstance(case.symptom, FailingTest):
            return None
        return Priority.SCREENED

    def apply_change(self, case: Case, plan: ReplayPlan) -> ReplayPlan:
        return _set_clock(plan, case.cell.start_time + _CLOCK_OFFSETS[0])

    def detect(self, case: Case) -> Finding | None:
        for time in _list_job_times(case):
            if case.experiments.is_failing(_create_variant(case, time)):
                return self._find_passing_time(case, time)
        return None

    def _find_passing_time(self, case: Case, failing_time: datetime) -> Finding | None:
        times = [failing_time + offset for offset in _CLOCK_OFFSETS]
        if not case.is_reproduced:
            times.insert(0, case.cell.user_machine.now)
        passing = case.experiments.find_first_passing(_create_variant(case, time) for time in times)
        if passing is None:
            return None
        failing = _create_variant(case, failing_time)
        proof = prove_difference(case.experiments, failing, passing)
        if proof is None:
            return None
        evidence = (
            f"{case.subject} fails {failing.label} ({proof.failures}), "
            f"and passes {passing.label} ({proof.passes})."
        )
        factor = Factor(kind=self.kind, name=_format_time(failing_time), evidence=evidence)
        reproducing_plan = None if case.is_reproduced else failing.plan
        return Finding(factors=(factor,), proof=proof, reproducing_plan=reproducing_plan)


def _list_job_times(case: Case) -> list[datetime]:
    """Return the job's start, end and midpoint: the tests may have run in a later minute or day."""
    job, start = case.plan.cell.ci, case.cell.start_time
    if job is None or job.finished is None:
        return [start]
    end = max(job.finished - _JOB_TEARDOWN_TIME, job.finished.replace(second=0, microsecond=0))
    if end <= start:
        return [start]
    if end - start < timedelta(minutes=2):
        return [start, end]
    return [start, end, start + (end - start) / 2]


def _create_variant(case: Case, time: datetime) -> Variant:
    return Variant(f"with the clock at {_format_time(time)}", _set_clock(case.plan, time))


def _set_clock(plan: ReplayPlan, time: datetime) -> ReplayPlan:
    return replace_conditions(plan, clock=time.isoformat(timespec="seconds"))


def _format_time(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"
