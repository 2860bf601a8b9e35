"""Runs the trials of `cireplay bisect`, and classifies each as good, bad or untestable."""

from dataclasses import dataclass

from pytest_cireplay.errors import CellError
from pytest_cireplay.experiments.engine.runner import Run, Runner
from pytest_cireplay.experiments.engine.symptom import FailingTest, list_failed_tests, summarize_failure
from pytest_cireplay.experiments.packages.side import Side
from pytest_cireplay.experiments.packages.trial_plans import Trial
from pytest_cireplay.experiments.packages.trials import TrialOutcome, TrialPlanner
from pytest_cireplay.model.bisect import Status
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import FailureKind, InnerTest, Outcome, Result


@dataclass(frozen=True)
class Criterion:
    """One failing test of the bad side, with the context needed to classify a trial.

    A trial runs all tests, so a failure that the bad side lacks means that its packages are incompatible.
    """

    symptom: FailingTest
    other_symptoms: tuple[FailingTest, ...] = ()  # the bad side's other failures, which may have other causes
    passed_on_good_side: bool = False  # if so, a run that skips the test is inconclusive

    def classify_result(self, result: Result) -> Status:
        """Return FAILED if `result` has this failure, PASSED if it provably does not, else UNTESTABLE."""
        if self.is_skipped_in(result):
            return Status.UNTESTABLE
        if result.outcome == Outcome.PASSED:
            return Status.PASSED
        if result.outcome != Outcome.FAILED:
            return Status.UNTESTABLE
        failed = list_failed_tests(result)
        if any(self.symptom.matches_failure(test) for test in failed):
            return Status.FAILED
        if self.symptom.get_outcomes(result) and all(self._is_known_failure(test) for test in failed):
            return Status.PASSED
        return Status.UNTESTABLE

    def is_skipped_in(self, result: Result) -> bool:
        """Return whether `result` skipped the test, as `importorskip` does with a broken release."""
        return self.passed_on_good_side and self.symptom.get_outcomes(result) == {Outcome.SKIPPED}

    def _is_known_failure(self, test: InnerTest) -> bool:
        return any(other.matches_failure(test) for other in self.other_symptoms)


def build_criteria(bad: Result, good: Result) -> list[Criterion]:
    """Return a Criterion for each failure of the bad side."""
    symptoms = [FailingTest(test=test, is_observed_locally=True) for test in list_failed_tests(bad)]
    criteria = []
    for index, symptom in enumerate(symptoms):
        others = (*symptoms[:index], *symptoms[index + 1 :])
        criteria.append(Criterion(symptom, others, Outcome.PASSED in symptom.get_outcomes(good)))
    return criteria


class TrialRunner:
    """Runs each plan up to `repeat` times, and reports the outcome to the user."""

    def __init__(self, runner: Runner, repeat: int) -> None:
        self.runner = runner
        self._repeat = repeat
        self._planner = TrialPlanner(self._run_plan)
        self._reported_messages: set[str] = set()

    def run_until_failure(self, plan: ReplayPlan, label: str) -> Result:
        """Return the Result of the first repetition that does not pass, or else of the last."""
        for repetition in range(self._repeat):
            result = self._run_plan(plan, label, repetition)
            if result.outcome != Outcome.PASSED:
                self._report_once(f"{label}: fails ({summarize_failure(result)})")
                return result
        self._report_once(f"{label}: passes")
        return result

    def evaluate_trial(self, side: Side, criterion: Criterion, trial: Trial, label: str) -> TrialOutcome:
        """Run `trial` in the job of `side`.

        It is bad if any repetition has the failure, and good if all pass.
        """
        plan, problem = self._planner.find_plan(side, trial, label)
        if problem:
            self._report_once(f"{label}: untestable ({problem})")
            return TrialOutcome(Status.UNTESTABLE, self._run_plan(plan, label))
        for repetition in range(self._repeat):
            result = self._run_plan(plan, label, repetition)
            status = criterion.classify_result(result)
            if status is Status.FAILED:
                self._report_once(f"{label}: bad")
                return TrialOutcome(status, result)
            if criterion.is_skipped_in(result):
                problem = f"{criterion.symptom.name} was skipped"
            elif status is Status.UNTESTABLE:
                problem = summarize_failure(result)
        if problem:
            self._report_once(f"{label}: untestable ({problem})")
            return TrialOutcome(Status.UNTESTABLE, result)
        self._report_once(f"{label}: good")
        return TrialOutcome(Status.PASSED, result)

    def has_expected_packages(self, side: Side, trial: Trial, label: str) -> bool:
        """Return whether the tests ran with the packages of `trial`."""
        _, problem = self._planner.find_plan(side, trial, label)
        return problem is None

    def _run_plan(self, plan: ReplayPlan, label: str, repetition: int = 0) -> Result:
        [result] = self.runner.run([Run(plan=plan, label=label, repetition=repetition)])
        if result.failure_kind == FailureKind.UNREACHABLE:
            # An unreachable index must not make versions untestable.
            raise CellError(f"{result.reason} Then rerun this command to resume the search.")
        return result

    def _report_once(self, message: str) -> None:
        if message not in self._reported_messages:
            self._reported_messages.add(message)
            self.runner.report_progress(message)
