"""Generates the steps of a PyTorch wheel build, from that workflow's conventions and inputs."""

import re
import shlex
from dataclasses import replace

from pytest_cireplay.conventions.pytorch import builds
from pytest_cireplay.model.ci import Job
from pytest_cireplay.model.plan import PlannedStep
from pytest_cireplay.plan import bare, tests
from pytest_cireplay.plan.draft import Draft

# CI sources this script again in every later step. Sourcing it once is enough, if its exported variables are
# passed to the later steps.
_SOURCE_AND_EXPORT = """\
env | sort > "$RUNNER_TEMP/before"
source {script}
env | sort | comm -13 "$RUNNER_TEMP/before" - | grep -E '^[A-Za-z][A-Za-z0-9_]*=' >> "$GITHUB_ENV" || true"""
_BUILD = """\
python -m pip install --quiet build wheel
PYTORCH_VERSION=$(python -m pip show torch | sed -n 's/^Version: *\\([^+]*\\).*/\\1/p')
export PYTORCH_VERSION
{command}
python -m pip install dist/*.whl
{unshadow}"""


def plan_wheel_job(draft: Draft, job: Job) -> None:
    """Add the steps that install torch, build the project against it, and run the smoke test."""
    titles = builds.get_failed_step_titles(job)
    draft.variables |= builds.build_job_variables(draft.cell, job.inputs)
    extra_arguments = shlex.split(job.inputs.get("pip-install-torch-extra-args", ""))
    install_torch = shlex.join([*builds.build_torch_install_command(draft.cell), *extra_arguments])
    draft.steps.append(draft.create_step(titles.get("torch", "Install torch"), install_torch))
    _add_project_script(draft, job, "env-var-script")
    _add_project_script(draft, job, "pre-script")

    *preparing, build = bare.create_install_steps(draft, isolated=False, for_tests=False)
    if command := builds.get_build_command(job.inputs):
        script = _BUILD.format(command=command, unshadow=bare.format_unshadow_command(draft, "."))
        build = replace(build, script=script, is_generated=False)
    runs_tests = job.inputs.get("run-smoke-test", "").lower() != "false" or tests.list_selected_paths(
        draft.tree
    )
    # Without tests, the build itself is the job's check.
    draft.steps += [
        *preparing,
        replace(build, title=titles.get("build", build.title), runs_tests=not runs_tests),
    ]
    _add_project_script(draft, job, "post-script")
    if not runs_tests:
        return

    for step in _create_smoke_test_steps(draft, job):
        if step.counts_for_verdict:
            step = replace(step, title=titles.get("smoke", step.title))
        draft.steps.append(step)
    if not job.inputs:
        why = "the source shows no install steps, so it follows PyTorch's wheel builds. Add the job's log"
        draft.add_step_difference("install", why, local="torch from the cell's index, then the project")


def _add_project_script(draft: Draft, job: Job, name: str) -> None:
    """Add a step for the project script in the input `name`, or record why it cannot run."""
    path = job.inputs.get(name, "").strip()
    if not path:
        return
    if not draft.tree.contains(path):
        draft.add_not_run_difference(name, "it is not in the working tree", ci=path)
    elif draft.cell.os == "windows":
        draft.add_not_run_difference(name, "it is written for Windows", ci=path)
    else:
        quoted = shlex.quote(f"./{path}")
        text = _SOURCE_AND_EXPORT.format(script=quoted) if name == "env-var-script" else f"bash {quoted}"
        draft.steps.append(replace(draft.create_step(name, text), is_generated=False))


def _create_smoke_test_steps(draft: Draft, job: Job) -> list[PlannedStep]:
    """Return the steps that run the job's smoke test, or else import the package, or else run the tests."""
    tree = draft.tree
    script = job.inputs.get("smoke-test-script", "").strip()
    selected = tests.list_selected_paths(tree)
    if script and not tree.contains(script):
        draft.add_not_run_difference("smoke-test-script", "it is not in the working tree", ci=script)
    elif script and (not selected or script in selected):
        return _create_script_and_pytest_steps(draft, script, selected or [script])

    package = job.inputs.get("package-name", "")
    if not (selected or tree.settings.tests) and re.fullmatch(r"[A-Za-z_][\w.]*", package, re.ASCII):
        code = f"import {package}; print(getattr({package}, '__version__', ''))"
        command = shlex.join(["python", "-c", code])
        return [draft.create_step(command, command, tests=True)]
    return [replace(step, counts_for_verdict=not job.inputs) for step in tests.create_default_steps(draft)]


def _create_script_and_pytest_steps(draft: Draft, script: str, paths: list[str]) -> list[PlannedStep]:
    """Return steps that run the smoke test as a script, as CI does, and then pytest on `paths`.

    The script's test functions did not run in CI, so the pytest step does not count for the verdict.
    """
    steps = [tests.create_script_step(draft, script)]
    if not tests.has_test_functions(draft.tree.directory / script):
        paths = [path for path in paths if path != script]
    if paths:
        steps.append(
            replace(tests.create_pytest_step(draft, paths), counts_for_verdict=False, condition="always()")
        )
    return steps
