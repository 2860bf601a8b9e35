"""Reproduces a failure in the smallest run that has it, and measures its failure rate."""

from pytest_cireplay.experiments.engine.plan_edits import replace_conditions
from pytest_cireplay.experiments.engine.proof import prove_difference
from pytest_cireplay.experiments.engine.symptom import FailingTest
from pytest_cireplay.experiments.engine.variants import (
    INITIAL_REPEATS,
    RATE_SAMPLE_SIZE,
    Experiments,
    FlakinessDetected,
    Variant,
)
from pytest_cireplay.experiments.why.case import FailedCell
from pytest_cireplay.model.bisect import Status
from pytest_cireplay.model.result import Outcome

_RARE_FAILURE_MAX_RUNS = 60
_RARE_FAILURE_BUDGET_SECONDS = 60


class Reproduction:
    """The unchanged runs of a cell. `base` is the smallest that is known to have the failure."""

    def __init__(self, cell: FailedCell, experiments: Experiments) -> None:
        self._experiments = experiments
        self.whole_job = Variant("the job as it is", cell.plan)
        self.isolated: Variant | None = None
        if isinstance(experiments.symptom, FailingTest):
            test_id = cell.resolve_test_id(experiments.symptom.name)
            if test_id:
                self.isolated = Variant("the test alone", cell.select_tests([test_id]))
        self.base = self.isolated or self.whole_job

    def find_base(self) -> None:
        """Run the test in isolation, and the whole job if it passes. Raises FlakinessDetected and Stopped."""
        if self.isolated is None:
            self._measure_failure_rate(self.whole_job, INITIAL_REPEATS)
            return
        self.base = self.isolated
        if self._start_repeats_if_passing(self.isolated) and self._is_whole_job_failing():
            # The search for a polluter starts while the repeats run in the background.
            self._measure_failure_rate(self.isolated, 1)
        else:
            self._measure_failure_rate(self.isolated, INITIAL_REPEATS)
        isolated_counts = self._experiments.count_runs(self.isolated)
        if isolated_counts.is_flaky and self._always_fails_in_whole_job(self.isolated):
            self.base = self.whole_job
        if isolated_counts.failed:
            return
        self._measure_failure_rate(self.whole_job, 1)
        if self._experiments.count_runs(self.whole_job).failed or not isolated_counts.total:
            self.base = self.whole_job
        elif "pytest-xdist" in self._experiments.get_result(self.whole_job).packages:
            self._try_in_one_process()

    def check_flakiness(self) -> None:
        """Repeat the base variant to detect rare failures or passes. Raises FlakinessDetected."""
        experiments = self._experiments
        counts = experiments.count_runs(self.base)
        if counts.is_flaky:
            return
        if counts.failed:
            count = _RARE_FAILURE_MAX_RUNS if experiments.flaky_variant else RATE_SAMPLE_SIZE
            experiments.ensure_runs_within(self.base, count, _RARE_FAILURE_BUDGET_SECONDS)
        elif experiments.flaky_variant is None:
            experiments.ensure_runs_within(self.base, _RARE_FAILURE_MAX_RUNS, _RARE_FAILURE_BUDGET_SECONDS)
            experiments.ensure_runs_within(self.whole_job, RATE_SAMPLE_SIZE, _RARE_FAILURE_BUDGET_SECONDS)

    def handle_stop(self) -> None:
        """Record the finished background runs, which may show that the isolated test is flaky."""
        try:
            self._experiments.record_background_runs()
        except FlakinessDetected:
            self.base = self.isolated or self.whole_job

    def _start_repeats_if_passing(self, isolated: Variant) -> bool:
        """Run the isolated test, and return whether it passed and now repeats in the background."""
        experiments = self._experiments
        experiments.ensure_runs([isolated], 1)
        if experiments.flaky_variant or experiments.get_statuses(isolated) != [Status.PASSED]:
            return False
        return experiments.start_background_repeats(isolated)

    def _is_whole_job_failing(self) -> bool:
        self._experiments.ensure_runs([self.whole_job], 1)
        return self._experiments.count_runs(self.whole_job).failed > 0

    def _try_in_one_process(self) -> None:
        """Run the job without xdist, which may distribute the tests differently than in CI."""
        serial = Variant("the job in one process", replace_conditions(self.whole_job.plan, in_order=True))
        self._measure_failure_rate(serial, 1)
        if self._experiments.count_runs(serial).failed:
            self.base = serial

    def _measure_failure_rate(self, variant: Variant, count: int) -> None:
        experiments = self._experiments
        if experiments.flaky_variant:
            count = RATE_SAMPLE_SIZE
        has_setup_error = experiments.get_result(variant).outcome == Outcome.ERROR
        if experiments.count_runs(variant).total or not has_setup_error:
            experiments.ensure_runs([variant], count)
        counts = experiments.count_runs(variant)
        summary = f"fails {counts.failure_summary}" if counts.total else "untestable"
        experiments.runner.report_progress(f"{variant.label}: {summary}")

    def _always_fails_in_whole_job(self, isolated: Variant) -> bool:
        """Return whether a test that is flaky in isolation fails consistently in the whole job."""
        for count in range(1, INITIAL_REPEATS + 1):
            self._experiments.ensure_runs([self.whole_job], count)
            if self._experiments.count_runs(self.whole_job).failed < count:
                return False
        return prove_difference(self._experiments, self.whole_job, isolated) is not None
