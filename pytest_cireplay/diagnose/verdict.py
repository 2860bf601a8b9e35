"""Compares a replay's result with what happened in CI.

Both "it fails as in CI" and "it passes now" need evidence. Without it, the verdict is `inconclusive`.
Throughout, `narrowed` means that the user selected the tests, so the others are not expected to run.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from pytest_cireplay.conventions.messages import extract_message, find_unreachable_host, is_failure_cause
from pytest_cireplay.conventions.noise import mask_message
from pytest_cireplay.diagnose.failures import (
    EXCEPTION_NAME,
    EXCEPTION_PREFIX,
    get_test_module,
    is_same_error,
    is_same_failure,
)
from pytest_cireplay.model.ci import Cell, Conclusion, FailedTest, Job
from pytest_cireplay.model.result import FailureKind, InnerTest, Outcome, Result, Verdict

_NOT_FOUND = re.compile(r"file or directory not found|not found: |command not found")
_STOPS_EARLY = re.compile(r"\s(?:-\w*x\b|--maxfail|--exitfirst)")
_TEST_STACK_FRAME = re.compile(r", line \d+ in (test\w*)")
_EXCEPTION_LINE = re.compile(r"^(?:E)? *([\w.]*(?:Error|Exception)\b.*)", re.MULTILINE)
_COMPILER_PREFIX = re.compile(r"\b(?:fatal )?error(?: [A-Z]\d+)?: ")
# A shell's crash message, and the signal name that cireplay reports for it.
_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
}


def compute_verdict(result: Result, *, narrowed: bool = False) -> Verdict | None:
    """Return how the result compares with CI's, or None if CI is not known to have passed or failed."""
    conclusion = _get_ci_conclusion(result.cell)
    if conclusion not in ("success", "failure"):
        return None
    ran_no_ci_tests = bool(result.tests) and not _list_ci_tests(result)
    if result.outcome == Outcome.SKIPPED or ran_no_ci_tests:
        return Verdict.INCONCLUSIVE
    if conclusion == "success":
        return _compare_with_pass(result, narrowed)

    verdict = _compare_with_failure(result, narrowed)
    if verdict == Verdict.NOT_REPRODUCED and (result.caveats or _ran_on_another_platform(result)):
        return Verdict.INCONCLUSIVE
    if verdict == Verdict.DIFFERENT and _may_be_replay_artifact(result):
        return Verdict.INCONCLUSIVE
    return verdict


def needs_whole_step(result: Result) -> bool:
    """Return whether a run of only CI's failed tests leaves the outcome of CI's whole step undetermined."""
    if result.verdict == Verdict.REPRODUCED:
        return False
    if result.outcome == Outcome.ERROR or result.failure_kind == FailureKind.TIMEOUT:
        return False
    if result.outcome == Outcome.PASSED:
        return True
    if not result.tests:
        return result.failure_kind == FailureKind.NO_TESTS
    if not all(test.failed for test in result.tests):
        return True
    # If no edit explains the different failure, the tests may depend on state from earlier tests.
    return result.verdict == Verdict.INCONCLUSIVE or _tested_ci_commit(result)


def _get_ci_conclusion(cell: Cell) -> Conclusion | None:
    job = cell.ci
    if job and _was_killed(job):
        return "failure"
    if cell.outcome is None and job and job.failed_tests:
        return "failure"  # An excerpt may show failed tests, and not the job's end.
    return cell.outcome


def _compare_with_pass(result: Result, narrowed: bool) -> Verdict:
    """Return the verdict of a cell that passed in CI."""
    if result.outcome == Outcome.ERROR:
        return Verdict.INCONCLUSIVE
    tests = _list_ci_tests(result)
    job = result.cell.ci
    expects_tests = narrowed or (bool(tests) and not (job and job.ran_no_tests))
    if expects_tests and all(test.outcome == Outcome.SKIPPED for test in tests):
        return Verdict.INCONCLUSIVE
    if _counts_as_passed(result):
        return Verdict.CONFIRMED
    if _may_be_replay_artifact(result):
        return Verdict.INCONCLUSIVE
    return Verdict.NEW_FAILURE


