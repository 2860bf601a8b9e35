"""Validates the options and `[tool.cireplay]`, and merges them. An option overrides the file."""

import math
import os
import re
import shutil
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pytest_cireplay.config import trust
from pytest_cireplay.config.indexes import list_local_indexes, read_indexes
from pytest_cireplay.config.options import BACKENDS, SYSTEMS
from pytest_cireplay.config.tomlfile import read_toml
from pytest_cireplay.dates import parse_date
from pytest_cireplay.errors import UsageError
from pytest_cireplay.model.plan import Backend, System
from pytest_cireplay.model.project import Project
from pytest_cireplay.model.settings import Settings
from pytest_cireplay.text import format_suggestion

# An option's entries go before those of the file, and do not replace them.
_CUMULATIVE_OPTIONS = ("image", "index", "repository")


def load_settings(
    project: Project, given: Mapping[str, object], *, cwd: Path, prefix: str = "--"
) -> Settings:
    """Return the project's settings. Raises UsageError.

    `given` maps the names of options, such as "as-of", to their values or None. A message shows a name after
    `prefix`.
    """
    directory = project.root / project.directory
    values = _read_tree_settings(project)
    unapproved = trust.select_privileged_settings(values, directory, project.root)
    if trust.is_approved(directory, unapproved):
        unapproved = {}
    values = {name: value for name, value in values.items() if name not in unapproved}
    for name, value in given.items():
        if name not in _PARSERS:
            raise UsageError(f"there is no option {name!r}.{format_suggestion(name, _PARSERS)}")
        if value is not None:
            parsed = _parse_setting(name, value, prefix + name, cwd)
            if name in _CUMULATIVE_OPTIONS:
                parsed += values.get(name, ())
            values[name] = parsed
    fields = {name.replace("-", "_"): value for name, value in values.items()}
    return Settings(**fields, indexes=read_indexes(), unapproved=unapproved)


def get_settings_to_approve(project: Project) -> dict[str, Any]:
    """Return the tree's settings that take effect only with the user's approval."""
    return trust.select_privileged_settings(
        _read_tree_settings(project), project.root / project.directory, project.root
    )


def _read_tree_settings(project: Project) -> dict[str, Any]:
    """Return the checked settings of the tested tree, approved or not."""
    directory = project.root / project.directory
    file = directory / "pyproject.toml"
    values: dict[str, Any] = {"local-indexes": list_local_indexes(directory, project.root)}
    for key, value in read_table(file).items():
        name = key.replace("_", "-")
        if name not in _PARSERS:
            hint = (
                format_suggestion(name.lower().removeprefix("ci-"), _PARSERS)
                or f" It takes {', '.join(_PARSERS)}."
            )
            raise UsageError(f"{file}: [tool.cireplay] has no key {key!r}.{hint}")
        values[name] = _parse_setting(name, value, f"{file}: [tool.cireplay] {key}", directory)
    return values


def read_table(file: Path) -> dict[str, object]:
    """Return the `[tool.cireplay]` table of a pyproject.toml, unchecked."""
    table = read_toml(file).get("tool", {}).get("cireplay", {})
    if not isinstance(table, dict):
        raise UsageError(f"{file}: tool.cireplay must be a table.")
    return table


def _parse_setting(name: str, value: object, setting_label: str, base: Path) -> Any:
    """Return a setting as Settings holds it, with its paths taken from the directory `base`."""
    try:
        return _resolve_paths(name, _PARSERS[name](value), base)
    except ValueError as error:
        raise UsageError(f"{setting_label} must be {error}, not {value!r}.") from None


def _resolve_paths(name: str, value: Any, base: Path) -> Any:
    if name == "python":
        python = find_python(value, base)
        if not python:
            raise ValueError("an interpreter, or the directory of an environment")
        return python
    if name == "repository":
        return tuple(_parse_clone(repository, base / Path(path).expanduser()) for repository, path in value)
    if name == "report":
        return tuple(str(base / Path(path).expanduser()) for path in value)
    return value


def _parse_string(value: object) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError("a string that is not empty")
    return value


