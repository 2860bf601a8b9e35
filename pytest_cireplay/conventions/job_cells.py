"""Infers the Cell of a job whose matrix is unavailable, from its name, inputs and observed properties."""

import re
from dataclasses import replace

from pytest_cireplay.conventions.axes import Axes, parse_accelerator, parse_python_version
from pytest_cireplay.conventions.cellids import sanitize_id
from pytest_cireplay.conventions.cells import make_cell
from pytest_cireplay.conventions.pythons import RELEASE
from pytest_cireplay.conventions.pytorch import names
from pytest_cireplay.conventions.runners import find_os_name, is_known_runner, parse_runner_platform
from pytest_cireplay.model.ci import OS, Accelerator, Cell, Job

_NAME_SEPARATOR = re.compile(r"[\s,()\[\]/|]+")
_PYTHON_IN_WORD = re.compile(
    r"(?<![a-z\d.])(?:(?:pypy|python|py|cp)-?3[._]?\d{1,2}|3\.\d{1,2})(?:\.\d+)?t?\b"
)
_PLAUSIBLE_PYTHON = re.compile(r"[a-z]*3\.(?:[6-9]|[12]\d)(?!\d)")
_CUDA_RELEASE = re.compile(r"1[0-4]\.\d(?:\.\d)?")


def infer_job_cell(job: Job) -> Cell:
    """Return the cell that the job ran."""
    if build := names.parse_job_name(job.name or ""):
        return _infer_build_cell(job, build)
    words = _split_words(job.name or "")
    accelerator, version = _infer_accelerator(job, words)
    guessed_values = {
        "python": _find_python(words) or Axes(job.inputs).get_python(),
        "runner": next(filter(is_known_runner, words), None),
        "os": find_os_name(job.name or "") or find_os_name(_get_called_file(job)),
        "accelerator": accelerator,
        "accelerator_version": version,
    }
    cell = make_cell(guessed_values, ci=job)
    cell_id = _build_job_id(job)
    # A job name has values without their keys, so the cell's matrix values are unknown.
    return replace(cell, id=cell_id, values={}, ci=replace(job, cell=cell_id))


def _infer_build_cell(job: Job, build: names.BuildJob) -> Cell:
    cell = make_cell(build.values, ci=job)
    if cell.os:
        return cell
    if names.is_windows_only(build.values):
        return replace(cell, os="windows")
    return replace(cell, os=_infer_workflow_os(job))


def _split_words(name: str) -> list[str]:
    return [word for word in _NAME_SEPARATOR.split(name.lower()) if word]


def _find_python(words: list[str]) -> str | None:
    """Return the first plausible Python version in `words`. A whole word is preferred to a substring."""
    candidates = [word for word in words if not word.isdigit()]
    for word in words:
        candidates += _PYTHON_IN_WORD.findall(word)
    for version in map(parse_python_version, candidates):
        if version and _PLAUSIBLE_PYTHON.match(version):
            return version
    return None


def _infer_accelerator(job: Job, words: list[str]) -> tuple[Accelerator | None, str | None]:
    """Return the accelerator and its version, from the job's inputs or else from the words of its name."""
    kind, version = Axes(job.inputs).get_accelerator()
    _, _, has_gpu = parse_runner_platform(job.runner or job.inputs.get("runner", ""))
    # `gpu-arch-type: cpu` is a default, which callers with a GPU runner often leave as it is.
    if kind and not (kind == "cpu" and has_gpu):
        return kind, version
    return _find_accelerator_in_name(job, words)


def _find_accelerator_in_name(job: Job, words: list[str]) -> tuple[Accelerator | None, str | None]:
    """Return the first accelerator that is named with a version, or else the first that is named at all."""
    parts = []
    for word in words:
        parts += [word, *word.split("-")]
    named = list(filter(None, map(parse_accelerator, parts)))
    versioned = [(kind, version) for kind, version in named if version]
    if versioned:
        return versioned[0]
    kind = named[0][0] if named else None
    # A bare "12.6" is CUDA's version only where something else mentions a GPU.
    mentions_gpu = job.gpu or "gpu" in parts or names.is_generic_job(job.name or "")
    release = next(filter(_CUDA_RELEASE.fullmatch, words), None)
    if release and (kind == "cuda" or (kind is None and mentions_gpu)):
        return "cuda", release
    return kind, None


def _get_called_file(job: Job) -> str:
    return (job.uses or "").partition("@")[0].rpartition("/")[2]


def _infer_workflow_os(job: Job) -> OS | None:
    title = f"{_get_called_file(job)} {job.workflow or ''}"
    if os := find_os_name(title):
        return os
    mentions_apple_chip = re.search(r"\bm[1-4]\b", title, re.IGNORECASE)
    return "macos" if mentions_apple_chip else None


def _build_job_id(job: Job) -> str:
    """Return a cell id from the words of the job's name, or from its Python version if it has no name."""
    if not job.name:
        release = RELEASE.fullmatch(job.python or "")
        if release is None:
            return "job"
        return "py" + release["minor"].removeprefix("py") + release["free_threaded"]
    name = job.name.rpartition(" / ")[0] if names.is_generic_job(job.name) else job.name
    words = _split_words(name)
    mentions_python = "py" in words or "python" in words
    id_parts = []
    for word in words:
        if not mentions_python and word.startswith("3") and _PLAUSIBLE_PYTHON.match(word):
            id_parts.append(f"py{word}")
        elif not (word.isalpha() and word in id_parts):
            id_parts.append(word)
    return sanitize_id("-".join(id_parts))
