"""Defines the tox environment type, or "runner", that replays a cell and reports its result to tox.

All code that relies on the internals of tox's environments is here.
"""

import logging
import shutil
import sys
import threading
from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from tox.execute.api import Execute
from tox.execute.local_sub_process import LocalSubProcessExecutor
from tox.tox_env.api import ToxEnvCreateArgs
from tox.tox_env.errors import Fail, Skip
from tox.tox_env.installer import Installer
from tox.tox_env.package import Package
from tox.tox_env.runner import RunToxEnv

from pytest_cireplay.conventions.jobnames import get_display_names
from pytest_cireplay.errors import CIReplayError
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import Outcome, Result
from pytest_cireplay.replay.replay import replay_cell
from pytest_cireplay.replay.request import Request, create_context, is_narrowed
from pytest_cireplay.replay.summary import format_summary
from pytest_cireplay.report import terminal
from pytest_cireplay.report.lines import View, render_lines
from pytest_cireplay.report.results import write_report
from pytest_cireplay.run.context import Context
from pytest_cireplay.text import sanitize, to_one_line


class Cells:
    """The cells of one run of tox, by their environments' names."""

    def __init__(self, request: Request, plans: Mapping[str, ReplayPlan]) -> None:
        self.request = request
        self.plans = plans
        self._results: dict[str, Result] = {}
        self._lock = threading.Lock()

    def record_result(self, name: str, result: Result) -> None:
        """Store `result`, and rewrite the reports, since tox has no hook for the end of a run."""
        with self._lock:
            self._results[name] = result
            results = [self._results[name] for name in self.plans if name in self._results]
            for report in self.request.settings.report:
                write_report(Path(report), results)


def create_runner_class(cells: Cells) -> type[CellEnvironment]:
    """Return a runner for these cells. tox makes environments from a class, so the class carries them."""
    return type(CellEnvironment.__name__, (CellEnvironment,), {"cells": cells})


class CellEnvironment(RunToxEnv):
    """A tox environment whose set-up is the whole replay of one cell."""

    cells: Cells

    def __init__(self, create_args: ToxEnvCreateArgs) -> None:
        self._context: Context | None = None
        self._is_interrupted = False  # Ctrl-C may come before there is a Context to stop.
        super().__init__(create_args)

    @staticmethod
    def id() -> str:
        """Return the name by which an environment's `runner` setting chooses this class."""
        return "ci-replay"

    def _setup_with_env(self) -> None:
        """Replay the cell, and raise tox's Skip or Fail unless it passes."""
        plan = self.cells.plans[self.name]
        if self.options.command in ("exec", "e", "devenv", "d"):
            raise Fail(f"tox cannot open a cell. Use `cireplay shell SOURCE --cell {plan.cell.id}`.")
        # tox sets these for --notest and --pkg-only.
        builds_only = getattr(self.options, "no_test", False) or getattr(self.options, "package_only", False)
        try:
            result = self._replay(_remove_test_steps(plan) if builds_only else plan)
            if not builds_only:
                self.cells.record_result(self.name, result)
        except CIReplayError as error:
            raise Fail(sanitize(str(error))) from None
        if result.outcome == Outcome.SKIPPED:
            raise Skip(to_one_line(result.reason or "", 1000))
        if builds_only and result.outcome == Outcome.PASSED:
            result = replace(result, reason="the environment is built, and no test ran", verdict=None)
        self._print_summary(result)
        if result.outcome != Outcome.PASSED:
            raise Fail(to_one_line(result.reason or result.outcome, 1000))

    def _replay(self, plan: ReplayPlan) -> Result:
        request = self.cells.request
        settings = request.settings
        if self.conf["recreate"]:
            request = replace(request, settings=replace(settings, refresh=True))
        progress = _Progress(can_ask=sys.stdin.isatty() and not self._has_display_suspended)
        context = create_context(request, observer=progress, outputs=[self.core["work_dir"]])
        self._context = context
        if self._is_interrupted:
            context.stop.set()
        with context:
            return replay_cell(plan, context, narrowed=is_narrowed(settings))

    def _print_summary(self, result: Result) -> None:
        """Print the cell's summary, and save it in the environment's log directory."""
        request = self.cells.request
        is_verbose = self.options.verbosity > 2  # tox's default is 2.
        view = View(
            names=get_display_names(request.run.cells),
            width=shutil.get_terminal_size().columns,
            wraps=False,
            verbose=is_verbose,
        )
        tests = terminal.iter_test_lines(result) if is_verbose else ()
        text = render_lines([*tests, *format_summary(request, [result], view, invocation=None)])
        self.env_log_dir.mkdir(parents=True, exist_ok=True)  # Older releases of tox do not make it.
        (self.env_log_dir / "replay.log").write_text(text, encoding="utf-8", errors="backslashreplace")
        out = self.log_handler.stdout
        out.write(text.encode(out.encoding, "backslashreplace").decode(out.encoding))
        out.flush()

    def interrupt(self) -> None:
        """Stop the cell, as tox asks on Ctrl-C."""
        super().interrupt()
        self._is_interrupted = True
        if self._context:
            self._context.stop.set()

    def get_package_env_types(self) -> None:
        """Request no packaging environment, because the plan builds the project."""

    def _build_packages(self) -> list[Package]:
        return []

    # tox requires the rest of every runner, though a cell uses none of it.

    @property
    def executor(self) -> Execute:
        return LocalSubProcessExecutor(self.options.is_colored)

    @property
    def installer(self) -> Installer[Any]:
        return _NoInstaller(self)

    @property
    def runs_on_platform(self) -> str:
        return sys.platform

    @property
    def _package_tox_env_type(self) -> str:
        return self.id()

    @property
    def _external_pkg_tox_env_type(self) -> str:
        return self.id()


class _NoInstaller(Installer[Any]):
    """An installer that rejects every request. tox requires one, but a cell's own steps install."""

    def _register_config(self) -> None:
        pass

    def installed(self) -> list[str]:
        return []

    def install(self, arguments: Any, section: str, of_type: str) -> None:
        raise Fail("a cell gets only what CI installed. Add packages under `install` in [tool.cireplay].")


class _Progress:
    """Reports a cell's progress through tox's log, with a line for each new task."""

    def __init__(self, *, can_ask: bool) -> None:
        self.can_ask = can_ask
        self._last = ""

    def report_progress(self, cell: str, activity: str | None, fraction: float | None = None) -> None:
        if activity and activity.startswith("downloading"):
            activity = "downloading"  # Its details change constantly, and each change would print a new line.
        if activity and activity != self._last:
            self._last = activity
            logging.warning("%s", to_one_line(activity))

    def confirm(self, question: str) -> bool:
        """Ask the user. The whole `question` is printed, since it may contain scripts that run unconfined."""
        if not self.can_ask:
            return True  # Without a terminal only a large download is asked about, and that goes ahead.
        return input(f"{sanitize(question)} [y/N] ").strip().lower() in ("y", "yes")


def _remove_test_steps(plan: ReplayPlan) -> ReplayPlan:
    """Return `plan` without its first test step and all later steps."""
    return replace(plan, steps=tuple(takewhile(lambda step: not step.runs_tests, plan.steps)))
