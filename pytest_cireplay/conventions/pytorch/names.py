"""Parses test-infra's names of builds, jobs and artifacts into cell values.

pytorch/test-infra is the repository of the workflows that PyTorch's projects share.
The values have the keys of a build-matrix cell: build_name, python_version (not for libtorch),
gpu_arch_type, gpu_arch_version, desired_cuda and package_type.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from pytest_cireplay.model.ci import OS

_ACCELERATOR = (
    r"(?P<type>(?:cpu|cuda)-aarch64|cpu|cuda|rocm|xpu)"
    r"(?P<version>\d{1,2}(?:_\d{1,2}){0,2}(?:-aarch64)?|cuda-aarch64)?"
)
_WHEEL = re.compile(rf"(?P<package>manywheel|wheel|conda)-py(?P<python>\d_\d{{1,2}}t?)-{_ACCELERATOR}")
_LIBTORCH = re.compile(
    rf"(?P<package>libtorch)-{_ACCELERATOR}"
    r"-(?:shared|static)-with(?:out)?-deps(?:-(?:release|debug|cxx11-abi|pre-cxx11))?"
)
_JOB_PART = re.compile(
    r"(?:(?P<before>[a-z]+)-)??(?P<build_name>(?:manywheel|wheel|conda|libtorch)-\S+?)"
    r"(?:-(?P<after>build|test|upload))?"
)
_ARTIFACT = re.compile(
    r"\S+_(?P<python>\d\.\d{1,2}t?)_(?P<index>cpu|xpu|cu\d{2,3}|rocm\d[\d.]*)_(?P<arch>x86_64|aarch64|x64|arm64|)"
)
_ARTIFACT_PLATFORMS: dict[str, tuple[OS, str | None]] = {
    "x86_64": ("linux", "x86_64"),
    "aarch64": ("linux", "aarch64"),
    "x64": ("windows", "x86_64"),
    "arm64": ("windows", "aarch64"),
    "": ("macos", None),
}
_GENERIC_JOB = re.compile(r" / (?:linux|windows|macos)-job$")


@dataclass(frozen=True, kw_only=True)
class BuildJob:
    """A job that works on one cell of a build matrix."""

    role: str  # "build", "upload", "test", ...
    caller: str | None  # the job that called test-infra's workflow; a build and its upload have the same
    build_name: str
    values: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Artifact:
    """The wheel of one cell. Unlike a build name, its name identifies the platform."""

    build_name: str
    values: Mapping[str, str]
    os: OS
    arch: str | None


def parse_build_name(name: str) -> dict[str, str] | None:
    """Return the values of the cell named like `manywheel-py3_9-rocm6_3`, or None for any other name."""
    match = _WHEEL.fullmatch(name) or _LIBTORCH.fullmatch(name)
    if match is None:
        return None
    python = match.groupdict().get("python")
    version = (match["version"] or "").replace("_", ".")
    values = {"python_version": python.replace("_", ".")} if python else {}
    values |= {"gpu_arch_type": match["type"], "gpu_arch_version": version}
    if index := format_index_directory(match["type"], version):
        values["desired_cuda"] = index
    return values | {"package_type": match["package"], "build_name": name}


def parse_job_name(name: str) -> BuildJob | None:
    """Parse a job name such as `org/repo / upload / upload-wheel-py3_10-cpu`, or return None."""
    parts = [part.strip() for part in name.split(" / ")]
    for index, part in reversed(list(enumerate(parts))):
        match = _JOB_PART.fullmatch(part)
        if match and (values := parse_build_name(match["build_name"])):
            # Before March 2025 the last part was the bare build name, for uploads too.
            unnamed_role = "upload" if "upload" in parts[:index] else "build"
            role = match["before"] or match["after"] or unnamed_role
            caller = parts[0] if index and parts[0] != "upload" else None
            return BuildJob(role=role, caller=caller, build_name=match["build_name"], values=values)
    return None


def parse_artifact_name(name: str) -> Artifact | None:
    """Return the cell that built an artifact named like `pytorch_rl__3.14t_cu126_x64`, or None."""
    match = _ARTIFACT.fullmatch(name)
    if match is None:
        return None
    kind, version = _parse_index_directory(match["index"])
    if match["arch"] == "aarch64":
        kind += "-aarch64"
        if version:
            version += "-aarch64"
    package = "manywheel" if match["arch"] == "x86_64" else "wheel"
    build_name = f"{package}-py{match['python']}-{kind}{version}".replace(".", "_")
    values = parse_build_name(build_name)
    os, arch = _ARTIFACT_PLATFORMS[match["arch"]]
    return Artifact(build_name=build_name, values=values, os=os, arch=arch) if values else None


def get_build_platform(values: Mapping[str, str]) -> tuple[OS | None, str | None]:
    """Return the OS and architecture that a parsed build name implies. `wheel-py3_10-cpu` implies none."""
    if values["gpu_arch_type"].endswith("-aarch64"):
        return "linux", "aarch64"
    if values["package_type"] == "manywheel" or values["gpu_arch_type"] == "rocm":
        return "linux", "x86_64"
    return None, None


def is_windows_only(values: Mapping[str, str]) -> bool:
    """Return whether only Windows builds have these `values`. macOS has no CUDA or XPU wheels."""
    return values["package_type"] == "wheel" and values["gpu_arch_type"] in ("cuda", "xpu")


def has_gpu_runner(values: Mapping[str, str]) -> bool:
    """Return whether this build's runner has a device. ROCm, XPU, aarch64 and libtorch builds get none."""
    return values["gpu_arch_type"] == "cuda" and values["package_type"] != "libtorch"


def is_generic_job(name: str) -> bool:
    """Return whether `name` is that of a job that calls linux_job.yml or a variant.

    Such a name lists the Python version and then the CUDA version.
    """
    return _GENERIC_JOB.search(name) is not None


def format_index_directory(kind: str, version: str) -> str | None:
    """Return an accelerator's directory on PyTorch's index, such as "cu126", or None without a version."""
    kind, version = kind.removesuffix("-aarch64"), version.removesuffix("-aarch64")
    if kind in ("cpu", "xpu"):
        return kind
    if not version[:1].isdigit():
        return None
    if kind == "cuda":
        return "cu" + "".join(version.split(".")[:2])
    return f"rocm{version}"


def _parse_index_directory(directory: str) -> tuple[str, str]:
    """Return the kind and the version for a directory of PyTorch's index: ("cuda", "12.6") for "cu126"."""
    if directory.startswith("cu"):
        return "cuda", f"{directory[2:-1]}.{directory[-1]}"
    if directory.startswith("rocm"):
        return "rocm", directory.removeprefix("rocm")
    return directory, ""
