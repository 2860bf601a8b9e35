"""Passes artifacts and outputs between jobs. If the uploading job cannot run, the tree is built instead."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from pytest_cireplay.conventions.pytorch.builds import BUILD_AGAINST_TORCH
from pytest_cireplay.model.ci import Cell, Job, Step
from pytest_cireplay.model.plan import BASH, PlannedStep
from pytest_cireplay.plan import actions
from pytest_cireplay.plan.draft import Draft
from pytest_cireplay.shell import list_programs

DOWNLOAD = "actions/download-artifact"
UPLOAD = "actions/upload-artifact"
OUTPUTS_TITLE = "Take the job's outputs"  # The variables of the step with this title are the job's outputs.

_MAX_UPLOADERS = 3  # With more uploading jobs, it is faster to build the tree once.
_INPUTS = ("name", "path", "pattern", "merge-multiple")
_DISTRIBUTIONS = re.compile(r"\bdist\b|\.whl\b|\.tar\.gz\b|wheel|--installpkg|--find-links")
_SDIST = re.compile(r"sdist|\.tar\.gz\b|\btar ")
_EXPRESSION = re.compile(r"\$\{\{.*?\}\}")
_BUILD = """\
python=$(command -v python) isolation=
{against_torch}
"$CIREPLAY_UV" build {forms} $isolation --python "$python" --out-dir "${{INPUT_PATH:-.}}" "$CIREPLAY_PROJECT"
"""


def replace_artifact_action(step: PlannedStep, draft: Draft, job: Job) -> PlannedStep:
    """Return a script step that replaces an artifact action, or `step` if no replacement is needed.

    The cells that upload what `step` downloads are added to `draft.needs`.
    """
    action = actions.get_action_name(step)
    if action == UPLOAD and draft.is_needed:
        return _create_transfer_step(step, "upload")
    if action != DOWNLOAD:
        return step

    uploaders = [cell for cell in draft.tree.cells if _can_supply(cell, step, draft.cell)]
    if 0 < len(uploaders) <= _MAX_UPLOADERS and not draft.is_needed:
        draft.needs |= {cell.id: cell for cell in uploaders}
        return _create_transfer_step(step, "download")

    texts = [*step.inputs.values(), *(other.script or "" for other in job.steps)]
    is_distribution = any(_DISTRIBUTIONS.search(text) for text in texts)
    if is_distribution and draft.tree.metadata.installable:
        return _create_build_step(step, draft, uses_sdist=any(_SDIST.search(text) for text in texts))
    return step


def adapt_needed_job_steps(steps: Sequence[PlannedStep], job: Job) -> list[PlannedStep]:
    """Return `steps` for a job that another job needs, with a final step that evaluates its outputs.

    The steps that export artifacts or outputs are marked with `runs_tests`, so that no checkpoint replaces
    them.
    """
    outputs = PlannedStep(
        title=OUTPUTS_TITLE,
        script=":",
        shell=BASH,
        env=job.outputs,
        is_generated=True,
        has_expressions=True,
        runs_tests=True,
        may_install=False,
    )
    return [*(replace(step, runs_tests=step.transfers_artifacts) for step in steps), outputs]


def _create_transfer_step(step: PlannedStep, direction: str) -> PlannedStep:
    script = f'python -I "$CIREPLAY_INSIDE/artifacts.py" {direction}'
    return replace(_convert_to_script_step(step, script), transfers_artifacts=True)


def _create_build_step(download: PlannedStep, draft: Draft, *, uses_sdist: bool) -> PlannedStep:
    """Return a step that builds the working tree into the directory that `download` would have filled."""
    why = "the job that uploads it cannot run here, so your tree is built instead"
    draft.add_step_difference(download.title, why, ci="an artifact", local="uv build")

    # `pip install directory/*` would fail if the directory had both an sdist and a wheel.
    names_wheel = re.search("whl|wheel", " ".join(download.inputs.values()))
    format_options = "--wheel" if names_wheel and not uses_sdist else "--sdist --wheel"
    tools = shlex.join([*draft.tree.metadata.build_requirements, "setuptools", "wheel"])
    script = _BUILD.format(against_torch=BUILD_AGAINST_TORCH.format(tools=tools), forms=format_options)
    env = {**download.env, "CIREPLAY_PROJECT": draft.project_directory}
    return _convert_to_script_step(replace(download, env=env, builds_artifact=True), script)


def _convert_to_script_step(step: PlannedStep, script: str) -> PlannedStep:
    """Return `step` with `script` instead of its action, and its inputs as INPUT_* variables."""
    env = dict(step.env)
    for name in _INPUTS:
        env["INPUT_" + name.upper().replace("-", "_")] = step.inputs.get(name, "")
    return replace(step, uses=None, inputs={}, script=script, shell=BASH, env=env)


def _can_supply(cell: Cell, download: Step, downloader: Cell) -> bool:
    """Return whether `cell` can run here up to a step that uploads what `download` requests."""
    if cell.ci is None or not _is_needed_by(cell, downloader):
        return False
    if cell.os != "linux" or cell.arch != downloader.arch or cell.image != downloader.image:
        return False
    requested = download.inputs.get("name") or download.inputs.get("pattern") or "*"
    for step in cell.ci.steps:
        if actions.get_action_name(step) == UPLOAD and _may_match(
            step.inputs.get("name") or "artifact", requested
        ):
            return True
        if not _can_run_here(step):
            return False
    return False


def _is_needed_by(cell: Cell, other: Cell) -> bool:
    """Return whether `other` waits for the job of `cell`, in the same workflow file."""
    job, other_job = cell.ci, other.ci
    if job is None or other_job is None or job.evidence != "workflow":
        return False
    if job.source != other_job.source or cell.job == other.job:
        return False
    return (job.label or "").partition(" / ")[0] in other_job.needs


def _can_run_here(step: Step) -> bool:
    if any(argv[0] == "cibuildwheel" for argv in list_programs(step.script or "", step.shell)):
        return False  # It needs Docker, which a cell does not have.
    return (
        not actions.get_action_name(step)
        or actions.get_provision(step) is not None
        or actions.is_harmless(step)
    )


def _may_match(uploaded: str, requested: str) -> bool:
    """Return whether two artifact names can be equal. Either may contain an expression or a glob."""
    uploaded, requested = _EXPRESSION.sub("*", uploaded), _EXPRESSION.sub("*", requested)
    return fnmatchcase(uploaded, requested) or fnmatchcase(requested, uploaded)
