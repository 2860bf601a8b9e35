"""Reads PyTorch's reusable linux_job, macos_job and windows_job, whose real step is their `script` input."""

import json
import re

from pytest_cireplay.model.ci import Job, Step

_WORKFLOW = re.compile(r"test-infra/\.github/workflows/(?:linux|macos|windows)_job(?:_v\d+)?\.ya?ml")
_SHELL = "bash -e -u -o pipefail {0}"
# The step that writes the script to a file and runs it.
_RUNS_SCRIPT = re.compile(r"exec_script|run_with_env_secrets|\$\{?SCRIPT\b")
_DIRECTORIES = ("RUNNER_ARTIFACT_DIR", "RUNNER_DOCS_DIR", "RUNNER_TEST_RESULTS_DIR")


def extract_script_steps(job: Job) -> tuple[Step, ...]:
    """Return the `script` input as the only step if `job` calls one of these workflows, or else ()."""
    script = job.inputs.get("script", "")
    if not _WORKFLOW.search(job.uses or "") or not script.strip():
        return ()
    wrapper = next((step for step in job.steps if _RUNS_SCRIPT.search(step.script or "")), None)
    failed = next((step for step in job.steps if step.failed), None)
    if failed and wrapper is None and failed.script != script:
        # The runner's own set-up failed, which has nothing to do with the project.
        return (Step(title=failed.title, uses=failed.uses or job.uses, failed=True),)
    return (_build_script_step(job, script, logged=wrapper or failed),)


def _build_script_step(job: Job, script: str, logged: Step | None) -> Step:
    """Return the step that runs `script`. `logged` is the step that ran it in CI, if a log shows that."""
    env = dict.fromkeys(_DIRECTORIES, "/tmp") | _build_matrix_variables(job.inputs.get("binary-matrix", ""))
    if logged and logged.env.get("PR_NUMBER"):
        env["PR_NUMBER"] = logged.env["PR_NUMBER"]
    if job.repository:
        mount_point = rf"(?<![\w./:-])/{re.escape(job.repository)}(?![\w.-])"  # /owner/name
        script = re.sub(mount_point, "${GITHUB_WORKSPACE}", script)
    return Step(
        title=logged.title if logged and logged.failed else f"Run {script.strip().splitlines()[0]}",
        script=script,
        shell=_SHELL,
        env=env,
        working_directory=".",
        failed=logged.failed if logged else job.conclusion == "failure",
        may_fail=job.inputs.get("continue-on-error") == "true",
    )


def _build_matrix_variables(text: str) -> dict[str, str]:
    """Return the MATRIX_* variables that the workflow derives from `text`, its `binary-matrix` input."""
    try:
        cell = json.loads(text)
    except ValueError:
        return {}
    if not isinstance(cell, dict):
        return {}
    return {f"MATRIX_{key.upper()}": str(value) for key, value in cell.items()}
