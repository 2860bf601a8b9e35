"""Finds out whether a sandbox can start on this machine, and if not, how to allow it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from pytest_cireplay.machine.packages import get_install_command
from pytest_cireplay.model.machine import Problem
from pytest_cireplay.text import to_one_line

SYSCTL_DIRECTORY = Path("/proc/sys")
CONTAINER_MARKERS = (Path("/.dockerenv"), Path("/run/.containerenv"))

_APPARMOR_SYSCTL = "kernel.apparmor_restrict_unprivileged_userns"
_CLONE_SYSCTL = "kernel.unprivileged_userns_clone"
_LIMIT_SYSCTLS = tuple(f"user.max_{kind}_namespaces" for kind in ("user", "mnt", "pid", "ipc", "uts"))
_NAMESPACE_LIMIT = 15000
_CONTAINER_OPTIONS = " ".join(
    f"--security-opt {name}=unconfined" for name in ("seccomp", "apparmor", "systempaths")
)


def find_sandbox_problem(*, shares_network: bool = False) -> Problem | None:
    """Return what prevents a sandbox from starting, or None. Without a problem, it runs one command.

    With `shares_network`, the sandbox needs no network namespace.
    """
    if sys.platform != "linux":
        return Problem(reason="the sandbox needs Linux")
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        reason = "the sandbox needs util-linux's unshare and nsenter"
        return Problem(reason=reason, fix=get_install_command("util-linux"))
    error = _create_namespaces(shares_network=shares_network)
    if error is None:
        return None
    if not shares_network and _create_namespaces(shares_network=True) is None:
        return Problem(
            reason=f"this machine forbids network namespaces ({error})",
            fix="cireplay --network host",
            note="with your other arguments; the cell then shares this machine's network, but not its files",
        )
    return _diagnose_error(error)


def _create_namespaces(*, shares_network: bool) -> str | None:
    """Create a sandbox's namespaces, and return the error message if that fails."""
    argv = ["unshare", "--user", "--map-root-user", "--pid", "--ipc", "--uts", "--fork", "--mount-proc"]
    if not shares_network:
        argv.append("--net")
    argv += ["unshare", "--user", "true"]  # bubblewrap's user namespace is nested in ours.
    try:
        result = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    except OSError as error:
        return str(error)
    return to_one_line(result.stderr or f"exit code {result.returncode}", 120) if result.returncode else None


def _diagnose_error(error: str) -> Problem:
    """Return the Problem that explains unshare's `error`."""
    for name in _LIMIT_SYSCTLS:
        if _read_sysctl(name) == "0":
            return _build_sysctl_problem(f"{name}=0 forbids the sandbox's namespaces", name, _NAMESPACE_LIMIT)
    is_in_container = any(map(os.path.exists, CONTAINER_MARKERS))
    if _read_sysctl(_CLONE_SYSCTL) == "0":
        return _build_sysctl_problem(f"{_CLONE_SYSCTL}=0 forbids user namespaces", _CLONE_SYSCTL, 1)
    # AppArmor allows the namespace and denies writing its uid_map. A container's seccomp filter acts earlier.
    if _read_sysctl(_APPARMOR_SYSCTL) not in (None, "0") and ("uid_map" in error or not is_in_container):
        return _build_sysctl_problem("AppArmor restricts user namespaces", _APPARMOR_SYSCTL, 0)
    reason = f"this machine forbids the namespaces that the sandbox needs ({error})"
    if not is_in_container:
        return Problem(reason=reason)
    note = "with your other arguments, to recreate this container with less isolation from its host"
    return Problem(reason=reason, fix=f"docker run {_CONTAINER_OPTIONS}", note=note)


def _build_sysctl_problem(reason: str, name: str, value: int) -> Problem:
    note = "which applies to all programs until the next boot; a file in /etc/sysctl.d makes it permanent"
    return Problem(reason=reason, fix=f"sudo sysctl -w {name}={value}", note=note)


def _read_sysctl(name: str) -> str | None:
    """Return the value of a sysctl: None if the kernel lacks it, and "" if it is unreadable."""
    try:
        return SYSCTL_DIRECTORY.joinpath(*name.split(".")).read_text().strip()
    except FileNotFoundError:
        return None
    except OSError:
        return ""
