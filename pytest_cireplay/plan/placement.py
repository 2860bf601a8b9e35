"""Decides where a cell runs (backend, image, device), or why it cannot run here."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_cireplay.conventions import pytorch
from pytest_cireplay.conventions.overrides import find_override
from pytest_cireplay.model.ci import Accelerator, Cell
from pytest_cireplay.model.machine import GPU, Engine, Machine
from pytest_cireplay.model.plan import (
    Backend,
    Difference,
    Isolation,
    ReplayPlan,
    Skip,
    SkipReason,
    System,
)
from pytest_cireplay.model.settings import Settings
from pytest_cireplay.plan import cuda
from pytest_cireplay.plan.system import assign_image

_DOCKER_PLATFORMS = {"x86_64": "linux/amd64", "aarch64": "linux/arm64"}
_ANYWAY = "Pass --ci-anyway, or select just this cell, to run it"
_NO_NVIDIA_RUNTIME = (
    "the Docker engine has no NVIDIA runtime, so a container cannot have the GPU. Install the NVIDIA "
    "Container Toolkit, or pass --ci-backend venv; or set CUDA_VISIBLE_DEVICES=-1 to do without the GPU."
)


def needs_engine(cells: Sequence[Cell], settings: Settings, *, has_sandbox: bool = True) -> bool:
    """Return whether planning `cells` needs to query the Docker engine."""
    if settings.python or settings.backend in (Backend.VENV, Backend.TOX):
        return False
    if settings.backend == Backend.DOCKER or not has_sandbox:
        return True
    return any(cell.image or (cell.ci and cell.ci.services) for cell in cells)


def runs_ci_steps(cell: Cell) -> bool:
    """Return whether `cell` runs CI's own scripts, and not generated steps."""
    job = cell.ci
    if job is None or not (job.steps or job.definition or job.inputs.get("script")):
        return False
    return not (pytorch.is_build_cell(cell) and "build-matrix" in job.inputs)


def place_cell(cell: Cell, settings: Settings, machine: Machine) -> ReplayPlan:
    """Return a plan without steps, which says where `cell` runs and how that differs from CI."""
    plan = ReplayPlan(
        cell=cell,
        backend=_choose_backend(cell, settings, machine),
        python=cell.python,
        existing_python=settings.python,
        network=settings.network,
    )
    engine = None
    if plan.backend == Backend.DOCKER:
        engine = machine.engine
        plan = replace(plan, isolation=Isolation.CONTAINER)
        if engine is None:
            return replace(plan, error=f"{machine.engine_problem}. Or pass --ci-backend venv.")
        plan = _place_in_container(plan, settings, engine)
    else:
        plan = _place_on_host(plan, machine)

    host = engine or machine
    gpus = _list_usable_gpus(cell, machine)
    plan = _add_differences(plan, *_list_runner_differences(plan, host.os, host.arch))
    for difference, skip in _list_missing_resources(cell, host.os, machine, gpus):
        plan = _add_differences(plan, difference)
        if not settings.anyway and plan.skip is None:
            plan = replace(plan, skip=skip)
    if plan.skip:
        return plan
    if gpus and _get_gpu_kind(cell) == "cuda" and engine and not engine.nvidia_runtime:
        return replace(plan, error=_NO_NVIDIA_RUNTIME)
    return replace(plan, gpus=gpus, share_gpu=settings.share_gpu)


def compute_distance_from_ci(plan: ReplayPlan) -> tuple[bool, ...]:
    """Return a sort key for one cell's plans on several machines. The lowest is the most similar to CI."""
    aspects = {difference.aspect for difference in plan.differences}
    return (
        plan.skip is not None,
        "os" in aspects,
        plan.cell.needs_gpu and not plan.gpus,
        plan.error is not None,
        "arch" in aspects,
        plan.cell.image is not None and plan.image is None,
        plan.cell.image is not None and plan.backend != Backend.DOCKER,
    )


def _choose_backend(cell: Cell, settings: Settings, machine: Machine) -> Backend:
    """Return the user's backend. For `auto`, return Docker if the cell needs it and the engine can run it."""
    if settings.python:
        return Backend.VENV
    if settings.backend != "auto":
        return settings.backend
    engine = machine.engine
    if engine is None or engine.os != "linux":
        return Backend.VENV
    if cell.image is None:
        # Without a sandbox, only a container can confine CI's shell.
        needs_confining = cell.os == "linux" and runs_ci_steps(cell) and not settings.run_steps
        return Backend.DOCKER if machine.sandbox_problem and needs_confining else Backend.VENV
    if settings.system == System.HOST and not machine.sandbox_problem:
        return Backend.VENV
    if cell.arch in (None, engine.arch) or engine.emulates or find_override(cell.image, settings.image):
        return Backend.DOCKER
    return Backend.VENV


