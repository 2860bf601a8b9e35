"""Chooses which of a job's own steps run, and in which directory."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from pytest_cireplay.conventions.step_matching import is_folded
from pytest_cireplay.errors import CellError
from pytest_cireplay.model.ci import Job, Step
from pytest_cireplay.model.plan import BASH, Difference, DifferenceReason, Layout, PlannedStep
from pytest_cireplay.plan import actions, bare, replayable, tests
from pytest_cireplay.plan.artifacts import adapt_needed_job_steps, replace_artifact_action
from pytest_cireplay.plan.background import expand_background_steps
from pytest_cireplay.plan.composites import add_action_paths, create_action_download_steps
from pytest_cireplay.plan.directories import infer_working_directories
from pytest_cireplay.plan.draft import Draft
from pytest_cireplay.plan.program import Program, depends_on_variable
from pytest_cireplay.plan.runner import is_own_checkout
from pytest_cireplay.plan.services import add_service_steps
from pytest_cireplay.plan.unmet import list_unmet_requests
from pytest_cireplay.shell import (
    WINDOWS_SHELLS,
    get_shell_name,
    list_programs,
    remove_uploads,
    runs_only_tests,
)
from pytest_cireplay.shell.bash import list_expanded_variables
from pytest_cireplay.shell.publishing import is_upload
from pytest_cireplay.shell.windows import translate_to_bash
from pytest_cireplay.text import to_one_line

_CHECKERS = re.compile(
    r"(?:^|[;&|(]|-m)\s*(ruff|flake8|mypy|pyright|pylint|black|isort|coverage)\s", re.MULTILINE
)
_INSTALLS = re.compile(r"\b(?:install|sync)\b")
_MAY_INSTALL = re.compile(
    r"\b(?:install|sync|tox|nox|uvx|make|just|(?:uv|hatch|pixi|pipx|pdm) (?:run|test)|(?:conda|mamba) )"
    r"|\.sh\b"
)
_PATH_OF_PACKAGES = re.compile("env|site-packages|/Python/")
_UPLOAD_MESSAGES = {"git": "failed to push", "twine": "httperror"}  # Other programs are matched by name.
_MASK = re.compile(r"(?<!\*)\*\*\*(?!\*)")  # GitHub's mask for a secret
_MASKED_WORD = re.compile(rf"[\"']?(?:[\w:/@.=-]*|Authorization: \w* ?){_MASK.pattern}[\w:/@.-]*[\"']?")
_ASSIGNED_MASK = re.compile(rf"^\s*(?:export )?\w+=[\"']?{_MASK.pattern}", re.MULTILINE)


def plan_job_steps(draft: Draft, program: Program) -> None:
    """Add the steps of `program` to `draft`, with generated steps for what the source does not show."""
    job = program.job
    steps = _plan_steps(draft, program)
    if job.evidence == "log":
        steps = infer_working_directories(steps, draft, job)
        _add_folded_step_differences(steps, draft)

    draft.variables |= job.env
    draft.lacks_packages |= _runner_had_pytest(draft.cell.ci or job)
    draft.differences += list_unmet_requests(job, steps, draft.tree)

    if job.evidence == "log" and job.conclusion != "success" and not any(step.runs_tests for step in steps):
        steps += _create_default_test_steps(draft, job)
    steps = adapt_needed_job_steps(steps, job) if draft.is_needed else _mark_check_step(steps)
    first_test = next((index for index, step in enumerate(steps) if step.runs_tests), len(steps))
    steps[first_test:first_test] = _create_missing_install_steps(draft, job, steps)
    draft.steps += create_action_download_steps(draft, job)
    draft.steps += add_service_steps(expand_background_steps(steps), draft, draft.cell.ci or job)


def _plan_steps(draft: Draft, program: Program) -> list[PlannedStep]:
    """Return the steps that can run here, and record the omitted ones in `draft`."""
    steps = []
    exported_env: dict[str, str] = {}  # the variables that omitted steps exported in CI
    is_after_failure = False
    for original in add_action_paths(program.steps, draft, program.job):
        step = replace(original, env={**exported_env, **original.env})
        if planned := _plan_step(step, draft, program.job, is_after_failure=is_after_failure):
            steps.append(planned)
        else:
            exported_env |= {name: text for name, text in step.exported_env.items() if "${{" not in text}
            draft.omitted_ids += filter(None, [step.id])
            steps += _require_local_action(step, draft)
        is_after_failure |= step.failed
    return steps


def _require_local_action(step: PlannedStep, draft: Draft) -> list[PlannedStep]:
    """Return a step that fails, as the runner does, if the local action of `step` does not exist.

    The check happens at run time, because an earlier step may create the action.
    """
    uses = step.uses or ""
    files = [f"{uses}/{name}" for name in ("action.yml", "action.yaml", "Dockerfile")]
    if not uses.startswith("./") or step.from_log or any(map(draft.tree.contains, files)):
        return []
    message = shlex.quote(f"Error: there is no action.yml in {uses}")
    script = " || ".join(
        [*(f"test -f {shlex.quote(file)}" for file in files), f"{{ echo {message}; exit 1; }}"]
    )
    return [replace(step, uses=None, inputs={}, id=None, script=script, shell=BASH, working_directory=".")]


def _add_folded_step_differences(steps: Sequence[PlannedStep], draft: Draft) -> None:
    """Add a Difference for a failed step whose script a copied page may have cut to its first line."""
    for step in steps:
        if step.failed and is_folded(step):
            why = "the source shows only its first line. Give the whole log, or the workflow"
            draft.add_step_difference(step.title, why, local="its first line")
            draft.omitted_steps.append(f"the rest of {step.title.removeprefix('Run ')}")


def _runner_had_pytest(job: Job) -> bool:
    """Return whether pytest was preinstalled on a self-hosted runner.

    An installer would also have listed iniconfig, which pytest requires. If the log has pytest without
    iniconfig, the version came only from pytest's header.
    """
    return not job.runner_image and "pytest" in job.packages and "iniconfig" not in job.packages


def _create_default_test_steps(draft: Draft, job: Job) -> list[PlannedStep]:
    """Return steps that install and run pytest, for a red log that does not show its test command."""
    draft.add_step_difference("tests", "the source does not show CI's test command", local="pytest")
    install = draft.create_step("Install pytest", f"{bare.UV_PIP_INSTALL} pytest")
    return [
        install,
        *(
            replace(step, counts_for_verdict=bool(job.failed_tests))
            for step in tests.create_default_steps(draft)
        ),
    ]


def _mark_check_step(steps: Sequence[PlannedStep]) -> list[PlannedStep]:
    """Return the steps. If none runs tests, the last script is marked as the job's check."""
    marked = list(steps)
    scripts = [index for index, step in enumerate(steps) if step.script and step.script != ":"]
    scripts = [index for index in scripts if steps[index].condition is None] or scripts
    if scripts and not any(step.runs_tests for step in steps):
        marked[scripts[-1]] = replace(steps[scripts[-1]], runs_tests=True)
    return marked


