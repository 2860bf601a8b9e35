"""Runs both sides, distinguishes package changes from other causes, and verifies the suggested pins."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from pytest_cireplay.experiments.bisect.request import SideRequest
from pytest_cireplay.experiments.bisect.trials import Criterion, TrialRunner, build_criteria
from pytest_cireplay.experiments.engine.reduction import Names
from pytest_cireplay.experiments.engine.runner import Runner
from pytest_cireplay.experiments.engine.symptom import summarize_failure
from pytest_cireplay.experiments.packages.changes import PackageChanges
from pytest_cireplay.experiments.packages.culprit_search import CulpritSearch
from pytest_cireplay.experiments.packages.side import Packages, Side, exempt_bundled_packages
from pytest_cireplay.experiments.packages.trial_plans import Trial
from pytest_cireplay.model.bisect import BisectResult, ChangeKind, Culprit, Status
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import Outcome, Result, Verdict
from pytest_cireplay.text import format_count

_MAX_SEARCHES = 5
_FLAKY_HINT = "If the tests are flaky, pass --repeat."
_CODE_RESULT = BisectResult(
    cause=ChangeKind.CODE, message="The cause is a change of the code, not of a package."
)
_NOT_REPEATABLE_RESULT = BisectResult(
    message=f"The failure does not reproduce consistently with the same packages. {_FLAKY_HINT}"
)
_JOB_RESULT = BisectResult(
    cause=ChangeKind.JOB,
    message="The cause is not among the tests' packages: the same ones pass in the good side's job "
    "and fail in the bad side's. That leaves its commands and variables, which `cireplay diff` "
    f"compares, and the tools that build the project, which are resolved as of each date. {_FLAKY_HINT}",
)


def find_cause(good: SideRequest, bad: SideRequest, runner: Runner, *, repeat: int = 1) -> BisectResult:
    """Return what makes `bad` fail where `good` passes. A trial passes only after `repeat` passing runs."""
    trials = TrialRunner(runner, repeat)
    good_side = _run_side(trials, good.plan, "the good side")
    if good_side.result.outcome in (Outcome.ERROR, Outcome.SKIPPED):
        return _explain_unrunnable_side("good", good_side.result)
    bad_side = _run_side(trials, bad.plan, "the bad side")
    if bad_side.result.outcome in (Outcome.ERROR, Outcome.SKIPPED):
        return _explain_unrunnable_side("bad", bad_side.result)
    if good_side.result.outcome == Outcome.FAILED:
        return _explain_failing_good_side(
            trials, good.create_plan_at_commit(), good_side.result, bad_side.result
        )
    if bad_side.result.outcome == Outcome.PASSED:
        return _explain_passing_bad_side(trials, bad.create_plan_at_commit(), bad_side.result)
    if bad_side.result.verdict == Verdict.DIFFERENT:
        runner.report_progress(
            "warning: the bad side fails differently here than in CI. Bisecting the local failure."
        )
    bisect_result = _Bisection(trials, *exempt_bundled_packages(good_side, bad_side)).find_cause()
    return replace(bisect_result, failure=summarize_failure(bad_side.result))


def _run_side(
    trials: TrialRunner, plan: ReplayPlan, label: str, exempt: frozenset[str] = frozenset()
) -> Side:
    plan = replace(plan, reports_dependencies=True)
    return Side(plan, trials.run_until_failure(plan, label), exempt)


def _explain_unrunnable_side(name: str, result: Result) -> BisectResult:
    message = f"The {name} side cannot be run here: {summarize_failure(result)}"
    return BisectResult(message=message, output=result.output)


def _explain_failing_good_side(
    trials: TrialRunner, plan_at_commit: ReplayPlan | None, good: Result, bad: Result
) -> BisectResult:
    if bad.outcome == Outcome.PASSED:
        return BisectResult(
            message="The good side fails here and the bad side passes. Swap --good and --bad?"
        )
    if plan_at_commit:
        result = trials.run_until_failure(plan_at_commit, "the good side at its own commit")
        if result.outcome == Outcome.PASSED:
            return replace(_CODE_RESULT, failure=summarize_failure(good))
    return BisectResult(
        message="The good side fails here too, so its packages are not what made the tests pass. If the "
        "code has changed since, that may be the cause. Otherwise use an earlier good side, or fewer tests.",
        failure=summarize_failure(good),
        output=good.output,
        differences=good.differences,
    )


def _explain_passing_bad_side(
    trials: TrialRunner, plan_at_commit: ReplayPlan | None, bad: Result
) -> BisectResult:
    if plan_at_commit:
        result = trials.run_until_failure(plan_at_commit, "the bad side at its own commit")
        if result.outcome == Outcome.FAILED:
            return BisectResult(
                message="The bad side passes with the working tree, and fails at its own commit. "
                "Pass --checkout, or check that commit out, to look for the cause there."
            )
    return BisectResult(
        message=f"The bad side passes here, so there is no failure to look for. {_FLAKY_HINT}",
        differences=bad.differences,
    )


class _Bisection:
    """The search between a side that passes locally and one that fails."""

    def __init__(self, trials: TrialRunner, good: Side, bad: Side) -> None:
        self._trials = trials
        self._good, self._bad = good, bad
        self._changes = PackageChanges(good, bad)
        self._criteria = build_criteria(bad.result, good.result)

    def find_cause(self) -> BisectResult:
        """Return the culprit packages, or else the other difference that causes the failure."""
        self._trials.runner.report_progress(f"{format_count(len(self._changes.names), 'package')} changed")
        if self._changes.names and _is_same_job(self._good, self._bad):
            bisect_result = self._find_packages(self._bad)
            if bisect_result:
                return bisect_result
        status, result = self._create_search(self._bad, self._criteria[0]).try_changes(Names())
        if status is Status.PASSED:
            return self._find_packages(self._bad) or _NOT_REPEATABLE_RESULT
        if status is Status.FAILED:
            return self._find_other_cause(self._changes.good)
        return self._find_cause_in_good_job(result)

    def _find_cause_in_good_job(self, untestable: Result) -> BisectResult:
        """Test the bad side's packages in the good side's job.

        This is the fallback when the reverse is untestable, for example if the good side's packages have no
        build for the bad side's Python.
        """
        label = "the bad side's packages in the good side's job"
        status, _ = self._trials.evaluate_trial(
            self._good, self._criteria[0], Trial(self._changes.bad), label
        )
        if status is Status.FAILED:
            return self._find_packages(self._good) or _NOT_REPEATABLE_RESULT
        if status is Status.PASSED:
            return self._find_other_cause(self._changes.bad)
        reason = f" ({summarize_failure(untestable)})" if untestable.outcome == Outcome.ERROR else ""
        return BisectResult(
            message=f"Neither side's packages can be tested in the other's job{reason}. "
            "Use two sides with the same Python and commands: `cireplay diff` lists what differs."
        )

    def _create_search(self, side: Side, criterion: Criterion) -> CulpritSearch:
        test = criterion.symptom.test
        return CulpritSearch(
            side=side,
            changes=self._changes,
            evaluate_trial=partial(self._trials.evaluate_trial, side, criterion),
            runner=self._trials.runner,
            failure_texts=(test.message or "", test.traceback or ""),
            until=self._bad.plan.as_of,
        )

    def _find_packages(self, side: Side) -> BisectResult | None:
        """Find the culprits in the job of `side`. Search again for each test that they do not make fail."""
        culprits: list[Culprit] = []
        unexplained = self._criteria
        for _ in range(_MAX_SEARCHES):
            search = self._create_search(side, unexplained[0])
            groups = search.find_culprit_groups()
            if groups is None:
                break
            new_culprits = search.find_culprits(groups)
            result = search.try_changes(self._changes.add_dependencies(Names().union(*groups))).result
            failures = tuple(
                criterion.symptom.name
                for criterion in unexplained
                if criterion.classify_result(result) is Status.FAILED
            )
            culprits += [replace(culprit, failures=failures) for culprit in new_culprits]
            # A test that did not run may have the same cause. `_verify_culprits` checks that.
            unexplained = [
                criterion for criterion in unexplained if criterion.classify_result(result) is Status.PASSED
            ]
            if not unexplained:
                break
        if not culprits:
            return None
        verified = self._verify_culprits(side, culprits)
        return BisectResult(cause=ChangeKind.PACKAGE, culprits=tuple(culprits), verified=verified)

    def _verify_culprits(self, side: Side, culprits: Sequence[Culprit]) -> bool | None:
        """Return whether the bad side passes with `culprits` reverted, or None if untestable."""
        trial, criterion = self._changes.revert_culprits(culprits), self._criteria[0]
        label = "the bad side with the culprits held back"
        result = self._trials.evaluate_trial(side, criterion, trial, label).result
        if criterion.is_skipped_in(result) or not self._trials.has_expected_packages(side, trial, label):
            return None
        if result.outcome not in (Outcome.PASSED, Outcome.FAILED):
            return None
        return result.outcome == Outcome.PASSED

    def _find_other_cause(self, packages: Packages) -> BisectResult:
        """Return why `packages` pass in the good side's job and fail in the bad side's."""
        for name, plan, bisect_result in self._iter_other_differences():
            label = f"the bad side's job with the good side's {name}"
            # With another Python or image the environment has another path, so an unmodified run must locate
            # it first.
            side = _run_side(self._trials, plan, label, self._bad.exempt)
            if side.result.outcome == Outcome.ERROR:
                continue
            status, _ = self._trials.evaluate_trial(
                side, self._criteria[0], Trial(packages), f"{label} and packages"
            )
            if status is Status.PASSED:
                return bisect_result
        if _is_same_job(self._good, self._bad) and self._good.plan.as_of == self._bad.plan.as_of:
            return _NOT_REPEATABLE_RESULT
        return _JOB_RESULT

    def _iter_other_differences(self) -> Iterator[tuple[str, ReplayPlan, BisectResult]]:
        """Yield each difference's name, the bad plan with that difference reverted, and its BisectResult."""
        good, bad = self._good.plan, self._bad.plan
        if good.commit != bad.commit:
            yield "code", replace(bad, commit=good.commit), _CODE_RESULT
        in_good_image = replace(bad, image=good.image, backend=good.backend, isolation=good.isolation)
        if bad.capabilities.is_confined and not good.capabilities.is_confined:
            in_good_image = replace(in_good_image, needs_consent=True)
        good_python, bad_python = self._good.result.python, self._bad.result.python
        if good_python != bad_python:
            plan = replace(in_good_image, python=good.python, replaced_python=bad.python)
            outcomes = f"Python {good_python} passes and Python {bad_python} fails"
            message = f"The cause is the Python version: with the same packages, {outcomes}."
            yield "Python", plan, BisectResult(cause=ChangeKind.PYTHON, message=message)
        elif good.image != bad.image:
            outcomes = f"{good.image} passes and {bad.image} fails"
            message = f"The cause is the image: with the same packages, {outcomes}."
            yield "image", in_good_image, BisectResult(cause=ChangeKind.IMAGE, message=message)


def _is_same_job(first: Side, second: Side) -> bool:
    """Return whether the sides ran identical jobs, apart from their packages."""
    return _get_job_signature(first) == _get_job_signature(second)


def _get_job_signature(side: Side) -> object:
    plan = side.plan
    steps = [(step.script, step.uses, step.inputs, step.env, step.working_directory) for step in plan.steps]
    return (side.result.python, plan.backend, plan.image, plan.commit, steps)
