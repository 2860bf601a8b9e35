"""Copies the files of composite actions to the paths that they have on a runner."""

import posixpath
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_cireplay.conventions.references import get_action_directory, split_uses
from pytest_cireplay.model.ci import Job, Step
from pytest_cireplay.model.plan import PlannedStep
from pytest_cireplay.plan.draft import Draft


def is_composite(step: Step, job: Job) -> bool:
    """Return whether a logged `step` calls a composite action, whose own steps follow it in the log."""
    uses = step.uses or ""
    if parts := split_uses(uses):
        return parts[0] in job.fetched_actions
    return uses.startswith(("./", "$/"))


def create_action_download_steps(draft: Draft, job: Job) -> list[PlannedStep]:
    """Return a step for each fetched action, which copies it into the cell."""
    steps = []
    for reference, fetched in job.fetched_actions.items():
        draft.read_only_mounts.append(fetched)
        source, target = (
            shlex.quote(fetched),
            shlex.quote(get_action_directory(reference, draft.layout.workspace)),
        )
        script = f"mkdir -p {target} && cp -R {source}/. {target}"
        steps.append(draft.create_step(f"Download the action {reference}", script))
    return steps


def add_action_paths(steps: Sequence[PlannedStep], draft: Draft, job: Job) -> Iterator[PlannedStep]:
    """Yield `steps` with GITHUB_ACTION_PATH.

    A log does not show that variable, so each step gets the path of the most recent action.
    """
    path = None
    for step in steps:
        if step.uses and is_composite(step, job):
            path = _get_action_path(step.uses, draft.layout.workspace)
        if path and job.evidence == "log" and "GITHUB_ACTION_PATH" in (step.script or ""):
            step = replace(step, env={**step.env, "GITHUB_ACTION_PATH": path})
        yield step


def _get_action_path(uses: str, workspace: str) -> str:
    """Return the directory in the cell that has the action's files."""
    parts = split_uses(uses)
    if parts is None:  # A local action, whose `uses` starts with "./" or "$/".
        return posixpath.normpath(f"{workspace}/{uses[2:]}")
    reference, subdirectory = parts
    return posixpath.normpath(f"{get_action_directory(reference, workspace)}/{subdirectory}")
