"""`cireplay show`: print what the sources say of each job."""

import argparse

from pytest_cireplay.cli.common import add_json_flag, add_sources, look_up_sources, print_json, read_sources
from pytest_cireplay.errors import SourceError
from pytest_cireplay.report.jobs import build_jobs_document, format_jobs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of `cireplay show`."""
    add_sources(parser)
    add_json_flag(parser)
    parser.add_argument("-v", "--verbose", action="store_true", help="also list every step, package and test")


def run(args: argparse.Namespace) -> int:
    """Print what is known of each job."""
    look_up_sources(args)
    jobs = read_sources(args.sources, args.event).jobs
    if args.json:
        print_json(build_jobs_document(jobs))
    elif jobs:
        print(format_jobs(jobs, verbose=args.verbose))
    else:
        raise SourceError(f"{', '.join(args.sources)}: no job that ran. `cireplay matrix` lists its cells.")
    return 0
