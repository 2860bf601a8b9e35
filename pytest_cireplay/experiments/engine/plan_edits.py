"""Plan modifications that several experiments share."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pytest_cireplay.model.conditions import SEAL
from pytest_cireplay.model.plan import PlannedStep, ReplayPlan

# No test has this name, so a Selection entry with this suffix imports its module and runs no tests.
IMPORT_ONLY_SUFFIX = "::<import>"


def replace_conditions(plan: ReplayPlan, **conditions: Any) -> ReplayPlan:
    """Return a copy of the plan with the given fields of its Conditions replaced."""
    return replace(plan, conditions=replace(plan.conditions, **conditions))


def get_test_variables(plan: ReplayPlan) -> dict[str, str]:
    """Return the environment variables of the test steps."""
    variables = dict(plan.variables)
    for step in plan.steps:
        if step.runs_tests:
            variables |= step.env
    return variables


def override_test_variables(plan: ReplayPlan, variables: Mapping[str, str | None]) -> ReplayPlan:
    """Return a copy of the plan with `variables` set for the test steps. A value of None unsets one.

    The setup steps are unchanged, so their checkpoints stay valid.
    """
    steps = []
    for step in plan.steps:
        if step.runs_tests:
            merged = {**step.env, **variables}
            step = replace(step, env={name: value for name, value in merged.items() if value is not None})
        steps.append(step)
    unset = [name for name, value in variables.items() if value is None]
    plan = replace_conditions(plan, unset_variables=(*plan.conditions.unset_variables, *unset))
    return replace(plan, steps=tuple(steps))


def find_first_test_step(plan: ReplayPlan) -> int:
    """Return the index of the first step that runs tests, or the number of steps if none does."""
    for index, step in enumerate(plan.steps):
        if step.runs_tests:
            return index
    return len(plan.steps)


def insert_before_tests(plan: ReplayPlan, *steps: PlannedStep) -> ReplayPlan:
    """Return a copy of the plan with `steps` inserted before its first test step."""
    index = find_first_test_step(plan)
    return replace(plan, steps=(*plan.steps[:index], *steps, *plan.steps[index:]))


def seal_plan(plan: ReplayPlan) -> ReplayPlan:
    """Return a copy of the plan whose tests have no network access, and so may receive private data."""
    return override_test_variables(plan, {SEAL: "1"})


def can_seal(plan: ReplayPlan) -> bool:
    """Return whether the backend can disable network access for the tests."""
    return plan.capabilities.can_seal


def is_sealed(plan: ReplayPlan) -> bool:
    """Return whether network access is disabled for the tests."""
    return any(SEAL in step.env for step in plan.steps)


def may_install_while_testing(plan: ReplayPlan) -> bool:
    """Return whether a test step may also install packages, as tox does, and so need the network."""
    return any(step.runs_tests and step.may_install for step in plan.steps)