def _parse_strings(value: object) -> tuple[str, ...]:
    items: Any = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str) and item for item in items):
        raise ValueError("a list of strings that are not empty")
    return tuple(items)


def _parse_flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def _parse_backend(value: object) -> object:
    if value not in BACKENDS:
        raise ValueError(f"one of {', '.join(BACKENDS)}")
    return value if value == "auto" else Backend(value)


def _parse_system(value: object) -> System:
    if value not in SYSTEMS:
        raise ValueError(f"one of {', '.join(SYSTEMS)}")
    return System(value)


def _parse_count(value: object) -> int:
    if not re.fullmatch(r"[1-9][0-9]*", str(value)):
        raise ValueError("a whole number above 0")
    return int(str(value))


def _parse_seconds(value: object) -> float:
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = 0
    if not 0 < seconds < math.inf:
        raise ValueError("a number of seconds above 0")
    return seconds


def _parse_overrides(value: object) -> tuple[tuple[str, str], ...]:
    if isinstance(value, dict):
        value = [f"{glob}={replacement}" for glob, replacement in value.items()]
    pairs = []
    for entry in _parse_strings(value):
        glob, _, replacement = entry.partition("=")
        if not glob or not replacement:
            raise ValueError("FROM=TO, where FROM is a glob")
        pairs.append((glob, replacement))
    return tuple(pairs)


def _parse_assignments(value: object) -> tuple[tuple[str, str], ...]:
    try:
        return _parse_overrides(value)
    except ValueError:
        raise ValueError("NAME=VALUE") from None


def _parse_clone(repository: str, path: Path) -> tuple[str, str]:
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository) or not path.is_dir():
        raise ValueError("OWNER/NAME=PATH, where PATH is a clone of that repository")
    return repository, str(path.resolve())


def _parse_as_of(value: object) -> datetime | Literal["now"]:
    if value == "now":
        return "now"
    try:
        return parse_date(value)
    except ValueError as error:
        raise ValueError(f"`now`, {error}") from None


def _parse_project(value: object) -> object:
    if value is True:
        return "."
    if value is not False and not (isinstance(value, str) and value):
        raise ValueError("a path, a requirement, a wheel or false")
    return value


def _parse_variables(value: object) -> dict[str, str]:
    if not isinstance(value, dict) or any(isinstance(item, dict | list) for item in value.values()):
        raise ValueError('a table such as { MUJOCO_GL = "egl" }')
    variables = {}
    for name, item in value.items():
        variables[name] = str(item).lower() if isinstance(item, bool) else str(item)
    return variables


def find_python(name: str, base: Path) -> str | None:
    """Return the interpreter that `--ci-python` names: by its path, its environment or its name on PATH."""
    path = base / Path(name).expanduser()
    # abspath keeps links as they are. Resolving a venv's would leave the venv.
    for file in (path, path / "bin" / "python", path / "Scripts" / "python.exe", path / "python.exe"):
        if file.is_file():
            return os.path.abspath(file)  # noqa: PTH100
    on_path = shutil.which(name)
    return os.path.abspath(on_path) if on_path else None  # noqa: PTH100


# Each parser returns the value for Settings, or raises a ValueError that completes "It must be ...".
_PARSERS: Mapping[str, Callable[[object], Any]] = {
    "backend": _parse_backend,
    "system": _parse_system,
    "cell": _parse_strings,
    "failed": _parse_flag,
    "jobs": _parse_count,
    "anyway": _parse_flag,
    "share-gpu": _parse_flag,
    "strict": _parse_flag,
    "image": _parse_overrides,
    "index": _parse_overrides,
    "as-of": _parse_as_of,
    "refresh": _parse_flag,
    "checkout": _parse_flag,
    "python": _parse_string,
    "run-steps": _parse_flag,
    "skip-step": _parse_strings,
    "set": _parse_assignments,
    "repository": _parse_assignments,
    "network": _parse_string,
    "timeout": _parse_seconds,
    "report": _parse_strings,
    "event": _parse_string,
    "tests": _parse_strings,
    "install": _parse_strings,
    "project": _parse_project,
    "env": _parse_variables,
    "pass-env": _parse_strings,
}
