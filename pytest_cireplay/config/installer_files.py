"""Finds and reads the user's configuration files of pip and uv, in the same order as those tools."""

import configparser
import os
import sys
from pathlib import Path
from typing import Any

import platformdirs

from pytest_cireplay.config.tomlfile import read_toml
from pytest_cireplay.errors import UsageError


def read_pip_settings() -> dict[str, str]:
    """Return what `pip install` would use, from its files and variables, by names such as "index-url"."""
    parser = configparser.RawConfigParser(strict=False)
    for path in _list_pip_files():
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError) as error:
            raise UsageError(
                f"{path}: invalid pip configuration ({type(error).__name__}). Correct the file."
            ) from error
    pairs = []  # A later value overrides an earlier one.
    for section in ("global", "install"):
        if section in parser:
            pairs += parser.items(section)
    for name, value in os.environ.items():
        if name.startswith("PIP_") and value:
            pairs.append((name.removeprefix("PIP_"), value))
    return {name.lower().replace("_", "-").removeprefix("--"): value for name, value in pairs}


def _list_pip_files() -> list[Path]:
    """Return pip's configuration files. A later one overrides an earlier one."""
    explicit_path = os.environ.get("PIP_CONFIG_FILE")
    if explicit_path == os.devnull:
        return []
    name = "pip.ini" if sys.platform == "win32" else "pip.conf"
    system_directories = platformdirs.site_config_dir("pip", appauthor=False, multipath=True).split(
        os.pathsep
    )
    system = [Path(directory, name) for directory in (*system_directories, "/etc")]
    site_file = Path(sys.prefix, name)
    if explicit_path and Path(explicit_path).exists():
        return [*system, site_file, Path(explicit_path)]
    user = [Path.home() / ("pip" if sys.platform == "win32" else ".pip") / name]
    if sys.platform == "darwin":
        user.append(Path.home() / ".config" / "pip" / name)
    user.append(platformdirs.user_config_path("pip", appauthor=False, roaming=True) / name)
    return [*system, *user, site_file]


def read_uv_settings() -> dict[str, Any]:
    """Return uv's merged settings. The user's file overrides the system's, and `[pip]` its own file."""
    merged: dict[str, Any] = {}
    for path in _list_uv_files():
        document = read_toml(path)
        for key, value in {**document, **document.get("pip", {})}.items():
            if isinstance(value, list):
                merged[key] = [*value, *merged.get(key, ())]
            else:
                merged[key] = value
    return merged


def _list_uv_files() -> list[Path]:
    """Return uv's configuration files. A later one overrides an earlier one."""
    if explicit_path := os.environ.get("UV_CONFIG_FILE"):
        return [Path(explicit_path)]
    if os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true"):
        return []
    if sys.platform == "win32":
        directories = [os.environ.get("PROGRAMDATA"), os.environ.get("APPDATA")]
    else:
        directories = ["/etc", "/etc/xdg", os.environ.get("XDG_CONFIG_HOME") or str(Path.home() / ".config")]
    return [Path(directory, "uv", "uv.toml") for directory in directories if directory]
