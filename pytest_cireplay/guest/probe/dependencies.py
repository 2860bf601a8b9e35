"""Lists what the packages of an environment require, for a bisection."""

from __future__ import annotations

import os
import platform
import sys
from typing import Any


def collect_dependency_info() -> dict[str, Any]:
    """Return the interpreter's path, its marker values, and what is known of its packages.

    `requires` has each package's requirements. `unindexed` names those that no index supplied.
    """
    try:
        from importlib.metadata import distributions
    except ImportError:  # Python 3.7 lacks it.
        return {"executable": sys.executable}
    requires, unindexed = {}, []
    for distribution in distributions():
        name = distribution.metadata["Name"]
        if not name or name in requires:
            continue
        requires[name] = [line for line in distribution.requires or () if "extra ==" not in line]
        if not _is_from_index(distribution):
            unindexed.append(name)
    return {
        "executable": sys.executable,
        "markers": _get_marker_values(),
        "requires": requires,
        "unindexed": unindexed,
    }


def _is_from_index(distribution: Any) -> bool:
    """Return whether `distribution` came from an index, and not from a URL, a path or the interpreter."""
    is_installed = str(distribution.locate_file("")).rstrip(os.sep).endswith("-packages")
    has_installer = bool(distribution.read_text("INSTALLER"))
    return is_installed and has_installer and not distribution.read_text("direct_url.json")


def _get_marker_values() -> dict[str, str]:
    version = platform.python_version()
    return {
        "python_full_version": version,
        "python_version": version.rpartition(".")[0],
        "os_name": os.name,
        "sys_platform": sys.platform,
        "platform_system": platform.system(),
        "platform_machine": platform.machine(),
        "implementation_name": sys.implementation.name,
        "platform_python_implementation": platform.python_implementation(),
        "extra": "",
    }
