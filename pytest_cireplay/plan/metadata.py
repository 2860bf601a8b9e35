"""Reads a project's metadata from its files, without running any of them."""

import configparser
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_cireplay.config.tomlfile import read_toml
from pytest_cireplay.decoding import read_text
from pytest_cireplay.requirements import normalize_name


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """A project's name and requirements. A value that only a build can provide is None or empty."""

    installable: bool = False
    name: str | None = None  # normalised
    requires_python: str | None = None
    dependencies: tuple[str, ...] | None = None
    extras: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    pyproject: Mapping[str, Any] = field(default_factory=dict)

    @property
    def build_requirements(self) -> list[str]:
        """Return `requires` of the `[build-system]` table, or [] if there is none."""
        return [str(line) for line in self.pyproject.get("build-system", {}).get("requires", ())]

    @property
    def groups(self) -> tuple[str, ...]:
        """Return the normalised names of the dependency groups."""
        return tuple(normalize_name(name) for name in self.pyproject.get("dependency-groups", {}))


def read_metadata(directory: Path) -> Metadata:
    """Return the metadata in pyproject.toml, with missing values from setup.cfg and setup.py."""
    pyproject = read_toml(directory / "pyproject.toml")
    project = pyproject.get("project", {})
    tools = pyproject.get("tool", {})
    poetry = tools.get("poetry", {})
    setup = _read_setup_files(directory)

    has_build = bool(project or poetry or "build-system" in pyproject or setup.name)
    has_build = has_build or (directory / "setup.py").is_file()
    is_virtual = tools.get("uv", {}).get("package") is False or poetry.get("package-mode") is False
    name = project.get("name") or poetry.get("name") or setup.name
    dependencies = None
    if project and "dependencies" not in project.get("dynamic", ()):
        dependencies = tuple(project.get("dependencies", ()))
    extras = {**setup.extras, **project.get("optional-dependencies", {})}
    return Metadata(
        installable=has_build and not is_virtual,
        name=normalize_name(name) if name else None,
        requires_python=project.get("requires-python") or setup.requires_python,
        dependencies=dependencies,
        extras={normalize_name(extra): tuple(lines) for extra, lines in extras.items()},
        pyproject=pyproject,
    )


def _read_setup_files(directory: Path) -> Metadata:
    """Return the name, Python requirement and extras from setup.cfg, or else from the call in setup.py."""
    config = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        config.read_string(_read_optional_text(directory / "setup.cfg"))
    except configparser.Error:
        config.clear()  # The build reports the error.
    call = _read_optional_text(directory / "setup.py").rpartition("setup(")[2]

    extras = []
    if config.has_section("options.extras_require"):
        extras += config.options("options.extras_require")
    extras_in_call = call.partition("extras_require")[2].partition("}")[0]
    extras += re.findall(r"""["']([\w.-]+)["']\s*:""", extras_in_call)
    name = config.get("metadata", "name", fallback=None)
    requires_python = config.get("options", "python_requires", fallback=None)
    return Metadata(
        name=name or _find_literal_argument(call, "name"),
        requires_python=requires_python or _find_literal_argument(call, "python_requires"),
        extras=dict.fromkeys(extras, ()),
    )


def _find_literal_argument(call: str, name: str) -> str | None:
    """Return the value of a keyword argument in the text of a call, if it is a plain string."""
    match = re.search(rf"""\b{name}\s*=\s*["']([^"'{{}}]+)["']\s*[,)]""", call)
    return match[1] if match else None


def _read_optional_text(path: Path) -> str:
    return read_text(path) if path.is_file() else ""
