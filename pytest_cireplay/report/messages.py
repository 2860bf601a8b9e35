"""Prints the library's log records: status messages, commands with -vv, and step output with -s."""

import functools
import logging
import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pytest_cireplay.console import CONSOLE
from pytest_cireplay.text import sanitize

_LOG = logging.getLogger("cireplay")
_OUTPUT = logging.getLogger("cireplay.output")  # Each record is a line, and has the cell's id as `cell`.


@contextmanager
def show_messages(verbosity: int = 0) -> Iterator[None]:
    """Print log messages to stderr. A `verbosity` below 0 shows only warnings, and 2 adds commands."""
    level = logging.INFO
    if verbosity < 0:
        level = logging.WARNING
    elif verbosity > 1:
        level = logging.DEBUG
        _log_every_process()
    with (
        _use_handler(_LOG, level, _MessageHandler()),
        _use_handler(_OUTPUT, logging.INFO, logging.NullHandler()),
    ):
        yield


@contextmanager
def stream_output(names: Mapping[str, str]) -> Iterator[None]:
    """Stream step output to stdout. Each line is prefixed with its cell's name, if that is in `names`."""
    with _use_handler(_OUTPUT, logging.DEBUG, _OutputHandler(names)):
        yield


def is_printing_details() -> bool:
    """Return whether commands or step output are being printed, which rules out a progress display."""
    return _LOG.level == logging.DEBUG or _OUTPUT.level == logging.DEBUG


@contextmanager
def _use_handler(logger: logging.Logger, level: int, handler: logging.Handler) -> Iterator[None]:
    """Temporarily send the records of `logger` at `level` or above only to `handler`."""
    old_level, old_handlers, old_propagate = logger.level, logger.handlers, logger.propagate
    logger.setLevel(level)
    logger.handlers, logger.propagate = [handler], False
    try:
        yield
    finally:
        logger.setLevel(old_level)
        logger.handlers, logger.propagate = old_handlers, old_propagate


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = sanitize(record.getMessage()).replace("\n", "\n  ")
        CONSOLE.write(lambda: print(f"cireplay: {text}", file=sys.stderr, flush=True))


class _OutputHandler(logging.Handler):
    def __init__(self, names: Mapping[str, str]) -> None:
        super().__init__()
        self._names = names

    def emit(self, record: logging.LogRecord) -> None:
        name = self._names.get(getattr(record, "cell", ""))
        prefix = f"{name} | " if name else ""
        CONSOLE.write(lambda: _print_output(prefix + sanitize(record.getMessage())))


def _print_output(line: str) -> None:
    try:
        print(line, flush=True)
    except BrokenPipeError:
        _OUTPUT.setLevel(logging.INFO)  # The reader closed the pipe, which must not fail the step.


@functools.cache
def _log_every_process() -> None:
    """Log each process as it starts. With an audit hook none is missed, whichever module starts it."""

    def log_audit_event(event: str, details: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen":
            argv = details[1]
            command = argv if isinstance(argv, str) else shlex.join(map(os.fsdecode, argv))
            _LOG.debug("$ %s", command)

    sys.addaudithook(log_audit_event)
