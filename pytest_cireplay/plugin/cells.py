"""Collects a source's cells as items, and runs them."""

from collections.abc import Generator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace

import pytest

from pytest_cireplay.config.inner_options import opens_debugger, require_one_cell_to_debug
from pytest_cireplay.config.options import PARENT_NODE
from pytest_cireplay.errors import UsageError
from pytest_cireplay.model.machine import Machine
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import Result
from pytest_cireplay.plugin.arguments import build_request, convert_to_usage_errors, take_workers
from pytest_cireplay.plugin.items import CellCollector, CellItem
from pytest_cireplay.plugin.summary import Summary
from pytest_cireplay.replay import pool
from pytest_cireplay.replay.planning import plan_cells
from pytest_cireplay.replay.request import Request, create_context, detect_machine, is_narrowed
from pytest_cireplay.report.messages import show_messages
from pytest_cireplay.report.progress import ProgressDisplay
from pytest_cireplay.run.context import Context
lazy from pytest_cireplay.workers import controller, link


def register_plugins(config: pytest.Config) -> None:
    """Read the sources, and add the plugins that run their cells and report on them."""
    with convert_to_usage_errors():
        workers = take_workers(config)
        request = build_request(config, workers)
        summary = Summary(config, request)
        replayer = Replayer(config, request, summary, on_workers=bool(workers))
    _disable_own_debugger(config)
    config.pluginmanager.register(summary, Summary.NAME)
    config.pluginmanager.register(replayer, "cireplay-cells")


def _disable_own_debugger(config: pytest.Config) -> None:
    """Keep this pytest from acting on `--pdb` and `--trace`, which are meant for the cell's."""
    config.option.usepdb = config.option.trace = False
    for name in ("pdbinvoke", "pdbtrace"):
        if config.pluginmanager.has_plugin(name):
            config.pluginmanager.unregister(name=name)


class Replayer:
    """The plugin that collects the cells and runs them, here or on xdist's workers.

    All cells start at once, in the background. As pytest comes to each item, it waits for that cell's result.
    """

    def __init__(
        self, config: pytest.Config, request: Request, summary: Summary, *, on_workers: bool
    ) -> None:
        self._config = config
        self._request = request
        self._summary = summary
        self._board = ProgressDisplay(before_output=summary.end_line, names=summary.names)
        self._futures: dict[str, Future[Result]] = {}
        # With workers there is neither: the cells are planned for each worker's own machine.
        self._machine: Machine | None = None
        self._plans: dict[str, ReplayPlan] = {}
        if not on_workers:
            self._machine = detect_machine(request)
            self._plans = {plan.cell.id: plan for plan in plan_cells(request, self._machine)}

        self._opens_debugger = opens_debugger(request.settings.selection.args)
        if self._opens_debugger and on_workers:
            raise UsageError("--pdb needs the terminal, which a worker lacks. Leave out -n and --tx.")
        if self._opens_debugger and not getattr(config.option, "lf", False):  # --lf selects its cells later.
            require_one_cell_to_debug(len(self._plans), "--ci-cell")

    # This runs first, because the cells collect the paths on the command line.
    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        """Make an item of each cell, in place of pytest's own collection."""
        parent = CellCollector.from_parent(session, name=PARENT_NODE, nodeid=PARENT_NODE)
        items: list[pytest.Item] = [
            CellItem.from_parent(parent, name=cell.id) for cell in self._request.cells
        ]
        hook = self._config.hook
        hook.pytest_collectreport(report=pytest.CollectReport(parent.nodeid, "passed", None, list(items)))
        hook.pytest_collection_modifyitems(session=session, config=self._config, items=items)
        session.items, session.testscollected = items, len(items)
        hook.pytest_collection_finish(session=session)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """Keep the cells running for as long as pytest goes through their items."""
        if self._config.option.collectonly:
            return (yield)
        context = create_context(
            self._request,
            observer=self._board,
            stop=self._board.stop,
            interactive="tests" if self._opens_debugger else None,
            outputs=filter(None, [getattr(self._config.option, "xmlpath", None)]),
        )
        with ExitStack() as stack:
            stack.enter_context(show_messages(self._config.option.verbose))
            stack.enter_context(
                self._board.stream_step_output(self._request.cells, self._request.settings.selection.args)
            )
            with convert_to_usage_errors():
                self._futures = self._start([item.name for item in session.items], context, stack)
            try:
                return (yield)
            except KeyboardInterrupt:
                self._report_finished(session)
                raise

    def _start(self, ids: Sequence[str], context: Context, stack: ExitStack) -> dict[str, Future[Result]]:
        """Start the cells, and return their futures by id. They are stopped when `stack` ends."""
        if self._machine is None:
            return self._start_on_workers(ids, context, stack)
        settings = self._request.settings
        jobs = 1 if self._opens_debugger else settings.jobs or self._machine.cores
        plans = [self._plans[cell_id] for cell_id in ids]
        narrowed = is_narrowed(settings)
        return stack.enter_context(pool.run_in_pool(plans, context, jobs, narrowed=narrowed))

    def _start_on_workers(
        self, ids: Sequence[str], context: Context, stack: ExitStack
    ) -> dict[str, Future[Result]]:
        if not ids:
            return {}
        cells = {cell.id: cell for cell in self._request.cells}
        request = replace(self._request, cells=tuple(cells[cell_id] for cell_id in ids))
        links = stack.enter_context(link.open_links(self._config))
        futures = stack.enter_context(controller.run_on_workers(request, links, context))
        self._summary.print_workers({worker.name: worker.machine for worker in links})
        return futures

    # Outermost, so that the wait comes before pytest prints the cell's name.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: CellItem) -> Generator[None, object, object]:
        """Wait for the item's cell, and give the item its result."""
        future = self._futures[item.name]
        self._board.wait_for(future)
        item.result = future.result()
        self._summary.results.append(item.result)
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: CellItem
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Put the cell's own duration and reason for a skip into pytest's report."""
        report = yield
        if item.result and (report.when == "call" or not report.passed):
            report.duration = item.result.seconds  # Not the time spent waiting for it.
            if report.skipped:
                report.longrepr = (item.nodeid, 0, f"Skipped: {item.result.reason}")
        return report

    def _report_finished(self, session: pytest.Session) -> None:
        """After Ctrl-C, report the cells that had finished behind the one that we waited for."""
        for item in session.items:
            future = self._futures[item.name]
            has_finished = future.done() and not future.exception()
            if has_finished and isinstance(item, CellItem) and item.result is None:
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
