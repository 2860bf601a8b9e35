"""Reads the summary page of a workflow run, copied from the browser as text."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from pytest_cireplay.conventions.messages import is_cancellation, is_wrapper
from pytest_cireplay.conventions.pytorch import names
from pytest_cireplay.dates import try_parse_date
from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.ci import Job, Run
from pytest_cireplay.sources.annotations import Annotation, parse_error_annotations
from pytest_cireplay.sources.artifacts import infer_passed_cells
from pytest_cireplay.sources.listed_jobs import attach_error_lines, build_run
from pytest_cireplay.text import format_count, sanitize

# Such as "8 errors and 2 warnings".
_COUNTS = re.compile(r"(?:Annotations )?(?:\d{1,6} (?:error|warning|notice)s?(?:,? and |, )?)+")
_MARKDOWN = re.compile(r"^(?:> ?)+|^#{1,6} |^```\w*$")
# The texts of the page's buttons.
_CONTROLS = {"Show more", "Show less", "Show more Show less", "Loading", "Oh hello! Nice to see you."}
_ARTIFACTS_HEADINGS = ("Produced during runtime", "Name Size Digest", "Name Size")
_AFTER_ANNOTATIONS = re.compile(r"Artifacts|Footer|\u00a9 \d{4} GitHub.*|You can.t perform that action.*")
_SIZE = r"\d[\d.,]* (?:Bytes?|[KMGT]?B)"
_ARTIFACT_ROW = re.compile(rf"(?P<name>.*?)(?: ?Expired)?(?: ?(?<!\S)(?P<size>{_SIZE}))?(?: ?sha256:\w+)?")
_TITLE = re.compile(r".* #\d+")
_DATE = re.compile(r"\b([A-Z][a-z]{2})[a-z]* (\d{1,2}), (\d{4}),? (\d\d:\d\d)\b(?! ?[AP]M)")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MAX_LINE_LENGTH = 4000
_LOG_LINE = re.compile(
    r"Set up job|Current runner version|(?:##\[group\])?Run \S+@\S+$|shell: .*\{0\}"
    r"|=+ (?:test session starts|short test summary info)"
    r"|(?:Error: |##\[error\])(?:Process completed with exit code|The operation was canceled)"
)


def looks_like_run_page(text: str) -> bool:
    """Return whether the text is a run's summary page, or its lists of annotations and artifacts."""
    if not any(word in text for word in ("Annotations", "Total duration", _ARTIFACTS_HEADINGS[0])):
        return False
    lines = _split_lines(text)
    if any(line.startswith("Total duration") for line in lines):
        return any(line.startswith(("Status", "Triggered via")) for line in lines)
    # The page of one job has annotations too, above its log.
    has_log = any(_LOG_LINE.match(line) for line in lines)
    return not has_log and (_find_counts_index(lines) is not None or _ARTIFACTS_HEADINGS[0] in lines)


def read_run_page(text: str, source: str) -> Run:
    """Return the jobs that the page's errors name, and the cells that its artifacts show to have passed."""
    lines = _split_lines(text)
    counts_index = _find_counts_index(lines)
    head = lines[:counts_index]
    status = _get_label_value("Status", head)
    errors: list[Annotation] = []
    warnings = []
    # In a run that passed, errors come from steps that were allowed to fail.
    if counts_index is not None and status != "Success":
        expected, non_error_count = _parse_counts(lines[counts_index])
        errors = parse_error_annotations(
            _get_annotation_lines(lines[counts_index + 1 :]), expected, non_error_count, set(head)
        )
        if len(errors) < expected:
            warnings.append(
                f"{source} counts {format_count(expected, 'error')} but holds {len(errors)}, so failed jobs "
                "may be missing. Copy the whole page, or give the run's URL."
            )
    common = Job(
        evidence="page",
        source=source,
        workflow=_parse_workflow_name(head),
        repository=_parse_repository(errors),
        commit=_parse_commit(head),
        started=_parse_start_time(head),
    )
    jobs = _build_jobs(errors, common)
    if not jobs and (status == "Failure" or warnings):
        raise SourceError(
            f"{source} is the page of a failed run, but names no failed job. "
            "Copy the whole page with its Annotations, or give the run's URL."
        )
    return build_run(jobs, infer_passed_cells(_parse_artifacts(lines), jobs, common), warnings)


def _split_lines(text: str) -> list[str]:
    """Return the non-empty lines, without Markdown or button labels and with whitespace collapsed."""
    lines = []
    for raw in sanitize(text.replace("\r", "\n")).split("\n"):
        line = _MARKDOWN.sub("", " ".join(raw[:_MAX_LINE_LENGTH].split()))
        if line and line not in _CONTROLS:
            lines.append(line)
    return lines


