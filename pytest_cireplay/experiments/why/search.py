"""Explains one failure: reproduces it, measures its rate, and runs the detectors in order."""

import math

from pytest_cireplay.errors import CellError, Stopped
from pytest_cireplay.experiments.engine.proof import prove_difference
from pytest_cireplay.experiments.engine.runner import Runner
from pytest_cireplay.experiments.engine.symptom import FailingStep, Symptom
from pytest_cireplay.experiments.engine.variants import (
    INITIAL_REPEATS,
    Experiments,
    FlakinessDetected,
    Variant,
)
from pytest_cireplay.experiments.why.case import Case, FailedCell
from pytest_cireplay.experiments.why.detector import Detector, Finding, Priority
from pytest_cireplay.experiments.why.detectors import DETECTORS
from pytest_cireplay.experiments.why.detectors.order import ORDER
from pytest_cireplay.experiments.why.reproduction import Reproduction
from pytest_cireplay.experiments.why.unproven import create_unproven_factor
from pytest_cireplay.model.bisect import Status
from pytest_cireplay.model.why import FLAKY, Cause, CauseKind

# How long to search for a better cause after flakiness or a fallback cause is proven.
_EXTRA_SECONDS_IF_FLAKY = 60
_EXTRA_SECONDS_AFTER_FALLBACK = 180
_SLOW_JOB_SECONDS = 20  # the total duration of the initial runs


