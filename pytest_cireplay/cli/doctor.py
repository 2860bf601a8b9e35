"""`cireplay doctor`: check what this machine can run."""

import argparse
from dataclasses import asdict

from pytest_cireplay.cli.common import add_json_flag, print_json
from pytest_cireplay.replay.doctor import Check, run_checks
from pytest_cireplay.text import format_table, sanitize


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of `cireplay doctor`."""
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    """Print the checks. The exit code is 1 only if neither a sandbox nor a container can start."""
    checks = run_checks()
    if args.json:
        print_json({"schema": 1, "checks": [asdict(check) for check in checks]})
    else:
        print(sanitize(_format_table(checks)))
    return 0 if any(check.ok for check in checks if check.name in ("sandbox", "engine")) else 1


def _format_table(checks: list[Check]) -> str:
    rows = []
    for check in checks:
        rows.append((check.name, "ok" if check.ok else "problem", check.detail))
        if check.fix:
            rows.append(("", "fix", check.fix))
        if check.note:
            rows.append(("", "", f"({check.note})"))
    return "\n".join(format_table(rows))
