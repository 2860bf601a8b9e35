"""`--ci-why`: finds the cause of each failure, in place of a session of cells."""

from contextlib import ExitStack
from pathlib import Path

import pytest

from pytest_cireplay.experiments.why.command import WhyRequest, find_causes, parse_budget
from pytest_cireplay.model.why import Explanation
from pytest_cireplay.plugin.arguments import build_request, convert_to_usage_errors, take_workers
from pytest_cireplay.replay.request import create_context
from pytest_cireplay.report.progress import ProgressDisplay
from pytest_cireplay.report.why import format_explanation
from pytest_cireplay.report.why_files import write_explanation
lazy from pytest_cireplay.workers import experiments, link


class Explainer:
    """The plugin that searches for causes in place of running tests."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._workers = take_workers(config)
        self._explanation: Explanation | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool:
        """Collect nothing, as the paths on the command line are the cells' to collect."""
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool:
        """Search, and write the reports."""
        with convert_to_usage_errors():
            question = self._build_question()
            self._explanation = self._search(question)
            for report in question.request.settings.report:
                write_explanation(Path(report), self._explanation)
        return True

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Give pytest the exit code of `cireplay why`, and not that of a session with no tests."""
        if self._explanation and session.exitstatus != pytest.ExitCode.USAGE_ERROR:
            session.exitstatus = self._explanation.exit_code

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        """Print the causes."""
        if self._explanation:
            terminalreporter.write_sep("=", "why CI is red")
            terminalreporter.write_line(format_explanation(self._explanation))

    def _build_question(self) -> WhyRequest:
        option = self._config.option
        return WhyRequest(
            budget=parse_budget(option.ci_budget, "--ci-budget"),
            request=build_request(self._config, self._workers),
            cwd=self._config.invocation_params.dir,
            good=option.ci_good,
        )

    def _search(self, question: WhyRequest) -> Explanation:
        board = ProgressDisplay()
        for warning in question.request.run.warnings:
            board.print_message(f"warning: {warning.message}")
        context = create_context(question.request, observer=board, stop=board.stop)
        with ExitStack() as stack:
            host = None
            if self._workers:
                links = stack.enter_context(link.open_links(self._config))
                host = stack.enter_context(experiments.open_worker_host(question.request, links, context))
            return find_causes(
                question, context, host=host, report_progress=board.print_message, wait_for=board.wait_for
            )
