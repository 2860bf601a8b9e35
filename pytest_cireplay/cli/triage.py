"""`cireplay triage`: group the failed jobs of a run by cause."""

import argparse
import json
from pathlib import Path

from rich.console import Console

from pytest_cireplay import machine
from pytest_cireplay.cli import common
from pytest_cireplay.diagnose.triage import triage_run
from pytest_cireplay.model.triage import Triage
from pytest_cireplay.report import files, markdown
from pytest_cireplay.report.triage import build_triage_document, print_triage
lazy from pytest_cireplay.report import html


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of `cireplay triage`."""
    common.add_sources(parser)
    common.add_json_flag(parser)
    parser.add_argument(
        "-o",
        "--report",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="also write a .json, .md or .html report; may repeat",
    )
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="list each group's rule, messages and jobs"
    )


def run(args: argparse.Namespace) -> int:
    """Print the groups, and write the reports."""
    for path in args.report:
        files.validate_report_path(path, args.sources)
    common.look_up_sources(args)
    ci_run = common.read_sources(args.sources, args.event)
    result = triage_run(ci_run, machine.inspect_machine(docker=False), args.sources, args.event)
    # Write the reports first, in case a pager closes the pipe early.
    for path in args.report:
        files.write_output_file(path, _render_report(result, path.suffix.lower()))
    if args.json:
        common.print_json(build_triage_document(result))
    else:
        print_triage(result, Console(), verbose=args.verbose)
    return 0


def _render_report(result: Triage, suffix: str) -> str:
    if suffix == ".html":
        return html.render_triage(result)
    if suffix == ".md":
        return markdown.render_triage(result)
    return json.dumps(build_triage_document(result), indent=2) + "\n"
