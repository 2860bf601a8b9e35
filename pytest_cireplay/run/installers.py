"""Writes a cell's settings for conda and git. The project's and the steps' settings take precedence."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from pytest_cireplay.conventions.conda import PYPI_NAMES
from pytest_cireplay.model.ci import Package
from pytest_cireplay.store.files import write_atomically


def write_conda_pins(file: Path, pins: Iterable[Package]) -> None:
    """Write CI's versions of conda packages to `file`. A pin applies only if the package gets installed."""
    specifications = []
    for pin in pins:
        if pin.origin == "conda":
            names = [pin.name, *(conda for conda, pypi in PYPI_NAMES.items() if pypi == pin.name)]
            specifications += [f"{name}=={pin.version}" for name in names]
    write_atomically(file, f"pinned_packages: {json.dumps(specifications)}\n" if specifications else "")


def write_git_settings(file: Path, overrides: Mapping[str, str]) -> None:
    """Write gitconfig. `overrides` maps a repository's URL to the directory that is fetched instead."""
    text = "[safe]\n\tdirectory = *\n"
    for url, directory in overrides.items():
        quoted = json.dumps(f"file://{directory}", ensure_ascii=False)
        text += f"[url {quoted}]\n\tinsteadOf = {url}.git\n\tinsteadOf = {url}\n"
    write_atomically(file, text)
