"""Finds the libraries and tools of this machine's NVIDIA driver."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

WSL_DIRECTORY = Path("/usr/lib/wsl")
# Kubernetes device plugins and NixOS install the driver here, where the dynamic linker may not search.
DRIVER_PREFIXES = (Path("/usr/local/nvidia"), Path("/run/opengl-driver"))

# The toolkit's libraries, such as libcudart, belong to the job. libnvidia-container and -gtk are no driver.
_LIBRARY_NAME = re.compile(
    r"lib(?:cuda|cudadebugger|nvcuvid|nvoptix|dxcore|\w+_nvidia|nvidia-(?!container|gtk)[\w-]+)\.so(?:\.\d+)*"
)
_LDCONFIG_TIMEOUT_SECONDS = 10


def find_tool(name: str) -> str | None:
    """Return the path of a tool of the driver, such as nvidia-smi, or None."""
    directories = [WSL_DIRECTORY / "lib", *(prefix / "bin" for prefix in DRIVER_PREFIXES)]
    return shutil.which(name) or shutil.which(name, path=os.pathsep.join(map(str, directories)))


def build_host_environment() -> dict[str, str]:
    """Return the user's variables, with which a program on this machine also finds a driver in a prefix."""
    env = dict(os.environ)
    if directories := [str(directory) for directory in _list_prefix_directories() if directory.is_dir()]:
        env["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [env.get("LD_LIBRARY_PATH"), *directories]))
    return env


def find_libraries() -> dict[str, Path]:
    """Return the resolved file for each name of a driver library. Of equal names, the first found wins."""
    own_signature = _read_elf_signature(Path(sys.executable))
    libraries: dict[str, Path] = {}
    for path in _list_candidates():
        if path.name in libraries:
            continue
        target = path.resolve()
        # The toolkit's stubs only satisfy the linker, and a 32-bit library has the same name.
        if "stubs" not in target.parts and _read_elf_signature(target) == own_signature:
            libraries[path.name] = target
    for target in list(libraries.values()):
        libraries.setdefault(target.name, target)
    if "libcuda.so.1" in libraries:
        libraries["libcuda.so"] = libraries["libcuda.so.1"]  # Triton links with -lcuda.
    return libraries


def _list_candidates() -> Iterator[Path]:
    """Yield the paths with the name of a driver library, in order of precedence."""
    # A relative entry would refer to the working tree.
    search_path = [Path(name) for name in os.environ.get("LD_LIBRARY_PATH", "").split(":") if name[:1] == "/"]
    for directory in (*search_path, *_list_prefix_directories(), WSL_DIRECTORY / "lib"):
        yield from _scan_directory(directory)
    cached_paths = _read_linker_cache()
    yield from cached_paths
    # The cache has only sonames, but the driver also loads libraries by their full version.
    directories = [file.parent for path in cached_paths for file in (path, path.resolve())]
    for directory in dict.fromkeys(directories):
        yield from _scan_directory(directory)


def _list_prefix_directories() -> list[Path]:
    return [prefix / name for prefix in DRIVER_PREFIXES for name in ("lib64", "lib")]


def _scan_directory(directory: Path) -> list[Path]:
    try:
        names = os.listdir(directory)  # noqa: PTH208 (A Path for each system library is slow.)
    except OSError:
        return []
    return [directory / name for name in sorted(filter(_LIBRARY_NAME.fullmatch, names))]


def _read_linker_cache() -> list[Path]:
    """Return the driver libraries that `ldconfig -p` lists."""
    argv = [shutil.which("ldconfig") or "/sbin/ldconfig", "-p"]
    try:
        result = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_LDCONFIG_TIMEOUT_SECONDS
        )
    except OSError, subprocess.TimeoutExpired:
        return []
    entries = re.findall(r"^\s*(\S+) .* => (/.*)", os.fsdecode(result.stdout), re.MULTILINE)
    return [Path(path) for name, path in entries if _LIBRARY_NAME.fullmatch(name)]


def _read_elf_signature(path: Path) -> bytes | None:
    """Return an ELF file's magic number, class, byte order and machine, or None if it is unreadable."""
    try:
        with path.open("rb") as file:
            header = file.read(20)
    except OSError:
        return None
    return header[:6] + header[18:]
