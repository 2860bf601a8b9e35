"""Finds gates: jobs, such as "all checks passed", that only aggregate the results of other jobs."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

from pytest_cireplay.conventions.jobnames import parse_name_values
from pytest_cireplay.model.ci import Job
from pytest_cireplay.model.triage import FailedJob

_GATE_NAME = re.compile(
    r"(?:^|[\W_])(?:done|gates?|green|pass|passed|succeeded|success|successful|ok|required|conclusion"
    r"|results?|status|summary|finish|finished|completed?)(?:[\W_](?:checks?|jobs?))?\W*$"
    r"|^(?:alls?|required)[\W_](?:checks|jobs|good)\b",
    re.IGNORECASE,
)
# Such a job may also do real work, so its name counts only if another job failed.
_FAN_IN_NAME = re.compile(
    r"codecov|coveralls|(?:combine|merge|upload)[\W_]coverage|coverage[\W_](?:combine|merge|report|upload)",
    re.IGNORECASE,
)
_GATE_MESSAGE = re.compile(
    r"\b(?:required|dependent|upstream|needed|one or more|some) (?:of the required )?(?:to succeed )?"
    r"(?:jobs?|checks?)\b.{0,40}\b(?:failed|did not (?:pass|succeed)|cancell?ed)",
    re.IGNORECASE,
)
# What `${{ needs.test.result }} != success` looks like in a log.
_RESULT_CHECK = re.compile(
    r"""\b(?:failure|cancelled|skipped)["']? (?:[!=]?=|-ne|-eq) ["']?(?:success|failure|cancelled)\b"""
)
_GATE_ACTIONS = ("re-actors/alls-green",)
_MAX_GATE_DURATION = timedelta(seconds=30)


def is_explicit_gate(failure: FailedJob) -> bool:
    """Return whether the job's steps or message identify it as a gate."""
    steps = failure.job.steps
    if any((step.uses or "").startswith(_GATE_ACTIONS) for step in steps):
        return True
    checks_result = any(step.failed and _RESULT_CHECK.search(step.script or "") for step in steps)
    # If a step was allowed to fail, the compared result may be that step's, and not another job's.
    if checks_result and not any(step.may_fail for step in steps):
        return True
    return _GATE_MESSAGE.search(failure.message or "") is not None


class GateDetector:
    """Identifies gates by name or timing, among jobs that have no specific error message."""

    def __init__(self, failures: Sequence[FailedJob]) -> None:
        self._workflows: set[str | None] = set()  # the workflows in which a job other than a gate failed
        self._last_finish_times: dict[str | None, datetime] = {}  # of those failed jobs, by workflow
        for failure in failures:
            job = failure.job
            if not _does_real_work(job):
                continue
            self._workflows.add(job.workflow)
            if job.finished:
                self._last_finish_times[job.workflow] = max(
                    job.finished, self._last_finish_times.get(job.workflow, job.finished)
                )

    def is_gate(self, job: Job) -> bool:
        """Return whether `job` appears to have failed only because it aggregates other failed jobs."""
        if _has_matrix(job) or job.conclusion != "failure":
            return False
        delay = self._compute_start_delay(job)
        started_last = delay is not None and delay >= -_MAX_GATE_DURATION
        if _has_matching_name(job, _GATE_NAME):
            return job.finished is None or _has_short_duration(job) or started_last
        if _has_matching_name(job, _FAN_IN_NAME):
            return job.workflow in self._workflows and (
                delay is None or started_last or _has_short_duration(job)
            )
        return _has_short_duration(job) and delay is not None and timedelta() <= delay <= _MAX_GATE_DURATION

    def _compute_start_delay(self, job: Job) -> timedelta | None:
        """Return how long after the last real failure of its workflow the job started, if that is known."""
        last_end = self._last_finish_times.get(job.workflow)
        if job.started is None or last_end is None:
            return None
        return job.started - last_end


def _does_real_work(job: Job) -> bool:
    if _has_matrix(job):
        return True
    return not _has_short_duration(job) and not _has_matching_name(job, _GATE_NAME, _FAN_IN_NAME)


def _has_matrix(job: Job) -> bool:
    return bool(parse_name_values(job.name)) or re.search(r"py\d|\d\.\d", job.name or "") is not None


def _has_short_duration(job: Job) -> bool:
    return job.duration is not None and job.duration <= _MAX_GATE_DURATION


def _has_matching_name(job: Job, *patterns: re.Pattern[str]) -> bool:
    return any(pattern.search(job.name or "") for pattern in patterns)
