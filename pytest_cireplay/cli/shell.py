"""`cireplay shell`: set a cell up and open a shell in it, where the command `ci` runs CI's test steps."""

import argparse
import sys

from pytest_cireplay.cli.common import NOTHING_RAN, print_message
from pytest_cireplay.cli.replaying import add_replay_arguments, build_request, require_one_cell
from pytest_cireplay.conventions.differences import format_difference
from pytest_cireplay.conventions.jobnames import get_display_names
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import Outcome
from pytest_cireplay.replay import pool
from pytest_cireplay.replay.planning import plan_cells
from pytest_cireplay.replay.request import create_context
from pytest_cireplay.report.plans import format_step
from pytest_cireplay.report.progress import ProgressDisplay
from pytest_cireplay.report.wording import format_failure


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of `cireplay shell`."""
    add_replay_arguments(parser, without=("report", "jobs"))


def run(args: argparse.Namespace) -> int:
    """Set the cell up, and open its shell."""
    request = build_request(args)
    require_one_cell(request, "shell")
    [plan] = plan_cells(request)
    _print_introduction(plan)
    board = ProgressDisplay(names=get_display_names(request.run.cells))
    context = create_context(request, observer=board, stop=board.stop, interactive="shell")
    with pool.run_in_pool([plan], context, 1) as futures:
        future = futures[plan.cell.id]
        board.wait_for(future)
        result = future.result()
    if result.outcome == Outcome.PASSED:
        return 0
    print(format_failure(result), file=sys.stderr)
    return NOTHING_RAN if result.outcome == Outcome.SKIPPED else 1


def _print_introduction(plan: ReplayPlan) -> None:
    """Tell the user how the cell differs from CI, and what `ci` will run."""
    for difference in plan.differences:
        print_message(f"differs from CI in {format_difference(difference)}")
    for step in plan.steps:
        if step.runs_tests:
            print_message(f"`ci` runs: {format_step(step)}")
    print_message("the shell opens in a copy of the working tree: edits there do not last.")
