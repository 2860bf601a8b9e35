"""`cireplay completion`: print the script that completes commands and options in a shell."""

import argparse

import shtab

from pytest_cireplay.cli.main import build_full_parser

# The values that are completed as file names, by their names in the help.
_FILES = ("SOURCE", "FILE", "PATH", "A", "B", "LOG|DATE", "LOG|DATE|COMMIT")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of `cireplay completion`."""
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS)


def run(args: argparse.Namespace) -> int:
    """Print the script."""
    parser, commands = build_full_parser(with_options=True)
    for command in commands:
        for action in command._actions:
            if action.metavar in _FILES:
                vars(action)["complete"] = shtab.FILE
    print(shtab.complete(parser, args.shell))
    return 0
