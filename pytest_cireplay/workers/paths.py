"""Translates the controller's paths in a plan to the worker's paths."""

from dataclasses import replace
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath

from pytest_cireplay.model.plan import ReplayPlan


def translate_paths(plan: ReplayPlan, controller_root: str, root: Path) -> ReplayPlan:
    """Return the plan with paths under `controller_root` moved under `root`, the worker's copy.

    Other paths are unchanged. If a path that the cell must mount is missing, the plan has an `error`.
    """
    path_type = PurePosixPath if controller_root.startswith("/") else PureWindowsPath
    old_root: PurePath = path_type(controller_root)

    def translate_path(path: str) -> str:
        if not path_type(path).is_relative_to(old_root):
            return path
        return str(root.joinpath(*path_type(path).relative_to(old_root).parts))

    def translate_urls(text: str) -> str:
        return text.replace(f"{old_root.as_uri()}/", f"{root.as_uri()}/")

    clones = [directory for _, directory in plan.repository_overrides]
    for path in (*plan.read_only_mounts, *clones):
        if not Path(translate_path(path)).exists():
            reason = "Only the working tree is sent, without ignored files"
            return replace(plan, error=f"the worker has no {path}. {reason}: put it there, or in the tree.")

    steps = []
    for step in plan.steps:
        if step.is_generated and step.script:  # Only generated steps contain the controller's paths.
            step = replace(step, script=translate_urls(step.script))
        steps.append(step)
    return replace(
        plan,
        steps=tuple(steps),
        read_only_mounts=tuple(map(translate_path, plan.read_only_mounts)),
        repository_overrides=tuple(
            (name, translate_path(directory)) for name, directory in plan.repository_overrides
        ),
        index_overrides=tuple((glob, translate_urls(url)) for glob, url in plan.index_overrides),
    )