def _place_on_host(plan: ReplayPlan, machine: Machine) -> ReplayPlan:
    """Return the plan for a sandbox, or unconfined where the machine has none."""
    if not machine.sandbox_problem:
        return plan
    risk = f"it runs as you, with your files and network, since {machine.sandbox_problem}"
    difference = Difference(aspect="image", name="sandbox", ci="a runner", local="unconfined", why=risk)
    return _add_differences(
        replace(plan, isolation=Isolation.UNCONFINED, sandbox_problem=machine.sandbox_problem), difference
    )


def _place_in_container(plan: ReplayPlan, settings: Settings, engine: Engine) -> ReplayPlan:
    """Return the plan with its image and platform."""
    cell = plan.cell
    plan = assign_image(plan, settings)
    if plan.is_image_overridden:
        return plan
    if engine.emulates and cell.arch and cell.arch != engine.arch:
        plan = replace(plan, platform=_DOCKER_PLATFORMS.get(cell.arch))
    if cell.image is None:
        why = "CI ran it without a container"
        return _add_differences(plan, Difference(aspect="image", local=plan.image, why=why))
    return plan


def _list_runner_differences(plan: ReplayPlan, os: str, arch: str) -> Iterator[Difference]:
    """Yield a Difference for another architecture, and for an OS or image that the source does not show."""
    cell, job = plan.cell, plan.cell.ci
    if cell.arch and cell.arch != arch:
        why = "it runs under emulation" if plan.platform else "this machine has another processor"
        yield Difference(aspect="arch", ci=cell.arch, local=arch, why=why)
    if job is None:
        return
    if cell.os is None and job.evidence == "workflow" and job.steps:
        why = "its `runs-on` does not show the OS. Pass the run's log too"
        yield Difference(aspect="os", ci=job.runner, local=os, why=why)
    if job.image_template and not cell.image:
        why = "only a run determines that image. Pass the run's log too"
        yield Difference(aspect="image", ci=job.image_template, local=plan.image, why=why)


def _get_gpu_kind(cell: Cell) -> Accelerator:
    """Return the accelerator of a cell that needs a GPU. The default is CUDA."""
    if cell.accelerator is None or cell.accelerator == "cpu":
        return "cuda"
    return cell.accelerator


def _find_gpu_problem(cell: Cell, gpu: GPU, machine: Machine) -> str | None:
    if cell.accelerator != "cuda":
        return None
    return cuda.find_incompatibility(cell.accelerator_version, gpu, machine.os)


def _list_usable_gpus(cell: Cell, machine: Machine) -> tuple[GPU, ...]:
    if not cell.needs_gpu:
        return ()
    gpus = [gpu for gpu in machine.gpus if gpu.accelerator == _get_gpu_kind(cell)]
    return tuple(gpu for gpu in gpus if not _find_gpu_problem(cell, gpu, machine))


def _describe_missing_gpu(cell: Cell, machine: Machine) -> tuple[str, str]:
    """Return the skip message, and the explanation for the Difference if the cell runs anyway."""
    kind = _get_gpu_kind(cell)
    for gpu in machine.gpus:
        if gpu.accelerator == kind and (why := _find_gpu_problem(cell, gpu, machine)):
            return f"needs CUDA {cell.accelerator_version}: {why}", why
    if problem := machine.gpu_problems.get(kind):
        return f"needs a {kind} GPU, and {problem}", problem
    others = " and ".join(sorted({gpu.accelerator for gpu in machine.gpus}))
    only = f", only {others}" if others else ""
    return f"needs a {kind} GPU, and this machine has none{only}", f"this machine has no {kind} GPU{only}"


def _list_missing_resources(
    cell: Cell, os: str, machine: Machine, gpus: Sequence[GPU]
) -> Iterator[tuple[Difference, Skip]]:
    """Yield what this machine lacks for the cell, each with the reason to skip it."""
    if cell.os and cell.os != os:
        skip = f"needs {cell.os}, and this is {os}. {_ANYWAY} here."
        if cell.os == "linux":
            skip += " Or use a container: --ci-backend docker."
        yield (
            Difference(aspect="os", ci=cell.os, local=os, why=f"this machine has no {cell.os}"),
            Skip(SkipReason.OTHER_OS, skip),
        )
    if cell.needs_gpu and not gpus:
        needed = f"{_get_gpu_kind(cell)} {cell.accelerator_version or ''}".rstrip()
        skip, why = _describe_missing_gpu(cell, machine)
        yield (
            Difference(aspect="accelerator", ci=needed, local="cpu", why=why),
            Skip(SkipReason.NO_GPU, f"{skip}. {_ANYWAY} on the CPU."),
        )


def _add_differences(plan: ReplayPlan, *differences: Difference) -> ReplayPlan:
    return replace(plan, differences=(*plan.differences, *differences))
