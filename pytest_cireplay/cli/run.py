"""Replays cells. This is `cireplay run`, and also what `cireplay` alone does."""

import argparse
import contextlib
import sys
from dataclasses import replace
from pathlib import Path

from pytest_cireplay.cli import lastfailed
from pytest_cireplay.cli.common import add_json_flag, print_json, print_message
from pytest_cireplay.cli.replaying import add_replay_arguments, build_request, split_sources_and_tests
from pytest_cireplay.cli.terminal_replay import TerminalReplay
from pytest_cireplay.config.inner_options import build_inner_flags
from pytest_cireplay.config.options import NODE_PREFIX
from pytest_cireplay.errors import NoRedRun, UsageError
from pytest_cireplay.model.result import Result
from pytest_cireplay.replay.request import Request
from pytest_cireplay.replay.summary import NOTHING_RAN
from pytest_cireplay.report import files
from pytest_cireplay.report.messages import show_messages
from pytest_cireplay.report.results import build_results_document
lazy from pytest_cireplay.cli.watch import watch_and_replay
lazy from pytest_cireplay.cli.xdist import run_with_workers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of `cireplay run`."""
    add_replay_arguments(parser)
    add_json_flag(parser)
    parser.add_argument("--watch", action="store_true", help="replay again each time that a file is saved")
    parser.add_argument("--allow-empty", action="store_true", help="exit with 0, not 5, if nothing ran")
    add = parser.add_argument_group("as in pytest (its other options go to the cells, after --)").add_argument
    add("-s", action="store_true", help="show the output of the steps as it comes")
    add("-v", "--verbose", action="count", default=0, help="show every test and difference; twice: commands")
    add("-q", "--quiet", action="count", default=0, help="show no progress")
    add("-x", "--exitfirst", action="store_const", const=1, dest="maxfail", help="stop at the first failure")
    add("--maxfail", type=int, metavar="N", help="stop after N failed cells")
    add("--lf", "--last-failed", action="store_true", help="only the cells that failed here last time")
    add("--collect-only", "--co", action="store_true", help="list the cells, and run nothing")
    add("--pdb", action="store_true", help="open the debugger where a test fails")
    add("--junitxml", "--junit-xml", type=Path, metavar="FILE", help="write JUnit XML, with a case a cell")
    add("--tb", default="auto", choices=("auto", "long", "short", "no", "line", "native"), help="tracebacks")
    add("--color", default="auto", choices=("auto", "yes", "no"), help="colour the output")
    add = parser.add_argument_group("as in pytest-xdist").add_argument
    add("-n", "--numprocesses", metavar="N", help="run the cells in N workers")
    add("--tx", action="append", metavar="SPEC", help="add a worker, such as ssh=HOST")
    add("--px", action="append", metavar="SPEC", help="add a proxy for workers")
    add("--dist", metavar="MODE", help="has no effect: cells go to the workers that can run them")


def run(args: argparse.Namespace) -> int:
    """Replay the cells, and return pytest's exit code."""
    _check_options(args)
    with contextlib.redirect_stdout(sys.stderr if args.json else sys.stdout):
        exit_code, results = _replay(args)
    if args.json and (results or exit_code != UsageError.exit_code):
        print_json(build_results_document(results))
    if args.allow_empty and exit_code == NOTHING_RAN:
        return 0
    return exit_code


def _check_options(args: argparse.Namespace) -> None:
    sources, _ = split_sources_and_tests(args.sources)
    if args.junitxml:
        files.validate_output_path(args.junitxml, sources)
    if args.watch and (args.json or args.numprocesses or args.tx or args.checkout or "-" in sources):
        raise UsageError("--watch cannot be combined with --json, -n, --tx, --checkout or the source `-`.")


def _replay(args: argparse.Namespace) -> tuple[int, list[Result]]:
    """Replay or list the cells in the way that the options ask. Return the exit code and the results."""
    if args.numprocesses or args.tx:
        return run_with_workers(args)
    flags = build_inner_flags(
        maxfail=args.maxfail, verbosity=args.verbose, tb=args.tb, pdb=args.pdb, stream=args.s
    )
    args.pytest_args = [*flags, *args.pytest_args]
    with show_messages(args.verbose - args.quiet):
        try:
            request = _read_request(args)
        except NoRedRun as no_red_run:
            print_message(str(no_red_run))
            return no_red_run.exit_code, []
        if args.collect_only:
            for cell in request.cells:
                print(f"{NODE_PREFIX}{cell.id}")
            return (0 if request.cells else NOTHING_RAN), []
        if args.watch:
            return watch_and_replay(request, args, lambda: _read_request(args)), []
        return TerminalReplay(request, args).replay()


def _read_request(args: argparse.Namespace) -> Request:
    """Return the request. `--lf` keeps only its cells that failed here last time, if any did."""
    request = build_request(args, run_needs=not args.collect_only)
    if not args.lf:
        return request
    failed_before = lastfailed.read_failed_ids()
    cells = tuple(cell for cell in request.cells if cell.id in failed_before)
    return replace(request, cells=cells or request.cells)
