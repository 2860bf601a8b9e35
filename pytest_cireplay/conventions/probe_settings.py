"""Builds the part of the probe's settings that follows from a plan, for both a replay and an export."""

import re
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from pytest_cireplay.model.ci import Package
from pytest_cireplay.model.conditions import Conditions
from pytest_cireplay.model.plan import ReplayPlan

_GIT_PIN = re.compile(r"git\+(?P<repository>https://[^@]+?)(?:\.git)?@(?P<commit>\w+)")


def build_probe_settings(plan: ReplayPlan) -> dict[str, Any]:
    """Return the settings as JSON values. The caller adds those that depend on the machine."""
    job, selection = plan.cell.ci, plan.selection
    has_step_timeout = any(step.timeout_minutes for step in plan.steps)
    return {
        "project_name": plan.project_name,
        "tests": selection.tests,
        "arguments": selection.args,
        "limits_workers": selection.has_user_paths and plan.conditions == Conditions() and not plan.strict,
        "narrows": selection.excludes_tests,
        "beyond_commands": False,
        "seeds": plan.seeds,
        "conditions": asdict(plan.conditions),
        "reports_dependencies": plan.reports_dependencies,
        "timed": bool(plan.timeout or plan.job_timeout or has_step_timeout),
        "had_built_copy": plan.had_built_copy,
        "had_project": job is not None and plan.project_name in job.packages,
        "pins": {pin.name: pin.version for pin in plan.pins},
        "git_pins": _get_git_pins(plan.pins),
        "repositories": [f"https://github.com/{name}".lower() for name, _ in plan.repository_overrides],
        "installs_nothing": plan.existing_python is not None,
        "date": f"{plan.as_of:%Y-%m-%dT%H:%M:%S}" if plan.as_of else None,
        # A local edit may require a release newer than CI's date. That is not allowed for CI's own commit.
        "allows_newer_releases": not plan.tests_ci_commit,
        "hold": None,
        "root": "",  # the prefix of the paths that belong to the cell
    }


def _get_git_pins(pins: Iterable[Package]) -> dict[str, tuple[str, str]]:
    """Return the name and the commit of each package that CI installed from git, by its repository's URL."""
    by_repository = {}
    for pin in pins:
        if found := _GIT_PIN.fullmatch(pin.url or ""):
            by_repository[found["repository"].lower()] = (pin.name, found["commit"])
    return by_repository