class CauseSearch:
    """The search for the cause of one symptom. `build_cause` also works after an interruption."""

    def __init__(self, cell: FailedCell, symptom: Symptom, runner: Runner) -> None:
        self.experiments = Experiments(runner, symptom)
        self.reproduction = Reproduction(cell, self.experiments)
        self.finding: Finding | None = None
        self._cell = cell
        self._statuses_by_kind: dict[CauseKind, set[Status]] = {}
        self._pending_detectors: dict[Detector, Priority] = {}
        self._screening_variant: Variant | None = None
        self._is_finished = False

    def run(self) -> None:
        """Run the search to completion. Raises Stopped."""
        try:
            self._find_cause()
        except FlakinessDetected:
            self.experiments.runner.report_progress(
                "the failure is flaky, so each experiment is now repeated"
            )
            self.finding = None
            self._statuses_by_kind.clear()
            self._find_cause()
        except Stopped:
            self.reproduction.handle_stop()
            raise
        self._is_finished = True

    def build_cause(self) -> Cause:
        """Return the proven cause, or else a `flaky` or `unknown` one with the evidence so far."""
        base = self.reproduction.base
        reproducing_plan = base.plan
        if self.finding:
            factors = self.finding.factors
            reproducing_plan = self.finding.reproducing_plan or reproducing_plan
        else:
            factors = (create_unproven_factor(self.experiments, base, is_finished=self._is_finished),)
        cause_kinds = {factor.kind for factor in factors}
        ruled_out = [kind for kind in self._list_ruled_out_kinds() if kind not in cause_kinds]
        untestable = [
            kind for kind in self._statuses_by_kind if kind not in cause_kinds and kind not in ruled_out
        ]
        return Cause(
            cells=(self._cell.plan.cell,),
            failures=(self.experiments.symptom.name,),
            message=self.experiments.symptom.message,
            factors=factors,
            ruled_out=tuple(ruled_out),
            untestable=tuple(untestable),
            runs=tuple(self.experiments.log),
            reproducing_plan=reproducing_plan,
        )

    def _find_cause(self) -> None:
        experiments, reproduction = self.experiments, self.reproduction
        reproduction.find_base()
        base = reproduction.base
        if not experiments.count_runs(base).total:
            return
        experiments.set_base(base)
        self._run_detectors(
            Case(cell=self._cell, experiments=experiments, base=base, isolated=reproduction.isolated)
        )
        if self.finding:
            return
        if self._screening_variant and prove_difference(experiments, base, self._screening_variant):
            label = self._screening_variant.label
            experiments.add_hint(f"It passes with these changed {label}. None of them is enough alone.")
        reproduction.check_flakiness()

    def _run_detectors(self, case: Case) -> None:
        """Set `finding` to the first cause that is proven."""
        pending = self._pending_detectors = _get_detector_priorities(case)
        screened = [detector for detector, priority in pending.items() if priority is Priority.SCREENED]
        # Differences from the user's machine rarely explain a failed step, and testing them costs a setup.
        if isinstance(case.symptom, FailingStep) and self.experiments.total_seconds > _SLOW_JOB_SECONDS:
            pending |= dict.fromkeys(screened, Priority.LATER)
        deadline = math.inf
        if case.is_flaky:
            deadline = self.experiments.total_seconds + _EXTRA_SECONDS_IF_FLAKY
        while pending and self.experiments.total_seconds <= deadline:
            detector = min(pending, key=pending.__getitem__)
            if detector in screened and case.is_reproduced:
                if self._fails_with_all_changes(case, screened):
                    pending |= dict.fromkeys(screened, Priority.AFTER_SCREENING)
                screened = []
                continue
            finding = self._run_detector(case, detector)
            if finding is None:
                continue
            self.finding = finding
            if not finding.is_fallback:
                return
            deadline = min(deadline, self.experiments.total_seconds + _EXTRA_SECONDS_AFTER_FALLBACK)

    def _fails_with_all_changes(self, case: Case, detectors: list[Detector]) -> bool:
        """Apply the changes of all `detectors` in one run, and return whether it still fails."""
        plan = case.plan
        for detector in detectors:
            plan = detector.apply_change(case, plan)
        names = ", ".join(detector.kind.name for detector in detectors)
        self._screening_variant = Variant(f"all at once: {names}", plan)
        if not self.experiments.is_failing(self._screening_variant):
            return False
        for detector in detectors:
            self._record_statuses(detector.kind, {Status.FAILED})
        return True

    def _run_detector(self, case: Case, detector: Detector) -> Finding | None:
        self.experiments.evaluated_statuses.clear()
        try:
            finding = detector.detect(case)
            statuses = set(self.experiments.evaluated_statuses)
        except CellError as error:  # An unreachable index does not affect the other kinds.
            self.experiments.add_hint(str(error))
            finding, statuses = None, {Status.UNTESTABLE}
        del self._pending_detectors[detector]
        if finding is None and detector.can_rule_out and statuses:
            self._record_statuses(detector.kind, statuses)
        return finding

    def _record_statuses(self, kind: CauseKind, statuses: set[Status]) -> None:
        was_ruled_out = kind in self._list_ruled_out_kinds()
        self._statuses_by_kind.setdefault(kind, set()).update(statuses)
        is_cause = self.finding is not None and self.finding.factors[0].kind == kind
        if kind in self._list_ruled_out_kinds() and not was_ruled_out and not is_cause:
            self.experiments.runner.report_progress(f"ruled out: {kind.name}")

    def _list_ruled_out_kinds(self) -> list[CauseKind]:
        """Return the kinds whose experiments all had the same status as the base variant."""
        base = self.reproduction.base
        counts = self.experiments.count_runs(base)
        kinds = []
        is_repeated = self.finding is not None or counts.failed >= INITIAL_REPEATS
        if is_repeated and self.experiments.flaky_variant is None:
            kinds.append(FLAKY)
        if counts.failed and base is self.reproduction.isolated and ORDER not in self._statuses_by_kind:
            kinds.append(ORDER)
        base_status = Status.FAILED if counts.failed else Status.PASSED
        unfinished = {detector.kind for detector in self._pending_detectors}
        for kind, statuses in self._statuses_by_kind.items():
            if kind not in unfinished:  # Otherwise a pending detector may still cover the inconclusive runs.
                statuses = statuses - {Status.UNTESTABLE, Status.ABSENT}
            if statuses == {base_status}:
                kinds.append(kind)
        return kinds


def _get_detector_priorities(case: Case) -> dict[Detector, Priority]:
    """Return the priority of each detector that applies to `case`, in the order of DETECTORS."""
    priorities = {}
    for detector in DETECTORS:
        priority = detector.get_priority(case)
        if priority is not None:
            priorities[detector] = priority
    return priorities
