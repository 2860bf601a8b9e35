"""Determines from a job's actions/checkout steps which files its workspace gets."""

from collections.abc import Sequence

from pytest_cireplay.conventions.pytorch.linux_job import extract_script_steps
from pytest_cireplay.model.ci import Job, Step
from pytest_cireplay.model.machine import Machine
from pytest_cireplay.model.plan import CheckoutOptions, PlannedStep, Submodules
from pytest_cireplay.plan import actions
from pytest_cireplay.plan.actions.provision import is_true
from pytest_cireplay.plan.runner import is_own_checkout


def get_checkout_options(
    job: Job | None, planned: Sequence[PlannedStep], machine: Machine
) -> CheckoutOptions:
    """Return the job's checkout options. Those of several checkouts of the project are merged."""
    if job is None:
        return CheckoutOptions()
    steps = [actions.unwrap_retry_action(step) for step in job.steps]
    checkouts = [step for step in steps if is_own_checkout(step, job)]
    if not checkouts:
        return CheckoutOptions(enabled=_needs_tree_without_checkout(job, planned))
    modes = [step.inputs.get("submodules", "").strip().lower() for step in checkouts]
    cone_modes = [step.inputs.get("sparse-checkout-cone-mode") or "true" for step in checkouts]
    return CheckoutOptions(
        submodules=next((mode for mode in reversed(Submodules) if mode in modes), Submodules.NONE),
        lfs=any(is_true(step.inputs.get("lfs")) for step in checkouts),
        sparse_patterns=_get_sparse_patterns(checkouts),
        sparse_cone_mode=all(map(is_true, cone_modes)),
        autocrlf=job.os == machine.os == "windows",
    )


def _needs_tree_without_checkout(job: Job, planned: Sequence[PlannedStep]) -> bool:
    """Return whether a job gets the project's files although it has no step that checks them out."""
    # A log may be partial. For PyTorch's linux_job.yml, only the `script` input is replayed.
    if job.evidence != "workflow" or extract_script_steps(job):
        return True
    if any(step.builds_artifact for step in planned):
        return True
    names = [actions.get_action_name(actions.unwrap_retry_action(step)) for step in job.steps]
    return any("checkout" in name and name != "actions/checkout" for name in names)


def _get_sparse_patterns(checkouts: Sequence[Step]) -> tuple[str, ...]:
    """Return the patterns of all `checkouts`, or none if one of them is not sparse."""
    patterns: list[str] = []
    for step in checkouts:
        text = step.inputs.get("sparse-checkout", "")
        if not text.strip() or "${{" in text:
            return ()
        patterns += filter(None, map(str.strip, text.splitlines()))
    return tuple(patterns)