def _create_missing_install_steps(draft: Draft, job: Job, steps: Sequence[PlannedStep]) -> list[PlannedStep]:
    """Return generated install steps if a log excerpt shows none, and otherwise the configured ones."""
    has_all_steps = job.evidence != "log" or any(is_own_checkout(step, job) for step in job.steps)
    if has_all_steps or any(
        _MAY_INSTALL.search(replayable.get_step_script(step)) for step in steps if not step.is_generated
    ):
        return bare.create_configured_steps(draft)
    why = "the source does not show CI's installs"
    draft.add_step_difference("install", why, local="the project and its test requirements")
    draft.omitted_steps.append("CI's installs")
    checkers = _CHECKERS.findall("\n".join(step.script or "" for step in steps))
    return bare.create_install_steps(draft, extra_requirements=sorted(set(checkers)))


def _plan_step(
    original: PlannedStep, draft: Draft, job: Job, *, is_after_failure: bool
) -> PlannedStep | None:
    """Return the step as it will run, or None if it is omitted.

    Raises CellError if the step runs the job's tests or main check, and cannot run here.
    """
    step = replace_artifact_action(actions.unwrap_retry_action(original), draft, job)
    if step.restored_cache:
        why = "CI restored a cache, and here every cache misses"
        name = f"cache of {to_one_line(step.inputs.get('path') or step.uses or '', 100)}"
        draft.differences.append(
            Difference(
                aspect="step",
                name=name,
                ci=step.restored_cache,
                local="not restored",
                why=why,
                reason=DifferenceReason.CACHE_NOT_RESTORED,
            )
        )
    if replayable.has_nothing_to_do(step, job):
        return None
    if _is_skipped(step, draft.tree.settings.skip_step):
        draft.add_not_run_difference(step.title, "--ci-skip-step leaves it out", ci=step.title)
        (draft.omitted_later_steps if is_after_failure else draft.omitted_steps).append(step.title)
        return None

    step = replace(step, runs_tests=step.failed or replayable.runs_tests(step))
    obstacle = _find_obstacle(step, job)
    if obstacle is None and step.script and get_shell_name(step.shell) in WINDOWS_SHELLS:
        if translated := translate_to_bash(step.script):
            step = replace(step, script=translated, shell=BASH)
        else:
            obstacle = f"it needs {get_shell_name(step.shell)}"
    if obstacle:
        _omit_step(step, obstacle, draft, job, is_after_failure=is_after_failure)
        return None

    if step.script and replayable.is_publishing(step) and not _failed_to_upload(step, draft.cell.ci):
        step = replace(step, script=remove_uploads(step.script, step.shell))
        draft.add_not_run_difference(f"the upload in {step.title}", "it uploads or deploys")
    step = _localize_paths(step, draft.layout, job)
    return replace(step, may_install=not runs_only_tests(step.script or "", step.shell))


