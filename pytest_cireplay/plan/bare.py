"""Generates the steps that install a project when the source does not show them, as in a bare matrix."""

import shlex
from collections.abc import Sequence

from pytest_cireplay import requirements
from pytest_cireplay.model.plan import PlannedStep
from pytest_cireplay.plan.draft import Draft, Tree
from pytest_cireplay.plan.install_targets import (
    InstallTargets,
    find_targets,
    format_with_extras,
    list_configured_requirements,
)
from pytest_cireplay.plan.metadata import read_metadata

# `python` is the cell's interpreter, whether or not it is in a virtual environment.
UV_PIP_INSTALL = '"$CIREPLAY_UV" pip install --python "$(command -v python)" --break-system-packages'

# Only a sandbox caches bytecode between runs. Elsewhere, pytest is compiled when it is installed.
_COMPILE_PYTEST = "python -I -c 'import pytest, _pytest.junitxml, _pytest.unittest' 2>/dev/null || true"

# An extension must be built against the torch or numpy that it will run with. The build requirements are
# therefore pinned to the cell's versions, unless the project requires others.
_CONSTRAIN_BUILD_TOOLS = """\
held="$RUNNER_TEMP/build-constraints.txt"
"$CIREPLAY_UV" pip list --quiet --python "$(command -v python)" --format freeze |
  grep -iE {names} > "$held" || true
if [ -s "$held" ] && ! {install} --quiet --dry-run --constraints "$held" {tools} 2>/dev/null; then
  : > "$held"
fi
"""


def create_install_steps(
    draft: Draft, *, isolated: bool = True, for_tests: bool = True, extra_requirements: Sequence[str] = ()
) -> list[PlannedStep]:
    """Return steps that install the project, if it is installable, its test requirements and pytest.

    With `isolated`, the project is built in a separate environment.
    """
    targets = find_targets(draft, for_tests=for_tests)
    targets.arguments += extra_requirements
    if not isolated:  # PyTorch's builds use pip, which does not read [tool.uv.sources].
        targets.arguments.append("--no-sources")

    if targets.release:
        unshadow = format_unshadow_command(
            draft, ".", requirements.get_requirement_name(targets.release) or ""
        )
        return [_create_requirements_step(draft, [targets.release, *targets.arguments], unshadow)]
    if targets.directory is None:
        return [_create_requirements_step(draft, targets.arguments)]
    # The requirements have their own step, so that its checkpoint survives an edit of the project.
    dependencies = _list_declared_dependencies(draft.tree, targets.directory, targets.extras)
    build = _format_build_script(draft, targets, targets.directory, isolated=isolated)
    return [
        _create_requirements_step(draft, [*dependencies, *targets.arguments]),
        draft.create_step(
            "Install the project", f"{build}\n{format_unshadow_command(draft, targets.directory)}"
        ),
    ]


def create_configured_steps(draft: Draft) -> list[PlannedStep]:
    """Return the steps for `install` and `project` in [tool.cireplay], to follow CI's own installs."""
    project = draft.tree.settings.project
    if project:
        draft.add_step_difference("project", "[tool.cireplay] says what is under test", local=project)
        return create_install_steps(draft, for_tests=False)
    if lines := list_configured_requirements(draft):
        return [draft.create_step("Install what [tool.cireplay] adds", _format_uv_install(lines))]
    return []


def format_unshadow_command(draft: Draft, directory: str, name: str = "") -> str:
    """Return the command that stops a source `directory` from shadowing its installed copy.

    A package that contains selected tests is not removed.
    """
    tree = draft.tree
    kept_packages = set()
    for test in (*tree.settings.tests, *tree.settings.selection.tests):
        for part in test.partition("::")[0].split("/"):
            if (tree.directory / directory / part / "__init__.py").is_file():
                kept_packages.add(part)

    arguments = [directory]
    if name:
        arguments.append(f"--name={name}")
    arguments += [f"--keep={package}" for package in sorted(kept_packages)]
    if any(arg.startswith("--doctest") for arg in tree.settings.selection.args):
        arguments.append("--keep-all")
    return f'python -I "$CIREPLAY_INSIDE/unshadow.py" {shlex.join(arguments)}'


def _format_uv_install(arguments: Sequence[str]) -> str:
    return f"{UV_PIP_INSTALL} {shlex.join(arguments)}"


def _create_requirements_step(draft: Draft, arguments: Sequence[str], *later_commands: str) -> PlannedStep:
    lines = [_format_uv_install(arguments), *later_commands]
    if not draft.capabilities.has_host_checkpoints:
        lines.append(_COMPILE_PYTEST)
    return draft.create_step("Install the requirements", "\n".join(lines))


def _list_declared_dependencies(tree: Tree, directory: str, extras: Sequence[str]) -> list[str]:
    """Return the arguments for the project's dependencies, if they can be read without a build."""
    metadata = read_metadata(tree.directory / directory)
    dynamic = metadata.pyproject.get("project", {}).get("dynamic", ())
    if metadata.dependencies is None or "optional-dependencies" in dynamic:
        return []
    return ["-r", f"{directory}/pyproject.toml", *(f"--extra={extra}" for extra in extras)]


def _format_build_script(draft: Draft, targets: InstallTargets, directory: str, *, isolated: bool) -> str:
    """Return the commands that build and install the project in `directory`."""
    build_system = read_metadata(draft.tree.directory / directory).pyproject.get("build-system", {})
    tools = [str(line) for line in build_system.get("requires", ["setuptools"])]
    # One command installs everything, so that a conflict is an error and not a silent change of version.
    install = _format_uv_install([format_with_extras(directory, targets.extras), *targets.arguments])
    if not isolated:
        install_tools = _format_uv_install([*tools, "wheel", "--no-sources"])
        return f"{install_tools}\n{install} --no-build-isolation"

    names = [name.replace("-", "[-_.]") for name in map(requirements.get_requirement_name, tools) if name]
    pattern = shlex.quote(f"^({'|'.join(names)})==")
    constraint_commands = _CONSTRAIN_BUILD_TOOLS.format(
        names=pattern, install=UV_PIP_INSTALL, tools=shlex.join(tools)
    )
    return f'{constraint_commands}{install} --build-constraints "$held"'
