"""Represents the failure that `why` or `bisect` looks for, and detects it in a run's Result.

Experiments change code and packages, so two failures may match although their values or wording differ.
"""

import re
from dataclasses import dataclass

from pytest_cireplay.conventions.noise import mask_message
from pytest_cireplay.diagnose.failures import get_test_module, is_same_error, is_same_failure
from pytest_cireplay.diagnose.verdict import compute_verdict
from pytest_cireplay.model.bisect import Status
from pytest_cireplay.model.ci import Failure, Job
from pytest_cireplay.model.result import FailureKind, InnerTest, Outcome, Result, Verdict
from pytest_cireplay.text import to_one_line

_NUMBER = re.compile(r"-?\b\d+(?:\.\d+)*\b")
_STRING = re.compile(r"'[^']*'")
_QUOTED_NAME = re.compile(r"""(?<!\w)['"`]([^'"`]+)['"`]""")
_ASSERTION = re.compile(r"assert\b|AssertionError\b")
_SITE_PACKAGES = re.compile(r"""[^\s('"]*site-packages[/\\]""")
_MARKED_STATEMENT = re.compile(r"^> +(.*)", re.MULTILINE)
_LEADING_DOTS = re.compile(r"^(?:\.\.?/)+")


@dataclass(frozen=True, kw_only=True)
class FailingTest:
    """A test that fails, or a module that cannot be collected."""

    test: InnerTest
    is_observed_locally: bool = False  # False if it is known only from CI's log

    @property
    def name(self) -> str:
        """Return the test's id."""
        return self.test.id

    @property
    def subject(self) -> str:
        """Return the test, as the subject of a sentence."""
        return self.test.id

    @property
    def message(self) -> str | None:
        """Return the exception and its text."""
        return self.test.message

    @property
    def text(self) -> str:
        """Return the message and the traceback."""
        return f"{self.test.message or ''}\n{self.test.traceback or ''}"

    def classify_result(self, result: Result) -> Status:
        """Return whether `result` has this failure, does not have it, or is inconclusive."""
        if self._find_failure(result):
            return Status.FAILED
        outcomes = self.get_outcomes(result)
        if not outcomes:
            return Status.ABSENT if _ran_every_existing_test(result) else Status.UNTESTABLE
        if Outcome.PASSED not in outcomes:
            return Status.UNTESTABLE
        is_module = "::" not in self.name  # One passing test shows that the module was collected.
        if is_module or outcomes <= {Outcome.PASSED, Outcome.SKIPPED}:
            return Status.PASSED
        return Status.UNTESTABLE

    def get_outcomes(self, result: Result) -> set[Outcome]:
        """Return the test's outcomes in `result`, including a collection error or skip of its module."""
        outcomes = set()
        for test in result.tests:
            is_parent_module = test.id == get_test_module(self.name)
            if is_parent_module or self._has_id(test.id) or self._has_id(get_test_module(test.id)):
                outcomes.add(test.outcome)
        return outcomes

    def matches_failure(self, other: InnerTest) -> bool:
        """Return whether `other` fails the same way, ignoring versions, values and wording."""
        if other.id != self.name:
            return False
        message = _mask_numbers(_get_first_line(self.message))
        other_message = _mask_numbers(_get_first_line(other.message))
        statements, other_statements = _list_failing_statements(self.test), _list_failing_statements(other)
        if _is_assertion(message) and _is_assertion(other_message) and statements:
            return statements[-1:] == other_statements[-1:]
        if is_same_error(message, other_message):
            return True
        # Compare the outermost statement, which is in the test. The innermost may change with the wording.
        return statements[:1] == other_statements[:1] and _is_reworded(message, other_message)

    def update_from_result(self, result: Result) -> FailingTest:
        """Return the symptom with the id and traceback from `result`, a failed local run."""
        if self.is_observed_locally:
            return self
        return FailingTest(test=self._find_failure(result) or self.test, is_observed_locally=True)

    def has_same_message(self, other: Symptom) -> bool:
        """Return whether `other` is a test that fails with the same message."""
        return isinstance(other, FailingTest) and _is_same_message(self.message, other.message)

    def _find_failure(self, result: Result) -> InnerTest | None:
        for test in result.tests:
            if test.failed and self._has_id(test.id) and self._is_same_failure(test):
                return test
        return None

    def _has_id(self, test_id: str) -> bool:
        if self.is_observed_locally or test_id == self.name:
            return test_id == self.name
        # CI's log has paths from pytest's working directory, and the probe from its rootdir.
        own_path, _, own_name = self.name.partition("::")
        path, _, name = test_id.partition("::")
        shorter, longer = sorted((path, own_path), key=len)
        return name == own_name and f"/{longer}".endswith(f"/{shorter}")

    def _is_same_failure(self, test: InnerTest) -> bool:
        if not self.is_observed_locally:
            return self._matches_logged_failure(test)
        if _is_assertion(test.message) and test.message == self.message:
            return True  # The statement may be written differently at another commit.
        return self.matches_failure(test)

    def _matches_logged_failure(self, test: InnerTest) -> bool:
        if _is_same_message(self.message, test.message):
            return True
        if not (_is_assertion(self.message) and _is_assertion(test.message)):
            return False
        # The values in an assertion may change from run to run. Its line does not.
        statements = _list_failing_statements(test)
        if statements and statements[-1] in (self.test.traceback or ""):
            return True
        return _is_same_message(_mask_strings(self.message), _mask_strings(test.message))


