"""Assigns each failed job to one group, and suggests a next step for each group."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from enum import Enum, auto

from pytest_cireplay.conventions.messages import extract_message, is_cancellation, is_failure_cause
from pytest_cireplay.conventions.noise import compute_signature
from pytest_cireplay.diagnose.triage.axes import PassedCells
from pytest_cireplay.diagnose.triage.causes import count_messages, group_causes
from pytest_cireplay.diagnose.triage.consequences import (
    UpstreamFailures,
    has_missing_artifact,
    is_cancelled_by_fail_fast,
)
from pytest_cireplay.diagnose.triage.draft import DraftGroup
from pytest_cireplay.diagnose.triage.gates import GateDetector, is_explicit_gate
from pytest_cireplay.diagnose.triage.replay import create_replay, format_source_options, select_cheapest_job
from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.ci import Job, Run
from pytest_cireplay.model.machine import Machine
from pytest_cireplay.model.settings import DEFAULT_EVENT
from pytest_cireplay.model.triage import UNRELATED_CLASSIFICATIONS, FailedJob, Group, GroupKind, Triage
from pytest_cireplay.text import get_version_sort_key, to_one_line


class _Role(Enum):
    """The classification of a failed job from its own data, before comparison with other jobs."""

    HAS_ERROR_MESSAGE = auto()
    OPAQUE = auto()
    CANCELLED = auto()
    MISSING_ARTIFACT = auto()
    GATE = auto()


def triage_run(run: Run, machine: Machine, sources: Sequence[str], event: str = DEFAULT_EVENT) -> Triage:
    """Return the run's failed jobs in groups, the most useful group first.

    `sources` and `event` go into each group's replay command, which is chosen to suit `machine`.
    Raises SourceError if the run has cells and no results, as a bare matrix does.
    """
    if run.cells and not run.jobs and not any(cell.outcome for cell in run.cells):
        raise SourceError(
            f"{', '.join(sources)}: there are cells, but no job's result to triage. "
            "Pass the run's logs, its URL, its page or Dr. CI's JSON."
        )
    drafts = sorted(_build_groups(_list_failed_jobs(run)), key=_get_sort_key)
    indexes = {draft: index for index, draft in enumerate(drafts)}
    passed = PassedCells(run.cells)
    options = format_source_options(sources, event)
    undecided = [job for job in run.jobs if job.conclusion is None and job.evidence in ("log", "drci", "api")]
    return Triage(
        groups=tuple(_complete_group(draft, indexes, passed, machine, options) for draft in drafts),
        cells=run.cells,
        undecided=tuple(map(_format_job_name, undecided)),
    )


def _list_failed_jobs(run: Run) -> list[FailedJob]:
    cells = {cell.id: cell for cell in run.cells}
    jobs = [job for job in run.jobs if job.conclusion in ("failure", "cancelled")]
    names = Counter(job.name for job in jobs)
    failures = [
        FailedJob(
            name=_format_job_name(job, is_ambiguous=names[job.name] > 1),
            job=job,
            cell=cells.get(job.cell or ""),
            message=_select_job_message(job),
        )
        for job in jobs
    ]
    # The order of the sources must not change the result.
    return sorted(failures, key=lambda failure: (get_version_sort_key(failure.name), failure.message or ""))


def _format_job_name(job: Job, *, is_ambiguous: bool = False) -> str:
    name = job.name or job.workflow or job.source
    # Dr. CI covers every workflow of a pull request, and prefixes job names with the workflow.
    if job.name and job.workflow and (job.classification or is_ambiguous):
        name = f"{job.workflow} / {name}"
    return to_one_line(name, 1000)


def _select_job_message(job: Job) -> str | None:
    """Return the job's first specific error message, or else its first generic one, such as an exit code."""
    texts = [job.cause, *(test.message for test in job.failed_tests), *job.captured_lines]
    lines = [extract_message(text) for text in texts if text]
    if job.failed_tests:
        lines.append(f"FAILED {extract_message(job.failed_tests[0].id)}")
    for line in lines:
        if is_failure_cause(line):
            return line
    return next(filter(None, lines), None)


def _build_groups(failures: Sequence[FailedJob]) -> list[DraftGroup]:
    gates = GateDetector(failures)
    by_role = defaultdict(list)
    for failure in failures:
        by_role[_classify_job(failure, gates)].append(failure)

    drafts = [*group_causes(by_role[_Role.HAS_ERROR_MESSAGE]), *_group_opaque(by_role[_Role.OPAQUE])]
    upstream = UpstreamFailures(
        [*by_role[_Role.HAS_ERROR_MESSAGE], *by_role[_Role.OPAQUE], *by_role[_Role.CANCELLED]]
    )
    drafts += _group_cancelled(by_role[_Role.CANCELLED], upstream, drafts)
    drafts += _group_missing_artifacts(by_role[_Role.MISSING_ARTIFACT], upstream, drafts)
    if by_role[_Role.GATE]:
        summary = "These only sum up other jobs"
        rule = "Inferred from the job's name, timing or message."
        drafts.append(DraftGroup(GroupKind.GATE, summary, rule, by_role[_Role.GATE], replayable=False))
    return drafts


