"""Splits log text into jobs."""

import itertools
import re
from collections.abc import Iterable, Iterator

from pytest_cireplay.model.ci import Job
from pytest_cireplay.sources.logs import page
from pytest_cireplay.sources.logs.blocks import (
    find_margin,
    has_expanded_tabs,
    is_gh_output,
    looks_like_log,
    restore_tabs,
    split_gh_output,
    strip_preamble,
)
from pytest_cireplay.sources.logs.job import JobReader, search_line
from pytest_cireplay.sources.logs.summary import summarize_job

_FIRST_LINE = re.compile(r"Current runner version: '")
_HEAD_BLOCKS = 8  # a log whose start was cut off may open with one very long line
_JOB_SIZE = 2000  # the budget cost of an empty job, in characters


def read_jobs(blocks: Iterable[str], source: str, name: str | None = None) -> Iterator[tuple[Job, int]]:
    """Yield (job, retained size in characters) for each job. Yield nothing if the text is not a log."""
    blocks = iter(blocks)
    head = list(itertools.islice(blocks, _HEAD_BLOCKS))
    if not any(map(looks_like_log, head)):
        return
    reader = JobReader(source, name)
    has_first_line = False
    for gh_job_name, text in _restore_raw_log(head, blocks):
        for starts_job, part in _split_at_job_starts(text):
            has_different_name = gh_job_name is not None and reader.name not in (name, gh_job_name)
            has_started = has_first_line or reader.segments[-1].step or reader.ended
            if has_different_name or (starts_job and has_started):
                yield _finish_job(reader)
                reader = JobReader(source, None)
                has_first_line = False
            has_first_line = has_first_line or starts_job
            reader.name = gh_job_name or reader.name
            reader.feed(part)
    yield _finish_job(reader)


def _finish_job(reader: JobReader) -> tuple[Job, int]:
    reader.close()
    return summarize_job(reader), reader.retained_characters + sum(
        map(len, reader.setup.inputs.values())
    ) + _JOB_SIZE


def _restore_raw_log(head: list[str], rest: Iterator[str]) -> Iterator[tuple[str | None, str]]:
    """Yield (job name from gh's prefix or None, text), with gh's and pasting's formatting removed."""
    if not any(map(is_gh_output, head)) and any(map(has_expanded_tabs, head)):
        head, rest = list(map(restore_tabs, head)), map(restore_tabs, rest)
    if any(map(is_gh_output, head)):
        for block in itertools.chain([strip_preamble(head[0])], head[1:], rest):
            yield from split_gh_output(block)
        return
    blocks: Iterator[str] = itertools.chain(head, rest)
    if margin := find_margin(head[0]):
        blocks = (block.replace("\n" + margin, "\n") for block in blocks)
    if not any("##[" in block for block in head):
        blocks = page.align_blocks_to_headers(blocks)
    has_markers = False
    for block in blocks:
        has_markers = has_markers or "##[" in block
        yield None, (block if has_markers else page.add_markers(block))


def _split_at_job_starts(text: str) -> Iterator[tuple[bool, str]]:
    """Split `text` before each job's first line, and yield `(starts_job, part)` for each part."""
    start = position = 0
    starts_job = False
    while found := search_line(_FIRST_LINE, text, position):
        line_start, match = found
        if line_start > start:
            yield starts_job, text[start:line_start]
        start, position = line_start, match.end()
        starts_job = True
    yield starts_job, text[start:]
