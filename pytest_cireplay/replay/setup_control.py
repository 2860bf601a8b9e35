"""Ignores ("excuses") the failure of a set-up step that passed in CI, if it also fails here at CI's commit.

Such a step lacks something that the runner had. If it fails only in the working tree, the user's edits broke
it.
"""

from dataclasses import replace

from pytest_cireplay.model.conditions import Conditions
from pytest_cireplay.model.plan import ReplayPlan, Selection
from pytest_cireplay.model.result import Outcome, Result
from pytest_cireplay.project import has_edits
from pytest_cireplay.replay.retries import run_with_retries
from pytest_cireplay.run.context import Context
from pytest_cireplay.store.files import read_record, write_record
from pytest_cireplay.store.layout import CacheDirectory, compute_key


def build_control_plan(plan: ReplayPlan, commit: str) -> ReplayPlan:
    """Return the plan of a control run: the job as CI's workflow defined it, at `commit`."""
    baseline = plan.baseline or plan
    return replace(
        baseline, commit=commit, variables={**baseline.variables, "GITHUB_SHA": commit}, strict=False
    )


def run_with_setup_control(plan: ReplayPlan, context: Context) -> Result:
    """Run `plan`. If a set-up step fails and a control run excuses it, run `plan` again past that step."""
    commits = _list_ci_commits(plan)
    if not commits or not any(step.passed_in_ci for step in plan.steps):
        return run_with_retries(plan, context, frozenset())
    if plan.tests_ci_commit and _tests_ci_code(plan, context):
        return _run_excusing_all(plan, context)

    key = compute_key(
        str(context.project.root), commits, (plan.baseline or plan).steps, plan.pins, plan.isolation
    )
    record_path = context.cache / CacheDirectory.CONTROLS / f"{key}.json"
    fails_by_title = {} if context.refresh else read_record(record_path)
    while True:
        excusable = [title for title, fails in fails_by_title.items() if fails]
        result = run_with_retries(plan, context, frozenset(excusable))
        title = result.suspect_step
        if title is None:
            return result
        if _tests_ci_code(plan, context):
            return _run_excusing_all(plan, context)
        if title in fails_by_title or (control := _run_control(plan, context, title)) is None:
            return result
        fails_by_title[title] = title in control.excused_steps
        write_record(record_path, fails_by_title)
        if not fails_by_title[title]:
            return result


def _list_ci_commits(plan: ReplayPlan) -> list[str]:
    """Return CI's commit and, if that is a pull request's merge, the head of the pull request."""
    job = plan.cell.ci
    return [job.commit, *job.parents[:1]] if job and job.commit else []


def _tests_ci_code(plan: ReplayPlan, context: Context) -> bool:
    """Return whether `plan` tests a commit without the user's changes, and so needs no control run."""
    if plan.commit:
        return True
    project = context.project
    return project.commit in _list_ci_commits(plan) and not has_edits(project, untracked=True)


def _run_excusing_all(plan: ReplayPlan, context: Context) -> Result:
    return run_with_retries(plan, context, frozenset(step.title for step in plan.steps))


def _run_control(plan: ReplayPlan, context: Context, title: str) -> Result | None:
    """Run the steps up to `title` on CI's code. Return None if that step or those commits cannot run."""
    steps = (plan.baseline or plan).steps
    indexes = [index for index, step in enumerate(steps) if step.title == title]
    if not indexes:
        return None
    for commit in _list_ci_commits(plan):
        control = build_control_plan(plan, commit)
        control = replace(
            control, steps=control.steps[: indexes[-1] + 1], selection=Selection(), conditions=Conditions()
        )
        result = _run_excusing_all(control, context)
        if result.outcome != Outcome.ERROR:
            return result
    return None
