"""Turns the outcomes of a job's steps into the cell's outcome and its one-line reason."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_cireplay.model.plan import PlannedStep, ReplayPlan
from pytest_cireplay.model.result import FailureKind, InnerTest, Outcome, Result
from pytest_cireplay.run.steps.job import JobRun
from pytest_cireplay.run.steps.outcome import StepOutcome, format_step_label
from pytest_cireplay.text import format_count, to_one_line
lazy from pytest_cireplay.shell import find_test_commands


def conclude_result(base: Result, plan: ReplayPlan, job: JobRun) -> Result:
    """Return `base` with its outcome, reason and tests filled in from `job`."""
    tests = _collect_tests(job)
    steps = tuple(PlannedStep(**fields) for fields in job.state.steps_as_run)
    result = replace(
        base, evaluated_steps=steps, tests=tests, outcome=Outcome.FAILED, reason=_format_counts(tests)
    )

    if failure := job.failure:
        return replace(
            result,
            reason=_format_failure_reason(failure, tests) + _format_skip_step_hint(failure, plan, job),
            output=failure.output,
            failure_kind=failure.problem.kind if failure.problem else None,
            problem=failure.problem.text if failure.problem else None,
            failed_step=failure.step.title,
            failure=failure.failure,
        )
    if ran_no_selected_test(plan, job.outcomes):
        return replace(
            result, reason="no tests ran: none matches the selection", failure_kind=FailureKind.NO_TESTS
        )
    for outcome in job.outcomes:
        if _has_unexcused_failure(outcome, plan):
            return replace(result, failed_step=outcome.step.title, output=outcome.output)
    if (skip_reason := _get_skip_reason(tests, plan, job)) and not _ran_no_tests_in_ci(plan):
        return replace(result, outcome=Outcome.SKIPPED, reason=f"nothing was checked, as {skip_reason}")
    return _build_passed_result(result, plan, job)


def _collect_tests(job: JobRun) -> tuple[InnerTest, ...]:
    """Return the tests of each step that is a test step, started a test runner, or failed the job."""
    tests: list[InnerTest] = []
    failure = job.failure
    for outcome in job.outcomes:
        if outcome.step.runs_tests or outcome.events.has_session or outcome is failure:
            tests += outcome.tests
    return tuple(tests)


def _ran_no_tests_in_ci(plan: ReplayPlan) -> bool:
    """Return whether the whole job runs, and a log shows it passing without a test."""
    job = plan.cell.ci
    if job is None or job.conclusion != "success" or plan.selection.excludes_tests:
        return False
    return job.ran_no_tests or all(step.ran_in_ci is False for step in plan.steps if step.runs_tests)


def _get_skip_reason(tests: Sequence[InnerTest], plan: ReplayPlan, job: JobRun) -> str | None:
    if (
        plan.selection.has_user_paths
        and not any(map(_may_have_tested, job.outcomes))
        and not job.is_for_shell
    ):
        return "none of its steps starts the tests that you named"
    if tests:
        if all(test.outcome == Outcome.SKIPPED and not _is_expected_failure(test) for test in tests):
            return f"every test was skipped ({_format_counts(tests)})"
        return None
    if job.is_for_shell or not any(step.runs_tests for step in plan.steps):
        return None
    return "no test ran" if job.outcomes else "`if` skips the steps that test"


def _may_have_tested(outcome: StepOutcome) -> bool:
    """Return whether the step started a test runner, or has a command that may start one unobserved."""
    step = outcome.step
    return (
        outcome.events.has_session
        or step.is_generated
        or bool(find_test_commands(step.script or "", step.shell, scripts=True))
    )


def _build_passed_result(result: Result, plan: ReplayPlan, job: JobRun) -> Result:
    """Return the result as a pass, with its caveats in its reason."""
    reason = result.reason or "its steps ran, and hold no tests"
    if result.failed_tests:
        reason += ", in a step that CI lets fail"
    caveats = tuple(_list_caveats(plan, result))
    notes = [
        *caveats,
        *_describe_missing_steps(() if plan.selection.tests else plan.omissions.omitted_later_steps),
    ]
    if notes:
        reason += ", but " + ", and ".join(notes)
    if any(outcome.events.skipped_coverage_limit for outcome in job.outcomes):
        reason += "; the coverage limit was not checked, as only some tests ran"
    return replace(result, outcome=Outcome.PASSED, reason=reason, caveats=caveats)


def _has_unexcused_failure(outcome: StepOutcome, plan: ReplayPlan) -> bool:
    """Return whether a test failure counts although its step passed, as with `| tee`.

    It counts if the user selected that test, or if CI's log shows that the test did not fail there.
    """
    if not outcome.events.has_failure:
        return False
    if plan.selection.excludes_tests and not plan.selection.from_ci:
        return True
    job, step = plan.cell.ci, outcome.step
    if job is None or not step.ran_in_ci or step.may_fail or "pytest" not in job.packages:
        return False
    # Directories are ignored, as CI's test ids may have another root.
    failed_here = {test.id.rpartition("/")[2] for test in outcome.events.tests.values() if test.failed}
    failed_in_ci = {test.id.rpartition("/")[2] for test in job.failed_tests}
    return not failed_here <= failed_in_ci


def _list_caveats(plan: ReplayPlan, result: Result) -> Iterator[str]:
    """Yield each reason why a local pass does not imply that CI's whole job passes."""
    job = plan.cell.ci
    if job and job.failure and job.failure.was_killed:
        yield "CI's job was killed or timed out"
    elif plan.cell.outcome == "cancelled":
        yield "CI's job was cancelled"
    yield from _describe_missing_steps([*result.omitted_steps, *result.excused_steps])


