"""Provides actions/setup-python, and the actions that work like it."""

from pytest_cireplay.model.ci import Step
from pytest_cireplay.model.provision import Provision
from pytest_cireplay.plan.actions.provision import is_true, to_version_specifier


def setup_python(step: Step) -> Provision:
    """Provide each Python that the step names."""
    inputs = step.inputs
    commands = []
    if version := to_version_specifier(inputs.get("pip-version")):
        commands.append(f"\"$CIREPLAY_PYTHON\" -m pip install 'pip{version}'")
    if packages := inputs.get("pip-install"):
        commands.append(f'"$CIREPLAY_PYTHON" -m pip install {" ".join(packages.split())}')
    return Provision(
        pythons=list_requested_pythons(step),
        activates=inputs.get("update-environment", "").lower() != "false",
        script="\n".join(commands),
    )


def list_requested_pythons(step: Step) -> tuple[str, ...]:
    """Return the versions in `python-version`, or else the cell's Python, as for a version file."""
    inputs = step.inputs
    versions = [line.strip() for line in inputs.get("python-version", "").splitlines() if line.strip()]
    is_free_threaded = is_true(inputs.get("freethreaded")) or is_true(inputs.get("nogil"))
    if is_free_threaded or inputs.get("architecture", "").endswith("-freethreaded"):
        versions = [version.removesuffix("-dev").removesuffix("t") + "t" for version in versions]
    return tuple(versions) or ("",)


ACTIONS = dict.fromkeys(
    ("actions/setup-python", "deadsnakes/action", "quansight-labs/setup-python"), setup_python
)