def _find_counts_index(lines: Sequence[str]) -> int | None:
    """Return the position of a line such as "8 errors and 2 warnings", which the annotations follow."""
    for index, line in enumerate(lines):
        if _COUNTS.fullmatch(line) and "Annotations" in (line.split()[0], lines[index - 1]):
            return index
    return None


def _parse_counts(line: str) -> tuple[int, int]:
    """Return (error count, warning and notice count) from `line`."""
    counts = {kind: int(number) for number, kind in re.findall(r"(\d+) (error|warning|notice)", line)}
    return counts.get("error", 0), counts.get("warning", 0) + counts.get("notice", 0)


def _get_annotation_lines(rest: Sequence[str]) -> Sequence[str]:
    for index, line in enumerate(rest):
        if _AFTER_ANNOTATIONS.fullmatch(line) or line in _ARTIFACTS_HEADINGS:
            return rest[:index]
    return rest


def _build_jobs(errors: Sequence[Annotation], common: Job) -> list[Job]:
    """Return a job for each name among the errors' titles, with the fields of `common`."""
    # A linter's or pytest's annotation may have a title of its own, in place of the job's name.
    job_names = {error.title for error in errors if not error.located} or {error.title for error in errors}
    messages = defaultdict(list)
    for error in errors:
        if error.title in job_names:
            messages[error.title].append(error.message)
        elif len(job_names) == 1:
            (only_job,) = job_names
            messages[only_job].append(error.message)
    jobs = []
    for name, lines in messages.items():
        job = attach_error_lines(replace(common, name=name or None), lines)
        jobs.append(replace(job, conclusion="cancelled" if _was_only_cancelled(job) else "failure"))
    return jobs


def _was_only_cancelled(job: Job) -> bool:
    # A step that is killed by the cancellation can report an exit code too.
    others = [line for line in job.captured_lines if not is_cancellation(line)]
    return len(others) < len(job.captured_lines) and all(map(is_wrapper, others))


def _parse_artifacts(lines: Sequence[str]) -> list[str]:
    """Return the names of the artifacts. A row is a name and a size, on one line or on several."""
    start = next((index for index, line in enumerate(lines) if line in _ARTIFACTS_HEADINGS), len(lines))
    artifacts = []
    name = ""
    for line in lines[start + 1 :]:
        if row := _ARTIFACT_ROW.fullmatch(line):
            name = row["name"] or name
            if name and (row["size"] or names.parse_artifact_name(name)):
                artifacts.append(name)
                name = ""
    return list(dict.fromkeys(artifacts))


def _get_label_value(label: str, head: Sequence[str]) -> str | None:
    """Return a label's value, which browsers copy onto the same line or the next."""
    for line, next_line in zip(head, [*head[1:], ""], strict=False):
        if line == label or line.startswith(f"{label} "):
            return line.removeprefix(label).strip() or next_line
    return None


def _parse_workflow_name(head: Sequence[str]) -> str | None:
    """Return the workflow's name, from the link above the run's title, or else that of its file."""
    title_index = next((index for index, line in enumerate(head) if _TITLE.fullmatch(line)), 0)
    if title_index and head[title_index - 1] not in ("Skip to content", "Insights", "Settings"):
        return head[title_index - 1].removeprefix("Back to ")
    return next((line for line in head if re.fullmatch(r"[\w.-]+\.ya?ml", line)), None)


def _parse_commit(head: Sequence[str]) -> str | None:
    match = re.search(r"\bpushed\W+([0-9a-f]{7,40})\b", " ".join(head))
    return match[1] if match else None


def _parse_start_time(head: Sequence[str]) -> datetime | None:
    """Return when the run was triggered. The page names no time zone, and shows UTC to signed-out users."""
    match = _DATE.search(" ".join(head).partition("Triggered via")[2][:80])
    if match is None or match[1] not in _MONTHS:
        return None
    month, day, year, time = match.groups()
    return try_parse_date(f"{year}-{_MONTHS.index(month) + 1:02}-{day.zfill(2)}T{time}")


def _parse_repository(errors: Sequence[Annotation]) -> str | None:
    """Return the repository name that PyTorch's libraries put at the start of their build jobs' names."""
    for error in errors:
        if names.parse_job_name(error.title) and (match := re.match(r"[\w.-]+/[\w.-]+(?= )", error.title)):
            return match[0]
    return None
