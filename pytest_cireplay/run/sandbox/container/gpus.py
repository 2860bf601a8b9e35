"""Gives a container its cell's GPU, and no other."""

from typing import Any

from docker.types import DeviceRequest

from pytest_cireplay.model.machine import GPU
from pytest_cireplay.run.devices import build_device_variables

_NODES = {"rocm": ["/dev/kfd", "/dev/dri"], "xpu": ["/dev/dri"]}


def build_host_config(device: GPU | None) -> dict[str, Any]:
    """Return the container's devices and its limit on shared memory.

    Docker's own 64 MB is too little for a DataLoader or NCCL.
    """
    if device is None:
        return {"shm_size": "2g"}
    if device.accelerator == "cuda":
        request = DeviceRequest(device_ids=[device.id], capabilities=[["gpu"]])  # --gpus device=ID
        return {"shm_size": "8g", "device_requests": [request]}
    return {"shm_size": "8g", "devices": _NODES[device.accelerator]}


def build_runtime_variables(device: GPU | None) -> dict[str, str]:
    """Return the variables for NVIDIA's runtime, which might otherwise give a CUDA image every GPU."""
    if device and device.accelerator == "cuda":
        return {"NVIDIA_VISIBLE_DEVICES": device.id, "NVIDIA_DRIVER_CAPABILITIES": "all"}
    return {"NVIDIA_VISIBLE_DEVICES": "void"}


def build_command_variables(device: GPU | None) -> dict[str, str]:
    """Return the GPU variables for commands. CUDA needs none, as the container sees only `device`."""
    if device is None:
        return {"CUDA_VISIBLE_DEVICES": ""}
    return {} if device.accelerator == "cuda" else build_device_variables(device)


def format_runtime_hint(error_message: str) -> str:
    """Return a hint to append to `error_message` if the engine lacks NVIDIA's runtime, else ""."""
    if "could not select device driver" not in error_message:
        return ""
    return (
        ". The engine has no NVIDIA runtime: install the NVIDIA Container Toolkit, or pass --ci-backend venv."
    )
