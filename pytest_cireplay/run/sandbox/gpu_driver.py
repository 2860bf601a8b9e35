"""Mounts the host's NVIDIA driver into any root file system, without the host's other libraries."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_cireplay.machine import nvidia
from pytest_cireplay.model.ci import Accelerator
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.sandbox.api import Mount
from pytest_cireplay.run.tools.programs import lock_tool_directory
from pytest_cireplay.store.layout import CacheDirectory, compute_key

DRIVER_DIRECTORY = "/cireplay/driver"

_TOOL_NAMES = ("nvidia-smi", "nvidia-debugdump", "nvidia-cuda-mps-control", "nvidia-cuda-mps-server")


@dataclass(frozen=True, kw_only=True)
class DriverFiles:
    """What a cell needs in order to use the host's driver. Directories are paths in the cell."""

    mounts: tuple[Mount, ...] = ()
    program_directories: tuple[str, ...] = ()  # for PATH
    library_directories: tuple[str, ...] = ()  # for LD_LIBRARY_PATH


def get_driver_files(accelerator: Accelerator | None, context: Context, cell: str) -> DriverFiles:
    """Return the driver's files. They are empty except for CUDA: ROCm and XPU wheels include their own."""
    if accelerator != "cuda":
        return DriverFiles()
    return context.compute_once("NVIDIA driver files", lambda: _collect_nvidia_files(context, cell))


def _collect_nvidia_files(context: Context, cell: str) -> DriverFiles:
    libraries = nvidia.find_libraries()
    if not libraries:
        return DriverFiles()
    # Each file is mounted once, and each of its names is a symlink.
    targets: dict[Path, str] = {}
    for name, path in libraries.items():
        targets.setdefault(path, f"{DRIVER_DIRECTORY}/files/{name}")
    links = {name: targets[path] for name, path in libraries.items()}
    mounts = [Mount(source=path, target=target) for path, target in targets.items()]
    mounts.append(
        Mount(source=_create_link_directory(links, context, cell), target=f"{DRIVER_DIRECTORY}/lib")
    )
    if nvidia.WSL_DIRECTORY.is_dir():  # WSL's libcuda loads the real driver from there, by absolute path.
        mounts.append(Mount(source=nvidia.WSL_DIRECTORY, target="/usr/lib/wsl"))
    for name in _TOOL_NAMES:
        if tool := nvidia.find_tool(name):
            mounts.append(Mount(source=Path(tool).resolve(), target=f"{DRIVER_DIRECTORY}/bin/{name}"))
    return DriverFiles(
        mounts=tuple(mounts),
        program_directories=(f"{DRIVER_DIRECTORY}/bin",),
        library_directories=(f"{DRIVER_DIRECTORY}/lib",),
    )


def _create_link_directory(links: Mapping[str, str], context: Context, cell: str) -> Path:
    """Return a directory in the cache with a symlink for each name and target in `links`."""
    directory = context.cache / CacheDirectory.TOOLS / f"driver-{compute_key(sorted(links.items()))}-host"
    with lock_tool_directory(directory, context, cell):
        directory.mkdir(parents=True, exist_ok=True)
        for name, target in links.items():
            if not (directory / name).is_symlink():
                (directory / name).symlink_to(target)
    return directory