@dataclass(frozen=True, kw_only=True)
class FailingStep:
    """A step that fails although no test does, such as an install, a compiler or a type checker."""

    step: str | None  # the title; None if the source does not name the step
    failure: Failure | None
    message: str | None
    output: str = ""
    is_observed_locally: bool = False

    @property
    def name(self) -> str:
        """Return the step's title."""
        return self.step or "the job"

    @property
    def subject(self) -> str:
        """Return the step, as the subject of a sentence."""
        if not self.step:
            return "The job"
        title = to_one_line(self.step.removeprefix("Run "), 80)
        # The step counts as passing if it has only other findings.
        if self.failure and self.failure.findings:
            finding = to_one_line(self.failure.findings[0], 200)
            return f"Counting only its first finding ({finding}), the step `{title}`"
        return f"The step `{title}`"

    @property
    def text(self) -> str:
        """Return the message and the step's output."""
        return f"{self.message or ''}\n{self.output}"

    def classify_result(self, result: Result) -> Status:
        """Return whether `result` has this failure, does not have it, or is inconclusive."""
        if not self.is_observed_locally and compute_verdict(result) == Verdict.REPRODUCED:
            return Status.FAILED
        if result.failed_step is None or result.failed_step != self.step:
            if self._has_run_in(result):
                return Status.PASSED
            return Status.ABSENT if result.outcome == Outcome.PASSED else Status.UNTESTABLE
        if not self.is_observed_locally or result.failure_kind == FailureKind.UNREACHABLE:
            return Status.UNTESTABLE
        return self._classify_step_failure(result)

    def update_from_result(self, result: Result) -> FailingStep:
        """Return the symptom with the output from `result`, a failed local run."""
        if self.is_observed_locally:
            return self
        return _create_failing_step(result)

    def has_same_message(self, other: Symptom) -> bool:
        """Return whether `other` is a step that fails with the same message."""
        if not isinstance(other, FailingStep):
            return False
        if self.failure and other.failure:
            return is_same_failure(self.failure, other.failure) is True
        return self.message == other.message

    def _has_run_in(self, result: Result) -> bool:
        if self.step is None:
            return result.outcome == Outcome.PASSED
        return self.step in result.steps and result.outcome != Outcome.SKIPPED

    def _classify_step_failure(self, result: Result) -> Status:
        """Return the status of a run in which this step failed."""
        expected, actual = self.failure, result.failure
        is_same = None
        if expected and actual:
            if expected.findings and actual.findings:
                # A linter's findings may have different causes, so only the first is tracked.
                return Status.FAILED if expected.findings[0] in actual.findings else Status.PASSED
            is_same = is_same_failure(expected, actual)
        if is_same is None:
            is_same = mask_message(self.message or "") == mask_message(result.reason or "")
        return Status.FAILED if is_same else Status.UNTESTABLE


