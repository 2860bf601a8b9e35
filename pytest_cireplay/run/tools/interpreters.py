"""Describes an installed interpreter, and matches it against a cell's request."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_cireplay.errors import CellError

IN_IMAGE = "image"  # the identity of an interpreter that changes only with its image

_VERSION = re.compile(
    r"(?P<implementation>pypy|graalpy)?-?(?P<release>\d+(?:\.\d+){0,2})(?:\.x)?"
    r"(?:-?(?:a|b|rc|alpha|beta|dev)\.?\d*)?(?P<free_threaded>t)?(?:-dev)?"
)


@dataclass(frozen=True, kw_only=True)
class Interpreter:
    """The properties of an installed Python, as `guest/facts.py` prints them."""

    executable: str
    implementation: str
    release: Sequence[int]
    prerelease: str
    free_threaded: bool
    bundled: Mapping[str, str]  # the wheels of ensurepip
    prefix: str
    base_prefix: str
    stdlib: str
    search_path: Sequence[str]
    loads_sqlite_extensions: bool = False
    is_in_image: bool = False  # its paths are those of the cell's image, and not of this machine
    is_image_default: bool = False  # CI had the packages that are installed in it

    @property
    def version(self) -> str:
        """Return the version as a workflow would write it, such as "3.14.0rc1t" or "pypy3.10.14"."""
        number = ".".join(map(str, self.release)) + self.prerelease
        return _format_version(self.implementation, number, free_threaded=self.free_threaded)

    def get_identity(self) -> str:
        """Return a string that changes when the interpreter is replaced."""
        if self.is_in_image:
            return IN_IMAGE
        with suppress(OSError):
            return f"{self.executable} {Path(self.executable).stat().st_mtime_ns}"
        return self.executable


def parse_facts(output: str) -> Interpreter | None:
    """Return the Interpreter in the `output` of `guest/facts.py`, or None if it cannot be parsed."""
    try:
        return Interpreter(**json.loads(output.strip().splitlines()[-1]))
    except ValueError, TypeError, IndexError:
        return None


@dataclass(frozen=True, kw_only=True)
class PythonRequest:
    """A cell's requirement for a Python. `release` has only the components that were specified."""

    implementation: str = "cpython"
    release: tuple[int, ...] = (3,)
    free_threaded: bool = False
    loads_sqlite_extensions: bool = False  # A runner's Python does, and by default pyenv's does not.
    is_portable: bool = False  # It has to run in an image, so it cannot depend on this machine's libraries.

    @classmethod
    def parse(cls, text: str | None) -> PythonRequest:
        """Return the request for a version as workflows write it. None means any Python 3."""
        if text is None:
            return cls()
        match = _VERSION.fullmatch(text)
        if match is None:
            raise CellError(
                f"{text!r} is not a Python version. Use one such as 3.12, 3.12.4, 3.13t or pypy3.10."
            )
        return cls(
            implementation=match["implementation"] or "cpython",
            release=tuple(int(part) for part in match["release"].split(".")),
            free_threaded=bool(match["free_threaded"]),
        )

    @property
    def number(self) -> str:
        """Return the release as text, such as "3.12.4"."""
        return ".".join(map(str, self.release))

    @property
    def minor(self) -> PythonRequest:
        """Return the same request for any patch release."""
        return replace(self, release=self.release[:2])

    @property
    def command(self) -> str:
        """Return the interpreter's usual name on PATH, such as "python3.13t" or "pypy3.10"."""
        return f"python{self.minor}" if self.implementation == "cpython" else str(self.minor)

    @property
    def abi_tag(self) -> str:
        """Return the ABI tag of the requested CPython, such as "cp313t"."""
        tag = f"cp{self.release[0]}{self.release[1]}"
        return f"{tag}t" if self.free_threaded else tag

    def matches(self, interpreter: Interpreter) -> bool:
        """Return whether `interpreter` satisfies this request."""
        return (
            interpreter.implementation == self.implementation
            and tuple(interpreter.release[: len(self.release)]) == self.release
            and interpreter.free_threaded == self.free_threaded
            and (interpreter.loads_sqlite_extensions or not self.loads_sqlite_extensions)
        )

    def __str__(self) -> str:
        return _format_version(self.implementation, self.number, free_threaded=self.free_threaded)


def _format_version(implementation: str, number: str, *, free_threaded: bool) -> str:
    prefix = "" if implementation == "cpython" else implementation
    suffix = "t" if free_threaded else ""
    return prefix + number + suffix
