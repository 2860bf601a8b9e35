"""Installs pip and setuptools into a cell's new Python."""

import shlex
from datetime import UTC, datetime

from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.run.cell_directory import CONTROL
from pytest_cireplay.run.tools.interpreters import Interpreter


def select_seed_packages(python: Interpreter, plan: ReplayPlan) -> tuple[list[str], datetime | None]:
    """Return the packages that a runner's Python has preinstalled, and the date to resolve them at.

    They are pip, and setuptools before Python 3.12. The date is CI's, but not earlier than the release of
    `python`, since an older pip may not start.
    """
    date = plan.as_of and max(plan.as_of, _get_release_date(python))
    if all(step.is_generated for step in plan.steps):  # Generated steps use uv, so any pip will do.
        return [python.bundled.get("pip", "pip")], date
    if tuple(python.release) < (3, 12):
        return ["pip", python.bundled.get("setuptools", "setuptools")], date
    return ["pip"], date


def format_seed_command(python: Interpreter, directory: str, plan: ReplayPlan) -> str:
    """Return the command that installs the seed packages, or the bundled ones if the index is unreachable."""
    requirements, date = select_seed_packages(python, plan)
    options = f'--config-file "{CONTROL}/uv-for-tools.toml"'
    if date:
        options += f" --exclude-newer={date:%Y-%m-%dT%H:%M:%SZ}"
    dated = _format_uv_install(options, requirements, directory)
    bundled = _format_bundled_install(list(python.bundled.values()), directory)
    return f"UV_HTTP_RETRIES=0 {dated} 2>/dev/null || {bundled}"


def _get_release_date(python: Interpreter) -> datetime:
    """Return the month of the first release of this minor version, by the annual schedule of PEP 602."""
    return datetime(2011 + python.release[1], 10, 1, tzinfo=UTC)


def _format_bundled_install(wheels: list[str], directory: str) -> str:
    return _format_uv_install("--no-config --offline", wheels, directory) if wheels else "true"


def _format_uv_install(options: str, requirements: list[str], directory: str) -> str:
    python = f"{shlex.quote(directory)}/bin/python"
    return f'"$CIREPLAY_UV" pip install --quiet {options} --python {python} {shlex.join(requirements)}'
