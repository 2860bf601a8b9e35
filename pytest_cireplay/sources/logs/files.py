"""Reads the logs in a stream, a gzip file, a zip archive or a directory, without unpacking them to disk."""

import io
import itertools
import os
import re
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, BinaryIO
lazy import gzip
lazy import shutil
lazy import tempfile
lazy import zipfile
lazy from zipfile import ZipFile

from pytest_cireplay import limits
from pytest_cireplay.decoding import decode_file
from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.ci import Job
from pytest_cireplay.sources.logs.blocks import read_blocks
from pytest_cireplay.sources.logs.budget import Budget, Stream
from pytest_cireplay.sources.logs.split import read_jobs

_GZIP_MAGIC = b"\x1f\x8b"
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
# GitHub's archives have a file such as "0_test.txt" for each job, and a directory with one for each step.
_NUMBERED_FILE_NAME = re.compile(r"(-?\d+)_(.*)\.txt", re.DOTALL)
_RUNNER_FILE = "system.txt"  # Only this file has the runner labels that a job requested.
_FORMAT_HINT = (
    "Give a raw log, a run's log archive, or the output of `gh run view --log`. Unpack any other source."
)


def read_logs(stream: BinaryIO, source: str) -> tuple[Job, ...]:
    """Return the jobs in a log of any format, in one pass. `stream` need not be seekable, and stays open."""
    collector = _Collector(source)
    collector.read_stream(stream, source, depth=0)
    if not collector.has_text:
        raise SourceError(
            f"{source} is empty. gh prints nothing for some jobs: download the run's log archive."
        )
    if not collector.jobs:
        raise SourceError(f"{source} holds no GitHub Actions log. {_FORMAT_HINT}")
    return tuple(collector.jobs)


def read_log_directory(path: Path) -> tuple[Job, ...]:
    """Return the jobs in an unpacked archive or a directory of logs. Other files are skipped."""
    collector = _Collector(str(path))
    members = list(itertools.islice(_iter_directory_members(path), limits.ARCHIVE_MEMBERS + 1))
    collector.read_members(members, depth=0, root_name=path.resolve().name)
    if not collector.jobs:
        raise SourceError(f"{path} holds no GitHub Actions log. {_FORMAT_HINT}")
    return tuple(collector.jobs)


@dataclass(frozen=True, kw_only=True)
class _Member:
    """A file in an archive or a directory."""

    path: PurePosixPath
    source: str
    size: int
    open: Callable[[], IO[bytes]]

    @property
    def title(self) -> str | None:
        """Return the job or step name in a file name such as "0_test.txt", or None for other file names."""
        found = _NUMBERED_FILE_NAME.fullmatch(self.path.name)
        return found[2] if found else None

    @property
    def number(self) -> int:
        """Return the numeric prefix of the file name, or 0."""
        found = _NUMBERED_FILE_NAME.fullmatch(self.path.name)
        return int(found[1][:20]) if found else 0


