"""Runs cells in parallel, and stops them together."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext

from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import Result
from pytest_cireplay.replay.replay import replay_cell
from pytest_cireplay.run.context import Context
from pytest_cireplay.store.limit import enforce_size_limit


@contextmanager
def run_in_pool(
    plans: Sequence[ReplayPlan], context: Context, jobs: int, *, narrowed: bool = False
) -> Iterator[dict[str, Future[Result]]]:
    """Start `plans`, `jobs` at a time, and yield a dictionary of their futures, keyed by cell id.

    All their processes and containers are stopped when the `with` block ends. `narrowed` means that the user
    excluded tests.
    """
    executor = ThreadPoolExecutor(max_workers=jobs, thread_name_prefix="cell")
    # Cells wait for a GPU in this queue, so that they do not block other cells.
    gpus = {gpu.label for plan in plans for gpu in plan.gpus}
    gpu_queue = ThreadPoolExecutor(max_workers=len(gpus) or 1, thread_name_prefix="gpu")
    slots = threading.Semaphore(jobs)

    def run(plan: ReplayPlan) -> Result:
        with slots:
            return replay_cell(plan, context, narrowed=narrowed)

    with context, treat_sigterm_as_interrupt(), _ignore_sigint_while_attached(context):
        try:
            futures = {}
            for plan in plans:
                may_wait_for_gpu = plan.gpus and not plan.share_gpu and jobs > len(gpus)
                queue = gpu_queue if may_wait_for_gpu else executor
                futures[plan.cell.id] = queue.submit(run, plan)
            yield futures
        finally:
            context.stop.set()
            gpu_queue.shutdown(cancel_futures=True)
            executor.shutdown(cancel_futures=True)
    enforce_size_limit(context.cache)


def treat_sigterm_as_interrupt() -> AbstractContextManager[None]:
    """Return a context in which SIGTERM, as from a CI runner or `timeout`, acts as Ctrl-C does."""
    return _handle_signal(signal.SIGTERM, signal.default_int_handler)


def _ignore_sigint_while_attached(context: Context) -> AbstractContextManager[None]:
    """Return a context in which Ctrl-C does not end the replay while a cell has the terminal."""

    def interrupt(*_: object) -> None:
        if not context.processes.is_attached:
            raise KeyboardInterrupt

    return _handle_signal(signal.SIGINT, interrupt) if context.interactive else nullcontext()


@contextmanager
def _handle_signal(signal_number: int, handler: Callable[..., None]) -> Iterator[None]:
    """Install `handler` for the duration of the block. Outside the main thread, this does nothing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal_number, handler)
    try:
        yield
    finally:
        signal.signal(signal_number, previous_handler)
