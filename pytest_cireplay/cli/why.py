"""`cireplay why`: find the cause of a red job by experiment."""

import argparse
from pathlib import Path

from pytest_cireplay.cli.common import add_json_flag, print_json
from pytest_cireplay.cli.replaying import add_replay_arguments, build_request
from pytest_cireplay.experiments.why.command import WhyRequest, find_causes, parse_budget
from pytest_cireplay.replay.request import create_context
from pytest_cireplay.report.progress import ProgressDisplay
from pytest_cireplay.report.why import build_explanation_document, format_explanation
from pytest_cireplay.report.why_files import write_explanation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--good", metavar="LOG|DATE|COMMIT", help="when the job last passed")
    parser.add_argument("--budget", metavar="SECONDS", help="how long to look (default: 600)")
    add_replay_arguments(parser, without=("strict",))
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    budget = parse_budget(args.budget, "--budget")
    request = build_request(args)
    question = WhyRequest(request=request, cwd=Path.cwd(), good=args.good, budget=budget)
    board = ProgressDisplay()
    context = create_context(request, observer=board, stop=board.stop)
    explanation = find_causes(question, context, report_progress=board.print_message, wait_for=board.wait_for)
    if args.json:
        print_json(build_explanation_document(explanation))
    else:
        print(format_explanation(explanation))
    for report in request.settings.report:
        write_explanation(Path(report), explanation)
    return explanation.exit_code
