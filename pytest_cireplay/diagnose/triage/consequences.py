"""Finds the jobs that failed only because another job did, and identifies that job."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pytest_cireplay.conventions.jobnames import get_name_stem, get_name_words, parse_name_values
from pytest_cireplay.conventions.messages import find_missing_artifact
from pytest_cireplay.model.triage import FailedJob

_BUILD_WORDS = {"build", "builds", "wheel", "wheels", "sdist", "dist", "package", "compile", "bundle"}
_NOT_BUILD_WORDS = {"upload", "publish", "deploy", "docs", "doc", "documentation", "lint"}
_CELL_FIELDS = ("python", "os", "arch", "accelerator", "accelerator_version")
_FAIL_FAST = re.compile(r"was cancell?ed because .* failed")


def has_missing_artifact(failure: FailedJob) -> bool:
    """Return whether the job failed because it could not download an artifact."""
    return find_missing_artifact(failure.message or "") is not None


def is_cancelled_by_fail_fast(failure: FailedJob) -> bool:
    """Return whether GitHub reports cancelling the job because another job of its matrix failed."""
    return any(_FAIL_FAST.search(line) for line in (failure.message or "", *failure.job.captured_lines))


class UpstreamFailures:
    """The failed jobs that may have caused another job's failure."""

    def __init__(self, failures: Sequence[FailedJob]) -> None:
        self._by_cell = defaultdict(list)
        self._by_values = defaultdict(list)
        self._by_stem = defaultdict(list)
        self._builds = []  # the build jobs, each with its matrix values
        for failure in failures:
            values = frozenset(parse_name_values(failure.job.name))
            self._by_cell[failure.job.cell].append(failure)
            self._by_values[values].append(failure)
            if failure.job.conclusion == "failure":
                self._by_stem[get_name_stem(failure.job.name)].append(failure)
            if _is_build(failure):
                self._builds.append((values, failure))

    def find_producer(self, consumer: FailedJob) -> FailedJob | None:
        """Return the job that should have built the artifact that `consumer` could not download."""
        for candidates in self._iter_candidate_producers(consumer):
            compatible = [candidate for candidate in candidates if _could_produce(candidate, consumer)]
            if compatible:
                return max(compatible, key=lambda candidate: _score_producer(candidate, consumer))
        return None

    def find_failed_sibling(self, cancelled: FailedJob) -> FailedJob | None:
        """Return the job of the same matrix whose failure made fail-fast cancel `cancelled`."""
        if not cancelled.job.name:
            return None
        for sibling in self._by_stem.get(get_name_stem(cancelled.job.name), []):
            if _may_share_workflow(sibling, cancelled):
                return sibling
        return None

    def _iter_candidate_producers(self, consumer: FailedJob) -> Iterator[list[FailedJob]]:
        """Yield the jobs of the same cell, then those with the same matrix values, then other builds."""
        values = frozenset(parse_name_values(consumer.job.name))
        if consumer.job.cell:
            yield self._by_cell.get(consumer.job.cell, [])
        if values:
            yield self._by_values.get(values, [])
        artifact = _get_missing_artifact(consumer)
        yield [
            build
            for build_values, build in self._builds
            if build_values <= values
            or values <= build_values
            or all(value in artifact for value in build_values)
        ]


def _get_missing_artifact(consumer: FailedJob) -> str:
    return find_missing_artifact(consumer.message or "") or ""


def _is_build(failure: FailedJob) -> bool:
    name_words = get_name_words(failure.job.name)
    return bool(name_words & _BUILD_WORDS) and not name_words & _NOT_BUILD_WORDS


def _may_share_workflow(first: FailedJob, second: FailedJob) -> bool:
    """Return whether two jobs may belong to the same workflow. An unknown workflow matches any."""
    workflows = (first.job.workflow, second.job.workflow)
    return None in workflows or workflows[0] == workflows[1]


def _could_produce(producer: FailedJob, consumer: FailedJob) -> bool:
    """Return whether the known workflows and cell fields of `producer` and `consumer` are compatible."""
    if not _may_share_workflow(producer, consumer):
        return False
    for field in _CELL_FIELDS:
        produced = getattr(producer.cell, field, None)
        required = getattr(consumer.cell, field, None)
        if produced and required and not _are_compatible(produced, required):
            return False
    return True


def _are_compatible(first: str, second: str) -> bool:
    """Return whether two values are equal, or one is a more precise version, as 3.12.4 is of 3.12."""
    return first == second or first.startswith(f"{second}.") or second.startswith(f"{first}.")


def _score_producer(producer: FailedJob, consumer: FailedJob) -> tuple[int, bool, int]:
    """Return a key that is highest for the job that most likely makes the missing artifact."""
    values = parse_name_values(producer.job.name)
    artifact = _get_missing_artifact(consumer)
    values_in_artifact = len(values) if all(value in artifact for value in values) else 0
    consumer_words = set(re.findall("[a-z]+", f"{consumer.name} {consumer.message}"))
    shared_words = get_name_words(producer.job.name) & consumer_words
    return values_in_artifact, _is_build(producer), len(shared_words)
