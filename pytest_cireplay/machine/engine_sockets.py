"""Finds the socket of a container engine, and diagnoses a failure to connect to it."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
lazy import grp  # Windows lacks it.

from pytest_cireplay.machine.packages import get_install_command
from pytest_cireplay.model.machine import Problem

DOCKER_SOCKET = Path("/var/run/docker.sock")
ROOTFUL_PODMAN_SOCKET = Path("/run/podman/podman.sock")
SYSTEMD_DIRECTORY = Path("/run/systemd/system")  # It exists if systemd is the init system.

_PODMAN_TIMEOUT_SECONDS = 10


def find_default_address() -> str | None:
    """Return the address of the default Docker context: Docker's socket, or else another that exists.

    It is None on Windows, where a Podman machine listens on Docker's named pipe.
    """
    if sys.platform == "win32":
        return None
    if not DOCKER_SOCKET.exists():
        for path in _list_alternative_sockets():
            if os.access(path, os.W_OK):
                return f"unix://{path}"
    return f"unix://{DOCKER_SOCKET}"


def diagnose_connection_error(address: str, cause: BaseException, explanation: str) -> Problem:
    """Return the Problem for the error `cause` of connecting to `address`."""
    reason = f"no Docker engine answers at {address} ({explanation})"
    scheme, _, location = address.partition("://")
    if isinstance(cause, PermissionError) and scheme.endswith("unix"):
        return _diagnose_permission_error(Path(location))
    if scheme.endswith("unix") and Path(location) in _list_user_sockets():
        is_podman = "podman" in Path(location).name
        fix = _get_podman_start_command() if is_podman else "systemctl --user start docker"
        return Problem(reason=reason, fix=fix)
    is_docker_desktop = "/.docker/" in location or scheme == "npipe"
    if is_docker_desktop or Path(location) == DOCKER_SOCKET:
        return _diagnose_default_engine(reason, is_docker_desktop=is_docker_desktop)
    if "/.colima/" in location:
        return Problem(reason=reason, fix="colima start")
    fix = "unset DOCKER_HOST" if os.environ.get("DOCKER_HOST") else "docker context use default"
    return Problem(reason=reason, fix=fix, note="or start that engine")


def _list_user_sockets() -> list[Path]:
    """Return the socket paths of rootless Docker and rootless Podman."""
    if sys.platform != "linux":
        return []
    runtime_directory = Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}")
    return [runtime_directory / "docker.sock", runtime_directory / "podman" / "podman.sock"]


def _list_alternative_sockets() -> list[Path]:
    if sys.platform == "linux":
        return [*_list_user_sockets(), ROOTFUL_PODMAN_SOCKET]
    argv = ["podman", "machine", "inspect", "--format", "{{.ConnectionInfo.PodmanSocket.Path}}"]
    try:
        result = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_PODMAN_TIMEOUT_SECONDS
        )
    except OSError, subprocess.TimeoutExpired:
        return []
    return [Path(line) for line in result.stdout.splitlines() if line.startswith("/")]


def _diagnose_permission_error(socket_path: Path) -> Problem:
    reason = f"you lack the permission to use the Docker engine at {socket_path}"
    if sys.platform != "linux":
        return Problem(reason=reason)
    try:
        group = grp.getgrgid(socket_path.stat().st_gid)
    except OSError, KeyError:
        return Problem(reason=reason)
    if group.gr_gid == 0 or group.gr_gid in (os.getegid(), *os.getgroups()):
        return Problem(reason=reason)
    group_name = shlex.quote(group.gr_name)
    if os.environ.get("USER") in group.gr_mem:
        reason += f", since this login session predates your membership in the group {group_name}"
        return Problem(reason=reason, fix=f"newgrp {group_name}", note="or log in again")
    return Problem(
        reason=f"{reason}, since you are not in the group {group_name}",
        fix=f'sudo usermod -aG {group_name} "$USER"',
        note="and log in again; the group has root's privileges",
    )


def _diagnose_default_engine(reason: str, *, is_docker_desktop: bool) -> Problem:
    """Return the Problem with the command that starts an installed engine, or else installs one."""
    is_linux = sys.platform == "linux"
    if is_linux and not is_docker_desktop and shutil.which("dockerd", path=_get_system_path()):
        fix = "sudo systemctl start docker" if SYSTEMD_DIRECTORY.exists() else "sudo service docker start"
        return Problem(reason=reason, fix=fix)
    if shutil.which("docker") and (is_docker_desktop or not (is_linux or shutil.which("podman"))):
        return Problem(reason=reason, fix="docker desktop start")
    if shutil.which("podman"):
        return Problem(reason=reason, fix=_get_podman_start_command())
    not_installed = "no container engine is installed"
    if sys.platform == "win32":
        return Problem(reason=not_installed, fix="winget install Docker.DockerDesktop")
    install_command = get_install_command("podman")
    if install_command is None:
        return Problem(reason=not_installed)
    if not is_linux:
        install_command += " && podman machine init"
    return Problem(reason=not_installed, fix=f"{install_command} && {_get_podman_start_command()}")


def _get_system_path() -> str:
    """Return PATH with the `sbin` sibling of each `bin` directory. Debian has dockerd in /usr/sbin."""
    directories = os.get_exec_path()
    siblings = [f"{directory[:-3]}sbin" for directory in directories if directory.endswith("/bin")]
    return os.pathsep.join([*directories, *siblings])


def _get_podman_start_command() -> str:
    if sys.platform != "linux":
        return "podman machine start"
    if not SYSTEMD_DIRECTORY.exists():
        socket_path = _list_user_sockets()[-1] if os.getuid() else ROOTFUL_PODMAN_SOCKET
        directory, address = shlex.quote(str(socket_path.parent)), shlex.quote(f"unix://{socket_path}")
        return f"mkdir -p {directory} && podman system service --time=0 {address} &"
    return f"systemctl {'--user ' if os.getuid() else ''}enable --now podman.socket"
