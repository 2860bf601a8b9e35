"""Runs `cireplay run -n` and `--tx` through pytest, since only there does xdist start its workers."""

import argparse
from importlib.util import find_spec

import pytest

from pytest_cireplay.cli.replaying import parse_invocation
from pytest_cireplay.config.options import format_arguments
from pytest_cireplay.errors import UsageError
from pytest_cireplay.model.result import Result
from pytest_cireplay.plugin.session import run_pytest
from pytest_cireplay.plugin.summary import Summary

_PYTEST_OPTIONS = (
    "numprocesses",
    "tx",
    "px",
    "dist",
    "maxfail",
    "lf",
    "collect-only",
    "pdb",
    "junitxml",
    "tb",
    "color",
)


def run_with_workers(args: argparse.Namespace) -> tuple[int, list[Result]]:
    """Replay the cells on xdist's workers, and return pytest's exit code and the cells' results."""
    if find_spec("xdist") is None:
        raise UsageError("-n and --tx need pytest-xdist. Install it, or run cells at once with --jobs N.")
    invocation = parse_invocation(args)
    pytest_options = {name: getattr(args, name.replace("-", "_")) for name in _PYTEST_OPTIONS}
    arguments = [
        *format_arguments({"replay": list(invocation.sources), **invocation.options}, "--ci-"),
        *format_arguments(pytest_options),
        f"--verbosity={args.verbose - args.quiet}",
        *invocation.tests,
        *("-p", "xdist.plugin"),
    ]
    collector = _ResultCollector()
    exit_code = run_pytest(arguments, invocation.pytest_args, plugins=[collector])
    return exit_code, collector.results


class _ResultCollector:
    """A pytest plugin that keeps the cells' results for after the session."""

    def __init__(self) -> None:
        self.results: list[Result] = []

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        if summary := session.config.pluginmanager.get_plugin(Summary.NAME):
            self.results = summary.results  # The session appends to this list.
