"""How a trial's packages are installed, with a fake Runner."""

from dataclasses import replace

import pytest

from pytest_cireplay.experiments.bisect.trials import Criterion, TrialRunner
from pytest_cireplay.experiments.engine.symptom import FailingTest
from pytest_cireplay.experiments.packages.side import Side
from pytest_cireplay.experiments.packages.trial_plans import Trial
from pytest_cireplay.model.bisect import JobIndexes, Status
from pytest_cireplay.model.ci import Cell, Package
from pytest_cireplay.model.plan import PlannedStep, ReplayPlan
from pytest_cireplay.model.result import InnerTest, Result

CELL = Cell(id="cell")
RESULT = Result(cell=CELL, backend="venv", outcome="passed", packages={"pip": "2", "wheel": "2", "lib": "2"})
SIDE = Side(ReplayPlan(cell=CELL, steps=(PlannedStep(title="tox", script="tox", runs_tests=True),)), RESULT)
CRITERION = Criterion(FailingTest(test=InnerTest(id="t.py::a", outcome="failed"), is_observed_locally=True))


class ReinstallingRunner:
    """A job whose tests recreate their environment. Pins affect only the packages in `pinnable`."""

    def __init__(self, *pinnable):
        self.pinnable = pinnable
        self.scripts = []

    def run(self, runs):
        return [self._get_result(run.plan) for run in runs]

    def _get_result(self, script):
        if script not in self.scripts:
            self.scripts.append(script)
        pinned = {pin.name: pin.version for pin in script.pins if pin.name in self.pinnable}
        return replace(RESULT, packages={**RESULT.packages, **pinned})

    def report_progress(self, message):
        pass


def make_trial(name, version):
    return Trial({**SIDE.packages, name: Package(name=name, version=version)})


@pytest.mark.parametrize(
    ("name", "status"), [("pip", Status.PASSED), ("wheel", Status.PASSED), ("lib", Status.UNTESTABLE)]
)
def test_only_virtualenv_seed_packages_may_ignore_pins(name, status):
    assert (
        TrialRunner(ReinstallingRunner(), 1)
        .evaluate_trial(SIDE, CRITERION, make_trial(name, "1"), "a trial")
        .status
        == status
    )


def test_ineffective_install_step_is_tried_only_once():
    runner = ReinstallingRunner("lib")
    trials = TrialRunner(runner, 1)
    for version in ("1", "3"):
        assert trials.evaluate_trial(SIDE, CRITERION, make_trial("lib", version), "").status == Status.PASSED
    assert [len(script.steps) for script in runner.scripts] == [2, 1, 1]


def test_job_indexes_are_literal_urls_in_steps():
    text = """
        pip install torch \\
          -i https://a.test/cpu -f 'https://b.test/wheels.html'
        curl -f https://c.test/data && pip install --index-url=https://d.test/$CUDA x
    """
    step = PlannedStep(title="", script=text, env={"PIP_EXTRA_INDEX_URL": "https://e.test/simple"})
    side = Side(ReplayPlan(cell=CELL, steps=(step,)), RESULT)
    assert side.get_indexes(Package(name="x", version="1", index="https://f.test")) == JobIndexes(
        extra=("https://a.test/cpu", "https://e.test/simple", "https://f.test"),
        find_links=("https://b.test/wheels.html",),
    )
