"""Decides which worker runs which cell. The workers' threads share it."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace

from pytest_cireplay.diagnose.verdict import compute_verdict
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import Outcome, Result
from pytest_cireplay.plan.placement import compute_distance_from_ci

# One cell's plan for each worker that may run it, by worker name.
_Candidates = dict[str, ReplayPlan]


class Schedule:
    """The queue of cells. A cell is assigned only to the workers that can run it closest to CI.

    `plans` maps each worker's name to its plans for the same cells, in the same order.
    """

    def __init__(self, plans: Mapping[str, Sequence[ReplayPlan]], *, narrowed: bool = False) -> None:
        self.futures: dict[str, Future[Result]] = {}  # by the cell's id
        self._lock = threading.Lock()
        self._narrowed = narrowed
        self._lost_workers: dict[str, str] = {}  # the reason, by worker name
        self._waiting: list[_Candidates] = []
        for cell_plans in zip(*plans.values(), strict=True):
            self._enqueue(dict(zip(plans, cell_plans, strict=True)))
        # Cells with few eligible workers go first, so that the only GPU worker is not busy with CPU cells.
        self._waiting.sort(key=len)

    def _enqueue(self, plans: _Candidates) -> None:
        """Queue one cell for its best workers, or finish it immediately if they cannot run it."""
        best_rank = min(map(_rank_plan, plans.values()))
        best = {worker: plan for worker, plan in plans.items() if _rank_plan(plan) == best_rank}
        worker, first_plan = next(iter(best.items()))
        self.futures[first_plan.cell.id] = Future()
        reason = first_plan.not_run_message
        if not reason:
            self._waiting.append(best)
        elif all((plan.skip, plan.error) == (first_plan.skip, first_plan.error) for plan in plans.values()):
            self.fail_cell(first_plan, reason)
        else:
            self.fail_cell(first_plan, f"no worker can run it. On {worker}: {reason}")

    def add_run(self, worker: str, plan: ReplayPlan) -> Future[Result]:
        """Queue one more run for `worker`. Any earlier run of the same cell must have finished."""
        future = self.futures[plan.cell.id] = Future()
        with self._lock:
            self._waiting.append({worker: plan})
        if worker in self._lost_workers:
            self.remove_worker(worker, self._lost_workers[worker])
        return future

    def take_next_cell(self, worker: str, *, busy: Sequence[ReplayPlan] = ()) -> ReplayPlan | None:
        """Remove and return the next plan for `worker`, which is running the plans in `busy`, or None."""
        gpus_in_use = sum(bool(plan.gpus) for plan in busy)
        with self._lock:
            for index, candidates in enumerate(self._waiting):
                plan = candidates.get(worker)
                if plan and not _lacks_free_gpu(plan, gpus_in_use):
                    del self._waiting[index]
                    return plan
        return None

    def remove_worker(self, worker: str, reason: str) -> None:
        """Remove the lost `worker`. Cells that only it could run become errors."""
        with self._lock:
            self._lost_workers[worker] = reason
            for candidates in self._waiting:
                plan = candidates.pop(worker, None)
                if plan and not candidates:
                    self.fail_cell(
                        plan, f"it did not run: worker {worker} {reason}, and no other can run it."
                    )
            self._waiting = [candidates for candidates in self._waiting if candidates]

    def finish_cell(self, plan: ReplayPlan, result: Result, worker: str) -> None:
        """End a cell with the result that a worker sent."""
        self.futures[plan.cell.id].set_result(replace(result, cell=plan.cell, worker=worker))

    def fail_cell(
        self, plan: ReplayPlan, reason: str, *, worker: str | None = None, output: str = ""
    ) -> None:
        """Finish a cell that has no result from a worker: as skipped if its plan is, else as an error."""
        result = Result(
            cell=plan.cell,
            backend=plan.backend,
            outcome=Outcome.SKIPPED if plan.skip else Outcome.ERROR,
            reason=reason,
            differences=plan.differences,
            output=output,
            worker=worker,
        )
        verdict = compute_verdict(result, narrowed=self._narrowed)
        self.futures[plan.cell.id].set_result(replace(result, verdict=verdict))


def _lacks_free_gpu(plan: ReplayPlan, gpus_in_use: int) -> bool:
    return bool(plan.gpus) and not plan.share_gpu and gpus_in_use >= len(plan.gpus)


def _rank_plan(plan: ReplayPlan) -> tuple[bool, ...]:
    """Return a sort key for one cell's plans, best first. On a tie, a worker with a sandbox wins."""
    return (*compute_distance_from_ci(plan), plan.needs_consent)
