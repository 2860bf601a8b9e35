"""Assigns each experiment one of its cell's directories, so that no setup is built twice."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from pytest_cireplay.experiments.engine.plan_edits import is_sealed
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.store.layout import compute_key

_MIN_REUSABLE_SLOTS = 2  # The failing and the passing side of a proof alternate.


@dataclass(kw_only=True)
class Slot:
    """A directory of a cell. It refers to the checkpoints of its last run, and takes one run at a time."""

    number: int
    name: str | None  # None is the directory that `cireplay run` uses
    setup_key: str
    is_reusable: bool  # it may be given another setup
    is_busy: bool = False
    last_used: float = 0.0


class SlotPool:
    """The slots of all cells. Each cell has one for the setup of its base plan, plus reusable ones."""

    def __init__(self, base_plans: Sequence[ReplayPlan], concurrency: int) -> None:
        self._base_setup_keys = {_compute_setup_key(plan) for plan in base_plans}
        self._max_reusable_slots = max(concurrency, _MIN_REUSABLE_SLOTS)
        self._condition = threading.Condition()
        self._slots: dict[str, list[Slot]] = {}  # by the cell's id
        self._shared_keys: set[str] = set()

    def mark_shared(self, plan: ReplayPlan) -> None:
        """Record that the setup of `plan` exists as layers, which any slot can mount."""
        with self._condition:
            self._shared_keys.add(_compute_setup_key(plan))

    def is_shared(self, plan: ReplayPlan) -> bool:
        """Return whether `mark_shared` has been called for the setup of `plan`."""
        return _compute_setup_key(plan) in self._shared_keys

    @contextmanager
    def reserve(self, plan: ReplayPlan, *, in_background: bool = False) -> Iterator[Slot]:
        """Wait for a free slot, and hold it. A background run leaves the cell's own directory free."""
        with self._condition:
            while (slot := self._choose_slot(plan, in_background=in_background)) is None:
                self._condition.wait()
            slot.is_busy = True
        try:
            yield slot
        finally:
            with self._condition:
                slot.is_busy = False
                slot.last_used = time.monotonic()
                self._condition.notify_all()

    def _choose_slot(self, plan: ReplayPlan, *, in_background: bool) -> Slot | None:
        """Return the slot to run in, or None if the run has to wait."""
        key = _compute_setup_key(plan)
        slots = self._slots.setdefault(plan.cell.id, [])
        matching = [slot for slot in slots if slot.setup_key == key]
        for slot in matching:
            if not slot.is_busy and not (in_background and slot.name is None):
                return slot
        if is_sealed(plan):  # A sealed slot stays offline, so it cannot be given another setup.
            return None if matching else self._add_slot(slots, f"sealed-{len(slots)}", key, is_reusable=False)
        if not matching and key in self._base_setup_keys:
            return self._add_slot(slots, None, key, is_reusable=False)
        if matching and key not in self._shared_keys:
            return None
        reusable = [slot for slot in slots if slot.is_reusable]
        free = [slot for slot in reusable if not slot.is_busy]
        if free and len(reusable) >= _MIN_REUSABLE_SLOTS:
            slot = min(free, key=lambda slot: slot.last_used)
            # The last slot with a setup releases that setup's layers.
            if sum(other.setup_key == slot.setup_key for other in slots) == 1:
                self._shared_keys.discard(slot.setup_key)
            slot.setup_key = key
            return slot
        if len(reusable) < self._max_reusable_slots:
            return self._add_slot(slots, f"why-{len(reusable)}", key, is_reusable=True)
        return None

    def _add_slot(self, slots: list[Slot], name: str | None, key: str, *, is_reusable: bool) -> Slot:
        number = sum(map(len, self._slots.values()))
        slots.append(Slot(number=number, name=name, setup_key=key, is_reusable=is_reusable))
        return slots[-1]


def _compute_setup_key(plan: ReplayPlan) -> str:
    """Return a digest of the plan fields that experiments vary and that invalidate a checkpoint."""
    conditions = plan.conditions
    tree = plan.commit, plan.checkout_options, plan.history, conditions.untracked_files
    packages = plan.python, plan.pins, plan.as_of, conditions.reinstalls
    return compute_key(plan.cell.id, tree, packages, conditions.user, is_sealed(plan))
