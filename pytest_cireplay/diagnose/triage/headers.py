"""Parses compile errors in the headers of installed packages."""

import re
from dataclasses import dataclass

_PACKAGE_DIRECTORY = re.compile(r"(?:site|dist)-packages[\\/]+(\w+)[\\/]")
_COMPILE_ERROR = re.compile(
    r"\S+\.(?:h|hh|hpp|hxx|cuh|inl|tcc)(?::\d+(?::\d+)?|\(\d+(?:,\d+)?\)) ?: "
    r"(?:fatal |catastrophic )?error(?: C\d+)?: (?P<text>.*)"
)
_MISSING_FILE = re.compile(r"No such file|file not found|[Cc]annot open")
_ERROR_DIRECTIVE = re.compile(r"#error(?: directive)?:? *\"?(.*?)[\".]*$")


@dataclass(frozen=True, kw_only=True)
class HeaderError:
    """A compile error in a header of an installed package."""

    package: str
    directive: str | None  # the text of an `#error` directive, if that caused the error


def parse_header_error(message: str) -> HeaderError | None:
    """Return the compile error in `message`, if it is located in an installed package's header."""
    directory = _PACKAGE_DIRECTORY.search(message)
    if directory is None:
        return None
    error = _COMPILE_ERROR.match(message, directory.end())
    if error is None or _MISSING_FILE.search(error["text"]):
        return None
    directive = _ERROR_DIRECTIVE.match(error["text"])
    return HeaderError(package=directory[1], directive=directive[1] if directive else None)