def _classify_job(failure: FailedJob, gates: GateDetector) -> _Role:
    message = failure.message or ""
    if has_missing_artifact(failure):
        return _Role.MISSING_ARTIFACT
    if is_explicit_gate(failure):
        return _Role.GATE
    if is_failure_cause(message):
        return _Role.HAS_ERROR_MESSAGE
    if failure.job.conclusion == "cancelled" or is_cancellation(message):
        return _Role.CANCELLED
    if gates.is_gate(failure.job):
        return _Role.GATE
    return _Role.OPAQUE


def _group_opaque(failures: Sequence[FailedJob]) -> list[DraftGroup]:
    """Group the jobs that have no specific error by their generic message and failed step."""
    failures_by_key = defaultdict(list)
    for failure in failures:
        failures_by_key[
            compute_signature(failure.message or ""), to_one_line(failure.job.failed_step or "")
        ].append(failure)
    rule = "Only a generic message or an exit code was captured, so these jobs may have different causes."
    groups = []
    for (generic_message, step), members in failures_by_key.items():
        summary = generic_message or "Failed with no message"
        if step:
            summary += f" (in {step})"
        groups.append(DraftGroup(GroupKind.OPAQUE, summary, rule, members))
    return groups


def _group_cancelled(
    failures: Sequence[FailedJob], upstream: UpstreamFailures, drafts: Sequence[DraftGroup]
) -> list[DraftGroup]:
    """Group the cancelled jobs by the group of the job whose failure cancelled them."""
    groups_by_job = _group_by_job_id(drafts)
    by_cause = defaultdict(list)
    unexplained = []
    for failure in failures:
        sibling = upstream.find_failed_sibling(failure)
        if sibling or is_cancelled_by_fail_fast(failure):
            by_cause[groups_by_job.get(id(sibling))].append(failure)
        else:
            unexplained.append(failure)

    summary = "Cancelled when a job of the same matrix failed"
    rule = "With fail-fast, one failed job cancels the rest of its matrix."
    groups = [
        DraftGroup(GroupKind.CONSEQUENCE, summary, rule, members, follows=cause, replayable=False)
        for cause, members in by_cause.items()
    ]
    if unexplained:
        rule = (
            "No job of the same matrix is known to have failed. A newer push or a timeout also cancels jobs."
        )
        groups.append(DraftGroup(GroupKind.OPAQUE, "Cancelled before it ended", rule, unexplained))
    return groups


def _group_missing_artifacts(
    failures: Sequence[FailedJob], upstream: UpstreamFailures, drafts: Sequence[DraftGroup]
) -> list[DraftGroup]:
    """Group the jobs that lack an artifact by the group of the job that should have built it."""
    groups_by_job = _group_by_job_id(drafts)
    by_cause = defaultdict(list)
    for failure in failures:
        by_cause[groups_by_job.get(id(upstream.find_producer(failure)))].append(failure)

    rule = "A job cannot download an artifact that its build never made."
    groups = []
    for cause, members in by_cause.items():
        summary = f"Artifact not found: its build {'failed' if cause else 'is not in the source'}"
        groups.append(
            DraftGroup(GroupKind.CONSEQUENCE, summary, rule, members, follows=cause, replayable=cause is None)
        )
    return groups


def _group_by_job_id(drafts: Sequence[DraftGroup]) -> dict[int, DraftGroup]:
    """Return each FailedJob's group, keyed by `id()` because a FailedJob is unhashable."""
    return {id(failure): draft for draft in drafts for failure in draft.failures}


def _get_sort_key(draft: DraftGroup) -> tuple[object, ...]:
    """Return a sort key: by kind, then the pull request's own failures first, then the largest group."""
    is_excused = all(failure.job.classification in UNRELATED_CLASSIFICATIONS for failure in draft.failures)
    kind = list(GroupKind).index(draft.kind)
    return kind, is_excused, -len(draft.failures), draft.summary, draft.failures[0].name


def _complete_group(
    draft: DraftGroup,
    indexes: Mapping[DraftGroup, int],
    passed: PassedCells,
    machine: Machine,
    options: Sequence[str],
) -> Group:
    """Return the Group for `draft`, with its shared axis values and a suggested next step."""
    failures = draft.failures
    cells = {failure.cell.id: failure.cell for failure in failures if failure.cell}
    if draft.kind == GroupKind.GATE:
        cells = {}
    classes = Counter(failure.job.classification for failure in failures if failure.job.classification)

    replay = None
    if draft.replayable and (cell := select_cheapest_job(failures, machine).cell):
        replay = create_replay(cell, draft.kind, options, machine)

    log_to_get = None
    failures_without_log = [failure for failure in failures if failure.job.evidence != "log"]
    if draft.kind == GroupKind.OPAQUE and failures_without_log:
        log_to_get = select_cheapest_job(failures_without_log, machine)

    return Group(
        kind=draft.kind,
        summary=draft.summary,
        rule=draft.rule,
        failures=tuple(failures),
        messages=count_messages(failures),
        classes=dict(sorted(classes.items())),
        axes=passed.find_separating_axes(list(cells.values())),
        follows=indexes[draft.follows] if draft.follows else None,
        replay=replay,
        log_to_get=log_to_get,
    )
