"""Detects a source's format from its content, and calls the lazily imported reader of that format."""

import io
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from pytest_cireplay import limits
from pytest_cireplay.decoding import decode_file
from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.ci import Run
from pytest_cireplay.sources.printed_matrix import find_printed_matrix
lazy from pytest_cireplay.sources import drci, logs, matrix, pasted, run_page
lazy from pytest_cireplay.sources.log_cache import read_cached
lazy from pytest_cireplay.sources.logs import read_logs

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_HEAD_BYTES = 2**18
# A larger log is not cached, since hashing it would delay the error for one that is past a limit.
_MAX_CACHED_BYTES = 2**29
_ARCHIVE_MAGIC = (b"\x1f\x8b", b"PK\x03\x04", b"PK\x05\x06")
# A timestamped log line, optionally with gh's prefix of job name and step name.
_TIMESTAMPED = re.compile(
    r"^(?:[^\t\n]*\t[^\t\n]*\t)?\ufeff?\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d+Z ", re.MULTILINE
)
_JOBS_KEY = re.compile(r"""^["']?jobs["']?[ \t]*:""", re.MULTILINE)
_MISCASED_JOBS_KEY = re.compile(r"^(Jobs|JOBS):\n+ +[\w-]+:$", re.MULTILINE)
_WORKFLOW_AS_JSON = re.compile(r'"jobs"\s*:\s*\{')
_OPENS_AS_MATRIX = re.compile(r"\s*(?:# .*\n\s*){0,50}(?:(?:\[\s*)?\{|[\w-]+:\s*(?:\[|- ))")
SUPPORTED_FORMATS = "a matrix, a job log, a workflow, Dr. CI's JSON or a run page"


class UnknownFormatError(SourceError):
    """The text has no supported format. In a directory, such a file is skipped."""


@dataclass(frozen=True)
class WorkflowFile:
    """A workflow that is evaluated last, since the other sources supply its dynamic matrices."""

    text: str
    source: str
    path: Path | None
    in_directory: bool = False


def read_stream(
    stream: BinaryIO, source: str, path: Path | None, cache_directory: Path | None = None
) -> Run | WorkflowFile:
    """Return the parsed contents of `stream`. Raises SourceError.

    `path` is the stream's file, or None for a pipe. A parsed log file is cached in `cache_directory`.
    """
    document, head = read_unless_log(stream, source, path)
    if document:
        return document
    if path is None:
        return _read_log(io.BufferedReader(_RewoundStream(head, stream)), source, head)

    def read() -> Run:
        stream.seek(0)
        return _read_log(stream, source, head)

    if cache_directory is None or path.stat().st_size > _MAX_CACHED_BYTES:
        return read()
    return read_cached(stream, source, cache_directory, read)


def _read_log(stream: BinaryIO, source: str, head: bytes) -> Run:
    jobs = read_logs(stream, source)
    is_short = len(head) < _HEAD_BYTES
    if is_short and (matrix := find_printed_matrix(head, jobs, source)):
        return replace(matrix, jobs=tuple(job for job in jobs if job.name))
    return Run(jobs=jobs)


def read_unless_log(
    stream: BinaryIO, source: str, path: Path | None
) -> tuple[Run | WorkflowFile | None, bytes]:
    """Return the document in `stream`, or None if it is a log, and the bytes consumed."""
    data = stream.read(_HEAD_BYTES)
    if _is_raw_log(data):
        return None, data
    data += stream.read(limits.DOCUMENT_BYTES + 1 - len(data))
    if len(data) <= limits.DOCUMENT_BYTES:
        return _read_document(decode_file(data), source, path), data
    if logs.looks_like_log(decode_file(data[:_HEAD_BYTES])):
        return None, data
    raise UnknownFormatError(
        f"{source} is not a log, and exceeds the document limit of {limits.DOCUMENT_BYTES // 2**20} MiB."
    )


def _is_raw_log(head: bytes) -> bool:
    """Return whether `head` is certainly a log, so that no other reader has to be tried."""
    return head.startswith(_ARCHIVE_MAGIC) or _TIMESTAMPED.search(decode_file(head[:4096])) is not None


def _read_document(text: str, source: str, path: Path | None) -> Run | WorkflowFile | None:
    """Return the parsed `text`, or None if it is a log."""
    text = pasted.strip_quote_marks(text)
    if not text.strip():
        raise UnknownFormatError(
            f"{source} is empty. If it is the output of `gh run view --log`, which prints nothing for some "
            "reusable workflows, give the run's URL or its log archive."
        )
    body = pasted.normalize_yaml(pasted.extract_code_block(text))
    if _JOBS_KEY.search(body) or _WORKFLOW_AS_JSON.search(body):
        return WorkflowFile(body, source, path)
    if miscased := _MISCASED_JOBS_KEY.search(body):
        raise SourceError(
            f"{source}: a workflow's keys are in lower case. Write `jobs`, not `{miscased[1]}`."
        )
    return _read_other_format(text, source)


def _read_other_format(text: str, source: str) -> Run | None:
    """Try each reader, starting with the most distinctive format. Return None for a log."""
    if drci.looks_like_drci(text):
        return drci.read_drci(text, source)
    if run_page.looks_like_run_page(text):
        return run_page.read_run_page(text, source)
    if _OPENS_AS_MATRIX.match(text) and (run := matrix.read_matrix(text, source)):
        return run
    if logs.looks_like_log(text[:_HEAD_BYTES]):
        return None
    # A log may print a matrix too, so a matrix embedded in other text is tried last.
    if "\0" not in text and (run := matrix.read_matrix(text, source)):
        return run
    raise UnknownFormatError(
        f"{source} is not {SUPPORTED_FORMATS}. A matrix looks like `python: ['3.12', '3.13']`."
    )


class _RewoundStream(io.RawIOBase):
    """Yields the already consumed bytes `head`, then the rest of `stream`, because a pipe cannot seek."""

    def __init__(self, head: bytes, stream: BinaryIO) -> None:
        self._head = io.BytesIO(head)
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        view = memoryview(buffer)
        data = self._head.read(len(view)) or self._stream.read(len(view))
        view[: len(data)] = data
        return len(data)
