"""Classifies a job's steps by what they execute, and decides whether the job has anything to replay."""

import re
from collections.abc import Sequence

from pytest_cireplay.conventions.references import split_uses
from pytest_cireplay.expressions.scope import Scope
from pytest_cireplay.expressions.syntax import parse
from pytest_cireplay.expressions.values import Unknown, build_partial_object, is_truthy
from pytest_cireplay.model.ci import Job, Step
from pytest_cireplay.model.plan import PlannedStep
from pytest_cireplay.plan import actions
from pytest_cireplay.plan.artifacts import DOWNLOAD
from pytest_cireplay.plan.composites import is_composite
from pytest_cireplay.plan.program import Program
from pytest_cireplay.plan.runner import is_own_checkout
from pytest_cireplay.shell import find_test_commands, list_commands, list_programs
from pytest_cireplay.shell.publishing import is_install, is_preparation, is_upload
from pytest_cireplay.text import to_one_line

_CONTEXTS = ("github", "env", "vars", "steps", "runner", "secrets", "strategy", "matrix", "needs", "inputs")
_GATE_PROGRAMS = {"echo", "printf", "test", "true", "false", "exit", "jq"}
_READS_RESULTS = re.compile(r"\bneeds\b(?!\.[\w-]+\.outputs)")


def find_skip_message(program: Program, *, has_selection: bool) -> str | None:
    """Return why the job has nothing to replay, or None if it has something.

    This applies to a job that is not known to have failed.
    """
    job = program.job
    steps = [actions.unwrap_retry_action(step) for step in program.steps]
    if any(runs_tests(step) for step in steps):
        return None
    if _is_gate(job, program.steps):
        return "it only checks the results of other jobs."

    downloads = any(actions.get_action_name(step) == DOWNLOAD for step in steps)
    has_code = downloads or job.uses or any(is_own_checkout(step, job) for step in steps)
    relevant_steps = [step for step in steps if not has_nothing_to_do(step, job) and may_affect_result(step)]
    commands = [argv for step in relevant_steps for argv in list_programs(step.script or "", step.shell)]
    if any(map(is_publishing, steps)) and all(map(_is_part_of_upload, commands)):
        return "it only publishes or deploys."
    if has_selection and has_code:
        return None  # A script may start the selected tests.
    if downloads and any(argv[:2] in (("coverage", "combine"), ("coverage", "report")) for argv in commands):
        return "it only checks the artifacts of other jobs."

    if not any(step.script for step in relevant_steps):
        return "its steps are all actions that cannot run here."
    check = relevant_steps[-1]
    if check.uses and actions.get_provision(check) is None:
        why = f"its check is the action {to_one_line(check.uses, 100)}, which cannot run here"
        hint = describe_unfetched_action(check, job)
        return f"{why}: {hint}." if hint else f"{why}."
    if job.evidence == "workflow" and not has_code:
        return "it checks out nothing, and runs no tests that we know."
    return None


def describe_unfetched_action(step: Step, job: Job) -> str | None:
    """Return the problem and its remedy if the action of `step` could not be fetched, and else None."""
    parts = split_uses(step.uses or "")
    if parts is None or parts[0] not in job.unfetched_references:
        return None
    repository = parts[0].partition("@")[0]
    return f"this action could not be fetched. If it is composite, pass --ci-repository {repository}=PATH"


def has_nothing_to_do(step: Step, job: Job) -> bool:
    """Return whether `step` is empty, checks out the project, or is the header of a composite action."""
    if step.uses is None:
        return not ((step.script or "").strip() or step.waits_for)
    # In a log, the steps inside a composite action follow its header.
    is_header = job.evidence == "log" and is_composite(step, job) and not step.failed
    return is_header or is_own_checkout(step, job)


def may_affect_result(step: Step) -> bool:
    """Return whether a job that passes without the step could fail with it."""
    if not _may_run_after_success(step.open_condition or step.condition):
        return False
    if step.uses:
        return not actions.is_harmless(step)
    return not is_upload_only(step)


def is_publishing(step: Step) -> bool:
    """Return whether the step's action, or one of its commands, uploads or deploys something."""
    commands = list_commands(step.script or "", step.shell)
    return actions.is_publisher(step) or any(is_upload(command.argv) for command in commands)


def is_upload_only(step: Step) -> bool:
    """Return whether the step's script uploads or deploys something, and checks nothing."""
    commands = [command.argv for command in list_commands(step.script or "", step.shell)]
    return any(map(is_upload, commands)) and all(is_upload(argv) or is_preparation(argv) for argv in commands)


def runs_tests(step: Step) -> bool:
    """Return whether `step` starts a test runner, or a script that is named like one."""
    return bool(find_test_commands(get_step_script(step), step.shell, scripts=True))


def get_step_script(step: Step) -> str:
    """Return the script of `step`, or the script that replaces its action."""
    if provision := actions.get_provision(step):
        return provision.script
    return step.script or ""


def _may_run_after_success(condition: str | None) -> bool:
    """Return whether `condition` can hold in a job in which no step has failed."""
    if condition is None:
        return True
    contexts: dict[str, object] = {name: build_partial_object(name, {}) for name in _CONTEXTS}
    contexts |= {
        "job": build_partial_object("job", {"status": "success"}),
        "hashfiles": lambda _: Unknown("hashFiles"),
    }
    value = Scope(contexts).evaluate(parse(condition))
    return isinstance(value, Unknown) or is_truthy(value)


def _is_part_of_upload(argv: tuple[str, ...]) -> bool:
    return is_upload(argv) or is_preparation(argv) or is_install(argv)


def _is_gate(job: Job, steps: Sequence[PlannedStep]) -> bool:
    """Return whether the job only reads the results of other jobs, and checks no code."""
    expressions = [*job.assumptions, *(step.open_condition or "" for step in steps)]
    if not job.needs or not any(map(_READS_RESULTS.search, expressions)):
        return False
    programs = {argv[0] for step in steps for argv in list_programs(step.script or "", step.shell)}
    return programs <= _GATE_PROGRAMS or not any(is_own_checkout(step, job) for step in steps)
