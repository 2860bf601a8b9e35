"""Combines a step's exit code, its output and the probe's events into a StepOutcome."""

import re
from dataclasses import dataclass, replace

from pytest_cireplay.conventions.messages import drop_test_output, find_unreachable_host
from pytest_cireplay.model.ci import Failure
from pytest_cireplay.model.plan import PlannedStep
from pytest_cireplay.model.result import FailureKind, InnerTest, Outcome
from pytest_cireplay.run.process import CommandResult
from pytest_cireplay.run.steps.events import Events, find_error_line
from pytest_cireplay.run.steps.shell import StepResult
from pytest_cireplay.text import sanitize, to_one_line
lazy from pytest_cireplay.shell import ignores_test_failures
lazy from pytest_cireplay.sources.logs.failure import read_failure

_NO_TESTS_EXIT_CODE = 5
_MAX_EXCERPT_LINES = 60
_MAX_EXCERPT_COLUMNS = 2000
_SIGNALS = {
    4: "SIGILL (Illegal instruction)",
    6: "SIGABRT (Aborted)",
    7: "SIGBUS (Bus error)",
    8: "SIGFPE (Floating point exception)",
    9: "SIGKILL (Killed)",
    11: "SIGSEGV (Segmentation fault)",
    15: "SIGTERM (Terminated)",
}
# The messages of uv, and of pip after its last retry, for an unreachable index.
_UNREACHABLE = re.compile(
    r"Failed to fetch: `(?P<url>\S+)`|Retrying \(Retry\(total=0,.*broken by.*"
    r"|Could not fetch URL (?P<page>\S+):"
)
# The access-denied messages of pip (or the probe), uv, Poetry, conda, apt and npm.
_ACCESS_DENIED = re.compile(
    r"HTTP error 40[13] while getting \S+"
    r"|HTTP status client error \(40[13] \w+\) for url\s+\S+"
    r"|An index(?: URL)? \(\S+\)[^.]*\b40[13]\s+(?:Forbidden|Unauthorized)"
    r"|Authorization error accessing \S+|HTTP 40[13] [A-Z]+ for (?:channel|url) .*"
    r"|E: Failed to fetch \S+ +40[13]\b|npm (?:ERR!|error) 40[13] .*"
)
_FATAL_ERROR = re.compile(r"Fatal Python error: .*|Windows fatal exception: .*")
_PYTEST_FRAME = re.compile(r"site-packages[/\\](_pytest|pluggy)[/\\]")
_FIRST_ERROR = re.compile(r"^.*\berror: (?!subprocess-exited|command ).*$", re.MULTILINE)

# The progress output of installers and build backends.
_PROGRESS_LINE = re.compile(
    r"\s*(?:(?:copying|creating|adding|writing|reading|running|byte-compiling) [\w'./]\S*(?: [^:]*)?$"
    r"|(?:Collecting|Downloading|Using cached|Requirement already satisfied:) "
    r"|(?:Installing|Getting|Preparing|Building) [^:]*: (?:started|finished with status 'done')$)"
)


@dataclass(frozen=True)
class Problem:
    """A step's failure that its test results do not explain."""

    kind: FailureKind
    text: str


@dataclass(frozen=True, kw_only=True)
class StepOutcome:
    """The outcome of one step."""

    step: PlannedStep
    failed: bool
    problem: Problem | None
    tests: tuple[InnerTest, ...]
    output: str  # the lines that explain its problem
    events: Events
    failure: Failure | None


def compute_outcome(step: PlannedStep, step_result: StepResult, timeout: float | None) -> StepOutcome:
    """Return the outcome of `step`, based on its exit code. `timeout` is its time limit in seconds."""
    command_result, events = step_result.command_result, step_result.events
    # A test that ends the interpreter with `os._exit(0)` has kept the others from running.
    failed = bool(command_result.code or command_result.timed_out or events.unfinished_test)
    failure = problem = cause = None
    if failed:
        tests_explain_failure = events.has_failure and not ignores_test_failures(
            step.script or "", step.shell
        )
        if events.has_failure and not tests_explain_failure:
            command_result = replace(command_result, output=drop_test_output(command_result.output))
        if step.failed or not tests_explain_failure:
            # The parser of CI's logs makes the two failures comparable.
            failure = read_failure("\n" + sanitize(command_result.output), exit_code=command_result.code)
        cause = (
            _find_usage_error(command_result.output)
            or (failure and failure.cause)
            or find_error_line(command_result.output)
        )
        problem = _classify_problem(
            command_result, events, timeout, cause, tests_explain_failure=tests_explain_failure
        )
    output = _extract_excerpt(command_result.output) if problem else ""

    tests = dict(events.tests)
    if problem and events.unfinished_test:
        tests[events.unfinished_test] = InnerTest(
            id=events.unfinished_test, outcome=Outcome.FAILED, message=problem.text, traceback=output
        )
    elif not events.has_session and (step.runs_tests or (failed and not step.is_generated)):
        # With no test runner to report, the step itself counts as one test.
        test = InnerTest(id=format_step_label(step), outcome=Outcome.PASSED, seconds=step_result.seconds)
        if problem:
            message = cause if problem.kind == FailureKind.EXIT_CODE else problem.text
            test = replace(test, outcome=Outcome.FAILED, message=message, traceback=output or None)
        tests[test.id] = test
    marked_tests = tuple(replace(test, counts_for_verdict=step.counts_for_verdict) for test in tests.values())
    return StepOutcome(
        step=step,
        failed=failed,
        problem=problem,
        tests=marked_tests,
        output=output,
        events=events,
        failure=failure,
    )


