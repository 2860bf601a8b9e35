"""The runner's threads and slots, with a fake replay. The test_command.py files cover real replays."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import replace

import pytest

from pytest_cireplay.experiments.engine.journal import Journal
from pytest_cireplay.experiments.engine.runner import Host, Run, Runner, may_conflict
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.machine import Machine
from pytest_cireplay.model.plan import Isolation, PlannedStep, ReplayPlan
from pytest_cireplay.model.result import Outcome, Result
from pytest_cireplay.model.settings import Indexes
from pytest_cireplay.project import find_project
from pytest_cireplay.run.context import Context

STEPS = (
    PlannedStep(title="install", script="true"),
    PlannedStep(title="test", script="pytest", runs_tests=True),
)
PLAN = ReplayPlan(cell=Cell(id="test"), python="3.12", isolation=Isolation.SANDBOX, steps=STEPS)
PASSED = Result(cell=PLAN.cell, backend="venv", outcome=Outcome.PASSED, shares_layers=True)
FIRST, SECOND = (Run(plan=PLAN, label="alone", repetition=number) for number in range(2))


@pytest.fixture
def open_runner(tmp_path, monkeypatch):
    """Return a factory for a Runner whose replay is `replay(conditions)`."""
    monkeypatch.setenv("CIREPLAY_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "widget").mkdir()

    def create_runner(fake_replay, concurrency=2):
        host = Host(
            machine=Machine(os="linux", arch="x86_64"),
            concurrency=concurrency,
            is_local=True,
            replay=lambda plan, number: fake_replay(plan.conditions),
        )
        return closing(Runner(host, [PLAN], context, Journal(context), print))

    with Context(find_project(tmp_path / "widget"), Indexes()) as context:
        yield create_runner


@pytest.mark.parametrize(
    ("concurrency", "shares_layers", "expected"), [(2, True, True), (2, False, False), (1, True, False)]
)
def test_background_runs_need_shared_layers_and_a_second_core(
    open_runner, concurrency, shares_layers, expected
):
    with open_runner(lambda conditions: replace(PASSED, shares_layers=shares_layers), concurrency) as runner:
        runner.run([FIRST])
        assert runner.start_in_background([SECOND]) is expected


def test_active_background_run_is_not_executed_twice(open_runner):
    directories, started, release = [], threading.Event(), threading.Event()

    def fake_replay(conditions):
        directories.append(conditions.directory)
        if conditions.directory:
            started.set()
            release.wait(60)
        return PASSED

    with open_runner(fake_replay) as runner, ThreadPoolExecutor(1) as thread:
        runner.run([FIRST])
        runner.start_in_background([SECOND])
        started.wait(60)
        future = thread.submit(runner.run, [SECOND])
        wait([future], 0.3)
        release.set()
        assert future.result() == [PASSED]
    assert directories == [None, "why-0"]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, False),
        ({"network": "none"}, False),
        ({"isolation": Isolation.UNCONFINED}, True),
        ({"network": "host"}, True),
        ({"network": "databases"}, True),
    ],
)
def test_runs_may_conflict_on_shared_network(changes, expected):
    assert may_conflict(replace(PLAN, **changes)) is expected