def _compare_with_failure(result: Result, narrowed: bool) -> Verdict:
    """Return the verdict of a cell that failed in CI, using the most specific evidence available."""
    job = result.cell.ci
    if job is None:
        return Verdict.NOT_REPRODUCED if _counts_as_passed(result) else Verdict.INCONCLUSIVE
    passes_despite_tests = result.outcome == Outcome.PASSED and _has_expected_failure(
        job.failed_tests, result
    )
    if job.ignores_test_failures or passes_despite_tests:
        return _compare_later_step(job, result, narrowed)
    if job.failed_tests:
        return _compare_tests(job, result, _list_ci_tests(result), narrowed)
    return _compare_step(job, result, narrowed)


def _has_expected_failure(expected: Sequence[FailedTest], result: Result) -> bool:
    expected_ids = {_normalize_test_id(test.id) for test in expected}
    executed = _index_by_ci_ids(result.tests, expected_ids)
    return any(test.failed and name in expected_ids for name, test in executed.items())


def _compare_later_step(job: Job, result: Result, narrowed: bool) -> Verdict:
    """Return the verdict of a job whose tests failed in one step, but whose failed step is a later one."""
    verdict = _compare_step(job, result, narrowed)
    if verdict != Verdict.REPRODUCED or (job.failure and job.failure.findings):
        return verdict
    # A step without findings may only propagate the tests' exit status, so the tests must match too.
    failed_ids = {test.id for test in job.failed_tests}
    pytest_tests = [test for test in _list_ci_tests(result) if "::" in test.id or test.id in failed_ids]
    if _compare_tests(job, result, pytest_tests, narrowed) == Verdict.DIFFERENT:
        return Verdict.DIFFERENT
    return Verdict.REPRODUCED


def _compare_tests(job: Job, result: Result, tests: Sequence[InnerTest], narrowed: bool) -> Verdict:
    """Return the verdict of a job that names its failed tests."""
    expected = {_normalize_test_id(test.id): test for test in job.failed_tests}
    executed = _index_by_ci_ids(tests, expected)
    failing = {name for name, test in executed.items() if test.failed}
    # A module that CI failed to collect counts as retried if any of its tests ran here.
    modules = {get_test_module(name) for name in executed}
    retried = {name for name in expected if name in executed or name in modules}
    failed_again = failing & expected.keys()

    if result.outcome == Outcome.PASSED and not (narrowed or failed_again or _tested_ci_commit(result)):
        # An edit may rename or delete a test. A skipped test may instead lack a local prerequisite.
        skipped = [replace(test, outcome=Outcome.PASSED) for test in tests if test.outcome == Outcome.SKIPPED]
        skipped_ids = _index_by_ci_ids(skipped, expected).keys()
        if executed and skipped_ids.isdisjoint({*expected, *map(get_test_module, expected)}):
            return Verdict.NOT_REPRODUCED

    if not retried:
        if any(get_test_module(name) in failing for name in expected):
            return Verdict.DIFFERENT  # Their module cannot be collected here.
        # A conftest that cannot be imported is a different failure. A missing path is inconclusive.
        if not tests and not narrowed and result.outcome == Outcome.FAILED and not _ended_too_early(result):
            return Verdict.DIFFERENT
        return Verdict.INCONCLUSIVE

    ran_all_expected = narrowed or len(retried) == len(expected)
    if not failed_again:
        if result.outcome != Outcome.PASSED:
            return Verdict.DIFFERENT
        return Verdict.NOT_REPRODUCED if ran_all_expected else Verdict.INCONCLUSIVE

    if failed_again != retried or not _all_fail_as_in_ci(failed_again, job, expected, executed):
        return Verdict.DIFFERENT
    also_failing = [executed[name] for name in failing - failed_again]
    if also_failing and _lists_every_failure(job):
        return Verdict.DIFFERENT
    if ran_all_expected or _stopped_at_equivalent_failures(job, also_failing):
        return Verdict.REPRODUCED
    return Verdict.INCONCLUSIVE


