"""Groups the jobs that have a specific error message, with one group for each error."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

from pytest_cireplay.conventions.jobnames import parse_name_values
from pytest_cireplay.conventions.messages import extract_message, parse_failed_test
from pytest_cireplay.conventions.noise import compute_signature, shorten_library_paths
from pytest_cireplay.diagnose.triage.draft import DraftGroup
from pytest_cireplay.diagnose.triage.headers import parse_header_error
from pytest_cireplay.diagnose.triage.own_values import mask_cell_values
from pytest_cireplay.model.ci import FailedTest
from pytest_cireplay.model.triage import FailedJob, GroupKind

# Unrelated tests can fail with these generic messages, so the test is part of the key.
_ASSERTION = re.compile(r"assert\b|AssertionError\b|Failed: |\w+(?:Error|Exception):?$")

_SAME_MESSAGE_RULE = (
    "Their messages are the same except for directories, ids, times and each cell's own values."
)
_SAME_HEADERS_RULE = (
    "Compilers word the same error differently, so errors in one package's headers count as one cause. "
    "This is an inference: see the messages."
)


class _DisjointSets:
    """A union-find structure over the integers in `range(size)`."""

    def __init__(self, size: int) -> None:
        self._parents = list(range(size))

    def find_root(self, number: int) -> int:
        """Return the representative of the set that contains `number`."""
        while self._parents[number] != number:
            self._parents[number] = self._parents[self._parents[number]]
            number = self._parents[number]
        return number

    def merge_sets(self, first: int, second: int) -> None:
        self._parents[self.find_root(first)] = self.find_root(second)


def group_causes(failures: Sequence[FailedJob]) -> list[DraftGroup]:
    """Return a group for each distinct error.

    Each job has several keys that describe its error. Two jobs that share a key are in the same group.
    """
    directives = _collect_error_directives(failures)
    sets = _DisjointSets(len(failures))
    first_with_key: dict[Hashable, int] = {}
    for index, failure in enumerate(failures):
        for key in _iter_error_keys(failure, directives):
            sets.merge_sets(index, first_with_key.setdefault(key, index))
    groups = defaultdict(list)
    for index, failure in enumerate(failures):
        groups[sets.find_root(index)].append(failure)
    return [_create_group(group) for group in groups.values()]


def count_messages(failures: Sequence[FailedJob]) -> dict[str, int]:
    """Return one message for each signature, with its job count, the most common first."""
    messages_by_signature = defaultdict(list)
    for failure in failures:
        if failure.message:
            messages_by_signature[compute_signature(failure.message)].append(
                shorten_library_paths(failure.message)
            )
    counts = {min(messages): len(messages) for messages in messages_by_signature.values()}
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _collect_error_directives(failures: Sequence[FailedJob]) -> Mapping[str, set[str]]:
    """Return the texts of the `#error` directives in `failures`, by package."""
    directives = defaultdict(set)
    for failure in failures:
        error = parse_header_error(failure.message or "")
        if error and error.directive:
            directives[error.package].add(error.directive)
    return directives


def _iter_error_keys(failure: FailedJob, directives: Mapping[str, set[str]]) -> Iterator[Hashable]:
    """Yield the keys of `failure`. Another job with any of the same keys has the same error."""
    message = failure.message or ""
    if error := parse_header_error(message):
        # Two different `#error` directives are separate causes, and neither explains the other errors.
        has_several_directives = len(directives.get(error.package, ())) > 1
        yield "headers", error.package, error.directive if has_several_directives else None
        return

    test = _find_asserting_test(failure)
    function = _get_test_function(test) if test else None
    if summary_line := parse_failed_test(message):
        message = summary_line.message or summary_line.id
    text = compute_signature(message)
    # Use the message with and without masked cell values. In "requires >=3.10", the version is masked in a
    # 3.10 cell, but not in other cells.
    yield function, text
    if failure.cell:
        yield function, mask_cell_values(text, failure.cell, parse_name_values(failure.job.name))

    # Under xdist the same failures come in any order, so the jobs' first messages can differ.
    tests = failure.job.failed_tests
    if tests and all(test.message for test in tests):
        yield frozenset(
            (_get_test_function(test), compute_signature(extract_message(test.message or "")))
            for test in tests
        )


def _find_asserting_test(failure: FailedJob) -> FailedTest | None:
    """Return the test that the job's message belongs to, if the message is too generic without it."""
    message = failure.message or ""
    if test := parse_failed_test(message):
        return test if _ASSERTION.match(test.message or "") else None
    tests = failure.job.failed_tests
    if not tests or not _ASSERTION.match(message):
        return None
    for test in tests:
        if extract_message(test.message or "") == message:
            return test
    return tests[0]


def _get_test_function(test: FailedTest) -> str:
    """Return a test's id without its directories and parameters."""
    return test.id.partition("[")[0].replace("\\", "/").rpartition("/")[2]


def _create_group(failures: list[FailedJob]) -> DraftGroup:
    most_common_message = next(iter(count_messages(failures)))
    errors = list(filter(None, (parse_header_error(failure.message or "") for failure in failures)))
    if len(errors) < len(failures):
        return DraftGroup(
            GroupKind.CAUSE, _prefix_test_id(most_common_message, failures), _SAME_MESSAGE_RULE, failures
        )
    directives = [error.directive for error in errors if error.directive]
    summary = (
        f"Compile errors in {errors[0].package}'s headers: {min(directives, default=most_common_message)}"
    )
    return DraftGroup(GroupKind.CAUSE, summary, _SAME_HEADERS_RULE, failures)


def _prefix_test_id(message: str, failures: Sequence[FailedJob]) -> str:
    """Return `message` prefixed with its test's id, if it is an assertion that does not name the test."""
    if parse_failed_test(message):
        return message
    ids = []
    for failure in failures:
        test = _find_asserting_test(failure)
        if test and shorten_library_paths(failure.message or "") == message:
            ids.append(test.id)
    return f"{min(ids)}: {message}" if ids else message
