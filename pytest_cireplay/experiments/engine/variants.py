"""Runs variants of a cell, repeats them if the failure is flaky, and records each run's status."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile
from typing import NamedTuple

from pytest_cireplay.experiments.engine.runner import Run, Runner
from pytest_cireplay.experiments.engine.statistics import RunCounts, compute_required_passes
from pytest_cireplay.experiments.engine.symptom import Symptom
from pytest_cireplay.model.bisect import Status
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import Result
from pytest_cireplay.model.why import Experiment
from pytest_cireplay.store.layout import compute_key

INITIAL_REPEATS = 3
RATE_SAMPLE_SIZE = 20
_REQUIRED_CONSECUTIVE_FAILURES = 5  # to distinguish a consistent failure from a flaky one
_MIN_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Variant:
    """A plan with one change. `label` describes the change, and never contains a variable's value."""

    label: str
    plan: ReplayPlan

    @cached_property
    def key(self) -> str:
        """Return a digest that is equal for variants with identical plans."""
        return compute_key(self.plan)


class FlakinessDetected(Exception):
    """A plan both failed and passed, so conclusions drawn from single runs are invalid."""


class _Record(NamedTuple):
    status: Status
    result: Result


class Experiments:
    """Executes and records all runs for one symptom."""

    def __init__(self, runner: Runner, symptom: Symptom) -> None:
        self.runner = runner
        self.symptom = symptom
        self.log: list[Experiment] = []
        self.evaluated_statuses: list[Status] = []  # results of `evaluate_variant`, used to rule out kinds
        self.hints: list[str] = []
        self.flaky_variant: Variant | None = None  # the first variant that both failed and passed
        self.suspects_flakiness = False  # set when a search gets contradictory results
        self._records: dict[str, list[_Record]] = {}  # by the variant's key
        self._reported_statuses: dict[str, Status] = {}
        self._excused_steps: set[str] | None = None  # the steps that were excused in the first run
        self._background_variant: Variant | None = None  # set by `start_background_repeats`
        self._base_failure_rate = 1.0
        self._timeout: float | None = None

    @property
    def total_seconds(self) -> float:
        """Return the total duration of all runs."""
        return sum(self._list_durations())

    def set_base(self, base: Variant) -> None:
        """Derive the repeat count and timeout of later runs from `base`, which has the failure."""
        self._base_failure_rate = self.count_runs(base).failure_rate
        self._timeout = max(_MIN_TIMEOUT_SECONDS, 5 * max(self._list_durations()))

    def add_hint(self, hint: str) -> None:
        """Record an unproven observation, which is reported if no cause is found."""
        if hint not in self.hints:
            self.hints.append(hint)

    def ensure_runs(self, variants: Sequence[Variant], count: int) -> None:
        """Run each variant until it has `count` runs. Raises FlakinessDetected at the first flaky one."""
        distinct = {variant.key: variant for variant in variants}
        run_variants, runs = [], []
        for variant in distinct.values():
            for run in self._list_missing_runs(variant, count):
                run_variants.append(variant)
                runs.append(run)
        for variant, result in zip(run_variants, self.runner.run(runs), strict=True):
            self._record_result(variant, result)
        for variant in variants:
            if self.flaky_variant is None and self.count_runs(variant).is_flaky:
                self.flaky_variant = variant
                raise FlakinessDetected

    def ensure_runs_within(self, variant: Variant, count: int, seconds: float) -> None:
        """Run `variant` until it has `count` runs, or for about `seconds` if that is sooner."""
        self.ensure_runs([variant], 1)
        max_count = int(seconds / max(self.get_last_duration(variant), 0.01))
        count = min(count, max_count)
        concurrency = self.runner.concurrency
        for completed_count in range(len(self.get_statuses(variant)), count, concurrency):
            self.ensure_runs([variant], min(completed_count + concurrency, count))

    def start_background_repeats(self, variant: Variant) -> bool:
        """Start the initial repeats of `variant` in the background. Return False if that is impossible."""
        if not self.runner.start_in_background(self._list_missing_runs(variant, INITIAL_REPEATS)):
            return False
        self._background_variant = variant
        return True

    def record_background_runs(self) -> None:
        """Record each finished run of `start_background_repeats`. Raises FlakinessDetected."""
        variant = self._background_variant
        if variant is None:
            return
        for run in takewhile(self.runner.has_result, self._list_missing_runs(variant, INITIAL_REPEATS)):
            self.ensure_runs([variant], run.repetition + 1)

    def count_runs(self, variant: Variant) -> RunCounts:
        """Return how often `variant` has failed and passed so far."""
        statuses = self.get_statuses(variant)
        passed = statuses.count(Status.PASSED) + statuses.count(Status.ABSENT)
        return RunCounts(failed=statuses.count(Status.FAILED), passed=passed)

    def get_statuses(self, variant: Variant) -> list[Status]:
        """Return the status of each of the variant's runs so far."""
        return [record.status for record in self._records.get(variant.key, ())]

    def get_failed_results(self, variant: Variant) -> list[Result]:
        """Return the variant's Results so far that have the failure."""
        records = self._records.get(variant.key, ())
        return [record.result for record in records if record.status is Status.FAILED]

    def get_result(self, variant: Variant) -> Result:
        """Return a Result of `variant`, preferring one with the failure. Runs it once if necessary."""
        self.ensure_runs([variant], 1)
        failed = self.get_failed_results(variant)
        if failed:
            return failed[0]
        return self._records[variant.key][0].result

    def get_last_duration(self, variant: Variant) -> float:
        """Return the duration in seconds of the latest run of `variant`."""
        return self._records[variant.key][-1].result.seconds

    def evaluate_variant(self, variant: Variant) -> Status:
        """Return the status of `variant`, using as few runs as the known failure rate allows."""
        self.record_background_runs()
        if self.flaky_variant is None:
            status = self._run_until(Status.FAILED, variant, 1)
        elif self._base_failure_rate < 1:
            rate = self._base_failure_rate or self.count_runs(self.flaky_variant).failure_rate
            status = self._run_until(Status.FAILED, variant, compute_required_passes(rate))
        else:
            status = self._run_until(Status.PASSED, variant, _REQUIRED_CONSECUTIVE_FAILURES)
        self.evaluated_statuses.append(status)
        if self._reported_statuses.get(variant.key) is not status:
            self._reported_statuses[variant.key] = status
            self.runner.report_progress(f"{variant.label}: {status.value}")
        return status

    def is_passing(self, variant: Variant) -> bool:
        """Evaluate `variant`, and return whether it passes."""
        return self.evaluate_variant(variant) is Status.PASSED

    def is_failing(self, variant: Variant) -> bool:
        """Evaluate `variant`, and return whether it has the failure. An untestable one does not."""
        return self.evaluate_variant(variant) is Status.FAILED

    def find_first_passing(self, variants: Iterable[Variant]) -> Variant | None:
        """Return the first of `variants` that passes. They run in parallel batches."""
        pending = iter(variants)
        while batch := list(islice(pending, self.runner.concurrency)):
            self.ensure_runs(batch, 1)
            for variant in batch:
                if self.is_passing(variant):
                    return variant
        return None

    def _run_until(self, target_status: Status, variant: Variant, max_runs: int) -> Status:
        """Return `target_status` if one of up to `max_runs` runs has it, else the status of the others."""
        for run_count in range(1, max_runs + 1):
            self.ensure_runs([variant], run_count)
            statuses = self.get_statuses(variant)
            if target_status in statuses:
                return target_status
            if Status.ABSENT in statuses:
                return Status.ABSENT
            if statuses == [Status.UNTESTABLE] * 2:
                break
        for status in self.get_statuses(variant):
            if status is not Status.UNTESTABLE:
                return status
        return Status.UNTESTABLE

    def _list_missing_runs(self, variant: Variant, count: int) -> list[Run]:
        """Return the runs that `variant` still needs to reach `count`."""
        return [
            Run(plan=variant.plan, label=variant.label, repetition=repetition, timeout=self._timeout)
            for repetition in range(len(self.get_statuses(variant)), count)
        ]

    def _record_result(self, variant: Variant, result: Result) -> None:
        if self._excused_steps is None:
            self._excused_steps = set(result.excused_steps)
        status = self.symptom.classify_result(result)
        if not self._excused_steps.issuperset(result.excused_steps):
            status = Status.UNTESTABLE  # A setup step failed, and the replay continued without it.
        if status is Status.FAILED:
            self.symptom = self.symptom.update_from_result(result)
        self._records.setdefault(variant.key, []).append(_Record(status, result))
        self.log.append(Experiment(change=variant.label, status=status))

    def _list_durations(self) -> list[float]:
        return [record.result.seconds for records in self._records.values() for record in records]