def _index_by_ci_ids(tests: Sequence[InnerTest], ci_ids: Collection[str]) -> dict[str, InnerTest]:
    """Return the tests that were not skipped, by the ids that CI's log would give them."""
    local_paths = {get_test_module(_normalize_test_id(test.id)) for test in tests}
    ci_path_by_local_path = _match_paths(local_paths, {get_test_module(name) for name in ci_ids})
    indexed: dict[str, InnerTest] = {}
    for test in tests:
        path, separator, name = _normalize_test_id(test.id).partition("::")
        ci_id = ci_path_by_local_path.get(path, path) + separator + name
        # If a test ran twice, a failure takes precedence.
        if test.failed or (test.outcome == Outcome.PASSED and ci_id not in indexed):
            indexed[ci_id] = test
    return indexed


def _match_paths(local_paths: set[str], ci_paths: set[str]) -> dict[str, str]:
    """Map each of `local_paths` that CI's log writes differently to its form in `ci_paths`.

    pytest prints paths relative to its working directory, but reports them to the probe relative to its
    rootdir.
    """
    matched = {}
    for ci_path in ci_paths - local_paths:
        tail = "/" + re.sub(r"^(?:\.\./)+", "", ci_path)
        matching_paths = [
            path for path in local_paths if f"/{path}".endswith(tail) or tail.endswith(f"/{path}")
        ]
        if len(matching_paths) == 1:
            matched[matching_paths[0]] = ci_path
    return matched


def _all_fail_as_in_ci(
    names: Collection[str], job: Job, expected: Mapping[str, FailedTest], executed: Mapping[str, InnerTest]
) -> bool:
    # If the log lacks the message of its only failed test, the job's `cause` is that message.
    fallback = None
    if len(expected) == 1 and job.cause and EXCEPTION_PREFIX.match(extract_message(job.cause)):
        fallback = job.cause
    return all(_fails_with_message(expected[name].message or fallback, executed[name]) for name in names)


def _fails_with_message(message: str | None, test: InnerTest) -> bool:
    if message and message.startswith("Fatal Python error: "):
        # The local message names the signal, and the interpreter's fatal error is in the traceback.
        return mask_message(message) in mask_message(test.traceback or "")
    return is_same_error(message, test.message)


def _stopped_at_equivalent_failures(job: Job, also_failing: Sequence[InnerTest]) -> bool:
    """Return whether a run with `--maxfail` stopped at other tests that fail like one of CI's.

    Which of the broken tests such a run reaches first may be random.
    """
    if not also_failing or not _stops_early(job):
        return False
    messages = [test.message for test in job.failed_tests if test.message]
    return all(any(is_same_error(message, test.message) for message in messages) for test in also_failing)


def _lists_every_failure(job: Job) -> bool:
    return job.evidence == "log" and not _stops_early(job)


def _stops_early(job: Job) -> bool:
    return _STOPS_EARLY.search(job.test_command or "") is not None


def _compare_step(job: Job, result: Result, narrowed: bool) -> Verdict:
    """Return the verdict of a job that names no failed test, as when a linter or a build failed."""
    step = job.failed_step if job.steps else None
    if _counts_as_passed(result):
        if narrowed or (step is not None and not _ran_unmodified(step, result)):
            return Verdict.INCONCLUSIVE
        return Verdict.NOT_REPRODUCED

    is_same_step = step is not None and result.failed_step == step
    if is_same_step and (verdict := _compare_outputs(job, result, narrowed)):
        return verdict

    cause = _find_ci_cause(job)
    if cause is None:
        return Verdict.INCONCLUSIVE
    may_be_same_step = is_same_step or result.failed_step is None or step is None
    if may_be_same_step and _output_contains_cause(result, cause):
        return Verdict.DIFFERENT if _crashed_in_other_tests(job, result) else Verdict.REPRODUCED
    if _was_killed(job) or _ended_too_early(result):
        return Verdict.INCONCLUSIVE
    if is_same_step or result.outcome == Outcome.FAILED:
        return Verdict.DIFFERENT
    return Verdict.INCONCLUSIVE


def _ran_unmodified(step: str, result: Result) -> bool:
    """Return whether the step titled `step` ran locally exactly as in CI."""
    differs = any(
        difference.aspect == "step" and difference.name == step for difference in result.differences
    )
    return step in result.steps and not differs


