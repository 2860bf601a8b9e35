"""Detects this machine's OS, architecture, GPUs, container engine and sandbox support."""

import os
import platform
import shutil
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_cireplay.errors import CellError
from pytest_cireplay.machine.gpus import find_gpus
from pytest_cireplay.machine.sandbox import find_sandbox_problem
from pytest_cireplay.model.ci import OS
from pytest_cireplay.model.machine import Engine, Machine
lazy from pytest_cireplay.machine import engine

_SYSTEMS: dict[str, OS] = {"darwin": "macos", "win32": "windows"}
_ARCHITECTURES = {"amd64": "x86_64", "x64": "x86_64", "arm64": "aarch64"}


def inspect_machine(
    *, docker: bool, gpus: bool = True, docker_if_unconfined: bool = False, shares_network: bool = False
) -> Machine:
    """Return this machine. An engine and a driver are slow to answer, so each is asked only on request.

    With `docker_if_unconfined`, the engine is asked if no sandbox can start here. With `shares_network`,
    the sandbox needs no network namespace.
    """
    sandbox_problem = find_sandbox_problem(shares_network=shares_network)
    machine = Machine(
        os=_SYSTEMS.get(sys.platform, "linux"),
        arch=normalize_architecture(platform.machine()),
        cores=os.process_cpu_count() or 1,
        sandbox_problem=sandbox_problem.message if sandbox_problem else None,
        is_debian_based=Path("/etc/debian_version").exists(),
    )
    if gpus:
        devices, gpu_problems = find_gpus()
        machine = replace(machine, gpus=devices, gpu_problems=gpu_problems)
    if docker or (docker_if_unconfined and sandbox_problem):
        try:
            machine = replace(machine, engine=find_engine())
        except CellError as error:
            machine = replace(machine, engine_problem=str(error))
            if sandbox_problem and sandbox_problem.fix is None:  # Only an engine can confine a cell here.
                machine = replace(machine, sandbox_problem=f"{sandbox_problem.reason}, and {error}")
    return machine


def normalize_architecture(name: str) -> str:
    """Return a processor's name as Linux spells it, such as "x86_64" for "AMD64"."""
    return _ARCHITECTURES.get(name.lower(), name.lower())


def find_engine(*, timeout: int = 120) -> Engine:
    """Return what the Docker engine can do. Raises CellError if none answers."""
    with engine.connect(timeout=timeout) as client:
        info = client.info()
        # An engine in a virtual machine has the host's architecture.
        arch = info.get("Architecture") or client.version().get("Arch") or platform.machine()
    return Engine(
        os="windows" if info.get("OSType") == "windows" else "linux",
        arch=normalize_architecture(arch),
        nvidia_runtime=_supports_nvidia(info),
        emulates=_can_emulate(info),
    )


def _can_emulate(info: Mapping[str, Any]) -> bool:
    """Return whether the engine can run images of other architectures, in a virtual machine or QEMU."""
    is_in_virtual_machine = sys.platform != "linux" or "Docker Desktop" in info.get("OperatingSystem", "")
    return is_in_virtual_machine or any(Path("/proc/sys/fs/binfmt_misc").glob("qemu-*"))


def _supports_nvidia(info: Mapping[str, Any]) -> bool:
    """Return whether `--gpus` works: through a runtime, a CDI device, the toolkit's hook, or WSL."""
    return (
        "nvidia" in (info.get("Runtimes") or {})
        or "nvidia.com/gpu" in str(info.get("DiscoveredDevices"))
        or shutil.which("nvidia-container-runtime-hook") is not None
        or "WSL" in info.get("KernelVersion", "")
    )