class _Collector:
    """Collects the jobs of one source, through any nesting of archives."""

    def __init__(self, source: str) -> None:
        self.jobs: list[Job] = []
        self.has_text = False
        self._source = source
        self._budget = Budget(source)
        self._jobs_by_name_and_start: dict[object, list[Job]] = {}

    def read_stream(self, stream: Stream, source: str, depth: int, name: str | None = None) -> None:
        """Read a log, a gzip stream or a zip. `name` is the job name from the file name, if it has one."""
        with _convert_io_errors(source):
            start = None  # the position in a regular file; a pipe has none
            if _is_regular_file(stream):
                start = stream.tell()
                self._budget.check_log_size(os.fstat(stream.fileno()).st_size)
            metered = self._budget.meter_stream(stream)
            head = metered.peek(4)
            if head.startswith(_GZIP_MAGIC):
                self._budget.check_nesting(depth)
                if start is not None:
                    self._budget.check_gzip(stream, start)
                self.read_stream(gzip.GzipFile(fileobj=metered), source, depth + 1, name)
            elif head.startswith(_ZIP_MAGIC):
                self._budget.check_nesting(depth)
                # A zip needs seeking, so a regular file is passed without its metering wrapper.
                self._read_zip(metered if start is None else stream, source, depth + 1)
            else:
                self._add_jobs(read_jobs(self._iter_blocks(metered), source, name))

    def read_members(self, members: list[_Member], depth: int, root_name: str | None = None) -> None:
        """Read the files of an archive or a directory.

        GitHub's archives may hold a job twice: as one whole-job file, and as a directory with one file per
        step. The step files are read only if there is no whole-job file.
        """
        self._budget.count_files([member.size for member in members])
        directories = _group_by_directory(members)
        parent_directories = {directory.parent for directory in directories if directory.name}
        # The (directory, title) of each whole-job file that has been read.
        seen_job_files: set[tuple[PurePosixPath, str]] = set()
        for directory, files in directories.items():
            step_files = (
                []
                if directory in parent_directories
                else _select_step_files(files, is_nested=bool(directory.name))
            )
            if step_files and (directory.parent, directory.name) not in seen_job_files:
                self._read_steps(step_files, directory.name or root_name)
            for file in files:
                is_step = bool(step_files) and file.title is not None
                if is_step or file.path.name == _RUNNER_FILE:
                    continue
                if self._read_member(file, depth) and file.title:
                    seen_job_files.add((directory, file.title))
                    self._read_runner_labels(directories.get(directory / file.title, []))

    def _read_zip(self, stream: Stream, source: str, depth: int) -> None:
        self.has_text = True
        if not stream.seekable():  # A zip's index is at its end.
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(stream, copy)
                self._read_zip(copy, source, depth)
            return
        self._budget.check_zip(stream)
        try:
            with zipfile.ZipFile(stream) as archive:
                members = list(_iter_zip_members(archive, source))
                compressed_size = sum(entry.compress_size for entry in archive.infolist())
                self._budget.check_ratio(compressed_size, sum(member.size for member in members))
                self.read_members(members, depth)
        # zipfile raises the last two for an encrypted member, or an unknown method.
        except (zipfile.BadZipFile, RuntimeError, ValueError) as error:
            raise SourceError(
                f"{source} is a zip that cannot be read: {error}. Download it again."
            ) from error

    def _read_member(self, file: _Member, depth: int) -> bool:
        """Read one file, and return whether it contained a job."""
        previous_count = len(self.jobs)
        with _convert_io_errors(file.source), file.open() as stream:
            self.read_stream(stream, file.source, depth, file.title)
        return len(self.jobs) > previous_count

    def _read_steps(self, step_files: list[_Member], job_name: str | None) -> None:
        """Read the files of one job's steps as one log."""
        with _convert_io_errors(step_files[0].source):
            self._add_jobs(
                read_jobs(self._concatenate_steps(step_files), self._source, job_name), from_steps=True
            )

    def _read_runner_labels(self, files: list[_Member]) -> None:
        """Set the `runner` of the last job from the system.txt among `files`, unless it is already set."""
        for file in files:
            if file.path.name != _RUNNER_FILE or self.jobs[-1].runner:
                continue
            with _convert_io_errors(file.source), file.open() as stream:
                text = decode_file(stream.read(2**14))
            if found := re.search(r"Requested labels: (.*\S)", text):
                self.jobs[-1] = replace(self.jobs[-1], runner=found[1])

    def _concatenate_steps(self, step_files: list[_Member]) -> Iterator[str]:
        """Yield the text of these files, one after another."""
        for step_file in step_files:
            with step_file.open() as stream:
                yield from self._iter_blocks(self._budget.meter_stream(stream))

    def _iter_blocks(self, stream: io.BufferedReader) -> Iterator[str]:
        for block in read_blocks(stream):
            self.has_text = self.has_text or bool(block.strip())
            yield block

    def _add_jobs(self, jobs: Iterable[tuple[Job, int]], *, from_steps: bool = False) -> None:
        """Add `jobs`, skipping duplicates: an archive may repeat a job in step files, or in a nested archive.

        Each item is (job, size), and the size counts against the Budget.
        """
        for job, size in jobs:
            similar_jobs = self._jobs_by_name_and_start.setdefault((job.name, job.started), [])
            # Only the last few are compared, so that many similar jobs do not take quadratic time.
            is_duplicate = any(replace(job, source=other.source) == other for other in similar_jobs[-8:])
            if is_duplicate or (from_steps and similar_jobs and job.started):
                continue
            self._budget.count_retained(size)
            similar_jobs.append(job)
            self.jobs.append(job)


@contextmanager
def _convert_io_errors(source: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise SourceError(
            f"{source} cannot be read: {reason}. Check the file, or download it again."
        ) from error


def _is_regular_file(stream: Stream) -> bool:
    """Return whether the stream is a regular file, whose size is known and which is seekable."""
    raw = getattr(stream, "raw", stream)
    return isinstance(raw, io.FileIO) and stat.S_ISREG(os.fstat(raw.fileno()).st_mode)


def _group_by_directory(members: list[_Member]) -> dict[PurePosixPath, list[_Member]]:
    """Group `members` by directory, sorted by number. A directory precedes its subdirectories."""
    directories: dict[PurePosixPath, list[_Member]] = {}
    for member in sorted(members, key=lambda each: (each.path.parent.parts, each.number, each.path.name)):
        directories.setdefault(member.path.parent, []).append(member)
    return directories


def _select_step_files(files: list[_Member], *, is_nested: bool) -> list[_Member]:
    """Return the numbered `files` if they are one job's steps. Step numbers start at 1, job numbers at 0."""
    numbered = [file for file in files if file.title is not None]
    if any(file.title in ("Set up job", "Complete job") for file in numbered):
        return numbered
    if is_nested and numbered and numbered[0].number > 0:
        return numbered
    return []


def _iter_zip_members(archive: ZipFile, source: str) -> Iterator[_Member]:
    for entry in archive.infolist():
        path = PurePosixPath(entry.filename.replace("\\", "/"))
        if not entry.filename.endswith("/") and "__MACOSX" not in path.parts:
            yield _Member(path=path, source=source, size=entry.file_size, open=partial(archive.open, entry))


def _iter_directory_members(root: Path) -> Iterator[_Member]:
    for directory, subdirectories, names in os.walk(root):
        subdirectories[:] = [
            name for name in subdirectories if not name.startswith(".") and name != "__MACOSX"
        ]
        for path in (Path(directory, name) for name in names):
            if path.is_file():  # not a pipe, which would never end
                relative = PurePosixPath(path.relative_to(root).as_posix())
                yield _Member(
                    path=relative, source=str(path), size=path.stat().st_size, open=partial(io.FileIO, path)
                )
