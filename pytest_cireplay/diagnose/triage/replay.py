"""Selects the cell to replay for a group, and formats the command."""

import shlex
import subprocess
from collections.abc import Sequence
from datetime import timedelta

from pytest_cireplay.conventions.pytorch import is_build_cell
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.machine import Machine
from pytest_cireplay.model.settings import DEFAULT_EVENT
from pytest_cireplay.model.triage import UNRELATED_CLASSIFICATIONS, FailedJob, GroupKind, Replay
from pytest_cireplay.text import get_version_sort_key


def select_cheapest_job(failures: Sequence[FailedJob], machine: Machine) -> FailedJob:
    """Return the one of `failures` that is cheapest to replay on `machine`."""
    return min(failures, key=lambda failure: _estimate_replay_cost(failure, machine))


def format_source_options(sources: Sequence[str], event: str) -> list[str]:
    """Return the pytest options that read the same run, and so give its cells the same ids."""
    options = []
    for source in sources:
        options += _format_option("--ci-replay", source)
    if event != DEFAULT_EVENT:
        options += _format_option("--ci-event", event)
    return options


def create_replay(cell: Cell, kind: GroupKind, options: Sequence[str], machine: Machine) -> Replay:
    """Return the command that replays the cell's failure, or the reason why there is none."""
    missing_resources = ", ".join(_list_missing_resources(cell, machine)) or None
    if obstacle := _find_replay_obstacle(cell, kind, missing_resources):
        return Replay(cell=cell, command=None, obstacle=obstacle, missing_resources=missing_resources)
    argv = ["pytest", *options, "--ci-cell", cell.id]
    if cell.outcome == "failure":
        argv.append("--ci-failed")
    command = subprocess.list2cmdline(argv) if machine.os == "windows" else shlex.join(argv)
    return Replay(cell=cell, command=command, missing_resources=missing_resources)


def _find_replay_obstacle(cell: Cell, kind: GroupKind, missing_resources: str | None) -> str | None:
    """Return why no command would replay the cell's failure, or None if one would."""
    job = cell.ci
    if job and (job.steps or job.inputs or job.failed_tests):
        return None
    if kind == GroupKind.CONSEQUENCE:
        return "No replay: add the log of the build that failed."
    if missing_resources:
        return f"No replay without its log, as this machine lacks: {missing_resources}."
    if is_build_cell(cell) or (kind == GroupKind.CAUSE and cell.python):
        return None  # Generated steps can try to reproduce a specific error.
    return "No replay without its log, which shows what the job runs."


def _format_option(name: str, value: str) -> list[str]:
    if value.startswith("-") and value != "-":
        return [f"{name}={value}"]  # As a separate argument, it would be parsed as an option.
    return [name, value]


def _list_missing_resources(cell: Cell, machine: Machine) -> list[str]:
    """Return what the cell needs and the machine lacks: its OS, its architecture or a GPU."""
    missing: list[str] = []
    if cell.os not in (None, machine.os):
        missing.append(str(cell.os))
    if cell.arch not in (None, machine.arch):
        missing.append(str(cell.arch))
    if cell.needs_gpu and not any(cell.accelerator in (None, gpu.accelerator) for gpu in machine.gpus):
        missing.append("a GPU")
    return missing


def _estimate_replay_cost(failure: FailedJob, machine: Machine) -> tuple[object, ...]:
    """Return a sort key that prefers jobs that run here, download little, have known steps and are fast."""
    cell, job = failure.cell, failure.job
    if cell is None:
        return (True, get_version_sort_key(failure.name))
    return (
        False,
        cell.os not in (None, machine.os),
        len(_list_missing_resources(cell, machine)),
        cell.outcome != "failure",
        cell.needs_gpu,
        cell.accelerator not in (None, "cpu"),
        not job.steps,
        cell.python is None,
        cell.os is None,
        job.classification in UNRELATED_CLASSIFICATIONS,
        timedelta.max if job.duration is None else job.duration,
        get_version_sort_key(cell.id),
    )
