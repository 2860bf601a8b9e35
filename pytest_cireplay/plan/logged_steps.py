"""Takes the steps of a job from its log, when its workflow is not available."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_cireplay.conventions.pytorch.linux_job import extract_script_steps
from pytest_cireplay.model.ci import Job, Step
from pytest_cireplay.model.plan import PlannedStep
from pytest_cireplay.plan import actions
from pytest_cireplay.plan.program import Program, convert_logged_step, convert_step
from pytest_cireplay.shell import find_test_commands

# For each composite action that cireplay provides, a pattern for the inner steps that do not refer to the
# action's own files.
_INNER_STEPS = {
    "abatilo/actions-poetry": r"pipx (?:install|inject) .*poetry",
    "wntrblm/nox": r"pipx install|actions/(?:setup-python|github-script)@",
    "wandalen/wretry.action": r"wretry\.action",
}


def build_logged_program(job: Job) -> Program:
    """Return the job's steps as its log shows them, or the script that it gives to PyTorch's workflow."""
    if called := extract_script_steps(job):
        convert = convert_logged_step if job.evidence == "log" else convert_step
        steps = [convert(step) for step in called]
    else:
        steps = list(_select_steps(list(_drop_inner_steps(job.steps))))
    return Program(
        job=job, steps=tuple(replace(step, has_expressions=_has_expression(step)) for step in steps)
    )


def _has_expression(step: Step) -> bool:
    return "${{" in (step.script or "")


def _select_steps(steps: Sequence[Step]) -> Iterator[PlannedStep]:
    """Yield the steps up to the failed one, and later steps that failed or ran tests.

    Any other later step may be only clean-up.
    """
    failed = None
    for step in steps:
        if failed is None:
            yield convert_logged_step(step)
            failed = step if step.failed else None
        elif step.script != failed.script and (
            step.failed or find_test_commands(step.script or "", step.shell)
        ):
            yield replace(convert_logged_step(step), passed_in_ci=False)  # A paste may show a step twice.


def _drop_inner_steps(steps: Sequence[Step]) -> Iterator[Step]:
    """Yield `steps`, without the inner steps of each action that cireplay replaces with a Provision."""
    provided_action = None
    for step in steps:
        if provided_action and not step.failed and _is_inner_step(step, provided_action):
            continue
        provided_action = actions.get_action_name(step) if actions.get_provision(step) else None
        yield step


def _is_inner_step(step: Step, action: str) -> bool:
    if action.startswith("actions/"):  # GitHub's official actions are not composite.
        return False
    pattern = rf"_actions/{re.escape(action)}/|\bGITHUB_ACTION_PATH\b"
    if action in _INNER_STEPS:
        pattern += f"|{_INNER_STEPS[action]}"
    return re.search(pattern, (step.script or step.uses or "").replace("\\", "/"), re.IGNORECASE) is not None