def find_host_that_failed_step(outcome: StepOutcome) -> str | None:
    """Return the host that a failed step could not reach, if the end of its output names one."""
    if outcome.events.has_session:
        return None
    return find_unreachable_host(outcome.output)


def format_step_label(step: PlannedStep) -> str:
    """Return the step's command if that is one line, and else its title."""
    script = (step.script or "").strip()
    if not script or "\n" in script or step.is_generated or step.uses:
        return to_one_line(step.title, 200)
    return to_one_line(script, 200)


def _classify_problem(
    command_result: CommandResult,
    events: Events,
    timeout: float | None,
    cause: str | None,
    *,
    tests_explain_failure: bool,
) -> Problem | None:
    """Return the Problem of a failed step, or None if its failed tests explain the failure."""
    during = f" in {events.unfinished_test}" if events.unfinished_test else ""
    exit_code = f"exit code {command_result.code}"
    if command_result.timed_out:
        return Problem(FailureKind.TIMEOUT, f"timed out after {timeout:g} s{during}")
    if signal := _get_signal_name(command_result.code):
        return Problem(FailureKind.CRASH, f"crashed with {signal}{during}")
    if events.open_sessions:
        fatal = _FATAL_ERROR.search(command_result.output)
        return Problem(FailureKind.CRASH, f"the tests ended{during} with {fatal[0] if fatal else exit_code}")
    if tests_explain_failure:
        return None
    if events.worker_died:
        return Problem(FailureKind.CRASH, "an xdist worker crashed")
    if command_result.code == _NO_TESTS_EXIT_CODE and events.has_session:
        return Problem(FailureKind.NO_TESTS, "no tests ran (exit code 5)")
    if not events.has_session and (index := _find_unreachable_index(command_result.output)):
        return Problem(FailureKind.UNREACHABLE, f"an index did not answer ({to_one_line(index, 300)})")
    if not events.has_session and (denial := _ACCESS_DENIED.search(command_result.output)):
        return Problem(
            FailureKind.UNREACHABLE, f"an index refused the request ({to_one_line(denial[0], 300)})"
        )
    if cause:
        return Problem(FailureKind.EXIT_CODE, f"{exit_code}: {to_one_line(cause, 300)}")
    return Problem(FailureKind.EXIT_CODE, exit_code)


def _get_signal_name(code: int) -> str | None:
    """Return the name of the signal that the exit `code` encodes, if any.

    A shell adds 128 to the signal's number, and tox subtracts the number from 256.
    """
    return _SIGNALS.get(-code) or _SIGNALS.get(code - 128) or _SIGNALS.get(256 - code)


def _find_unreachable_index(output: str) -> str | None:
    """Return the index that an installer could not reach, or else its error message, or None."""
    match = _UNREACHABLE.search(output)
    if match is None:
        return None
    if url := match["url"] or match["page"]:
        return url
    indexes: list[str] = re.findall(r"Looking in indexes: (.+)", output)
    return indexes[-1] if indexes else match[0]


def _find_usage_error(output: str) -> str | None:
    """Return why pytest refused its arguments, if it did."""
    match = re.search(r"^ERROR: usage: .*\n.*?: error: (.*)", output, re.MULTILINE)
    return match[1].strip() if match else None


def _extract_excerpt(output: str) -> str:
    """Return the crash report in `output`, or else its first error and its last lines."""
    lines = [line for line in output.splitlines() if not _PROGRESS_LINE.match(line)]
    fatal = next((index for index, line in enumerate(lines) if "Fatal Python error" in line), None)
    if fatal is not None:
        excerpt = lines[fatal : fatal + _MAX_EXCERPT_LINES]
    else:
        excerpt = lines[-_MAX_EXCERPT_LINES:]
        first_error = _FIRST_ERROR.search(output)
        if first_error and first_error[0] not in excerpt:
            excerpt = [first_error[0], "[...]", *excerpt]
    return "\n".join(line[:_MAX_EXCERPT_COLUMNS] for line in excerpt if not _PYTEST_FRAME.search(line))
