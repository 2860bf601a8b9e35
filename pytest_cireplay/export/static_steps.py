"""Removes `${{ }}` expressions from a cell's steps, since an export cannot evaluate them."""

import re
from dataclasses import replace

from pytest_cireplay.errors import CellError
from pytest_cireplay.export.cell import Export, create_install_pins_step
from pytest_cireplay.model.plan import PlannedStep, ReplayPlan
from pytest_cireplay.text import to_one_line

_EXPRESSION = re.compile(r"\$\{\{.*?\}\}", re.DOTALL)
_VARIABLE = re.compile(r"\$\{\{ *env\.(\w+) *\}\}")
# An export stops at its first failure, so these conditions are true at every step that it reaches.
_ALWAYS_TRUE = re.compile(r"(?:(?:success|always|! ?cancelled)\(\)(?: && )?)*")


def remove_expressions(export: Export) -> Export:
    """Return `export` with only the steps that need no evaluation.

    A replay has evaluated each step that it reached. The export stops before the first remaining step that
    has an expression. For a cell that was not replayed, such a step raises CellError.
    """
    plan = export.plan
    steps, unfinished_message = [], None
    for index, planned in enumerate(plan.steps):
        step = _substitute_job_variables(planned, plan)
        if export.not_replayed_reason and step.ran_in_ci is not None:
            if not step.ran_in_ci and "cache-hit" not in (step.condition or ""):  # An export has no cache.
                continue
            step = _substitute_logged_values(step, plan)
        if step.condition == "failure()":
            continue
        if expression := _find_first_expression(step):
            unfinished_message = _explain_stop(export, step, index, expression)
            break
        may_fail = step.may_fail or (step.continue_on_error or "").lower() == "true"
        steps.append(replace(step, may_fail=may_fail))
    if plan.pins and plan.lacks_packages:
        steps = _insert_pins_step(steps)
    return replace(export, plan=replace(plan, steps=tuple(steps)), unfinished_message=unfinished_message)


def _substitute_logged_values(step: PlannedStep, plan: ReplayPlan) -> PlannedStep:
    """Return a logged `step` without its condition, and with the log's values."""

    def substitute(text: str) -> str:
        return _EXPRESSION.sub(lambda match: plan.logged_values.get(match[0][3:-2].strip(), match[0]), text)

    return replace(
        step,
        condition=step.condition if step.condition == "failure()" else None,
        script=step.script and substitute(step.script),
        env={name: substitute(text) for name, text in step.env.items()},
        inputs={name: substitute(text) for name, text in step.inputs.items()},
    )


def _explain_stop(export: Export, step: PlannedStep, index: int, expression: str) -> str:
    """Return the message for an export that stops at `step`, because it cannot evaluate `expression`.

    Raises CellError if the cell was not replayed and no earlier step failed in CI.
    """
    problem = f"only a run can evaluate `{to_one_line(expression, 100)}` in `{to_one_line(step.title, 100)}`"
    follows_failure = any(other.failed for other in export.plan.steps[:index])
    if export.not_replayed_reason and not follows_failure:
        raise CellError(
            f"{problem}, and the cell was not replayed: {export.not_replayed_reason.rstrip('.')}. "
            "Export it where it can run, or from the job's log, or leave it out with --skip-step."
        )
    return f"The steps so far pass now, but {problem}. Export the cell again."


def _insert_pins_step(steps: list[PlannedStep]) -> list[PlannedStep]:
    for index, step in enumerate(steps):
        if step.runs_tests:
            return [*steps[:index], create_install_pins_step(step.working_directory), *steps[index:]]
    return steps


def _substitute_job_variables(step: PlannedStep, plan: ReplayPlan) -> PlannedStep:
    """Return `step` with `${{ env.NAME }}` replaced in its inputs, unless a step may change NAME."""
    if not step.has_expressions:
        return step
    job = plan.cell.ci
    env = {**job.env, **step.env} if job else step.env
    texts = [other.script or "" for other in plan.steps]
    github_env_scripts = "\n".join(text for text in texts if "GITHUB_ENV" in text)

    def substitute(match: re.Match[str]) -> str:
        name = match[1]
        return env[name] if name in env and name not in github_env_scripts else match[0]

    return replace(step, inputs={name: _VARIABLE.sub(substitute, text) for name, text in step.inputs.items()})


def _find_first_expression(step: PlannedStep) -> str | None:
    """Return the step's first expression that only a run can evaluate, if it has one."""
    if not _ALWAYS_TRUE.fullmatch(step.condition or ""):
        return step.condition
    if not step.has_expressions:
        return None
    texts = [step.script, step.shell, step.working_directory, step.timeout_minutes, step.continue_on_error]
    texts += step.env.values()
    # An export has no use for an action's caches and tokens.
    texts += [text for name, text in step.inputs.items() if not re.search("cache|token", name)]
    match = _EXPRESSION.search("\n".join(filter(None, texts)))
    return match[0] if match else None