Symptom = FailingTest | FailingStep


def list_ci_symptoms(job: Job) -> list[Symptom]:
    """Return the tests that failed in `job`, or else its failed step."""
    if not job.failed_tests:
        output = job.traceback or ""
        return [FailingStep(step=job.failed_step, failure=job.failure, message=job.cause, output=output)]
    symptoms: list[Symptom] = []
    for failed in job.failed_tests:
        path, separator, name = failed.id.partition("::")
        test_id = _LEADING_DOTS.sub("", path.replace("\\", "/")) + separator + name
        test = InnerTest(id=test_id, outcome=Outcome.FAILED, message=failed.message, traceback=job.traceback)
        symptoms.append(FailingTest(test=test))
    return symptoms


def list_local_symptoms(result: Result) -> list[Symptom]:
    """Return the tests that failed in `result`, or else its failed step."""
    if result.failed_tests and result.failure_kind in (None, FailureKind.CRASH, FailureKind.TIMEOUT):
        return [FailingTest(test=test, is_observed_locally=True) for test in result.failed_tests]
    return [_create_failing_step(result)]


def summarize_failure(result: Result) -> str:
    """Return why a run did not pass, on one line."""
    if result.outcome != Outcome.FAILED:
        return to_one_line(result.reason or result.outcome, 500)
    test = list_failed_tests(result)[0]
    return to_one_line(f"{test.id} - {_shorten_message(test.message)}", 300)


def list_failed_tests(result: Result) -> list[InnerTest]:
    """Return the failed tests of a failed run, or a placeholder if only the command failed."""
    if result.failed_tests:
        return result.failed_tests
    return [InnerTest(id="the tests", outcome=Outcome.FAILED, message=result.reason, traceback=result.output)]


def _shorten_message(message: str | None) -> str:
    """Return a message's first line, with the paths of packages starting below site-packages."""
    return _SITE_PACKAGES.sub("", _get_first_line(message)[:1000])


def _create_failing_step(result: Result) -> FailingStep:
    return FailingStep(
        step=result.failed_step,
        failure=result.failure,
        message=result.reason,
        output=result.output,
        is_observed_locally=True,
    )


def _ran_every_existing_test(result: Result) -> bool:
    """Return whether a test that `result` omits does not exist, as opposed to not having been reached."""
    if result.outcome == Outcome.PASSED or result.failure_kind == FailureKind.NO_TESTS:
        return True
    return "file or directory not found" in result.output


def _is_reworded(message: str, other_message: str) -> bool:
    """Return whether the messages have the same exception, and the same prefix or quoted names."""
    exception, _, text = _shorten_message(message).partition(": ")
    other_exception, _, other_text = _shorten_message(other_message).partition(": ")
    if exception != other_exception:
        return False
    shorter, longer = sorted((re.findall(r"\w+", text), re.findall(r"\w+", other_text)), key=len)
    if shorter and longer[: len(shorter)] == shorter:
        return True
    names = _QUOTED_NAME.findall(text)
    return bool(names) and names == _QUOTED_NAME.findall(other_text)


def _is_same_message(first: str | None, second: str | None) -> bool:
    return is_same_error(first, second) or is_same_error(_mask_numbers(first), _mask_numbers(second))


def _is_assertion(message: str | None) -> bool:
    return _ASSERTION.match(message or "") is not None


def _list_failing_statements(test: InnerTest) -> list[str]:
    """Return the lines that pytest marks with `>` in the traceback, the outermost first."""
    return _MARKED_STATEMENT.findall(test.traceback or "")


def _get_first_line(message: str | None) -> str:
    return (message or "").strip().partition("\n")[0]


def _mask_numbers(message: str | None) -> str:
    return _NUMBER.sub("0", message or "")


def _mask_strings(message: str | None) -> str:
    return _STRING.sub("''", message or "")
