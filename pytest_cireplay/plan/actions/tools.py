"""Provides the actions that install Poetry, PDM, Hatch or nox, each into an environment of its own."""

import shlex

from pytest_cireplay.model.ci import Step
from pytest_cireplay.model.provision import Provision
from pytest_cireplay.plan.actions.provision import to_version_specifier
from pytest_cireplay.plan.actions.python import list_requested_pythons

_POETRY_SETTINGS = {
    "virtualenvs-create": "virtualenvs.create",
    "virtualenvs-in-project": "virtualenvs.in-project",
    "virtualenvs-path": "virtualenvs.path",
}


def format_install_command(name: str, version: str | None = None, plugins: str = "") -> str:
    """Return the command that puts a tool on PATH."""
    arguments = [name + to_version_specifier(version), *(f"--with={plugin}" for plugin in plugins.split())]
    return f'"$CIREPLAY_UV" tool install --quiet --python "$(command -v python)" {shlex.join(arguments)}\n'


def setup_poetry(step: Step) -> Provision:
    """Provide Poetry, with the settings that the step gives it."""
    inputs = step.inputs
    version = inputs.get("version") or inputs.get("poetry-version")
    script = format_install_command(
        "poetry", version, inputs.get("plugins") or inputs.get("poetry-plugins", "")
    )
    for name, setting in _POETRY_SETTINGS.items():
        if inputs.get(name):
            script += f"poetry config {setting} {shlex.quote(inputs[name])}\n"
    if "snok/" in (step.uses or ""):
        script += 'echo "VENV=.venv/bin/activate" >> "$GITHUB_ENV"\n'
    return Provision(script=script)


def setup_pdm(step: Step) -> Provision:
    """Provide a Python and PDM."""
    script = format_install_command("pdm", step.inputs.get("version"))
    return Provision(pythons=list_requested_pythons(step), script=script)


def setup_hatch(step: Step) -> Provision:
    """Provide Hatch."""
    return Provision(script=format_install_command("hatch", step.inputs.get("version")))


def setup_nox(step: Step) -> Provision:
    """Provide nox, and the Pythons that the step lists for it."""
    versions = step.inputs.get("python-versions", "").replace(",", " ").split()
    return Provision(pythons=tuple(versions), activates=False, script=format_install_command("nox"))


ACTIONS = {
    "snok/install-poetry": setup_poetry,
    "abatilo/actions-poetry": setup_poetry,
    "gr1n/setup-poetry": setup_poetry,
    "pdm-project/setup-pdm": setup_pdm,
    "pypa/hatch": setup_hatch,
    "wntrblm/nox": setup_nox,
    "excitedleigh/setup-nox": setup_nox,
}
