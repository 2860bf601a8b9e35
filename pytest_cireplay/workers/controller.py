"""Starts the workers, plans the cells for each, and dispatches cells until all have run."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from pytest_cireplay.errors import UsageError
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.project import Project
from pytest_cireplay.model.result import Result
from pytest_cireplay.replay.planning import plan_cells
from pytest_cireplay.replay.pool import treat_sigterm_as_interrupt
from pytest_cireplay.replay.request import Request, get_detection_options, is_narrowed
from pytest_cireplay.run.context import Context
from pytest_cireplay.workers.dispatcher import Dispatcher
from pytest_cireplay.workers.history import RequiredHistory, compute_required_history
from pytest_cireplay.workers.link import Link, WorkerLost
from pytest_cireplay.workers.protocol import WorkerOptions
from pytest_cireplay.workers.schedule import Schedule
from pytest_cireplay.workers.tree import TreeSender, open_tree_sender

_SHUTDOWN_TIMEOUT_SECONDS = 30


@contextmanager
def run_on_workers(
    request: Request, links: Sequence[Link], context: Context
) -> Iterator[dict[str, Future[Result]]]:
    """Run the cells of `request` on the workers, and yield their futures by cell id."""
    with treat_sigterm_as_interrupt():
        options = start_workers(request, links, context)
        plans = plan_for_each_worker(request, links)
        schedule = Schedule(plans, narrowed=options.narrowed)
        history = compute_required_history(plan for attempts in plans.values() for plan in attempts)
        with dispatch_cells(dict.fromkeys(links, schedule), options, history, context):
            yield schedule.futures


def start_workers(
    request: Request, links: Sequence[Link], context: Context, *, once: bool = False
) -> WorkerOptions:
    """Start the workers, and return the options that they got. Raises UsageError if one does not start."""
    settings = request.settings
    options = WorkerOptions(
        detect=get_detection_options(request),
        python=settings.python,
        jobs=settings.jobs or 1,
        refresh=settings.refresh,
        narrowed=is_narrowed(settings),
        can_ask=context.observer.can_ask,
        single_run=once,
    )
    # Connect to all workers before any handshake, so that they start in parallel.
    _call_for_each_link(links, Link.connect)
    _call_for_each_link(links, lambda link: link.handshake(options))
    return options


def _call_for_each_link(links: Sequence[Link], action: Callable[[Link], None]) -> None:
    for link in links:
        try:
            action(link)
        except WorkerLost as error:
            raise UsageError(f"worker {link.name} {error}") from error


def plan_for_each_worker(request: Request, links: Sequence[Link]) -> dict[str, list[ReplayPlan]]:
    """Return the cells' plans for each worker, by its name."""
    plans_by_machine: dict[str, list[ReplayPlan]] = {}  # Workers are often identical, and planning is slow.
    plans = {}
    for link in links:
        machine_key = repr((link.machine, link.python))
        if machine_key not in plans_by_machine:
            plans_by_machine[machine_key] = _plan_for_worker(request, link)
        plans[link.name] = plans_by_machine[machine_key]
    return plans


def _plan_for_worker(request: Request, link: Link) -> list[ReplayPlan]:
    settings = replace(request.settings, python=link.python or request.settings.python)
    plans = plan_cells(replace(request, settings=settings), link.machine)
    if settings.python and not link.python:
        error = f"the worker has no {settings.python}. Give --ci-python a path that it has."
        return [replace(plan, error=error) for plan in plans]
    return plans


@contextmanager
def dispatch_cells(
    schedules: Mapping[Link, Schedule], options: WorkerOptions, history: RequiredHistory, context: Context
) -> Iterator[None]:
    """Send each worker the plans of its Schedule, until the block ends."""
    with ExitStack() as cleanup:

        def get_sender(project: Project) -> TreeSender:
            def open_sender() -> TreeSender:
                return cleanup.enter_context(open_tree_sender(project, context, history))

            return context.compute_once(("tree to send", project), open_sender)

        dispatchers = [
            Dispatcher(link, options, schedule, context, get_sender) for link, schedule in schedules.items()
        ]
        threads = [threading.Thread(target=dispatcher.run, daemon=True) for dispatcher in dispatchers]
        try:
            for dispatcher in dispatchers:
                # Assign the first cells in command-line order, before the threads race.
                dispatcher.take_cell()
            for thread in threads:
                thread.start()
            yield
        finally:
            context.stop.set()
            for thread in threads:
                if thread.is_alive():
                    thread.join(_SHUTDOWN_TIMEOUT_SECONDS)
