"""Model values are serialized to plain data for a worker, and back."""

from dataclasses import replace
from datetime import UTC, datetime

from pytest_cireplay.model.ci import Cell, Job, Package
from pytest_cireplay.model.plan import PlannedStep, ReplayPlan
from pytest_cireplay.model.result import Outcome, Result, Verdict
from pytest_cireplay.workers import wire


def test_plan_round_trips_and_secrets_can_be_removed():
    job = Job(evidence="log", source="caf\udce9", started=datetime(2025, 7, 2, tzinfo=UTC))
    text = "pip install git+ssh://git@host/a -i https://me:hunter2@host/simple"
    step = PlannedStep(title="Install", script=text, env={"KEY": "ghp_" + "a" * 36})
    cell = Cell(id="c", values={"tuple": [{1: None}]}, ci=job)
    plan = ReplayPlan(cell=cell, steps=(step,), pins=(Package(name="a", version="1"),))
    assert wire.loads(wire.dumps(plan)) == (plan,)
    [sent] = wire.loads(wire.dumps(plan, include_secrets=False))
    assert sent.steps == (replace(step, script=text.replace("me:hunter2@", ""), env={"KEY": "***"}),)


def test_result_enums_round_trip():
    sent = Result(cell=Cell(id="c"), backend="venv", outcome=Outcome.FAILED, verdict=Verdict.DIFFERENT)
    [received] = wire.loads(wire.dumps(sent, include_secrets=False))
    assert received.outcome is Outcome.FAILED
    assert received.verdict is Verdict.DIFFERENT
