"""Merges a job's workflow definition with its log."""

import re
from dataclasses import replace

from pytest_cireplay.conventions.pythons import merge_python_versions
from pytest_cireplay.conventions.step_matching import match_steps
from pytest_cireplay.model.ci import Cell, Job
from pytest_cireplay.sources.job_matching import fill_missing_fields

# The fields of a Job that depend on which step failed it.
_OUTCOME_FIELDS = (
    *("conclusion", "steps", "failed_step", "failed_tests", "ignores_test_failures", "if_tolerated"),
    *("cause", "traceback", "failure", "packages", "test_command", "test_directory"),
)


def combine(workflow_cell: Cell, logged: Job) -> Cell:
    """Return `workflow_cell` merged with the job `logged`, whose values take precedence."""
    planned = workflow_cell.ci or logged
    logged = apply_allowed_failures(planned, logged)
    job = fill_missing_fields(logged, planned)
    if sorted(planned.services) == sorted(job.services):  # A log masks the services' passwords.
        job = replace(job, service_settings=planned.service_settings)
    if logged.evidence == "log":
        job = replace(job, steps=logged.steps, deferred_steps=(), env=logged.env, definition=workflow_cell)
    else:  # The source has only the job's outcome, so the steps come from the workflow.
        job = replace(job, evidence=planned.evidence, steps=planned.steps, workspace=planned.workspace)
    return replace(
        workflow_cell,
        python=merge_python_versions(workflow_cell.python, job.python) or job.python,
        os=job.os or workflow_cell.os,
        arch=job.arch or workflow_cell.arch,
        image=job.image or workflow_cell.image,
        needs_gpu=job.gpu or workflow_cell.needs_gpu,
        outcome=job.conclusion,
        ci=replace(job, cell=workflow_cell.id),
    )


def apply_allowed_failures(planned: Job, logged: Job) -> Job:
    """Return `logged` with its outcome recomputed, ignoring failed steps that have continue-on-error."""
    while (tolerated := logged.if_tolerated) and _is_failure_allowed(planned, logged, tolerated):
        logged = replace(logged, **{name: getattr(tolerated, name) for name in _OUTCOME_FIELDS})
    return logged


def _is_failure_allowed(planned: Job, logged: Job, if_tolerated: Job) -> bool:
    """Return whether the failed step of `logged` has continue-on-error in `planned`.

    `if_tolerated` is the job as it ends if that failure is ignored. The result is False if the next step to
    fail reads the first step's `outcome`, because it then only reports the same failure.
    """
    steps = planned.deferred_steps
    pairs = match_steps(steps, logged.steps)
    index = pairs.get(_find_failed_index(logged))
    if index is None or not steps[index].continue_on_error or steps[index].continue_on_error == "false":
        return False
    if if_tolerated.conclusion == "success":
        return logged.url is None  # If the job has a URL, its conclusion came from GitHub and is final.
    if if_tolerated.conclusion is None:
        return False
    later_index, step_id = pairs.get(_find_failed_index(if_tolerated)), steps[index].id
    if later_index is None or step_id is None:
        return True
    later = steps[later_index]
    texts = "\n".join([later.condition or "", later.script or "", *later.env.values()])
    return not re.search(rf"\bsteps\W+{re.escape(step_id)}\W+outcome\b", texts)


def _find_failed_index(job: Job) -> int:
    return next((index for index, step in enumerate(job.steps) if step.failed), -1)
