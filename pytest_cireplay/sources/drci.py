"""Parses the JSON in which Dr. CI, PyTorch's bot, lists and classifies the failed jobs of a pull request."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from pytest_cireplay.dates import try_parse_date
from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.ci import Conclusion, Job, Run
from pytest_cireplay.sources.json_documents import iter_json
from pytest_cireplay.sources.listed_jobs import attach_error_lines, build_run
from pytest_cireplay.text import to_one_line

_CLASSIFICATIONS = ("FAILED", "FLAKY", "BROKEN_TRUNK", "UNSTABLE", "UNKNOWN", "AWAITING_APPROVAL")
_CLASSIFICATION_KEY = re.compile(rf'({"|".join(_CLASSIFICATIONS)})\\*["\u201d]\s*:\s*\[', re.IGNORECASE)
_JOB_KEY = re.compile(r'(?i)(?:failure_lines|failure_captures|jobName|workflowId|html_url)\\*["\u201d]\s*:')
# Any other conclusion counts as a failure, because Dr. CI lists the job.
_CONCLUSIONS: dict[str, Conclusion | None] = {
    "cancelled": "cancelled",
    "success": "success",
    **dict.fromkeys(("pending", "queued", "in_progress", "skipped", "action_required", "startup_failure")),
}
_JOB_URL = re.compile(r"https://[^/\s@]+/(?P<repository>[\w.-]+/[\w.-]+)/(?:actions/)?runs/[\w/?=&#:-]+")


def looks_like_drci(text: str) -> bool:
    """Return whether `text` has three of Dr. CI's classification keys, or one and a job field."""
    classes = set(_CLASSIFICATION_KEY.findall(text))
    return len(classes) >= 3 or (bool(classes) and _JOB_KEY.search(text) is not None)


def read_drci(text: str, source: str) -> Run:
    """Return the jobs that the report lists, and their cells.

    Only known fields are copied, so an author's email address is never stored.
    """
    reports = [report for document in iter_json(text, source) for report in _iter_reports(document)]
    if not reports:
        raise SourceError(
            f'{source} holds no Dr. CI report. Copy the whole JSON object, from {{"FAILED": on.'
        )
    jobs: dict[object, Job] = {}
    for report in reports:
        for classification, entry in _iter_entries(report, source):
            job = _parse_job(entry, classification, source)
            # Reports that were pasted twice, or that overlap, list a job again.
            jobs.setdefault((job.workflow, job.name, job.url, str(entry.get("id"))), job)
    commits = {job.commit for job in jobs.values() if job.commit}
    warnings = []
    if len(reports) > 1 and len(commits) > 1:
        warnings.append(f"{source} reports on {len(commits)} commits, which are read as one run.")
    return build_run(list(jobs.values()), warnings=warnings)


def _iter_reports(document: Any) -> Iterator[Mapping[str, Any]]:
    """Yield each report at any depth of `document`.

    Dr. CI's API nests a report under the pull request number.
    """
    if isinstance(document, dict) and any(key.upper() in _CLASSIFICATIONS for key in document):
        yield document
    elif isinstance(document, dict | list):
        for child in document.values() if isinstance(document, dict) else document:
            yield from _iter_reports(child)


def _iter_entries(report: Mapping[str, Any], source: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield (classification, entry) for each listed job. The entry's keys are converted to lower case."""
    for key, entries in report.items():
        classification = key.upper()
        # Dr. CI adds classifications over time, so any upper-case key with a list counts as one.
        is_class = classification in _CLASSIFICATIONS or (key.isupper() and isinstance(entries, list))
        if entries is None or not is_class:
            continue
        location = f"{source}: Dr. CI's {to_one_line(classification, 40)}"
        if not isinstance(entries, list):
            raise SourceError(f"{location} is not a list of jobs. Copy the report again, unchanged.")
        for number, raw_entry in enumerate(entries, 1):
            fields = raw_entry if isinstance(raw_entry, dict) else {}
            entry = {name.lower(): value for name, value in fields.items()}
            if not (_get_text(entry, "name") or _get_text(entry, "jobname")):
                raise SourceError(
                    f"{location}, entry {number}, is not a named job. Copy the report again, unchanged."
                )
            yield to_one_line(classification, 40), entry


def _parse_job(entry: Mapping[str, Any], classification: str, source: str) -> Job:
    workflow, name = _split_job_name(entry)
    url = _JOB_URL.fullmatch(_get_text(entry, "html_url"))
    job = Job(
        evidence="drci",
        source=source,
        name=name or None,
        workflow=workflow or None,
        url=url[0] if url else None,
        conclusion=_parse_conclusion(entry, classification),
        classification=classification,
        repository=url["repository"] if url else None,
        commit=_get_text(entry, "head_sha") or None,
        started=_parse_time(_get_text(entry, "time")),
        finished=_parse_time(_get_text(entry, "completed_at")),
    )
    # A capture is a substring of a failure line, and can look like a cause even if the line is only a
    # wrapper. Whole lines are therefore preferred.
    return attach_error_lines(
        job, _get_lines(entry, "failure_lines") or _get_lines(entry, "failure_captures")
    )


def _split_job_name(entry: Mapping[str, Any]) -> tuple[str, str]:
    """Split an entry's name, "workflow / job". Either part may hold " / " too."""
    full_name, name = _get_text(entry, "name"), _get_text(entry, "jobname")
    if not name:
        workflow, _, name = full_name.partition(" / ")
        return workflow, name
    if full_name.endswith(f" / {name}"):
        return full_name.removesuffix(f" / {name}"), name
    return "", name


def _parse_conclusion(entry: Mapping[str, Any], classification: str) -> Conclusion | None:
    if conclusion := _get_text(entry, "conclusion").lower():
        return _CONCLUSIONS.get(conclusion, "failure")
    # An unstable job is listed while it still runs.
    return None if classification in ("UNSTABLE", "AWAITING_APPROVAL") else "failure"


def _get_text(entry: Mapping[str, Any], key: str) -> str:
    value = entry.get(key)
    return to_one_line(value, 1000) if isinstance(value, str) else ""


def _get_lines(entry: Mapping[str, Any], key: str) -> list[str]:
    value = entry.get(key)
    lines = value if isinstance(value, list) else [value]
    return [line for line in lines if isinstance(line, str) and line.strip()]


def _parse_time(text: str) -> datetime | None:
    """Return the timestamp in `text`, or None. Dr. CI writes the epoch for a time that is not yet set."""
    time = try_parse_date(text)
    if time is None or time.year <= 1970:
        return None
    return time
