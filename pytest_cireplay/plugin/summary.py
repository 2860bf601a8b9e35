"""Shows the cells' results in pytest's terminal, writes the reports, and sets the exit code."""

import sys
from collections.abc import Generator, Iterable, Mapping

import pytest

from pytest_cireplay.conventions.jobnames import get_display_names
from pytest_cireplay.model.machine import Machine
from pytest_cireplay.model.result import Result
from pytest_cireplay.plugin.arguments import parse_invocation
from pytest_cireplay.replay.request import Request
from pytest_cireplay.replay.summary import compute_exit_code, format_summary, write_reports
from pytest_cireplay.report import terminal
from pytest_cireplay.report.lines import Line, View
from pytest_cireplay.text import format_count, to_one_line


class Summary:
    """The plugin that reports on the cells, in place of pytest's own sections on failures."""

    NAME = "cireplay-summary"

    def __init__(self, config: pytest.Config, request: Request) -> None:
        self._config = config
        self._request = request
        self._notes = [f"warning: {warning.message}" for warning in request.run.warnings]
        self.names = get_display_names(request.run.cells)
        self.results: list[Result] = []

    def end_line(self) -> None:
        """Finish pytest's present line, before something else is written to the terminal."""
        if reporter := self._config.pluginmanager.get_plugin("terminalreporter"):
            reporter.ensure_newline()
            reporter.flush()

    def print_workers(self, workers: Mapping[str, Machine]) -> None:
        """Print the OS, GPUs and engine of each xdist worker."""
        if self._config.option.verbose < 0:
            return
        for name, machine in workers.items():
            features = [f"{machine.os} {machine.arch}", *(gpu.label for gpu in machine.gpus)]
            if machine.engine:
                features.append("Docker")
            self._write([[(to_one_line(f"worker {name}: {', '.join(features)}"), "")]])

    def pytest_report_header(self) -> list[str]:
        """Return the header's line on the sources and the number of cells."""
        run, cells = self._request.run, self._request.cells
        selected_prefix = "" if len(cells) == len(run.cells) else f"{len(cells)} of "
        sources = to_one_line(", ".join(self._request.sources))
        return [f"ci-replay: {selected_prefix}{format_count(len(run.cells), 'cell')} from {sources}"]

    def pytest_runtest_logfinish(self) -> None:
        """With -v, list the tests of the cell that has just ended."""
        if self._config.option.verbose > 0 and self.results:
            self._write(terminal.iter_test_lines(self.results[-1]))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Write the reports, and set the exit code."""
        if self._config.option.collectonly or session.exitstatus == pytest.ExitCode.USAGE_ERROR:
            return
        order = {cell.id: index for index, cell in enumerate(self._request.cells)}
        self.results.sort(key=lambda result: order[result.cell.id])
        if session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode(compute_exit_code(self.results))
        notes, all_written = write_reports(self._request, self.results)
        self._notes += notes
        if not all_written:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    # Outermost, so that the verdict follows the output of pytest and its plugins.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None]:
        """Print the failures, the Differences and the verdict."""
        option = self._config.option
        view = View(
            names=self.names,
            width=self._config.get_terminal_writer().fullwidth,
            wraps=sys.stdout.isatty(),
            verbose=option.verbose > 0,
            tracebacks=option.tbstyle not in ("line", "no"),
        )
        # pytest would show a failure for each cell that has it, and again in its short summary.
        option.tbstyle = "no"
        if option.reportchars == "fE":
            terminalreporter.reportchars = "w" if "w" in terminalreporter.reportchars else ""
        yield
        if getattr(option, "cov_source", None):
            self._notes.append("--cov measured nothing. For the cells' own pytest, put it after `--`.")
        if self.results or self._notes or not self._request.cells:
            invocation = parse_invocation(self._config, self._request)
            self._write(
                format_summary(self._request, self.results, view, invocation=invocation, notes=self._notes)
            )

    def _write(self, lines: Iterable[Line]) -> None:
        if reporter := self._config.pluginmanager.get_plugin("terminalreporter"):
            reporter.ensure_newline()
            for line in lines:
                for text, colour in line:
                    markup = {colour: True} if colour else {}
                    reporter.write(text, **markup)
                reporter.write("\n")
