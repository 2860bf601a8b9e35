"""Infers from the names of a run's artifacts which cells passed."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pytest_cireplay.conventions.job_cells import infer_job_cell
from pytest_cireplay.conventions.jobnames import get_name_stem, parse_name_values
from pytest_cireplay.conventions.messages import find_missing_artifact
from pytest_cireplay.conventions.pytorch import names
from pytest_cireplay.model.ci import Cell, Job
from pytest_cireplay.sources.listed_jobs import apply_artifact_platform

# The formats of common axis values. They identify the values that no failed job's name shows.
_VALUE_PATTERNS = (
    r"(?:pypy-?)?3\.\d{1,2}t?",
    r"(?:ubuntu|windows|macos)-(?:latest|\d+(?:\.\d+)?)(?:-arm|-intel|-x?large)?",
    r"linux|windows|macos",
    r"x86_64|aarch64|arm64|x64|x86",
    r"cpu|xpu|cu\d{3}|rocm\d+(?:\.\d+)+",
    r"py3\d{1,2}t?",
    r"cp3\d{1,2}t?",
    r"\d+(?:\.\d+)+",
)


def infer_passed_cells(artifacts: Sequence[str], failed: Sequence[Job], common: Job) -> list[Cell]:
    """Return the cells that uploaded `artifacts`. `common` has the fields that all the run's jobs share."""
    passed = replace(common, conclusion="success")
    other_artifacts = []
    cells = []
    for name in artifacts:
        if wheel := names.parse_artifact_name(name):
            cell = infer_job_cell(replace(passed, name=f"build-{wheel.build_name}"))
            # The page does not give the job's whole name.
            cells.append(replace(apply_artifact_platform(cell, wheel), ci=replace(passed, cell=cell.id)))
        else:
            other_artifacts.append(name)
    return cells + [
        infer_job_cell(replace(passed, name=name)) for name in _infer_passed_siblings(other_artifacts, failed)
    ]


def _infer_passed_siblings(artifacts: Sequence[str], failed: Sequence[Job]) -> list[str]:
    """Return the names of the passed jobs in the same matrix as the `failed` jobs.

    For example, "build (3.12)" passed if "build (3.13)" failed and "wheel-3.12" is the only wheel artifact.
    """
    job_names = _list_failed_matrix_jobs(failed)
    if not job_names:
        return []
    failed_values = [parse_name_values(name) for name in job_names]
    axes = [_build_axis_pattern(set(axis)) for axis in zip(*failed_values, strict=True)]
    values_by_kind = defaultdict(list)  # A kind is an artifact name with its axis values masked.
    for artifact in artifacts:
        if found := _extract_axis_values(artifact, axes):
            kind, values = found
            values_by_kind[kind].append(values)
    passed = []
    for kind_values in values_by_kind.values():
        # An artifact kind that failed jobs also upload, such as a test report, does not imply success.
        if set(kind_values).isdisjoint(failed_values):
            passed += kind_values
    example = _format_name_values(failed_values[0])
    return [job_names[0].replace(example, _format_name_values(values)) for values in dict.fromkeys(passed)]


def _list_failed_matrix_jobs(failed: Sequence[Job]) -> list[str]:
    """Return the names of the failed matrix jobs, if they all belong to one matrix.

    With several matrices, it is unknown which one uploaded the artifacts.
    """
    matrices = defaultdict(list)
    for job in failed:
        name = job.name or ""
        values = parse_name_values(name)
        only_downloads = find_missing_artifact(job.cause or "") is not None
        if values and _format_name_values(values) in name and not only_downloads:
            matrices[get_name_stem(name), len(values)].append(name)
    if len(matrices) != 1:
        return []
    return next(iter(matrices.values()))


def _format_name_values(values: Sequence[str]) -> str:
    return f"({', '.join(values)})"


def _build_axis_pattern(values: set[str]) -> re.Pattern[str]:
    """Return a pattern that finds any value of an axis in an artifact name, given sample `values`."""
    for pattern in _VALUE_PATTERNS:
        if all(re.fullmatch(pattern, value) for value in values):
            break
    else:
        pattern = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
    return re.compile(rf"(?:(?<![A-Za-z\d.])|(?<=py)|(?<=python))(?:{pattern})(?![A-Za-z\d]|\.\d)")


def _extract_axis_values(
    artifact: str, axes: Sequence[re.Pattern[str]]
) -> tuple[str, tuple[str, ...]] | None:
    """Return (`artifact` with its axis values replaced by "*", those values), or None if an axis has none."""
    values = []
    for axis in axes:
        match = axis.search(artifact)
        if match is None:
            return None
        values.append(match[0])
        artifact = f"{artifact[: match.start()]}*{artifact[match.end() :]}"
    return artifact, tuple(values)
