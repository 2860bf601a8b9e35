"""Chooses what to install when the source does not show it: the project and its test requirements."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_cireplay import requirements
from pytest_cireplay.conventions.values import format_scalar, get_value
from pytest_cireplay.errors import CellError
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.plan.draft import Draft, Tree
from pytest_cireplay.plan.metadata import read_metadata
from pytest_cireplay.text import format_suggestion

# The usual names of an extra, a dependency group or a file with the tests' requirements.
_TEST_NAMES = ("test", "tests", "testing", "dev")
_TEST_FILES = (
    "requirements-{}.txt",
    "requirements_{}.txt",
    "{}-requirements.txt",
    "requirements/{}.txt",
    "{}/requirements.txt",
)
_PLACEHOLDER = re.compile(r"\{([\w.-]+)\}")


@dataclass(kw_only=True)
class InstallTargets:
    """The project and the requirements of a default install."""

    directory: str | None = None  # the directory to build, relative to the project's
    extras: list[str] = field(default_factory=list)
    release: str | None = None  # the requirement under test, if no directory is built
    arguments: list[str] = field(default_factory=list)  # the other requirements, as installer arguments


def find_targets(draft: Draft, *, for_tests: bool) -> InstallTargets:
    """Return the project, the configured requirements and pytest. `for_tests` adds the test requirements."""
    tree = draft.tree
    if tree.settings.project is not None:
        targets = _get_configured_targets(draft)
    else:
        targets = _get_tree_targets(tree)
        if for_tests:
            _add_test_requirements(targets, tree)
    targets.arguments += [*list_configured_requirements(draft), "pytest"]
    return targets


def list_configured_requirements(draft: Draft) -> list[str]:
    """Return the lines of `install` in [tool.cireplay], with the cell's values filled in."""
    lines = (_substitute_cell_values(line, draft.cell, "install") for line in draft.tree.settings.install)
    return [line for line in lines if line]


def _get_tree_targets(tree: Tree) -> InstallTargets:
    if tree.metadata.installable:
        return InstallTargets(directory=".")
    dependencies = tree.metadata.dependencies or ()
    return InstallTargets(
        arguments=[*dependencies, *_find_requirements_arguments(tree, ["requirements.txt"])]
    )


def _add_test_requirements(targets: InstallTargets, tree: Tree) -> None:
    """Add the first extra or dependency group with a conventional name, or else such a requirements file."""
    extras, groups = tree.metadata.extras, tree.metadata.groups
    name = next((name for name in _TEST_NAMES if name in extras or name in groups), None)
    if name is None:
        files = [pattern.format(name) for name in _TEST_NAMES for pattern in _TEST_FILES]
        targets.arguments += _find_requirements_arguments(tree, files)
        return
    if name in groups:
        targets.arguments += ["--group", name]
    if name in extras and targets.directory:
        targets.extras.append(name)
    elif name in extras:
        targets.arguments += extras[name]


def _find_requirements_arguments(tree: Tree, names: Iterable[str]) -> list[str]:
    """Return an installer's arguments for the first of these files that the tree has."""
    for name in names:
        if tree.contains(name):
            return ["-r", name]
    return []


def _get_configured_targets(draft: Draft) -> InstallTargets:
    """Return what `project` in [tool.cireplay] names: nothing, a URL, a wheel, a directory or a release."""
    tree = draft.tree
    setting = tree.settings.project
    if not setting:
        return InstallTargets()
    path, _, extras_text = setting.removesuffix("]").partition("[")
    extras = [extra.strip() for extra in extras_text.split(",") if extra.strip()]
    location = tree.directory / Path(path).expanduser()

    if "://" in path:
        return InstallTargets(release=_substitute_cell_values(setting, draft.cell, "project"))
    if path.endswith(".whl"):
        return InstallTargets(release=_format_wheel_requirement(draft, location, path, extras))
    if location.is_dir() and read_metadata(location).installable:
        if not tree.contains(path):
            raise _create_project_error(f"{path} is outside the working tree. Name a directory in it.")
        return InstallTargets(directory=path if path.startswith(".") else f"./{path}", extras=extras)
    if path.startswith((".", "~")) or "/" in path:
        raise _create_project_error(
            f"{path} contains no Python project. Correct the path, or set it to false."
        )
    return InstallTargets(release=_substitute_cell_values(setting, draft.cell, "project"))


def _format_wheel_requirement(draft: Draft, pattern: Path, setting: str, extras: Sequence[str]) -> str:
    """Return a requirement for the only wheel that matches `pattern`, and mount that file in the cell."""
    wheels = sorted(pattern.parent.glob(pattern.name))
    if len(wheels) != 1:
        raise _create_project_error(f"{setting} must match one wheel, but matches {len(wheels)}.")
    wheel = wheels[0].resolve()
    draft.read_only_mounts.append(str(wheel))  # Git usually ignores it, so the workspace lacks it.
    name = wheels[0].name.partition("-")[0]
    return f"{format_with_extras(name, extras)} @ {wheel.as_uri()}"


def format_with_extras(target: str, extras: Sequence[str]) -> str:
    """Return a package's name or directory with its extras, such as ".[test,docs]"."""
    return f"{target}[{','.join(extras)}]" if extras else target


def _create_project_error(problem: str) -> CellError:
    return CellError(f"[tool.cireplay] project: {problem}")


def _substitute_cell_values(template: str, cell: Cell, key: str) -> str:
    """Return a requirement of the setting `key` with the cell's value for each `{name}` in it."""

    def get_cell_value(placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        value = get_value(cell.values, name)
        if value is None and name in ("python", "os", "arch"):
            value = getattr(cell, name)
        if value is None:
            hint = format_suggestion(name, cell.values) or " Give every cell that key."
            raise CellError(f"[tool.cireplay] {key}: this cell has no value {name!r} for {template!r}.{hint}")
        return format_scalar(value)

    line = _PLACEHOLDER.sub(get_cell_value, template).strip()
    # A cell's value must not become an option or a path, so only a line with no `{name}` may be a path.
    is_location = line == template and not line.startswith("-") and "/" in line
    if line and not is_location and requirements.parse_requirement(line) is None:
        raise CellError(
            f"[tool.cireplay] {key}: {line!r} is not a valid requirement. Write one such as 'numpy>=2'."
        )
    return line