def _compare_outputs(job: Job, result: Result, narrowed: bool) -> Verdict | None:
    """Return the verdict from CI's and the local output of the failed step, or None if inconclusive."""
    ci_failure, local_failure = job.failure, result.failure
    if (
        ci_failure is None
        or local_failure is None
        or result.failure_kind in (FailureKind.TIMEOUT, FailureKind.CRASH)
    ):
        return None
    if ci_failure.unittests and local_failure.unittests:
        ci_tests, local_tests = set(ci_failure.unittests), set(local_failure.unittests)
        if local_tests - ci_tests or (ci_tests - local_tests and not narrowed):
            return Verdict.DIFFERENT
    is_same = is_same_failure(ci_failure, local_failure)
    selected_nothing = narrowed and result.failure_kind == FailureKind.NO_TESTS
    if is_same and not selected_nothing:
        return Verdict.REPRODUCED
    if is_same is False and ci_failure.findings and local_failure.findings:
        return Verdict.DIFFERENT
    return None


def _find_ci_cause(job: Job) -> str | None:
    """Return the job's first specific error message, skipping generic ones such as an exit code."""
    for line in (job.cause or "", *job.captured_lines):
        message = extract_message(line)
        if is_failure_cause(message):
            return message
    return None


def _output_contains_cause(result: Result, cause: str) -> bool:
    """Return whether the output of the local failure contains `cause`, the error message from CI."""
    failed = [test for test in _list_ci_tests(result) if test.failed]
    # Unlike `problem`, `reason` quotes the step's command, which may contain its own error message.
    texts = [result.problem or result.reason, result.output, *(test.traceback for test in failed)]
    output = "\n".join(filter(None, texts))
    if any(shell_message in cause and signal in output for shell_message, signal in _SIGNALS.items()):
        return True
    if EXCEPTION_NAME.match(cause):
        # A test's message is its last exception. An earlier, handled exception must not match.
        raised = [test.message for test in failed] or _EXCEPTION_LINE.findall(output)
        return any(is_same_error(cause, message) for message in raised)
    without_file_and_line = _COMPILER_PREFIX.split(cause, maxsplit=1)[-1]
    return mask_message(without_file_and_line) in mask_message(output)


def _crashed_in_other_tests(job: Job, result: Result) -> bool:
    """Return whether the stack traces of CI's crash and the local crash name different tests."""
    ci_tests = set(_TEST_STACK_FRAME.findall(job.traceback or ""))
    local_tests = set(_TEST_STACK_FRAME.findall(result.output))
    return bool(ci_tests and local_tests) and ci_tests.isdisjoint(local_tests)


def _list_ci_tests(result: Result) -> list[InnerTest]:
    """Return the tests that CI also ran. The others do not affect the verdict."""
    return [test for test in result.tests if test.counts_for_verdict]


def _counts_as_passed(result: Result) -> bool:
    """Return whether the cell passed, or failed only in tests that CI did not run."""
    if result.outcome != Outcome.FAILED:
        return result.outcome == Outcome.PASSED
    counted = _list_ci_tests(result)
    return len(counted) < len(result.tests) and not any(test.failed for test in counted)


def _ended_too_early(result: Result) -> bool:
    """Return whether the cell ended before it could reach CI's failure."""
    if result.failure_kind in (FailureKind.TIMEOUT, FailureKind.NO_TESTS):
        return True
    return _NOT_FOUND.search(result.reason or "") is not None


def _may_be_replay_artifact(result: Result) -> bool:
    """Return whether an omitted step or unreachable host, and not the code, may explain the failure."""
    if (
        result.failure_kind == FailureKind.UNREACHABLE
        or find_unreachable_host(result.output)
        or result.excused_steps
    ):
        return True
    return bool(result.omitted_steps) and _tested_ci_commit(result)


def _tested_ci_commit(result: Result) -> bool:
    return not any(difference.aspect == "commit" for difference in result.differences)


def _ran_on_another_platform(result: Result) -> bool:
    return any(difference.aspect in ("os", "accelerator") for difference in result.differences)


def _was_killed(job: Job) -> bool:
    return job.failure is not None and job.failure.was_killed


def _normalize_test_id(test_id: str) -> str:
    """Return a test's id with its path as pytest prints it on Linux."""
    path, separator, name = test_id.partition("::")
    return path.replace("\\", "/").removeprefix("./") + separator + name
