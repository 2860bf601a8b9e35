"""Looks up defaults: the checkout's failed run, one cell per cause, and a job's last passing run.

The results are logged to the logger "cireplay". GitHub's client is imported on demand.
"""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_cireplay.config.options import AUTO
from pytest_cireplay.model.ci import Cell, Job, Run
from pytest_cireplay.sources.github import is_url
from pytest_cireplay.text import format_count
lazy from pytest_cireplay import machine
lazy from pytest_cireplay.diagnose.triage import triage_run
lazy from pytest_cireplay.replay.red_runs import find_red_runs
lazy from pytest_cireplay.sources.github.last_green import find_last_green_job

_LOG = logging.getLogger("cireplay")


@dataclass(frozen=True, kw_only=True)
class Sources:
    """Sources that a reader can open."""

    names: tuple[str, ...]  # files, directories and URLs
    is_red_run: bool = False  # They were looked up, so only their failed cells are selected.
    event: str | None = None  # the run's event, if its workflow file replaces expired logs


def find_sources(cwd: Path, pull: str | None = None) -> Sources:
    """Return the red runs of the branch that is checked out at `cwd`, or of that pull request.

    Raises NoRedRun if CI is green, unfinished or has not run, and SourceError if GitHub cannot be asked.
    """
    runs = find_red_runs(cwd, pull)
    without_logs = [run for run in runs if run.workflow_file]
    names = [run.url for run in runs] + [str(run.workflow_file) for run in without_logs]
    event = without_logs[0].event if without_logs else None
    return Sources(names=tuple(dict.fromkeys(names)), is_red_run=True, event=event)


def resolve_sources(names: Sequence[str], cwd: Path) -> Sources:
    """Return the sources, with `auto` and pull requests' numbers looked up by `find_sources`."""
    resolved = Sources(names=())
    for name in names:
        if needs_lookup(name):
            pull = None if name == AUTO else name.removeprefix("#")
            found = find_sources(cwd, pull)
            resolved = replace(found, names=(*resolved.names, *found.names))
        else:
            resolved = replace(resolved, names=(*resolved.names, name))
    return resolved


def needs_lookup(name: str) -> bool:
    """Return whether `name` is `auto` or a pull request's number.

    An existing file of that name takes precedence.
    """
    return bool(re.fullmatch(rf"{AUTO}|#?[0-9]+", name)) and not os.path.lexists(name)


def find_last_green_url(job: Job) -> str | None:
    """Return the URL of the last passing run of `job`, which is a source with one cell.

    The job's own branch is searched first, then the default branch. The result is None if no recent run
    passed, or if `job` was not read from GitHub. Raises SourceError if GitHub does not respond.
    """
    if not (is_url(job.source) and job.url and job.name):
        return None
    green_url = find_last_green_job(job.url, job.name)
    if green_url:
        _LOG.info("%s last passed in %s", job.name, green_url)
    return green_url


def select_one_cell_per_cause(run: Run, failed: Sequence[Cell]) -> list[Cell]:
    """Return one failed cell for each cause that triage finds: the cheapest that this machine can run."""
    if len(failed) < 2:
        return list(failed)
    local_machine = machine.inspect_machine(docker=False, gpus=any(cell.needs_gpu for cell in failed))
    groups = [
        group for group in triage_run(run, local_machine, ()).groups if group.kind in ("cause", "opaque")
    ]
    ids = {group.replay.cell.id for group in groups if group.replay}
    selected = [cell for cell in failed if cell.id in ids] or list(failed)
    if len(selected) < len(failed):
        causes = format_count(len(selected), "cause")
        _LOG.info("%d jobs failed, with %s: taking one job for each cause", len(failed), causes)
    return selected
