from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

import pytest

from pytest_cireplay.experiments.engine.slots import SlotPool
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.plan import ReplayPlan

BASE_PLAN = ReplayPlan(cell=Cell(id="test"), python="3.12")


def test_base_setup_keeps_cell_directory_and_other_setups_alternate():
    pool = SlotPool([BASE_PLAN], concurrency=1)
    names = []
    for python in ("3.9", "3.12", "3.10", "3.9", "3.11", "3.12"):
        with pool.reserve(replace(BASE_PLAN, python=python)) as slot:
            names.append(slot.name)
    assert names == ["why-0", None, "why-1", "why-0", "why-1", None]


@pytest.mark.parametrize(("is_shared", "timeout", "expected"), [(True, 60, "why-0"), (False, 0.3, None)])
def test_a_concurrent_run_gets_a_second_slot_only_if_it_can_mount_the_setup(is_shared, timeout, expected):
    pool = SlotPool([BASE_PLAN], concurrency=2)

    def get_slot_name():
        with pool.reserve(BASE_PLAN) as slot:
            return slot.name

    with ThreadPoolExecutor(1) as thread:
        with pool.reserve(BASE_PLAN):
            if is_shared:
                pool.mark_shared(BASE_PLAN)
            second = thread.submit(get_slot_name)
            wait([second], timeout)
        assert second.result() == expected