def _describe_missing_steps(missing: Sequence[str]) -> Iterator[str]:
    if missing:
        more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        yield f"`{to_one_line(missing[0].removeprefix('Run '), 50)}`{more} did not run here"


def _is_expected_failure(test: InnerTest) -> bool:
    return (test.message or "").startswith("xfailed")


def ran_no_selected_test(plan: ReplayPlan, outcomes: Sequence[StepOutcome]) -> bool:
    """Return whether test runners started, and the user's selection matched no test in any of them."""
    started = [outcome.events for outcome in outcomes if outcome.events.has_session]
    if not started or not plan.selection.excludes_tests:
        return False
    return not any(events.tests for events in started)


def _format_skip_step_hint(failure: StepOutcome, plan: ReplayPlan, job: JobRun) -> str:
    """Return a hint about `--ci-skip-step` if `failure` stopped the job before the selected tests."""
    step, selection = failure.step, plan.selection
    if not selection.tests or selection.from_ci or step.is_generated or step.failed:
        return ""
    titles = [each.title for each in plan.steps if each.script or each.uses]
    if step.title == titles[-1] or any(outcome.events.has_session for outcome in job.outcomes):
        return ""
    return f". If your tests can do without it: --ci-skip-step {shlex.quote(to_one_line(step.title, 200))}"


def _format_failure_reason(failure: StepOutcome, tests: Sequence[InnerTest]) -> str:
    problem = failure.problem
    if problem is None:
        return _format_counts(tests)
    if not failure.events.has_session:
        return f"`{format_step_label(failure.step)}`: {problem.text}"
    if problem.kind == FailureKind.EXIT_CODE and failure.tests:
        return f"{_format_counts(tests)}, then `{format_step_label(failure.step)}` ended with {problem.text}"
    return problem.text


def _format_counts(tests: Sequence[InnerTest]) -> str:
    """Return the counts in pytest's format, such as "1 failed, 2 passed"."""
    counts = Counter(test.outcome for test in tests)
    parts = []
    for outcome in (Outcome.FAILED, Outcome.PASSED, Outcome.SKIPPED):
        if counts[outcome]:
            parts.append(f"{counts[outcome]} {outcome}")
    if counts[Outcome.ERROR]:
        parts.append(format_count(counts[Outcome.ERROR], "error"))
    return ", ".join(parts)
