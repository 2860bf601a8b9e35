"""Declares and reads the sources, and prints messages, for all subcommands."""

import argparse
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_cireplay.config.event import get_configured_event
from pytest_cireplay.config.options import AUTO
from pytest_cireplay.model.ci import Run
from pytest_cireplay.replay.lookup import resolve_sources
from pytest_cireplay.sources import read
from pytest_cireplay.text import sanitize

NOTHING_RAN = 5  # pytest's exit code for a run without tests
SOURCE_HELP = (
    "a file, a directory, -, a GitHub URL or a pull request's number (default: this branch's red run)"
)


def add_sources(parser: argparse.ArgumentParser) -> None:
    """Declare the sources of a command that only reads them."""
    parser.add_argument("sources", nargs="*", metavar="SOURCE", help=SOURCE_HELP)
    add_event(parser)


def add_event(parser: argparse.ArgumentParser) -> None:
    """Declare `--event`."""
    help_text = "the event that a workflow file is read for"
    parser.add_argument("--event", default=get_configured_event(Path.cwd()), help=help_text)


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    """Declare `--json`."""
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def add_run_needs_flag(parser: argparse.ArgumentParser) -> None:
    """Declare `--run-needs`."""
    help_text = "first run the jobs whose outputs are needed, such as one that generates a matrix"
    parser.add_argument("--run-needs", action="store_true", help=help_text)


def look_up_sources(args: argparse.Namespace) -> None:
    """Replace `auto`, a pull request number or a missing source in `args` with the run URLs from GitHub."""
    found = resolve_sources(args.sources or [AUTO], Path.cwd())
    args.sources = list(found.names)
    args.event = found.event or args.event


def read_sources(sources: Sequence[str], event: str) -> Run:
    """Read and merge the sources, with their warnings on stderr."""
    run = read(sources, event=event)
    print_warnings(run)
    return run


def print_warnings(run: Run) -> None:
    """Print the warnings of `run` to stderr."""
    for warning in run.warnings:
        print_message(f"warning: {warning.message}")


def print_message(message: str) -> None:
    """Print a message to stderr."""
    print(f"cireplay: {sanitize(message)}", file=sys.stderr)


def print_json(document: Mapping[str, object]) -> None:
    """Print a document to stdout."""
    print(json.dumps(document, indent=2))
