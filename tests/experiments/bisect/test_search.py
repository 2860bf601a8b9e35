"""The search, with simulated installs and tests. test_command.py covers the real install methods."""

import shlex
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from pytest_cireplay.experiments.bisect.search import find_cause
from pytest_cireplay.model.bisect import Release
from pytest_cireplay.model.ci import Cell, Package
from pytest_cireplay.model.plan import PlannedStep, ReplayPlan
from pytest_cireplay.model.result import InnerTest, Result
from pytest_cireplay.report.bisect import format_bisection


def make_date(month):
    return datetime(2024, month, 1, tzinfo=UTC)


def make_plan(packages, *, env=None, **fields):
    pins = tuple(Package(name=name, version=str(version)) for name, version in packages.items())
    step = PlannedStep(title="Test", script="pytest", env=env or {}, runs_tests=True)
    return ReplayPlan(cell=Cell(id="cell"), steps=(step,), pins=pins, as_of=make_date(6), **fields)


class Simulation:
    """A fake Runner. Each test is a function of the installed versions, where absent is 0."""

    def __init__(self):
        self.index = {}  # each name, to each version's requirements and date
        self.runs = {}
        self.plan = None  # the one that is running

    def publish(self, name, versions, *, requires=(), month=1):
        self.index.setdefault(name, {}).update(
            {str(version): (requires, make_date(month)) for version in versions}
        )

    def bisect(self, good, bad, *tests, repeat=1):
        self.tests = tests
        plans = [
            culprit if isinstance(culprit, ReplayPlan) else make_plan(culprit) for culprit in (good, bad)
        ]
        sides = [SimpleNamespace(plan=plan, create_plan_at_commit=lambda: None) for plan in plans]
        return find_cause(*sides, self, repeat=repeat)

    def run(self, runs):
        return [self._get_result(run.plan, run.repetition) for run in runs]

    def _get_result(self, plan, repetition):
        key = repr(plan), repetition
        if key not in self.runs:
            self.plan, self.repetition = plan, repetition
            self.runs[key] = self._simulate_run(plan)
        return self.runs[key]

    def list_releases(self, name, indexes, python):
        return [Release(version=version, date=date) for version, (_, date) in self.index[name].items()]

    def report_progress(self, message):
        pass

    def _simulate_run(self, plan):
        installed = {pin.name: pin.version for pin in plan.pins}
        for line in plan.steps[0].script.splitlines():
            if line.startswith(("uv_install ", "uv_pip ")) and not self._simulate_install(
                shlex.split(line), installed
            ):
                title = plan.steps[0].title
                return Result(cell=plan.cell, backend="venv", outcome="error", failed_step=title)
        tests = tuple(self._simulate_test(index, test, installed) for index, test in enumerate(self.tests))
        requires = {name: self.index[name][version][0] for name, version in installed.items()}
        return Result(
            cell=plan.cell,
            backend="venv",
            outcome="failed" if any(test.failed for test in tests) else "passed",
            tests=tests,
            python=plan.python,
            packages=installed,
            dependency_info={"executable": "python", "markers": {}, "requires": requires},
        )

    def _simulate_install(self, argv, installed):
        pending = argv[argv.index("--") + 1 :]
        if "uninstall" in argv:
            return all(installed.pop(name) for name in pending)
        for line in pending:
            requirement = Requirement(line)
            specifiers = [
                item.specifier for item in map(Requirement, pending) if item.name == requirement.name
            ]
            compatible = [
                item
                for item in self.index.get(requirement.name, ())
                if all(item in spec for spec in specifiers)
            ]
            if not compatible:
                return False
            if installed.get(requirement.name) not in compatible:
                installed[requirement.name] = compatible[-1]
            if "--no-deps" not in argv:
                pending += self.index[requirement.name][installed[requirement.name]][0]
        return True

    def _simulate_test(self, index, test, installed):
        try:
            message = None if test(lambda name: int(installed.get(name, 0))) else "ValueError: wrong"
        except SystemError as error:
            message = f"SystemError: {error}"
        return InnerTest(id=f"t.py::{index}", outcome="failed" if message else "passed", message=message)


@pytest.fixture
def simulation():
    return Simulation()


def summarize_culprits(result):
    releases = [(culprit.package, culprit.last_good, culprit.first_bad) for culprit in result.culprits]
    return [(name, good and good.version, bad and bad.version) for name, good, bad in releases]


def raise_system_error():
    raise SystemError("broken")


@pytest.mark.parametrize(("culprit_name", "first_bad"), [("lib00", 2), ("lib20", 17), ("lib39", 30)])
def test_one_culprit_among_40_packages_with_30_releases_takes_at_most_16_runs(
    simulation, culprit_name, first_bad
):
    names = [f"lib{number:02}" for number in range(40)]
    for name in names:
        simulation.publish(name, range(1, 31))
    result = simulation.bisect(
        dict.fromkeys(names, 1), dict.fromkeys(names, 30), lambda version: version(culprit_name) < first_bad
    )
    assert summarize_culprits(result) == [(culprit_name, str(first_bad - 1), str(first_bad))]
    assert (result.culprits[0].constraint, result.verified) == (f"{culprit_name}<{first_bad}", True)
    assert len(simulation.runs) <= 16


