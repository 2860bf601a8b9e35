"""Simulates a project, its history and an index, so that tests can run thousands of `why` searches."""

import random
import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from pytest_cireplay.errors import Stopped
from pytest_cireplay.experiments.why.case import FailedCell
from pytest_cireplay.experiments.why.failures import explain_failures
from pytest_cireplay.model.bisect import Release
from pytest_cireplay.model.ci import Cell, FailedTest, Job, Package
from pytest_cireplay.model.conditions import User
from pytest_cireplay.model.plan import History, PlannedStep, ReplayPlan
from pytest_cireplay.model.result import InnerTest, Result
from pytest_cireplay.model.why import Commit, UserMachine

JOB_START_TIME = datetime(2025, 6, 1, 12, tzinfo=UTC)
NOW = JOB_START_TIME + timedelta(days=3)
ABSENT = object()
MESSAGE = "ValueError: planted"
PACKAGES = ("alpha", "beta", "gamma")
RELEASES = {str(number): JOB_START_TIME - timedelta(days=20 * (20 - number) + 1) for number in range(1, 21)}
VARIABLES = {f"SETTING_{number}": f"value {number}" for number in range(20)}
FILES = tuple(f"data/{number}.txt" for number in range(20))


@dataclass(frozen=True, kw_only=True)
class State:
    """All that a simulated test can depend on."""

    before: list  # the tests that ran before it
    commit: int  # 1 is the oldest
    packages: dict
    python: str
    seed: str
    timezone: str
    variables: set
    files: set
    user: str
    has_history: bool
    clock: datetime


class Simulation:
    """A fake Runner and JobHistory.

    `failing` maps each test that failed in CI to a function of the State, which returns the failure
    probability, a failure message, or ABSENT.
    """

    def __init__(
        self,
        failing,
        *,
        tests=40,
        commits=30,
        seed=0,
        seconds=1.0,
        concurrency=1,
        max_runs=None,
        message=MESSAGE,
    ):
        self.message = message
        self.failing = failing
        self.seconds = seconds
        self.concurrency = concurrency
        self.max_runs = max_runs
        self.tests = [format_test_id(number) for number in range(tests)]
        self.history = [_create_commit(number, commits) for number in range(commits, 0, -1)]
        self.random = random.Random(seed)
        self.results = {}
        self.messages = []
        self.background_lag = 0  # how many other runs end before those in the background do
        self._background_end_count = 0

    def explain(self, *, green=None, seeds=None):
        failed = tuple(FailedTest(id=name, message=self.message) for name in self.failing)
        job = Job(evidence="log", source="job.log", started=JOB_START_TIME, failed_tests=failed)
        plan = ReplayPlan(
            cell=Cell(id="test", python="3.12", outcome="failure", ci=job),
            python="3.12",
            commit=self.history[0].id,
            history=History(depth=1, tags=False),
            steps=(PlannedStep(title="pytest", script="pytest", runs_tests=True, may_install=False),),
            pins=tuple(Package(name=name, version="20") for name in PACKAGES),
            variables={"GITHUB_REF": "refs/heads/main"},
            as_of=JOB_START_TIME,
            seeds=seeds or {},
        )
        user_machine = UserMachine(
            now=NOW,
            timezone="Asia/Tokyo",
            user=User(name="ada", id=1000),
            variables=VARIABLES,
            untracked_files=FILES[:10],
            ignored_files=FILES[10:],
        )
        files = {name.partition("::")[0] for name in self.tests}
        cell = FailedCell(
            plan=plan,
            files=files,
            history=self,
            user_machine=user_machine,
            find_green_run=lambda: green,
            failed_in_ci=True,
        )
        causes, self.is_stopped = explain_failures([cell], self)
        return causes

    def list_commits(self, tip=None):
        return self.history

    def find_merge_base(self, first, second):
        return first

    def list_changed_files(self, commit):
        return ["widget.py"]

    def move_to_commit(self, plan, commit):
        return replace(plan, commit=commit)

    def list_releases(self, name, indexes, python):
        releases = RELEASES if name in PACKAGES else {}
        return [Release(version=version, date=date) for version, date in releases.items()]

    def report_progress(self, message):
        self.messages.append(message)

    def start_in_background(self, runs):
        if self.concurrency == 1:
            return False
        self.run(runs)
        self._background_end_count = len(self.results) + self.background_lag
        return True

    def has_result(self, run):
        return len(self.results) >= self._background_end_count

    def run(self, runs):
        results = []
        for run in runs:
            key = repr(run.plan), run.repetition
            if key not in self.results:
                if len(self.results) == self.max_runs:
                    raise Stopped("stopped")
                self.results[key] = self._simulate_run(run.plan)
            results.append(self.results[key])
        return results

    def _simulate_run(self, plan):
        entries, names = plan.selection.tests or self.tests, []
        for entry in entries:
            if "::" not in entry:
                names += [name for name in self.tests if name.startswith(entry) and name not in entries]
            elif not entry.endswith("<import>"):
                names.append(entry)
        packages = _resolve_packages(plan)
        results = [self._simulate_test(plan, names, index, packages) for index in range(len(names))]
        tests = tuple(filter(None, results))
        return Result(
            cell=plan.cell,
            backend="venv",
            outcome="failed" if any(test.failed for test in tests) else "passed",
            tests=tests,
            python=plan.python,
            packages=packages,
            dependency_info={"executable": "python", "markers": {}, "requires": {}},
            seconds=self.seconds,
        )

    def _simulate_test(self, plan, names, index, packages):
        name, conditions = names[index], plan.conditions
        if name not in self.failing:
            return InnerTest(id=name, outcome="passed")
        state = State(
            before=names[:index],
            commit=int(plan.commit[:7]),
            packages={package: int(version) for package, version in packages.items()},
            python=plan.python,
            seed=plan.seeds.get("hash-seed") or str(self.random.randrange(1000)),
            timezone=conditions.timezone or "UTC",
            variables={*conditions.private_variables, *plan.variables, *plan.steps[-1].env}
            - {*conditions.unset_variables},
            files={*conditions.untracked_files, *conditions.ignored_files},
            user=conditions.user.name if conditions.user else "runner",
            has_history=plan.history.depth == 0,
            clock=datetime.fromisoformat(conditions.clock) if conditions.clock else NOW,
        )
        behavior = self.failing[name](state)
        if behavior is ABSENT:
            return None
        if isinstance(behavior, str):
            return InnerTest(id=name, outcome="failed", message=behavior)
        if self.random.random() < behavior:
            return InnerTest(id=name, outcome="failed", message=MESSAGE)
        return InnerTest(id=name, outcome="passed")


def format_test_id(number):
    return f"tests/test_{number // 20:03}.py::test_{number}"


def _create_commit(number, count):
    date = JOB_START_TIME - timedelta(hours=count - number + 1)
    return Commit(id=f"{number:07}".ljust(40, "a"), subject=f"change {number}", date=date)


def _resolve_packages(plan):
    published = [version for version, date in RELEASES.items() if date <= plan.as_of] or ["1"]
    installed = dict.fromkeys(PACKAGES, published[-1]) | {pin.name: pin.version for pin in plan.pins}
    return installed | dict(re.findall(r"(\w+)==(\d+)", plan.steps[0].script))
