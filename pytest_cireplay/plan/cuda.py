"""Checks whether a driver and a GPU can run a build for a version of CUDA."""

import re

from pytest_cireplay.model.ci import OS
from pytest_cireplay.model.machine import GPU

# The minimum driver for each major CUDA version, on Linux and on Windows. That driver runs every minor
# version: see "Minor Version Compatibility" in NVIDIA's CUDA Compatibility guide.
_LOWEST_LINUX_DRIVER = {11: "450.80.02", 12: "525.60.13", 13: "580"}
_LOWEST_WINDOWS_DRIVER = {11: "452.39", 12: "528.33", 13: "580"}

# From each CUDA version on, PyTorch's builds do not support GPUs below the given compute capability.
_LOWEST_CAPABILITY = (("13.0", "7.5"), ("12.8", "7.0"))
_BLACKWELL, _FIRST_FOR_BLACKWELL = "10.0", "12.8"


def find_incompatibility(version: str | None, gpu: GPU, os: OS) -> str | None:
    """Return why `gpu` cannot run a build for CUDA `version`, or None.

    An unknown value counts as compatible.
    """
    cuda = _parse_version(version or "")
    if not cuda:
        return None
    return _find_driver_problem(cuda[0], gpu, os) or _find_capability_problem(cuda, gpu)


def _find_driver_problem(major: int, gpu: GPU, os: OS) -> str | None:
    if gpu.driver is None:
        return None
    lowest = _LOWEST_WINDOWS_DRIVER if os == "windows" else _LOWEST_LINUX_DRIVER
    supported = [
        cuda for cuda, driver in lowest.items() if _parse_version(gpu.driver) >= _parse_version(driver)
    ]
    if major in supported:
        return None

    description = f"this machine has driver {gpu.driver}"
    if gpu.cuda:
        description += f", which supports CUDA {gpu.cuda}"
    elif supported:
        description += f", which supports CUDA {max(supported)}.x"
    if major in lowest:
        return f"it needs driver {lowest[major]} or newer, and {description}"

    # The table lacks this version. Use the version that the driver reports, or else the newest entry.
    if gpu.cuda:
        is_too_old = _parse_version(gpu.cuda)[0] < major
    else:
        is_too_old = major > max(lowest) and max(lowest) not in supported
    return f"it needs a newer driver, and {description}" if is_too_old else None


def _find_capability_problem(cuda: tuple[int, ...], gpu: GPU) -> str | None:
    if gpu.compute_capability is None:
        return None
    capability = _parse_version(gpu.compute_capability)
    description = f"this machine's {gpu.name or 'GPU'} has compute capability {gpu.compute_capability}"
    # A bare major version may mean any minor version, so each check uses the most lenient one.
    earliest, latest = (*cuda, 0), (*cuda, 99)
    for first_cuda, lowest in _LOWEST_CAPABILITY:
        if earliest >= _parse_version(first_cuda) and capability < _parse_version(lowest):
            return f"it needs compute capability {lowest} or more, and {description}"
    if capability >= _parse_version(_BLACKWELL) and latest < _parse_version(_FIRST_FOR_BLACKWELL):
        return f"{description}, which needs CUDA {_FIRST_FOR_BLACKWELL} or newer"
    return None


def _parse_version(version: str) -> tuple[int, ...]:
    """Return the numbers that a version starts with, such as (12, 6) for "12.6rc1"."""
    found = re.match(r"\d{1,9}(?:\.\d{1,9})*", version)
    return tuple(map(int, found[0].split("."))) if found else ()
