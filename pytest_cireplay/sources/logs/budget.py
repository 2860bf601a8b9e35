"""Enforces the size limits for one source, and rejects an oversized archive before it is unpacked."""

import io
import os
import zlib
from contextlib import suppress
from typing import IO, TYPE_CHECKING

from pytest_cireplay import limits
from pytest_cireplay.errors import SourceError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

Stream = IO[bytes] | io.BufferedIOBase

_MAX_DEFLATE_RATIO = 1032
_SAMPLE_BYTES = 2**25
_ZIP_END_RECORD_BYTES = 22 + 2**16  # with the longest comment


class Budget:
    """Tracks the resource use of one source. Each method raises SourceError when a limit is exceeded."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._bytes_read = 0
        self._bytes_declared = 0
        self._file_count = 0
        self._retained_characters = 0

    def meter_stream(self, stream: Stream) -> io.BufferedReader:
        """Return a reader of the stream whose bytes are counted."""
        return io.BufferedReader(_MeteredStream(stream, self), 2**16)

    def count_read(self, size: int) -> None:
        """Count `size` bytes as read. An archive is counted twice: compressed and uncompressed."""
        self._bytes_read += size
        if self._bytes_read > 2 * limits.ARCHIVE_BYTES:
            raise self._build_limit_error(f"{_format_gib(limits.ARCHIVE_BYTES)} unpacked")

    def count_files(self, sizes: list[int]) -> None:
        """Count the files of an archive or a directory, given their declared `sizes`."""
        self._file_count += len(sizes)
        self._bytes_declared += sum(sizes)
        self._check_files(self._file_count)
        if self._bytes_declared > limits.ARCHIVE_BYTES:
            raise self._build_limit_error(f"{_format_gib(limits.ARCHIVE_BYTES)} unpacked")

    def count_retained(self, characters: int) -> None:
        """Count the text of steps and failures that stays in memory."""
        self._retained_characters += characters
        if self._retained_characters > limits.LOG_KEPT_CHARACTERS:
            raise SourceError(
                f"{self._source}: its steps and failures are past the limit of "
                f"{limits.LOG_KEPT_CHARACTERS // 2**20} MiB. Give the logs of fewer jobs."
            )

    def check_log_size(self, size: float) -> None:
        """Check the `size` of one log, in bytes."""
        if size > limits.LOG_BYTES:
            raise self._build_limit_error(
                f"{_format_gib(limits.LOG_BYTES)} for a log", "Cut it down to the step that failed."
            )

    def check_nesting(self, depth: int) -> None:
        """Check the nesting limit for an archive that is inside `depth` other archives."""
        if depth >= limits.ARCHIVE_NESTING:
            raise self._build_limit_error(
                f"{limits.ARCHIVE_NESTING} archives within one another", "Unpack it first."
            )

    def check_ratio(self, compressed_size: int, uncompressed_size: float) -> None:
        """Check that the compression ratio of a large archive is plausible for logs."""
        if uncompressed_size > max(limits.ARCHIVE_BYTES_AT_ANY_RATIO, compressed_size * limits.ARCHIVE_RATIO):
            size = _format_gib(limits.ARCHIVE_BYTES_AT_ANY_RATIO)
            limit = f"{size} for what is packed over {limits.ARCHIVE_RATIO} times"
            raise self._build_limit_error(limit, "If it is a real log, unpack it first.")

    def check_gzip(self, file: Stream, start: int) -> None:
        """Check a gzip file's size, as projected from its beginning: gzip states it only modulo 4 GiB."""
        position = file.tell()
        compressed_size = file.seek(0, os.SEEK_END) - start
        if compressed_size * _MAX_DEFLATE_RATIO > limits.ARCHIVE_BYTES_AT_ANY_RATIO:
            file.seek(start)
            uncompressed_size = compressed_size * _estimate_gzip_ratio(file)
            self.check_log_size(uncompressed_size)
            self.check_ratio(compressed_size, uncompressed_size)
        file.seek(position)

    def check_zip(self, file: Stream) -> None:
        """Check the file count in a zip's end record, before zipfile spends time on parsing every entry."""
        file.seek(max(file.seek(0, os.SEEK_END) - _ZIP_END_RECORD_BYTES, 0))
        _, found, record = file.read().rpartition(b"PK\x05\x06")
        file_count = int.from_bytes(record[6:8], "little")
        index_size = int.from_bytes(record[8:12], "little")
        # Some zip writers store the real numbers only in the ZIP64 record.
        if found and index_size != 2**32 - 1:
            self._check_files(file_count)

    def _check_files(self, file_count: int) -> None:
        if file_count > limits.ARCHIVE_MEMBERS:
            raise self._build_limit_error(f"{limits.ARCHIVE_MEMBERS:,} files")

    def _build_limit_error(
        self, limit: str, hint: str = "Give only the logs of the jobs that you need."
    ) -> SourceError:
        return SourceError(f"{self._source} is past the limit of {limit}. {hint}")


class _MeteredStream(io.RawIOBase):
    """Counts the bytes read, never returns a short read before EOF, and treats truncated gzip data as EOF."""

    def __init__(self, stream: Stream, budget: Budget) -> None:
        self._read = getattr(stream, "read1", stream.read)
        self._budget = budget
        self._total = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        view = memoryview(buffer)
        size = 0
        try:
            while size < len(view) and (data := self._read(len(view) - size)):
                view[size : size + len(data)] = data
                size += len(data)
        except EOFError:
            self._read = lambda _: b""
        self._total += size
        self._budget.check_log_size(self._total)
        self._budget.count_read(size)
        return size


def _estimate_gzip_ratio(file: Stream) -> float:
    """Return the compression ratio of the start of `file`, or 1 if it is shorter than the sample."""
    compressed_size = uncompressed_size = 0
    decompressor = zlib.decompressobj(wbits=31)
    with suppress(zlib.error):  # The error is reported when the file is read.
        while data := file.read(2**10):
            compressed_size += len(data)
            while data:
                uncompressed_size += len(decompressor.decompress(data))
                data = decompressor.unused_data
                if decompressor.eof:  # A gzip file may have several concatenated members.
                    decompressor = zlib.decompressobj(wbits=31)
            if uncompressed_size > _SAMPLE_BYTES:
                return uncompressed_size / compressed_size
    return 1


def _format_gib(size: int) -> str:
    return f"{size / 2**30:g} GiB"
