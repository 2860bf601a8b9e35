"""Provides astral-sh/setup-uv, and the actions that work like it."""

import shlex

from pytest_cireplay.model.ci import Step
from pytest_cireplay.model.provision import Provision
from pytest_cireplay.plan.actions.provision import is_true, to_version_specifier

_ACTIVATE = """\
cd {directory}
uv venv --allow-existing {venv}
cd {venv}
echo "VIRTUAL_ENV=$PWD" >> "$GITHUB_ENV"
echo "$PWD/bin" >> "$GITHUB_PATH"
echo "venv=$PWD" >> "$GITHUB_OUTPUT"
"""


def setup_uv(step: Step) -> Provision:
    """Return the Provision for the step's version of uv and its `python-version`."""
    inputs = step.inputs
    version = to_version_specifier(inputs.get("version") or inputs.get("uv-version"))
    python = inputs.get("python-version", "").strip()
    script = ""
    if python:
        setting = shlex.quote(f"UV_PYTHON={python}")
        script = f'export {setting}\necho {setting} >> "$GITHUB_ENV"\n'
    # Only version 5 of the action creates a virtual environment whenever it is given a Python.
    is_implied = bool(python) and (step.uses or "").partition("@")[2].startswith("v5")
    if is_true(inputs.get("activate-environment")) or is_implied:
        directory, venv = inputs.get("working-directory") or ".", inputs.get("venv-path") or ".venv"
        script += _ACTIVATE.format(directory=shlex.quote(directory), venv=shlex.quote(venv))
    return Provision(pythons=(python,) if python else (), activates=False, uv=version, script=script)


ACTIONS = dict.fromkeys(("astral-sh/setup-uv", "yezz123/setup-uv", "hynek/setup-cached-uv"), setup_uv)
