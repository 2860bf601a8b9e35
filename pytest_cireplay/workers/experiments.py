"""Runs the experiments of `cireplay why` on xdist's workers."""

from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import replace

from pytest_cireplay.experiments.engine.runner import Host
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import Result
from pytest_cireplay.plan.placement import compute_distance_from_ci
from pytest_cireplay.replay.request import Request
from pytest_cireplay.run.context import Context
from pytest_cireplay.workers import controller
from pytest_cireplay.workers.history import RequiredHistory
from pytest_cireplay.workers.link import Link
from pytest_cireplay.workers.schedule import Schedule


@contextmanager
def open_worker_host(request: Request, links: Sequence[Link], context: Context) -> Iterator[Host]:
    """Yield the workers as a Host. Each slot of a cell stays on one worker, which has its checkpoints."""
    options = controller.start_workers(request, links, context, once=True)
    selected_links = _select_equivalent_workers(request, links)
    schedules = {link: Schedule({}) for link in links}

    def replay(plan: ReplayPlan, slot_number: int) -> Result:
        link = selected_links[slot_number % len(selected_links)]
        with context.get_mutex(link):
            future = schedules[link].add_run(link.name, plan)
            while not wait([future], 0.1).done:
                context.create_deadline().check_stop()
        return future.result()

    with controller.dispatch_cells(schedules, options, RequiredHistory(depth=0), context):
        is_local = all(link.is_local for link in selected_links)
        yield Host(
            machine=selected_links[0].machine,
            concurrency=len(selected_links),
            is_local=is_local,
            replay=replay,
        )


def _select_equivalent_workers(request: Request, links: Sequence[Link]) -> list[Link]:
    """Return the worker closest to CI and those identical to it. Another machine would be a confounder."""
    plans = controller.plan_for_each_worker(request, links)
    best = min(links, key=lambda link: sorted(map(compute_distance_from_ci, plans[link.name])))
    return [link for link in links if replace(link.machine, cores=best.machine.cores) == best.machine]
