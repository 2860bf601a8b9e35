"""Checks that a GPU is usable: `python gpu_check.py cuda|rocm|xpu` exits with 0, or prints why not.

Without this check, a missing driver would skip a cell's GPU tests, and the cell would pass.
"""

from __future__ import annotations

import ctypes
import glob
import os
import sys


class GPUUnusable(Exception):
    """The GPU cannot be used. The exception's message gives the reason."""


def check_cuda() -> None:
    """Initialize the driver, and require a device."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
        call_driver(driver, "cuInit", 0)
        device_count = ctypes.c_int()
        call_driver(driver, "cuDeviceGetCount", ctypes.byref(device_count))
    except (OSError, AttributeError) as error:
        raise GPUUnusable(f"the CUDA driver could not be loaded: {error}") from error
    if device_count.value < 1:
        raise GPUUnusable("the CUDA driver reports no device")


def call_driver(driver: ctypes.CDLL, function_name: str, *arguments: object) -> None:
    """Call a function of the CUDA driver. Raises GPUUnusable if it returns an error."""
    status = getattr(driver, function_name)(*arguments)
    if status:
        error_name = ctypes.c_char_p()
        driver.cuGetErrorName(status, ctypes.byref(error_name))
        description = (error_name.value or b"an unknown error").decode(errors="replace")
        raise GPUUnusable(f"{function_name} failed with {description} (code {status})")


def check_device_nodes(pattern: str) -> None:
    """Require a node that matches `pattern` and opens for reading and writing."""
    reason = f"there is no device node {pattern}"
    for path in sorted(glob.glob(pattern)):
        try:
            os.close(os.open(path, os.O_RDWR))
        except OSError as error:  # A scheduler may allow only some of the machine's devices.
            reason = f"{path} could not be opened: {error.strerror}"
        else:
            return
    raise GPUUnusable(reason)


def main(arguments: list[str]) -> int:
    """Check the accelerator that `arguments` names, and return the exit code."""
    if arguments not in (["cuda"], ["rocm"], ["xpu"]):
        print("usage: gpu_check.py cuda|rocm|xpu", file=sys.stderr)
        return 2
    try:
        if arguments == ["cuda"]:
            check_cuda()
            return 0
        # The user-space drivers of ROCm and XPU come with the wheels, which may not be installed yet.
        if arguments == ["rocm"]:
            check_device_nodes("/dev/kfd")
        check_device_nodes("/dev/dri/renderD*")
    except GPUUnusable as error:
        print(error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
