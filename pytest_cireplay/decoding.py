"""Decodes external bytes as text. A byte that cannot be decoded becomes U+FFFD, and is never an error.

A file may be UTF-8, UTF-16 or UTF-32, with or without a byte order mark: PowerShell saves logs as UTF-16.
"""

import io
from pathlib import Path


def open_text(stream: io.BufferedReader) -> io.TextIOWrapper:
    """Return the text of a saved file as a stream, in which every line ends in a plain newline."""
    return io.TextIOWrapper(stream, encoding=_detect_encoding(stream.peek(4)[:4]), errors="replace")


def _detect_encoding(head: bytes) -> str:
    """Return the encoding in which `head` starts with a byte order mark or a Latin-1 character."""
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        first_character = head.decode(encoding, errors="replace")[:1]
        if first_character == "\ufeff":
            return encoding[: -len("-le")]  # This codec also removes the mark.
        if first_character and ord(first_character) < 256:
            return encoding
    return "utf-8-sig"


def decode_file(data: bytes) -> str:
    """Return the text of a saved file, or of its beginning."""
    return open_text(io.BufferedReader(io.BytesIO(data))).read()


def read_text(path: Path) -> str:
    """Return the text of an external file of unknown encoding. Raises OSError."""
    return decode_file(path.read_bytes())


def decode_output(data: bytes) -> str:
    """Decode a program's output as UTF-8."""
    return data.decode(errors="replace")
