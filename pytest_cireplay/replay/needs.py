"""Runs the jobs whose artifacts or outputs a cell uses, once for all the cells of a replay."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date
from functools import partial

from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.project import Project
from pytest_cireplay.model.result import Outcome, Result
from pytest_cireplay.plan.artifacts import OUTPUTS_TITLE
from pytest_cireplay.plan.runner import is_own_checkout
from pytest_cireplay.replay.undated import get_commit_time
from pytest_cireplay.run.cell_directory import DOWNLOADS
from pytest_cireplay.run.context import Context
from pytest_cireplay.store.files import read_record, write_record
from pytest_cireplay.store.layout import CacheDirectory, compute_key


def run_after_needs(plan: ReplayPlan, context: Context, run: Callable[[ReplayPlan], Result]) -> Result:
    """Run the jobs that the cell needs, and then the cell. The outcome is `error` if a needed job fails."""
    if not plan.needs or plan.skip or plan.error:
        return run(plan)
    artifact_directory = _get_artifact_directory(plan, context)
    for needed_plan in plan.needs:
        conditions = replace(needed_plan.conditions, reinstalls=plan.conditions.reinstalls)
        uploader = _set_artifact_directory(
            replace(needed_plan, commit=plan.commit, conditions=conditions), artifact_directory
        )
        result = context.compute_once(
            ("need", needed_plan.cell.id, artifact_directory), partial(run, uploader)
        )
        if result.outcome != Outcome.PASSED:
            why = _describe_failure(result, needed_plan, context.project)
            return Result(
                cell=plan.cell,
                backend=plan.backend,
                outcome=Outcome.ERROR,
                reason=f"the job {needed_plan.cell.id}, whose artifact it needs, did not pass: {why}",
                output=result.output,
                differences=plan.differences,
            )
    return run(_set_artifact_directory(plan, artifact_directory))


def get_job_outputs(
    plan: ReplayPlan, context: Context, run: Callable[[ReplayPlan], Result] | None
) -> dict[str, str] | None:
    """Return the cached outputs of a needed job, or else those that `run` produces.

    Without `run`, the result is None if none are cached. Raises SourceError if the job does not pass.
    """
    job = plan.cell.ci
    assert job is not None
    reads_tree = any(is_own_checkout(step, job) for step in job.steps)
    tree = context.get_snapshot(context.project).key if reads_tree else None
    key = compute_key(
        str(context.project.root), tree, plan.steps, plan.env, plan.repository_overrides, date.today()
    )
    record = context.cache / CacheDirectory.OUTPUTS / f"{key}.json"
    cached = read_record(record)
    if run is None or (cached and not context.refresh):
        return cached or None
    result = run(_set_artifact_directory(plan, _get_artifact_directory(plan, context)))
    if result.outcome != Outcome.PASSED or result.evaluated_steps[-1].title != OUTPUTS_TITLE:
        why = _describe_failure(result, plan, context.project)
        raise SourceError(f"the job {job.label}, whose outputs are needed, did not pass: {why}")
    outputs = dict(result.evaluated_steps[-1].env)
    if plan.omissions.omitted_steps:  # An output may be empty only because its action was omitted.
        outputs = {name: value for name, value in outputs.items() if value}
    write_record(record, outputs)
    return outputs


def _describe_failure(result: Result, plan: ReplayPlan, project: Project) -> str:
    """Return why a needed job did not pass, with a hint about `--ci-as-of` if it used today's packages."""
    reason = str(result.reason)
    if plan.as_of or plan.error or not result.failed:
        return reason
    hint = "If a new release broke it, --ci-as-of DATE gives the packages of an earlier day"
    if project.commit:
        hint += f": your commit is of {get_commit_time(project, project.commit):%Y-%m-%d}"
    return f"{reason.rstrip('.')}. {hint}."


def _get_artifact_directory(plan: ReplayPlan, context: Context) -> str:
    """Return the directory of the workflow's artifacts.

    Its name depends on the tree, and is part of each step that uses it. An edit therefore invalidates the
    checkpoints that contain old artifacts.
    """
    tree = plan.commit or context.get_snapshot(context.project).key
    workflow = plan.cell.ci.source if plan.cell.ci else None
    return f"{DOWNLOADS}/artifacts/{compute_key(tree, workflow, plan.as_of, plan.repository_overrides)}"


def _set_artifact_directory(plan: ReplayPlan, artifact_directory: str) -> ReplayPlan:
    """Return `plan` with CIREPLAY_ARTIFACTS set in each step that uploads or downloads an artifact."""
    steps = []
    for step in plan.steps:
        if step.transfers_artifacts:
            step = replace(step, env={**step.env, "CIREPLAY_ARTIFACTS": artifact_directory})
        steps.append(step)
    return replace(plan, steps=tuple(steps))
