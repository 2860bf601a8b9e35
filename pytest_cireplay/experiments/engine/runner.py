"""Executes the runs of a search, concurrently where the host allows it, and each run only once."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pytest_cireplay.experiments.engine.journal import Journal
from pytest_cireplay.experiments.engine.slots import SlotPool
from pytest_cireplay.experiments.releases import ReleaseLister
from pytest_cireplay.model.bisect import JobIndexes, Release
from pytest_cireplay.model.machine import Machine
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import Result
from pytest_cireplay.replay.pool import treat_sigterm_as_interrupt
from pytest_cireplay.replay.request import Request, detect_machine
from pytest_cireplay.replay.runs import run_once
from pytest_cireplay.run.context import Context

_DEFAULT_MAX_CONCURRENCY = 4  # Each concurrent run may need its own environment.


@dataclass(frozen=True, kw_only=True)
class Run:
    """One execution of a plan. `plan` and `repetition` identify it, and `label` describes it."""

    plan: ReplayPlan
    label: str
    repetition: int = 0
    timeout: float | None = None  # in seconds


@dataclass(frozen=True, kw_only=True)
class Host:
    """Where runs execute: on this machine, or on xdist's workers."""

    machine: Machine
    concurrency: int
    is_local: bool  # the runs can access the user's files and variables
    replay: Callable[[ReplayPlan, int], Result]  # runs a plan once, in the slot with that number


def create_local_host(request: Request, context: Context, *, narrowed: bool = False) -> Host:
    """Return the Host that runs plans in this process. `narrowed` means that the user deselected tests."""
    machine = detect_machine(request)
    return Host(
        machine=machine,
        concurrency=request.settings.jobs or min(machine.cores, _DEFAULT_MAX_CONCURRENCY),
        is_local=True,
        replay=lambda plan, slot_number: run_once(plan, context, narrowed=narrowed),
    )


def may_conflict(plan: ReplayPlan) -> bool:
    """Return whether concurrent runs of `plan` could conflict over ports, files or servers."""
    return not plan.capabilities.is_confined or plan.network not in (None, "none")


@contextmanager
def start_search[T](search: Callable[[], T], context: Context) -> Iterator[Future[T]]:
    """Call `search` in a thread, so that the caller can show progress and handle Ctrl-C.

    Leaving the block stops the search.
    """
    with context, treat_sigterm_as_interrupt(), ThreadPoolExecutor(1) as executor:
        try:
            yield executor.submit(search)
        finally:
            context.stop.set()


class Runner:
    """A search's only access to replays, package indexes and the terminal. Tests substitute a simulation.

    `plans` are the unmodified plans. With `serial_name`, runs use the cell's own directory instead of a
    slot, and their progress appears under that name. The caller must then request one run at a time.
    """

    def __init__(
        self,
        host: Host,
        plans: Sequence[ReplayPlan],
        context: Context,
        journal: Journal,
        report_progress: Callable[[str], None],
        *,
        serial_name: str | None = None,
    ) -> None:
        self.concurrency = host.concurrency
        self.report_progress = report_progress
        self._host = host
        self._context = context
        self._journal = journal
        self._serial_name = serial_name
        self._release_lister = ReleaseLister(context.indexes, plans[0].index_overrides)
        self._slots = SlotPool(plans, host.concurrency)
        self._executor = ThreadPoolExecutor(host.concurrency, thread_name_prefix="experiment")

    def close(self) -> None:
        """Cancel the pending runs, and wait for those that have started."""
        self._executor.shutdown(cancel_futures=True)

    def run(self, runs: Sequence[Run]) -> list[Result]:
        """Return each run's Result, from the journal if it is there. Raises Stopped."""
        return list(self._executor.map(self._get_result, runs))

    def start_in_background(self, runs: Sequence[Run]) -> bool:
        """Start `runs` serially in a second slot.

        Return False if no core is free or a new setup is needed.
        """
        if self.concurrency == 1 or not all(self._slots.is_shared(run.plan) for run in runs):
            return False
        self._executor.submit(self._run_in_background, runs)
        return True

    def has_result(self, run: Run) -> bool:
        """Return whether `run` has finished."""
        return self._journal.has_result(run.plan, run.repetition)

    def list_releases(self, name: str, indexes: JobIndexes, python: str | None) -> Sequence[Release]:
        """Return the releases of package `name`. Raises Stopped, and CellError if an index is unreachable."""
        self._context.create_deadline().check_stop()
        return self._release_lister.get_releases(name, indexes, python)

    def _run_in_background(self, runs: Sequence[Run]) -> None:
        """Execute `runs` in order. If one raises, it has no Result, so `Runner.run` repeats it later."""
        for run in runs:
            self._get_result(run, in_background=True)

    def _get_result(self, run: Run, *, in_background: bool = False) -> Result:
        return self._journal.get_result(run.plan, run.repetition, lambda: self._execute(run, in_background))

    def _execute(self, run: Run, in_background: bool) -> Result:
        plan = replace(run.plan, timeout=run.plan.timeout or run.timeout)
        if self._serial_name:
            return self._replay(plan, 0, self._serial_name, run.label)
        with self._slots.reserve(plan, in_background=in_background) as slot:
            plan = replace(plan, conditions=replace(plan.conditions, directory=slot.name))
            result = self._replay(plan, slot.number, f"experiment {slot.number + 1}", f"trying {run.label}")
            if result.shares_layers and self._host.is_local:
                self._slots.mark_shared(plan)
            return result

    def _replay(self, plan: ReplayPlan, slot_number: int, task_name: str, description: str) -> Result:
        context = self._context
        context.create_deadline().check_stop()
        context.observer.report_progress(task_name, description)
        try:
            result = self._host.replay(plan, slot_number)
        finally:
            context.observer.report_progress(task_name, None)
        context.create_deadline().check_stop()  # Ctrl-C may be what ended the tests.
        return result
