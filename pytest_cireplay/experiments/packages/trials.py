"""Finds a plan that installs a trial's packages, and checks that the tests ran with them."""

from collections.abc import Callable
from typing import NamedTuple

from pytest_cireplay.experiments.engine.symptom import summarize_failure
from pytest_cireplay.experiments.packages import trial_plans
from pytest_cireplay.experiments.packages.side import Packages, Side, has_version
from pytest_cireplay.experiments.packages.trial_plans import Trial
from pytest_cireplay.model.bisect import Status
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import Outcome, Result

# virtualenv seeds each tox environment with these. Pins affect them only if a requirement names them.
_SEED_PACKAGES = ("pip", "setuptools", "wheel")


class TrialOutcome(NamedTuple):
    """The status of a trial, and a Result that shows it."""

    status: Status
    result: Result


class TrialPlanner:
    """Finds a plan that installs a trial's packages: with an added step, or else with pins."""

    def __init__(self, run: Callable[[ReplayPlan, str], Result]) -> None:
        self._run = run
        self._plans_requiring_pins: list[ReplayPlan] = []  # the sides for which an added step does not work

    def find_plan(self, side: Side, trial: Trial, label: str) -> tuple[ReplayPlan, str | None]:
        """Run `trial` once. Return its plan, and the reason if the run lacked the trial's packages."""
        if side.plan not in self._plans_requiring_pins:
            plan = trial_plans.add_install_step(side, trial)
            result = self._run(plan, label)
            problem = _verify_step_install(side, trial, result)
            if problem is None:
                return plan, None
            if result.outcome != Outcome.ERROR or trial_plans.is_environment_missing(result):
                self._plans_requiring_pins.append(side.plan)
            elif trial.releases or not trial_plans.has_install_step_failed(result):
                return plan, problem
            # The install failed although one side had each version. The job may use an index that cireplay
            # did not detect, so try pins.
        plan = trial_plans.replace_pins(side, trial)
        problem = _verify_pinned_install(side, trial, self._run(plan, label))
        if problem is None and side.plan not in self._plans_requiring_pins:
            self._plans_requiring_pins.append(side.plan)
        return plan, problem


def _verify_step_install(side: Side, trial: Trial, result: Result) -> str | None:
    """Return how the run's packages differ from the trial's, or None if they do not."""
    if result.outcome == Outcome.ERROR:
        return summarize_failure(result)
    if trial.releases:
        return _find_version_mismatch(trial.releases, result)
    mismatch = _find_version_mismatch(trial.packages, result)
    if mismatch:
        return mismatch
    for name in sorted(side.packages):
        if name in result.packages and name not in trial.packages:
            return f"{name} cannot be uninstalled"
    return None


def _verify_pinned_install(side: Side, trial: Trial, result: Result) -> str | None:
    """Return how the run's versions differ from the trial's. Pins do not say which packages are present."""
    if result.outcome == Outcome.ERROR:
        return summarize_failure(result)
    if trial.releases:
        return _find_version_mismatch(trial.releases, result)
    expected = {}
    for name, package in trial.packages.items():
        installed = result.packages.get(name)
        is_unchanged_seed = name in _SEED_PACKAGES and installed == side.result.packages.get(name)
        if installed and not is_unchanged_seed:
            expected[name] = package
    return _find_version_mismatch(expected, result)


def _find_version_mismatch(expected: Packages, result: Result) -> str | None:
    for name, package in sorted(expected.items()):
        installed = result.packages.get(name)
        if installed is None:
            return f"{name} {package.version} cannot be installed"
        if not has_version(package, installed):
            return f"the run installed {name} {installed}, not {package.version}"
    return None
