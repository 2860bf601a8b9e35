"""Each cell goes to the workers that can run it most like CI."""

from dataclasses import replace

from pytest_cireplay.model.ci import Cell, Job, Step
from pytest_cireplay.model.machine import Engine, Machine
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.settings import Settings
from pytest_cireplay.plan.placement import place_cell
from pytest_cireplay.workers.schedule import Schedule


def test_cell_is_assigned_to_worker_closest_to_ci():
    linux = Machine(os="linux", arch="x86_64")
    docker = Machine(os="linux", arch="x86_64", engine=Engine(os="linux", arch="x86_64"))
    machines = {"linux": linux, "docker": docker, "mac": Machine(os="macos", arch="aarch64")}
    cells = [Cell(id="any"), Cell(id="image", os="linux", image="debian"), Cell(id="mac", os="macos")]
    plans = {
        name: [place_cell(cell, Settings(anyway=True), machine) for cell in cells]
        for name, machine in machines.items()
    }
    schedule = Schedule(plans)
    assert [schedule.take_next_cell(name).cell.id for name in ("docker", "linux")] == ["image", "any"]
    assert schedule.take_next_cell("linux") is None
    schedule.remove_worker("mac", "died")
    assert schedule.futures["mac"].result(0).outcome == "error"


def test_ci_steps_are_assigned_to_worker_with_sandbox():
    cell = Cell(id="c", ci=Job(evidence="log", source="log", steps=(Step(title="t", script="make"),)))
    confined = ReplayPlan(cell=cell)
    schedule = Schedule({"open": [replace(confined, needs_consent=True)], "confined": [confined]})
    assert (schedule.take_next_cell("open"), schedule.take_next_cell("confined")) == (None, confined)
