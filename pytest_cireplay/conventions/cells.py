"""Converts matrix values to a Cell, and a Cell back to a matrix entry."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

from pytest_cireplay.conventions.axes import Axes
from pytest_cireplay.conventions.cellids import MAX_EXPLICIT_ID_LENGTH, build_cell_id, sanitize_id
from pytest_cireplay.conventions.pythons import merge_python_versions
from pytest_cireplay.conventions.pytorch import names
from pytest_cireplay.conventions.runners import (
    is_known_runner,
    parse_runner_accelerator,
    parse_runner_platform,
)
from pytest_cireplay.conventions.values import format_scalar, get_value
from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.ci import OS, Accelerator, Cell, Job
from pytest_cireplay.text import format_suggestion

# Under this key, an entry states the fields that cannot be inferred from its values.
_EXPLICIT_KEY = "cireplay"
_EXPLICIT_FIELDS = ("id", "python", "os", "arch", "accelerator", "accelerator_version", "needs_gpu", "image")
_CHOICES = {
    "os": (*get_args(OS), None),
    "accelerator": (*get_args(Accelerator), None),
    "needs_gpu": (True, False),
}
_EMPTY_JOB = Job(evidence="workflow", source="")


def make_cell(
    values: Mapping[str, Any],
    *,
    runner: str | None = None,
    image: str | None = None,
    job: str | None = None,
    ci: Job | None = None,
) -> Cell:
    """Return the cell for `values`. `runner`, `image` and the fields of `ci` take precedence over them.

    A workflow `job` declares its own container, so with `job` a matrix value named `image` is ignored.
    """
    explicit_fields = _parse_explicit_fields(values)
    values = dict(values)
    if explicit_fields:
        del values[_EXPLICIT_KEY]
    cell = _infer_cell(values, runner, image, job, ci)
    if ci:
        explicit_fields = {
            name: value for name, value in explicit_fields.items() if not getattr(ci, name, None)
        }
    return replace(cell, **explicit_fields) if explicit_fields else cell


def build_include_entry(cell: Cell) -> dict[str, Any]:
    """Return `cell` as an entry of a matrix's `include`, from which `make_cell` can recreate it."""
    inferred = make_cell(cell.values)
    explicit_fields = {
        name: getattr(cell, name)
        for name in _EXPLICIT_FIELDS
        if getattr(cell, name) != getattr(inferred, name)
    }
    if not cell.values:
        explicit_fields["id"] = cell.id  # GitHub rejects an empty entry
    return {**cell.values, _EXPLICIT_KEY: explicit_fields} if explicit_fields else dict(cell.values)


def _parse_explicit_fields(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields that `values` sets explicitly. Raises SourceError."""
    raw_fields = values.get(_EXPLICIT_KEY)
    if not isinstance(raw_fields, Mapping):
        return {}
    return {name: _validate_field(name, value) for name, value in raw_fields.items()}


def _validate_field(name: str, value: Any) -> Any:
    if name not in _EXPLICIT_FIELDS:
        raise SourceError(
            f"`{_EXPLICIT_KEY}` in a cell has no field {name!r}.{format_suggestion(name, _EXPLICIT_FIELDS)}"
        )
    if name == "id":
        return sanitize_id(format_scalar(value), max_length=MAX_EXPLICIT_ID_LENGTH)
    if name not in _CHOICES:
        return format_scalar(value) or None
    if value not in _CHOICES[name]:
        choices = ", ".join(format_scalar(choice) or "null" for choice in _CHOICES[name])
        raise SourceError(f"`{_EXPLICIT_KEY}.{name}` in a cell must be one of {choices}.")
    return value


def _infer_cell(
    values: Mapping[str, Any], runner: str | None, image: str | None, job: str | None, ci: Job | None
) -> Cell:
    """Return the cell that the values describe, directly or through the name of a PyTorch build."""
    ci_job = ci or _EMPTY_JOB
    axes = Axes(values)
    build = names.parse_build_name(str(get_value(values, "build_name"))) or {}
    build_axes = Axes(build)
    accelerator, version = axes.get_accelerator()
    if accelerator is None:
        accelerator, version = build_axes.get_accelerator()
    given_runner = runner or ci_job.runner or ci_job.inputs.get("runner")
    runner = given_runner or axes.get_runner() or ""
    os, arch = _infer_platform(axes, build, runner, is_certain=bool(given_runner))
    os = ci_job.os or os
    image = image or ci_job.image
    if not image and (job is None or build):
        image = axes.get_image()
    if os in ("windows", "macos"):
        image = None  # PyTorch's Windows and macOS cells have a Linux image that is never used.
    elif image:
        os = "linux"
    cell_id = build_cell_id(values, job)
    return Cell(
        id=cell_id,
        values=values,
        python=_choose_python(
            axes.get_python() or build_axes.get_python(), ci_job.python, is_build=bool(build)
        ),
        os=os,
        arch=ci_job.arch or arch,
        accelerator=accelerator or parse_runner_accelerator(runner),
        accelerator_version=version,
        needs_gpu=_needs_gpu(runner, ci_job, build, accelerator),
        image=image,
        outcome=ci_job.conclusion,
        job=job,
        ci=replace(ci, cell=cell_id) if ci else None,
    )


def _infer_platform(
    axes: Axes, build: Mapping[str, str], runner: str, *, is_certain: bool
) -> tuple[OS | None, str | None]:
    """Return the OS and the architecture. `is_certain` is false if `runner` was guessed from the values."""
    runner_os, runner_arch, _ = parse_runner_platform(runner)
    build_os, build_arch = names.get_build_platform(build) if build else (None, None)
    os = runner_os or axes.get_os() or build_os
    if is_certain:
        return os, runner_arch or axes.get_arch() or build_arch
    return os, axes.get_arch() or runner_arch or build_arch


def _choose_python(declared: str | None, observed: str | None, *, is_build: bool) -> str | None:
    """Choose between the Python version in the matrix values and the one observed in the job."""
    if not observed:
        return declared
    if not is_build:
        return merge_python_versions(declared, observed) or observed
    # A build job also installs Pythons other than its target, so the declared version takes precedence.
    if not declared:
        return None
    return merge_python_versions(declared, observed) or declared


def _needs_gpu(runner: str, ci_job: Job, build: Mapping[str, str], accelerator: Accelerator | None) -> bool:
    """Return whether the job's runner has a GPU.

    `build` and `accelerator` matter only for unknown runners.
    """
    _, _, has_gpu = parse_runner_platform(runner)
    if has_gpu or ci_job.gpu:
        return True
    if is_known_runner(runner) or ci_job.runner_image:
        return False
    if build:
        return names.has_gpu_runner(build)
    return accelerator not in (None, "cpu")
