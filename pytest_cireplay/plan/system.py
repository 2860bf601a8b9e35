"""Chooses a sandbox's root file system: an image, or this machine's own system."""

from dataclasses import replace

from pytest_cireplay.conventions.overrides import find_override
from pytest_cireplay.model.machine import Machine
from pytest_cireplay.model.plan import (
    Difference,
    DifferenceReason,
    Isolation,
    PlannedStep,
    ReplayPlan,
    System,
)
from pytest_cireplay.model.settings import Settings
from pytest_cireplay.plan.runner import get_runner_image
lazy from pytest_cireplay.shell import list_commands
lazy from pytest_cireplay.shell.programs import get_program_name, unwrap_launchers

_SYSTEM_PROGRAMS = {"sudo", "apt", "apt-get", "add-apt-repository", "dpkg", "dnf", "yum", "apk", "zypper"}


def choose_system(plan: ReplayPlan, settings: Settings, machine: Machine) -> ReplayPlan:
    """Return `plan` with the image of its sandbox, if it gets one. Its steps must have been planned."""
    cell = plan.cell
    if plan.isolation == Isolation.CONTAINER:
        return plan
    if plan.isolation == Isolation.SANDBOX and _needs_image(plan, settings, machine):
        plan = assign_image(plan, settings)
        return replace(plan, may_fall_back_to_host=settings.system == System.AUTO)
    if plan.isolation == Isolation.UNCONFINED:
        why = "an image needs a sandbox or an engine"
        if settings.system == System.IMAGE:
            return replace(plan, error=plan.error or f"{why}, and {machine.sandbox_problem}.")
    elif settings.system == System.HOST:
        why = "it runs on the host's system"
    else:
        why = "it runs in the environment of --ci-python"
    if cell.image is None:
        return plan
    difference = Difference(aspect="image", ci=cell.image, local="no container", why=why)
    return replace(plan, differences=(*plan.differences, difference))


def assign_image(plan: ReplayPlan, settings: Settings) -> ReplayPlan:
    """Return `plan` with the user's image override, CI's own image, or the one that emulates the runner."""
    cell, job = plan.cell, plan.cell.ci
    image = cell.image or get_runner_image(cell)
    override = find_override(image, settings.image)
    if override and override != image:
        difference = Difference(
            aspect="image",
            ci=cell.image,
            local=override,
            why="--ci-image overrides it",
            reason=DifferenceReason.IMAGE_SUBSTITUTED,
        )
        differences = (*plan.differences, difference)
        return replace(plan, image=override, is_image_overridden=True, differences=differences)
    if cell.image is None or job is None or "@" in image:
        return replace(plan, image=image)
    if job.image_digest and job.image == image:
        return replace(plan, image=f"{image}@{job.image_digest}")
    if job.evidence == "workflow":
        return replace(plan, image=image)
    why = "the source gives no digest, and the tag may have moved since"
    difference = Difference(
        aspect="image", ci=image, local=image, why=why, reason=DifferenceReason.IMAGE_SUBSTITUTED
    )
    return replace(plan, image=image, differences=(*plan.differences, difference))


def _needs_image(plan: ReplayPlan, settings: Settings, machine: Machine) -> bool:
    if settings.system != System.AUTO:
        return settings.system == System.IMAGE
    if settings.python:  # That environment was built for this machine's libraries.
        return False
    return bool(plan.cell.image) or not machine.is_debian_based or any(map(_changes_system, plan.steps))


def _changes_system(step: PlannedStep) -> bool:
    """Return whether one of CI's steps executes `sudo` or a system package manager."""
    script = step.script or ""
    if step.is_generated or not any(name in script for name in _SYSTEM_PROGRAMS):
        return False
    for command in list_commands(script, step.shell):
        programs = [*command.argv[:1], *unwrap_launchers(command.argv)[1][:1]]
        if not _SYSTEM_PROGRAMS.isdisjoint(map(get_program_name, programs)):
            return True
    return False
