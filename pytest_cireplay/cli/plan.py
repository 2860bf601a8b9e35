"""`cireplay plan`: show how each cell would be replayed."""

import argparse

from pytest_cireplay.cli.common import (
    NOTHING_RAN,
    add_json_flag,
    add_run_needs_flag,
    print_json,
    print_message,
)
from pytest_cireplay.cli.replaying import add_replay_arguments, build_request
from pytest_cireplay.conventions.jobnames import get_display_names
from pytest_cireplay.replay.planning import plan_cells
from pytest_cireplay.report.plans import build_plans_document, format_plan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of `cireplay plan`."""
    add_replay_arguments(parser, without=("report",))
    add_run_needs_flag(parser)
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    """Print each cell's plan."""
    request = build_request(args, run_needs=args.run_needs)
    plans = plan_cells(request)
    indexes = request.settings.indexes
    if args.json:
        print_json(build_plans_document(plans, indexes))
    elif plans:
        names = get_display_names(request.run.cells)
        print("\n\n".join(format_plan(plan, indexes, names[plan.cell.id]) for plan in plans))
    if not plans:
        print_message("no cell is selected.")
        return NOTHING_RAN
    return 0
