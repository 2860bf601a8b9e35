"""`cireplay bisect`: find what turned a passing job into a failing one."""

import argparse
from functools import partial
from pathlib import Path

from pytest_cireplay.cli.common import add_json_flag, print_json, print_message
from pytest_cireplay.cli.replaying import add_replay_arguments, is_test_path, list_inner_arguments
from pytest_cireplay.config.options import get_option_values
from pytest_cireplay.errors import UsageError
from pytest_cireplay.experiments.bisect.command import bisect_sides
from pytest_cireplay.experiments.bisect.request import SideRequest, read_sides, resolve_default_sides
from pytest_cireplay.experiments.engine.runner import start_search
from pytest_cireplay.model.bisect import BisectResult
from pytest_cireplay.replay.request import create_context
from pytest_cireplay.report.bisect import build_bisection_document, format_bisection
from pytest_cireplay.report.progress import ProgressDisplay


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--good",
        metavar="LOG|DATE",
        help="the log of a job that passed, or a date (or `now`) on which it did "
        "(default: the bad job's last pass on GitHub)",
    )
    parser.add_argument(
        "--bad",
        metavar="LOG|DATE",
        help="the log of a job that failed, or a date (or `now`) on which it did "
        "(default: this checkout's red job)",
    )
    parser.add_argument(
        "--repeat", type=int, default=1, metavar="N", help="for flaky tests: good only after N passes"
    )
    parser.add_argument(
        "--python",
        dest="python_version",
        metavar="VERSION",
        help="run both sides on this Python, such as 3.11",
    )
    add_replay_arguments(
        parser, without=("python", "as-of", "strict", "report", "jobs", "anyway", "share-gpu")
    )
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    if args.repeat < 1:
        raise UsageError(f"--repeat must be a whole number above 0, not {args.repeat}.")
    tests = [name for name in args.sources if is_test_path(name)]
    good, bad = read_sides(
        *resolve_default_sides(args.good, args.bad, args.cell or (), Path.cwd()),
        [name for name in args.sources if name not in tests],
        get_option_values(args),
        cwd=Path.cwd(),
        tests=tests,
        pytest_args=list_inner_arguments(args),
        python=args.python_version,
        selectors=args.cell or (),
    )
    for warning in dict.fromkeys((*good.request.run.warnings, *bad.request.run.warnings)):
        print_message(f"warning: {warning.message}")
    if not good.sources and not args.python_version:
        print_message(f"testing on Python {good.cell.python}; pass --python for another version")
    result = _search(good, bad, args.repeat)
    if args.json:
        print_json(build_bisection_document(result))
    if result.cause is None:
        print_message(format_bisection(result))
    elif not args.json:
        print(format_bisection(result))
    return 0 if result.cause else 1


def _search(good: SideRequest, bad: SideRequest, repeat: int) -> BisectResult:
    board = ProgressDisplay()
    context = create_context(bad.request, observer=board, stop=board.stop)
    bisect = partial(bisect_sides, good, bad, context, repeat=repeat, report_progress=board.print_message)
    with start_search(bisect, context) as search:
        try:
            board.wait_for(search)
        except KeyboardInterrupt:
            print_message("run the same command to resume.")
            raise
    return search.result()
