"""Recognises the messages with which runners, wrapper programs and pytest report a failure."""

import re

from pytest_cireplay.model.ci import FailedTest
from pytest_cireplay.text import to_one_line

_MAX_LINE_LENGTH = 1000
_MARKERS = re.compile(r"^(?:\d{4}-\d\d-\d\dT[\d:.]+Z ?)?(?:##\[error\] ?|::error[^:]*::)?(?:Error: |E )?")
_WRAPPER = re.compile(
    r"""
    (?:process\ completed\ with\ exit\ code\ -?\d+
    |(?:[\w.]+:\ )?(?:the\ )?(?:command|process|script)\b.*\ (?:failed|exited|finished)\ with\ (?:error\ )?
        (?:(?:exit|return)\ )?(?:code|status):?\ -?\d+
    |(?:[\w.]+:\ )?command\ .*\ returned\ non-zero\ exit\ status:?\ -?\d+
    |(?:final\ attempt\ failed\.\ )?child_process\ exited\ with\ error\ code\ -?\d+
    |(?:exited\ with\ )?exit\ (?:code|status):?\ -?\d+
    |g?make(?:\[\d+\])?:\ \*\*\*\ \[.*\]\ error\ \d+
    |ninja:\ build\ stopped:\ subcommand\ failed
    |error:\ subprocess-exited-with-error
    |error\ conda\.cli\.main_run:.*\ failed\.\ \(see\ above\ for\ error\)
    |executing\ the\ custom\ container\ implementation\ failed\..*
    |.*\ failed\ to\ run\ script\ step:.*exit\ code.*
    |docker\ (?:build\ |run\ )?failed\ with\ exit\ code\ \d+
    )\.?\s*
    """,
    re.IGNORECASE | re.VERBOSE,
)
_CANCELLED = re.compile(
    r"(?:The operation|A task|The job|The run|The strategy configuration) was cancell?ed\b"
    r"|Cancell?ing since a higher priority"
)
_MISSING_ARTIFACT = re.compile(
    r"Artifact not found for name: (\S+)|Unable to find an artifact with the name: (\S+)"
    r"|Artifact '([^']+)' not found|Unable to find any artifacts|^no (?:valid |matching )?artifacts? found"
)
# The messages of git, curl and wget for an unreachable host.
_NO_HOST = re.compile(
    r"(?:Could not resolve host: |error sending request for url \(https://|Failed to connect to "
    r"|unable to resolve host address .)"
    r"(?!localhost|127\.|0\.0\.0\.0)([\w-]+(?:\.[\w-]+)+)"
)
_TEST_SUMMARY = re.compile(r"^=* ?\d+ (?:failed|passed|errors?)\b.* in [\d.]+s.*$", re.MULTILINE)
_FAILED_TEST = re.compile(
    r"(?:\[gw\d+\] )?(?:\[ ?\d+%\] )?(?:FAILED|ERROR)(?: CONSISTENTLY:)? (?:\[[\d.]+s\] )?"
    r"(?P<id>[^\s:]+\.py(?:::[^\s\[]+(?:\[.*?\])?)?)(?: - (?P<message>.*))?"
)


def extract_message(line: str) -> str:
    """Return the message in a line, without its timestamp, colours and the runner's markers."""
    return _MARKERS.sub("", to_one_line(line[: 4 * _MAX_LINE_LENGTH], _MAX_LINE_LENGTH))


def is_wrapper(message: str) -> bool:
    """Return whether `message` only reports that another command failed, such as "exit code 1"."""
    return _WRAPPER.fullmatch(message) is not None


def is_cancellation(message: str) -> bool:
    """Return whether `message` reports that the job was cancelled."""
    return _CANCELLED.match(message) is not None


def is_failure_cause(message: str) -> bool:
    """Return whether `message` states a cause of failure, unlike a wrapper or a cancellation."""
    return bool(message) and not is_wrapper(message) and not is_cancellation(message)


def parse_failed_test(message: str) -> FailedTest | None:
    """Return the failed test if `message` is a line of pytest's summary."""
    match = _FAILED_TEST.fullmatch(message)
    return FailedTest(id=match["id"], message=match["message"]) if match else None


def drop_test_output(output: str) -> str:
    """Return the part of `output` after pytest's last summary line, or all of it if there is none."""
    end = max((found.end() for found in _TEST_SUMMARY.finditer(output)), default=0)
    return output[end:]


def find_unreachable_host(output: str) -> str | None:
    """Return the unreachable host that the last 25 lines of `output` report, if any."""
    hosts = _NO_HOST.findall("\n".join(output.splitlines()[-25:]))
    return hosts[-1] if hosts else None


def find_missing_artifact(message: str) -> str | None:
    """Return the name of the artifact that could not be downloaded.

    It is "" if the message does not give the name, and None if the message is about something else.
    """
    match = _MISSING_ARTIFACT.search(message)
    return next(filter(None, match.groups()), "") if match else None
