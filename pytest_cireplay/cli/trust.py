"""`cireplay trust`: approve the project's settings that give a cell more than the working tree."""

import argparse
from pathlib import Path

from pytest_cireplay.cli.common import print_message
from pytest_cireplay.config import trust
from pytest_cireplay.config.settings import get_settings_to_approve
from pytest_cireplay.project import find_project


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of `cireplay trust`."""
    parser.add_argument("--revoke", action="store_true", help="withdraw the approval")


def run(args: argparse.Namespace) -> int:
    """Grant or withdraw the approval."""
    project = find_project(Path.cwd())
    directory = project.root / project.directory
    if args.revoke:
        trust.revoke_approval(directory)
        print_message(f"no setting of {directory} is approved now.")
    elif settings := get_settings_to_approve(project):
        trust.approve_settings(directory, settings)
        print_message(
            f"approved for {directory}, until one of them changes:\n{trust.format_settings(settings)}"
        )
    else:
        print_message(f"no setting of {directory} needs approval.")
    return 0
