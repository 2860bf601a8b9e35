"""Matches the records of one job across sources, and merges them into one Job."""

import re
import sys
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import accumulate

from pytest_cireplay import limits
from pytest_cireplay.model.ci import OS, Cell, Job

# The kinds of evidence, from the most to the least informative.
EVIDENCE_ORDER = ("log", "api", "drci", "page", "workflow", "sibling")

_DROPPED_FROM_FILE_NAMES = re.compile(r"[\s/:_]+")
_ELLIPSES = ("...", "\u2026")
_TRUNCATED_NAME_LENGTHS = range(85, 91)  # A log archive cuts a name to 90 characters, and then trims it.
_JOB_ID = re.compile(r"/jobs?/(\d+)")


@dataclass(frozen=True, kw_only=True, eq=False)
class JobRecord:
    """A job as one source reports it."""

    job: Job
    run: int  # the index of its Run among those being merged
    cell: Cell | None  # the cell that the source's reader assigned to the job
    os: OS | None


_Group = list[JobRecord]


def group_by_job(records: Sequence[JobRecord]) -> list[_Group]:
    """Group `records` by job, preserving the jobs' order. Each group is sorted by EVIDENCE_ORDER."""
    grouper = _Grouper(records)
    for record in sorted(records, key=lambda record: EVIDENCE_ORDER.index(record.job.evidence)):
        grouper.add(record)
    indexes = {record: index for index, record in enumerate(records)}
    return sorted(grouper.groups, key=lambda group: min(indexes[record] for record in group))


class _Grouper:
    """Groups records one by one. It looks groups up by name, since a run may have thousands of jobs."""

    def __init__(self, records: Sequence[JobRecord]) -> None:
        self.groups: list[_Group] = []
        self._by_name: dict[str, dict[int, _Group]] = {}  # each group under its id()
        self._by_unique_key: dict[tuple[str, object], _Group] = {}
        self._truncated_names: set[str] = set()
        self._all_names = sorted({name for record in records for name in _list_name_keys(record.job)})
        self._same_name_records: dict[tuple[int, str], list[JobRecord]] = {}  # within one source
        for record in records:
            self._same_name_records.setdefault((record.run, _list_name_keys(record.job)[0]), []).append(
                record
            )

    def add(self, record: JobRecord) -> None:
        """Put the record into the group of its job, which may be a new one."""
        names = _list_name_keys(record.job)
        group = self._find_group(record, names)
        if group is None:
            group = []
            self.groups.append(group)
        group.append(record)
        if unique_key := _get_unique_key(record.job):
            self._by_unique_key.setdefault((names[0], unique_key), group)
        for name in names:
            self._by_name.setdefault(name, {})[id(group)] = group
        if _is_truncated(record.job):
            self._truncated_names.add(names[0])

    def _find_group(self, record: JobRecord, names: list[str]) -> _Group | None:
        named = [self._by_name.get(name, {}) for name in self._find_matching_names(record.job, names)]
        same_name_records = self._same_name_records[record.run, names[0]]
        if max(len(same_name_records), sum(map(len, named))) > limits.GITHUB_CELLS:
            # A name shared by more jobs than a matrix can have does not identify a job.
            return self._by_unique_key.get((names[0], _get_unique_key(record.job)))
        candidates: dict[int, _Group] = {}
        for groups in named:
            candidates |= groups
        return _find_unique_match(record, same_name_records, list(candidates.values()))

    def _find_matching_names(self, job: Job, names: list[str]) -> list[str]:
        """Return the known names that are in `names`, or else that match once truncation is allowed for."""
        matching = [name for name in names if name in self._by_name]
        if matching:
            return matching
        if _is_truncated(job):
            matching += _filter_by_prefix(names[0], self._all_names)
        if self._truncated_names:
            matching += [prefix for prefix in accumulate(names[0]) if prefix in self._truncated_names]
        return matching


def merge_job_records(records: Sequence[JobRecord]) -> Job:
    """Return the job of the first record, with its empty fields filled from the other `records`."""
    job = records[0].job
    for record in records[1:]:
        other = record.job
        if _is_truncated(job) and len(normalize_job_name(other.name or "")) > len(
            normalize_job_name(job.name or "")
        ):
            job = replace(job, name=other.name)
        job = fill_missing_fields(job, other)
    return job


def fill_missing_fields(job: Job, other: Job) -> Job:
    """Return `job` with each of its empty fields taken from `other`."""
    missing_fields = {
        field.name: getattr(other, field.name) for field in fields(Job) if not getattr(job, field.name)
    }
    return replace(job, **missing_fields)


def normalize_job_name(name: str) -> str:
    """Return a form of `name` that is the same for a log, an archive's file name and a pasted page."""
    return _DROPPED_FROM_FILE_NAMES.sub("", name).rstrip(".\u2026").lower()


def _list_name_keys(job: Job) -> list[str]:
    """Return the job's lookup keys: its normalized name, without and with its workflow's name as a prefix."""
    if not job.name:
        return [f"\0{job.started or job.source}"]  # No real name starts with NUL.
    if not job.workflow:
        return [normalize_job_name(job.name)]
    return [normalize_job_name(job.name), normalize_job_name(job.workflow + job.name)]


def _filter_by_prefix(prefix: str, names: list[str]) -> list[str]:
    """Return the `names` that begin with `prefix`. `names` must be sorted."""
    return names[bisect_left(names, prefix) : bisect_left(names, prefix + chr(sys.maxunicode))]


def _is_truncated(job: Job) -> bool:
    """Return whether the name of `job` may be truncated."""
    name = job.name or ""
    return name.endswith(_ELLIPSES) or (job.evidence == "log" and len(name) in _TRUNCATED_NAME_LENGTHS)


def _find_unique_match(
    record: JobRecord, same_name_records: list[JobRecord], groups: list[_Group]
) -> _Group | None:
    """Return the group that `record` matches. Return None if several do, or if another same-name job does."""
    matches = [group for group in groups if _matches_group(record, group)]
    if len(matches) > 1:
        matches = [group for group in matches if group[0].job.conclusion == record.job.conclusion]
    if len(matches) != 1:
        return None
    for other in same_name_records:
        is_another_job = other is not record and not _may_be_same_job(record, other)
        if is_another_job and _matches_group(other, matches[0]):
            return None
    return matches[0]


def _matches_group(record: JobRecord, group: _Group) -> bool:
    return all(_may_be_same_job(record, member) for member in group)


def _may_be_same_job(first: JobRecord, second: JobRecord) -> bool:
    """Return whether two records with the same name can describe the same job."""
    first_job, second_job = first.job, second.job
    if _get_job_id(first_job) and _get_job_id(second_job):
        return _get_job_id(first_job) == _get_job_id(second_job)
    if first_job.evidence == second_job.evidence == "log":
        # Jobs of one name may start in the same second, but not in the same microsecond.
        return first_job.started == second_job.started and (
            first_job.started is not None or first.run != second.run
        )
    field_pairs = (
        (first.os, second.os),
        (first_job.workflow, second_job.workflow),
        (first_job.repository, second_job.repository),
    )
    return first.run != second.run and all(
        a is None or b is None or a.lower() == b.lower() for a, b in field_pairs
    )


def _get_unique_key(job: Job) -> object:
    """Return a key that distinguishes `job` from others of the same name, or None."""
    return _get_job_id(job) or (job.started if job.evidence == "log" else None)


def _get_job_id(job: Job) -> str | None:
    match = _JOB_ID.search(job.url or "")
    return match[1] if match else None