def _failed_to_upload(step: PlannedStep, log: Job | None) -> bool:
    """Return whether the step failed in CI because of an upload, which must then be replayed."""
    if not step.failed:
        return False
    ending = "\n".join([log.cause or "", *log.failure.last_lines[-3:]]) if log and log.failure else ""
    programs = [argv[0] for argv in list_programs(step.script or "", step.shell) if is_upload(argv)]
    names = [_UPLOAD_MESSAGES.get(program, program) for program in programs]
    return replayable.is_upload_only(step) or any(name in ending.lower() for name in names)


def _is_skipped(step: PlannedStep, globs: Sequence[str]) -> bool:
    """Return whether a glob of `--ci-skip-step` matches a title or the first line of `step`."""
    first_line = (step.script or step.uses or "").strip().partition("\n")[0]
    names = [name.lower() for name in (step.title, step.workflow_title, first_line) if name]
    for glob in map(str.lower, globs):
        if any(name == glob or fnmatchcase(name, glob) for name in names):
            return True
    return False


def _find_obstacle(step: PlannedStep, job: Job) -> str | None:
    if depends_on_variable(step):
        return "its `if` reads a variable of the repository, which the log does not show"
    if step.uses:
        if actions.get_provision(step):
            return None
        return replayable.describe_unfetched_action(step, job) or actions.describe_omission(step)
    if step.runs_tests:
        return None  # A replay is useless without its test step, so the step always runs.
    if replayable.is_upload_only(step):
        return "it uploads or deploys"
    if _uses_secret(step, job) and not (
        _INSTALLS.search(step.script or "") or replayable.is_publishing(step)
    ):
        return "it needs a CI secret"
    return None


def _uses_secret(step: PlannedStep, job: Job) -> bool:
    """Return whether the script contains a secret, or expands a variable whose value is a secret."""
    script = step.script or ""
    masked = {name for name, value in {**job.env, **step.env}.items() if _MASK.search(value)}
    if any(name in script for name in masked) and not masked.isdisjoint(list_expanded_variables(script)):
        return True
    if not step.from_log:
        return step.has_secret
    # In a log, `***` may also be literal text of the script, as in a banner.
    commands = [argv for argv in list_programs(script, step.shell) if argv[0] not in ("echo", "printf")]
    is_assigned = _ASSIGNED_MASK.search(script) is not None
    return is_assigned or any(_MASKED_WORD.fullmatch(word) for argv in commands for word in argv)


def _omit_step(step: PlannedStep, why: str, draft: Draft, job: Job, *, is_after_failure: bool) -> None:
    """Record in `draft` that `step` cannot run here. Raises CellError if it is the job's main check."""
    # Here every cache misses, so a step that a cache hit skipped in CI would run.
    is_skipped_anyway = step.ran_in_ci is False and "cache-hit" not in (step.condition or "")
    if is_skipped_anyway:
        return
    if step.runs_tests and not (is_after_failure or depends_on_variable(step)):
        raise CellError(f"CI's step `{to_one_line(step.title, 100)}` cannot run here: {why}.")
    draft.add_not_run_difference(step.title, why, ci=step.uses or step.title)
    # After CI's failure, a continue-on-error step matters only if another step can read its outcome.
    is_optional = is_after_failure and step.continue_on_error == "true" and step.id is None
    if replayable.may_affect_result(step) and not is_optional:
        (draft.omitted_later_steps if is_after_failure else draft.omitted_steps).append(step.title)
    draft.lacks_packages |= not is_after_failure and _may_have_provided_packages(step, job)


def _may_have_provided_packages(omitted: Step, job: Job) -> bool:
    """Return whether the `omitted` action may have given CI packages that no script installs."""
    scripts = [step.script or "" for step in job.steps]
    if not any(_MAY_INSTALL.search(script) for script in scripts):
        return omitted.uses is not None
    if any(_INSTALLS.search(script) for script in scripts):
        return False
    return actions.is_cache(omitted) and bool(_PATH_OF_PACKAGES.search(omitted.inputs.get("path", "")))


def _localize_paths(step: PlannedStep, layout: Layout, job: Job) -> PlannedStep:
    """Return `step` with an absolute working directory, and CI's workspace path replaced by the cell's."""
    is_subdirectory = layout.workspace.startswith(f"{layout.checkout}/")
    project = layout.workspace if is_subdirectory else layout.checkout

    def localize(text: str) -> str:
        if not job.workspace or job.workspace == project:
            return text
        parts = [re.escape(part) for part in re.split(r"[\\/]", job.workspace)]
        with_either_slash = r"[\\/]".join(parts)
        return re.sub(rf"{with_either_slash}(?![\w.-])", lambda _: project, text)

    directory = localize(step.working_directory or "").replace("\\", "/")
    if not (step.has_expressions and job.evidence == "workflow") and directory:
        directory = posixpath.normpath(posixpath.join(project, directory))
    return replace(
        step,
        script=step.script and localize(step.script),
        env={name: localize(value) for name, value in step.env.items()},
        working_directory=directory or None,
    )
