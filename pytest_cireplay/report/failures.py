"""Groups the failures of a replay, so that each is shown once however many tests and cells have it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from pytest_cireplay.conventions.noise import mask_cell
from pytest_cireplay.model.result import InnerTest, Result
from pytest_cireplay.report.paths import find_failure_location
from pytest_cireplay.text import to_one_line


@dataclass(kw_only=True)
class SharedFailure:
    """One distinct failure. Its text comes from the first test and cell that have it."""

    titles: list[str]  # the ids of the tests, or the title of the step
    message: str  # on one line
    text: str  # the traceback, or the step's output
    location: str | None = None  # the file and line at which it fails, in the user's code
    in_ci: bool = True  # False: CI did not run this test
    cells: list[str] = field(default_factory=list)  # their ids


def group_shared_failures(results: Sequence[Result]) -> list[SharedFailure]:
    """Return the failures of all cells, merging any that have the same message at the same line."""
    groups: dict[tuple[str, str], SharedFailure] = {}
    for result in results:
        for failure in iter_failures(result):
            key = (failure.location or failure.titles[0], mask_cell(failure.message))
            group = groups.setdefault(key, failure)
            if failure.titles[0] not in group.titles:
                group.titles += failure.titles
            if result.cell.id not in group.cells:
                group.cells.append(result.cell.id)
    return list(groups.values())


def iter_failures(result: Result) -> Iterator[SharedFailure]:
    """Yield each failed test of `result`, and any other failure in it."""
    if not result.failed:
        return
    reason = result.reason or result.outcome
    tests = result.failed_tests
    for test in tests:
        message = to_one_line((test.message or "").partition("\n")[0], 300)
        text = test.traceback or message
        if _has_step_output_as_traceback(test, result):
            text = f"{text}\n\n{reason}"
        location = find_failure_location(text)
        yield SharedFailure(
            titles=[test.id], message=message, text=text, location=location, in_ci=test.counts_for_verdict
        )

    is_step_failure_reported = any(_has_step_output_as_traceback(test, result) for test in tests)
    if not tests or (result.failure_kind and not is_step_failure_reported):
        text = f"{result.output}\n\n{reason}".lstrip("\n")
        title = result.failed_step or result.outcome
        message = to_one_line(reason, 1000)
        yield SharedFailure(titles=[title], message=message, text=text, location=find_failure_location(text))


def _has_step_output_as_traceback(test: InnerTest, result: Result) -> bool:
    """Return whether a test's traceback is the output of its whole step, as for a linter or a crash."""
    return result.failure_kind is not None and (test.traceback or "") == result.output
