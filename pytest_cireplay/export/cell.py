"""Decides what an export contains: the steps and versions of a replay, or else those of the source."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_cireplay.model.ci import Package
from pytest_cireplay.model.plan import BASH, Difference, PlannedStep, ReplayPlan
from pytest_cireplay.model.result import FailureKind, Outcome, Result

_INSTALLS = re.compile(r"\b(?:install|sync|create)\b")
_INSTALL_PINS = """\
python=python; [ -n "${VIRTUAL_ENV:-}" ] || [ ! -x .venv/bin/python ] || python=.venv/bin/python
"$python" "$CIREPLAY_INSIDE/install_missing.py"
"""
_NO_SYNC = PlannedStep(
    title="Keep `uv run` from syncing", script='echo UV_NO_SYNC=1 >>"$GITHUB_ENV"', is_generated=True
)


@dataclass(frozen=True, kw_only=True)
class Export:
    """One cell to export. The pins of its plan are the versions to install."""

    plan: ReplayPlan
    not_replayed_reason: str | None = None  # If set, the pins are only those that CI's log shows.
    builds_project: bool = False  # the replay installed the project from its directory
    failures_count: bool = False  # a failed test fails the cell even if its step passes, as behind `| tee`
    unfinished_message: str | None = None  # If set, the job's last steps are missing.


def build_export_from_plan(plan: ReplayPlan, why: str) -> Export:
    """Return the Export of a `plan` that was not replayed. `why` gives the reason."""
    job = plan.cell.ci
    log_shows_pytest_passing = (
        job is not None and job.evidence == "log" and "pytest" in job.packages and not job.failed_tests
    )
    return Export(plan=plan, not_replayed_reason=why, failures_count=log_shows_pytest_passing)


def build_export_from_result(
    plan: ReplayPlan, result: Result, private: Sequence[str], *, tests_release: bool
) -> Export:
    """Return an Export with the steps and the packages of the replay's `result`.

    Its plan has an `error` if evaluating a step has inserted one of the `private` strings. With
    `tests_release`, the project comes from an index, and is pinned like any other package.
    """
    if result.outcome in (Outcome.SKIPPED, Outcome.ERROR) or not result.packages:
        return build_export_from_plan(plan, result.reason or "its replay installed nothing")
    built = _list_built_packages(plan, tests_release)
    steps = tuple(_list_evaluated_steps(plan, result))
    replay_differences = [
        difference for difference in result.differences if _applies_to_export(difference, result)
    ]
    resolved = replace(
        plan,
        pins=_list_resolved_pins(plan, result, built),
        steps=steps,
        differences=(*plan.differences, *replay_differences),
        lacks_packages=plan.lacks_packages and bool(plan.pins),
        error=_find_export_problem(plan, steps, result, private),
    )
    return Export(
        plan=resolved,
        builds_project=plan.project_name in built and plan.project_name in result.packages,
        failures_count=_may_hide_failure(plan, result),
    )


def create_install_pins_step(directory: str | None) -> PlannedStep:
    """Return a step that installs the pinned packages, for a cell whose own steps do not install them all."""
    title = "Install the packages that CI had from elsewhere"
    return PlannedStep(
        title=title, script=_INSTALL_PINS, shell=BASH, working_directory=directory, is_generated=True
    )


def _list_built_packages(plan: ReplayPlan, tests_release: bool) -> set[str]:
    """Return the names of the packages that are installed from a directory, and so must not be pinned."""
    job = plan.cell.ci
    packages = job.packages if job else {}
    built = {name for name, package in packages.items() if package.origin == "local"}
    if plan.project_name and not tests_release:
        built.add(plan.project_name)
    return built


def _list_resolved_pins(plan: ReplayPlan, result: Result, built: set[str]) -> tuple[Package, ...]:
    """Return the versions that the replay installed, each with its origin in CI."""
    ci_pins = {pin.name: pin for pin in plan.pins}
    # If the set-up stopped early, CI's versions are used for the missing packages.
    has_reached_tests = result.outcome == Outcome.PASSED or bool(result.tests)
    pins = {} if has_reached_tests else dict(ci_pins)
    for name, version in result.packages.items():
        if name in built:
            continue
        pins[name] = (
            replace(ci_pins[name], version=version)
            if name in ci_pins
            else Package(name=name, version=version)
        )
    return tuple(pins.values())


def _may_hide_failure(plan: ReplayPlan, result: Result) -> bool:
    """Return whether the replay failed in a way that the step's exit code may not show."""
    if result.outcome != Outcome.FAILED:
        return False
    job = plan.cell.ci
    is_from_a_log = job is not None and job.evidence == "log"
    return result.failure_kind == FailureKind.CRASH or (is_from_a_log and result.failure is None)


def _list_evaluated_steps(plan: ReplayPlan, result: Result) -> Iterator[PlannedStep]:
    """Yield the steps that the replay ran, then those that its failure kept from running."""
    evaluated_steps = list(result.evaluated_steps)
    has_failed = any(step.title == result.failed_step for step in evaluated_steps)
    while has_failed and evaluated_steps[-1].title != result.failed_step:
        evaluated_steps.pop()  # An export stops at the failure, so omit later steps, such as `if: always()`.

    for planned in plan.steps:
        if not evaluated_steps:
            if has_failed:
                yield planned
            continue
        if (evaluated_steps[0].title, evaluated_steps[0].condition) != (planned.title, planned.condition):
            continue  # Its condition was false.
        step = replace(evaluated_steps.pop(0), condition=None, continue_on_error=None)
        if step.title in result.excused_steps:
            yield from _add_fallback_steps(step, plan)
        else:
            yield step


def _add_fallback_steps(step: PlannedStep, plan: ReplayPlan) -> Iterator[PlannedStep]:
    """Yield an excused `step`, and then the steps that compensate for its failure."""
    yield replace(step, may_fail=True)
    if plan.pins and (step.uses or _INSTALLS.search(step.script or "")):
        yield create_install_pins_step(step.working_directory)
    if re.search(r"\buv sync\b", step.script or ""):
        yield _NO_SYNC


def _find_export_problem(
    plan: ReplayPlan, steps: Sequence[PlannedStep], result: Result, private: Sequence[str]
) -> str | None:
    titles_with_timeout = {step.title for step in steps if step.timeout_minutes}
    if result.failure_kind == FailureKind.TIMEOUT and result.failed_step not in titles_with_timeout:
        return "its replay timed out, and an export has no such limit. Raise --timeout, or pass --no-replay."
    as_written = repr(plan.steps)
    as_evaluated = repr(list(map(_remove_python_variable, steps)))
    if any(text in as_evaluated and text not in as_written for text in private):
        return (
            "an expression has a path or a variable of this machine as its value. Export from the job's log."
        )
    return None


def _remove_python_variable(step: PlannedStep) -> PlannedStep:
    return replace(step, env={name: value for name, value in step.env.items() if name != "CIREPLAY_PYTHON"})


def _applies_to_export(difference: Difference, result: Result) -> bool:
    """Return whether `difference` of the replay also applies to the export, on any machine."""
    return difference.aspect == "package" or (
        difference.aspect == "step" and difference.name in result.excused_steps
    )