def test_two_packages_that_only_fail_together(simulation):
    names = ("left", "middle", "right")
    for name in names:
        simulation.publish(name, (1, 2, 3))
    result = simulation.bisect(
        dict.fromkeys(names, 1),
        dict.fromkeys(names, 3),
        lambda version: version("left") < 2 or version("right") < 3,
    )
    assert summarize_culprits(result) == [("left", "1", "2"), ("right", "2", "3")]
    assert [culprit.together_with for culprit in result.culprits] == [("right",), ("left",)]


@pytest.mark.parametrize(
    ("dependent_version", "expected"), [(2, (None, "1")), (1, ("1", None))], ids=["added", "removed"]
)
def test_added_or_removed_package_is_culprit(simulation, dependent_version, expected):
    simulation.publish("helper", (1,))
    for number in (1, 2):
        simulation.publish("lib", [number], requires=["helper"] * (number == dependent_version))
    good, bad = (
        {"lib": number} | ({"helper": 1} if number == dependent_version else {}) for number in (1, 2)
    )
    result = simulation.bisect(good, bad, lambda version: version("helper") == good.get("helper", 0))
    assert (summarize_culprits(result), result.verified) == ([("helper", *expected)], True)


def test_packages_with_undeclared_dependency_are_not_culprits(simulation):
    names = ("first", "lib", "other")
    for name in names:
        simulation.publish(name, (1, 2))
    result = simulation.bisect(
        dict.fromkeys(names, 1),
        dict.fromkeys(names, 2),
        lambda version: version("lib") < 2 if version("first") == version("other") else raise_system_error(),
    )
    assert summarize_culprits(result) == [("lib", "1", "2")]


def test_each_failing_test_gets_its_own_culprit(simulation):
    for name in ("left", "right"):
        simulation.publish(name, (1, 2))
    tests = (lambda version: version("left") == 1, lambda version: version("right") == 1)
    result = simulation.bisect({"left": 1, "right": 1}, {"left": 2, "right": 2}, *tests)
    assert [(culprit.package, culprit.failures, culprit.together_with) for culprit in result.culprits] == [
        ("left", ("t.py::0",), ()),
        ("right", ("t.py::1",), ()),
    ]


def test_untestable_releases_give_range_and_later_releases_are_excluded(simulation):
    simulation.publish("lib", (1, 2, 4, "5rc1", 5))
    simulation.publish("lib", (3,), requires=["absent"])
    simulation.publish("lib", ("4.1",), month=7)
    result = simulation.bisect(
        {"lib": 1},
        {"lib": 5},
        lambda version: raise_system_error() if version("lib") == 4 else version("lib") < 4,
    )
    assert format_bisection(result).split("\n\n")[1:3] == [
        "Culprit: lib\n"
        "  last good    2          2024-01-01\n"
        "  untestable   3, 4 (any of these may be the first bad one)\n"
        "  first bad    5          2024-01-01",
        "Add to your requirements:\n  lib<3\nWith that, the bad side passes here.",
    ]


def test_downgrade_gives_lower_bound(simulation):
    simulation.publish("lib", (1, 2, 3))
    result = simulation.bisect({"lib": 3}, {"lib": 1}, lambda version: version("lib") > 1)
    assert (summarize_culprits(result), result.culprits[0].constraint) == ([("lib", "2", "1")], "lib>=2")


def test_repeat_detects_flaky_failure(simulation):
    simulation.publish("lib", (1, 2, 3, 4))
    case = ({"lib": 1}, {"lib": 4}, lambda version: simulation.repetition == 0 or version("lib") < 3)
    assert "bad side passes here" in simulation.bisect(*case).message
    assert summarize_culprits(simulation.bisect(*case, repeat=2)) == [("lib", "2", "3")]


@pytest.mark.parametrize(
    ("first_good", "expected_message"), [(3, "good side fails here too"), (2, "Swap --good and --bad")]
)
def test_stops_if_good_side_fails(simulation, first_good, expected_message):
    simulation.publish("lib", (1, 2))
    result = simulation.bisect({"lib": 1}, {"lib": 2}, lambda version: version("lib") >= first_good)
    assert (result.cause, len(simulation.runs)) == (None, 2)
    assert expected_message in result.message


@pytest.mark.parametrize(
    ("cause", "change"),
    [("job", {"env": {"MODE": "strict"}}), ("image", {"image": "new"}), ("code", {"commit": "b" * 40})],
)
def test_reports_non_package_cause(simulation, cause, change):
    simulation.publish("lib", (1, 2))

    def test(version):
        return not (simulation.plan.image or simulation.plan.commit or simulation.plan.steps[-1].env)

    result = simulation.bisect({"lib": 1}, make_plan({"lib": 2}, **change), test)
    assert (result.cause.value, result.culprits) == (cause, ())
