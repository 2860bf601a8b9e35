"""The sentences that all triage reports share. All are plain, printable text."""

from collections import Counter

from pytest_cireplay.model.triage import UNRELATED_CLASSIFICATIONS, Axes, Group, GroupKind, Triage
from pytest_cireplay.text import format_count, to_one_line

_CLASSIFICATION_LABELS = {
    "FAILED": "new",
    "BROKEN_TRUNK": "broken on trunk",
    "FLAKY": "flaky",
    "UNSTABLE": "unstable",
    "UNKNOWN": "not run on trunk",
    "AWAITING_APPROVAL": "awaiting approval",
}


def format_headline(triage: Triage) -> str:
    """Return the number of failed jobs of each kind, as a sentence."""
    if not triage.groups:
        return "No failed job in these sources."
    jobs: Counter[GroupKind] = Counter()
    for group in triage.groups:
        jobs[group.kind] += len(group.failures)
    causes = sum(group.kind == GroupKind.CAUSE for group in triage.groups)
    phrases = {
        GroupKind.CAUSE: f"{format_count(causes, 'cause')} ({format_count(jobs[GroupKind.CAUSE], 'job')})",
        GroupKind.OPAQUE: f"{jobs[GroupKind.OPAQUE]} opaque",
        GroupKind.CONSEQUENCE: format_count(jobs[GroupKind.CONSEQUENCE], "consequence"),
        GroupKind.GATE: format_count(jobs[GroupKind.GATE], "gate"),
    }
    return f"{format_count(triage.job_count, 'failed job')}: {', '.join(phrases[kind] for kind in jobs)}."


def list_notes(triage: Triage) -> list[str]:
    """Return sentences about the jobs that are unrelated to the pull request, cancelled or omitted."""
    jobs = [failure.job for group in triage.groups for failure in group.failures]
    excused = sum(job.classification in UNRELATED_CLASSIFICATIONS for job in jobs)
    cancelled = sum(job.conclusion == "cancelled" for job in jobs)
    sentences = []
    if excused:
        sentences.append(f"Not this pull request's fault, says Dr. CI: {format_count(excused, 'job')}.")
    if cancelled:
        sentences.append(f"Counted as failed, though cancelled: {format_count(cancelled, 'job')}.")
    if triage.undecided:
        sentences.append(
            f"Omitted, as the sources have no result: {format_count(len(triage.undecided), 'job')}."
        )
    return sentences


def format_group_size(group: Group) -> str:
    """Return a phrase such as "16 jobs, from group 1"."""
    size = format_count(len(group.failures), "job")
    return size if group.follows is None else f"{size}, from group {group.follows + 1}"


def format_classifications(group: Group) -> str:
    """Return Dr. CI's classifications, or "" if it attributes every failure to the pull request."""
    if set(group.classes) <= {"FAILED"}:
        return ""
    return ", ".join(f"{count} {format_classification(name)}" for name, count in group.classes.items())


def format_classification(classification: str) -> str:
    """Return one of Dr. CI's classes in plain words."""
    return _CLASSIFICATION_LABELS.get(classification, to_one_line(classification).lower().replace("_", " "))


def describe_axes(group: Group) -> str:
    """Return what the group's cells have in common, or an empty string."""
    if not group.axes.values or group.follows is not None:
        return ""
    if group.axes.excluded_cell_count:
        passed = format_count(group.axes.excluded_cell_count, "passed cell")
        return f"{_format_axis_values(group.axes)} separates these from the {passed}."
    if len(group.failures) > 1:
        return f"All have {_format_axis_values(group.axes)}."
    return ""


def format_replay_caveat(group: Group) -> str:
    """Return why the group has no command, or what this machine lacks for it, or an empty string."""
    replay = group.replay
    if replay and replay.obstacle:
        return replay.obstacle
    if replay and replay.missing_resources:
        return f"The replay will differ from CI, as this machine lacks: {replay.missing_resources}."
    return ""


def format_opaque_advice(group: Group) -> str:
    """Return the advice for an opaque group. The caller appends the name of `group.log_to_get`."""
    if group.kind != GroupKind.OPAQUE:
        return ""
    if group.log_to_get is None:
        return "The log contains no specific error message."
    return "This names no cause. Add a job's log to the sources, such as that of"


def _format_axis_values(axes: Axes) -> str:
    return to_one_line(", ".join(f"{key}={'|'.join(values)}" for key, values in axes.values.items()), 300)
