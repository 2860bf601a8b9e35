"""Computes each checkpoint's key from all its inputs, other than the tree's files."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from pytest_cireplay.model.plan import PlannedStep, ReplayPlan
from pytest_cireplay.project import query_clone
from pytest_cireplay.run.guest_files import compute_guest_digest
from pytest_cireplay.run.tree.snapshot import Snapshot
from pytest_cireplay.run.variables import select_user_variables
from pytest_cireplay.store.layout import compute_key

# Installers search for these files, so adding one affects even a step that read no file of the tree.
_SETTINGS_FILES = ("uv.toml", "uv.lock", "pyproject.toml", ".python-version")


def compute_set_up_keys(plan: ReplayPlan, snapshot: Snapshot, external_inputs: object) -> list[str]:
    """Return the key of each step before the first test step.

    `external_inputs` is what else the steps depend on, such as the sandbox and the user's indexes.
    """
    steps = list(takewhile(lambda step: not step.runs_tests, plan.steps))
    key = _compute_settings_key(plan, snapshot, external_inputs, steps)
    keys = []
    for step in steps:
        key = compute_key(key, step)
        keys.append(key)
    return keys


def compute_launch_key(
    plan: ReplayPlan, snapshot: Snapshot, external_inputs: object, earlier_keys: Sequence[str]
) -> str:
    """Return the key of the checkpoint at which the step after the set-up starts pytest."""
    step = plan.steps[len(earlier_keys)]
    return compute_key(
        earlier_keys[-1:],
        _compute_settings_key(plan, snapshot, external_inputs, [step]),
        step,
        plan.seeds,
    )


def _compute_settings_key(
    plan: ReplayPlan, snapshot: Snapshot, external_inputs: object, steps: Sequence[PlannedStep]
) -> str:
    """Return a digest of all inputs of `steps`, other than their text and the files that they read."""
    variables = dict(plan.variables)
    if "sha" not in repr(steps).lower():
        variables.pop("GITHUB_SHA", None)  # Otherwise each commit would invalidate all checkpoints.
    mounted_files = [
        (name, Path(name).stat().st_mtime) for name in plan.read_only_mounts if Path(name).is_file()
    ]
    repository_overrides = [
        (name, path, query_clone(Path(path), "show-ref", "--head"))
        for name, path in plan.repository_overrides
    ]
    is_generated = all(step.is_generated for step in plan.steps)
    return compute_key(
        (external_inputs, compute_guest_digest(), plan.layout, plan.network, is_generated),
        (plan.python, plan.replaced_python, plan.existing_python),
        (variables, plan.env, select_user_variables(plan.pass_env)),
        (plan.index_overrides, plan.pins, plan.as_of),
        (
            plan.logged_values,
            plan.omissions.step_ids,
            plan.seeds.get("hash-seed"),
            plan.had_built_copy,
        ),
        (snapshot.find_by_suffix(*_SETTINGS_FILES), mounted_files, repository_overrides),
    )
