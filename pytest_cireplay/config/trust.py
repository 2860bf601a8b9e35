"""Disables project settings that reach outside the sandbox, until the user has approved their values."""

import netrc
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import platformdirs

from pytest_cireplay.config.addresses import is_restricted, resolve_host
from pytest_cireplay.config.indexes import get_index_url, get_local_path, is_loopback
from pytest_cireplay.project import query_git
from pytest_cireplay.store.layout import compute_key
from pytest_cireplay.text import to_one_line

_ALWAYS_PRIVILEGED = ("pass-env", "run-steps", "network", "python", "repository", "local-indexes")
_PACKAGE_FILES = (".whl", ".tar.gz", ".zip")


def select_privileged_settings(values: Mapping[str, Any], directory: Path, root: Path) -> dict[str, Any]:
    """Return the project's settings that let a cell, or a report, reach more than the tree."""
    return {name: value for name, value in values.items() if _is_privileged(name, value, directory, root)}


def _is_privileged(name: str, value: Any, directory: Path, root: Path) -> bool:
    if name in _ALWAYS_PRIVILEGED:
        return bool(value)
    if name == "report":
        return any(_is_unsafe_report_path(Path(path), root) for path in value)
    if name == "index":
        return any(_is_private_index(override, directory, root) for _, override in value)
    if name == "project":
        path = str(value).partition("[")[0]
        return path.endswith(".whl") and "://" not in path and _is_private_wheel(path, directory, root)
    return False


def is_approved(directory: Path, settings: Mapping[str, Any]) -> bool:
    """Return whether the user has approved exactly these `settings` for the project in `directory`."""
    with suppress(OSError):
        return _get_approval_path(directory).read_text(encoding="utf-8") == _serialize_approval(settings)
    return False


def approve_settings(directory: Path, settings: Mapping[str, Any]) -> None:
    """Store the approval of `settings`, replacing any earlier one for the project in `directory`."""
    _get_approval_path(directory).parent.mkdir(parents=True, exist_ok=True)
    _get_approval_path(directory).write_text(_serialize_approval(settings), encoding="utf-8")


def revoke_approval(directory: Path) -> None:
    """Delete the approval for the project in `directory`."""
    _get_approval_path(directory).unlink(missing_ok=True)


def format_settings(settings: Mapping[str, Any]) -> str:
    """Return `settings` one per line and untruncated, since the user approves what they read."""
    return "\n".join(
        f"  {name} = {to_one_line(repr(value), sys.maxsize)}" for name, value in settings.items()
    )


def _get_approval_path(directory: Path) -> Path:
    """Return the file of a project's approval. It is not in the cache, which may lie in the tree."""
    return platformdirs.user_data_path("cireplay") / "approved" / compute_key(str(directory.resolve()))


def _serialize_approval(settings: Mapping[str, Any]) -> str:
    return ascii(sorted(settings.items()))


def _is_unsafe_report_path(report: Path, root: Path) -> bool:
    """Return whether `report` is outside the tree, a tracked file, or in a hidden directory."""
    path = report.resolve()
    if not path.is_relative_to(root) or any(part.startswith(".") for part in path.relative_to(root).parts):
        return True
    return bool(query_git(root, "--literal-pathspecs", "ls-files", "--", str(path)))


def _is_private_index(location: str, directory: Path, root: Path) -> bool:
    """Return whether `location` is neither a public server nor a directory of packages in the tree."""
    if location == "default":
        return False
    if get_index_url(location) != location:  # A named index gets the user's login for that name.
        return True
    path = get_local_path(location) if "://" in location else directory / Path(location).expanduser()
    if path is None:
        return _is_private_server(location)
    # The whole directory is mounted, with its ignored files and the directories that it links to.
    is_inside = path.resolve().is_relative_to(root)
    return not (is_inside and path.is_dir() and all(_is_package(file, root) for file in path.iterdir()))


def _is_private_server(location: str) -> bool:
    """Return whether `location` is link-local, on this machine, or has a login that the Gateway would add."""
    try:
        url = urlsplit(location)
    except ValueError:
        return True
    with suppress(OSError, netrc.NetrcParseError):
        if url.hostname in netrc.netrc(os.environ.get("NETRC")).hosts:
            return True
    if "@" in url.netloc or is_loopback(location):
        return True
    return any(map(is_restricted, resolve_host(url.hostname))) if url.hostname else False


def _is_private_wheel(pattern: str, directory: Path, root: Path) -> bool:
    """Return whether `pattern` matches anything other than packages in the tree."""
    path = directory / Path(pattern).expanduser()
    is_inside = path.parent.resolve().is_relative_to(root)
    return not (is_inside and all(_is_package(file, root) for file in path.parent.glob(path.name)))


def _is_package(file: Path, root: Path) -> bool:
    real = file.resolve()
    return real.is_relative_to(root) and real.is_file() and real.name.endswith(_PACKAGE_FILES)
