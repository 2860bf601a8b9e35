"""Chooses which of the host's system files are mounted, read-only, in a sandbox."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_cireplay.model.machine import GPU
from pytest_cireplay.run.sandbox.api import Mount
from pytest_cireplay.run.tools.interpreters import Interpreter
from pytest_cireplay.store.files import read_regular_file

NAMESERVER = "10.0.2.3"  # of slirp4netns, and of the DNS relay
SHARED_FILES = "/share"  # mount point of the host's /usr/share, if the cell's is writable
TOP_DIRECTORIES = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/sys", "/nix/store")

# The rest of /etc may hold passwords and keys, which a sandbox that root starts could read.
_SETTINGS = """
    alternatives ld.so.cache ld.so.conf ld.so.conf.d ssl/certs ssl/cert.pem ssl/openssl.cnf ca-certificates
    pki/ca-trust pki/tls/certs pki/tls/cert.pem pki/tls/openssl.cnf crypto-policies os-release lsb-release
    debian_version fonts mime.types magic protocols services terminfo java-* OpenCL vulkan glvnd ImageMagick-*
"""
# A runner lacks these, so a job that forgets to install one has to fail here too.
_HIDDEN_PROGRAMS = re.compile(
    r"(?:pytest|py\.test|tox|nox|coverage|flake8|mypy|ruff|black|isort|pylint|poetry|pdm|hatch|uvx?|pypy|nvcc|hipcc)"
    r"[\d.-]*|python[23]\.\d+t?"
)
_TOOLKITS = {
    "cuda": ("/usr/local/cuda*", "/opt/cuda"),
    "rocm": ("/opt/rocm*", "/opt/amdgpu"),
    "xpu": ("/opt/intel",),
}
_DEVICES = {"cuda": ("/dev/nvidia*", "/dev/dxg"), "rocm": ("/dev/kfd", "/dev/dri"), "xpu": ("/dev/dri",)}
_LARGE_DIRECTORY_ENTRY_COUNT = 10
_PREFIX_PARTS = ("bin", "lib", "lib64", "include", "ssl", "share", "compiler_compat", "*-linux-gnu")


def list_system_mounts(accelerator: str | None) -> Iterator[Mount]:
    """Yield the system's directories and settings, with a GPU toolkit only for a cell that builds for one."""
    for directory in TOP_DIRECTORIES:
        if Path(directory).is_dir() and not Path(directory).is_symlink():
            yield Mount(source=Path(directory), target=directory)
    patterns = [*(f"/etc/{name}" for name in _SETTINGS.split()), *_TOOLKITS.get(accelerator or "", ())]
    for path in _expand_globs(patterns):
        yield Mount(source=path, target=str(path))
    yield from _list_hiding_mounts()


def _list_hiding_mounts() -> Iterator[Mount]:
    """Yield a mount that hides each program in /usr/bin that a runner lacks."""
    system_python = Path("/usr/bin/python3").resolve()  # The system's own scripts need it.
    names = os.listdir("/usr/bin")  # noqa: PTH208 (A Path for each is slow.)
    for name in filter(_HIDDEN_PROGRAMS.fullmatch, names):
        program = Path("/usr/bin", name).resolve()
        is_mounted = program.is_relative_to("/usr") and not program.is_relative_to("/usr/local")
        if program != system_python and program.is_file() and is_mounted:
            yield Mount(source=None, target=str(program))


def link_shared_files(directory: Path, subdirectory: str = "") -> None:
    """Fill `directory` with links to the files of /usr/share, so that a container job can add files.

    The first levels are real directories. A large one, such as `doc`, is a single link.
    """
    directory.mkdir()
    for entry in Path(f"/usr/share{subdirectory}").iterdir():
        name = f"{subdirectory}/{entry.name}"
        if name.count("/") < 3 and _is_small_directory(entry):
            link_shared_files(directory / entry.name, name)
        else:
            (directory / entry.name).symlink_to(f"{SHARED_FILES}{name}")


def _is_small_directory(path: Path) -> bool:
    if path.is_symlink() or not path.is_dir() or not os.access(path, os.R_OK):
        return False
    return len(list(path.iterdir())) < _LARGE_DIRECTORY_ENTRY_COUNT


def format_resolver_settings(*, shares_network: bool) -> str:
    """Return the cell's resolv.conf: this machine's, or one that names the sandbox's own name server."""
    text = _read_resolved("/etc/resolv.conf")
    if shares_network:
        return text
    settings = [line for line in text.splitlines() if line.startswith(("search", "options"))]
    return "\n".join([f"nameserver {NAMESERVER}", *settings, ""])


def format_hosts_file() -> str:
    """Return the text that the cell's /etc/hosts starts with: a runner's own names, then the user's."""
    lines = [
        line for line in _read_resolved("/etc/hosts").splitlines() if not re.match(r"\s*(?:#|::1\s)", line)
    ]
    return "\n".join(["127.0.0.1 localhost runner", "::1 localhost ip6-localhost", *lines, ""])


def list_interpreter_mounts(interpreter: Interpreter) -> Iterator[Mount]:
    """Yield the mounts that `interpreter` needs at its host path, and one that hides its packages."""
    prefix, stdlib = Path(interpreter.base_prefix), Path(interpreter.stdlib)
    executable = Path(interpreter.executable).resolve()
    if prefix == Path("/usr"):
        parts = [executable]  # `_list_hiding_mounts` may have hidden it.
    elif prefix in (Path("/usr/local"), Path.home(), Path.home() / ".local"):  # shared with other software
        parts = [executable, stdlib, *prefix.glob("lib/libpython*")]
        parts += prefix.glob("include/python*")
    else:
        parts = [path for pattern in _PREFIX_PARTS for path in prefix.glob(pattern)]
        if not executable.is_relative_to(prefix):
            parts.append(executable)
    for part in parts:
        yield Mount(source=part, target=str(part))
    if (stdlib / "site-packages").is_dir():
        yield Mount(source=None, target=str(stdlib / "site-packages"))


def find_rust_toolchain() -> Path | None:
    """Return the user's default Rust toolchain, since a runner has one."""
    home = Path(os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup")
    default = re.search(r'default_toolchain = "([\w.-]+)"', read_regular_file(home / "settings.toml"))
    if default is None:
        return None
    return next(home.glob(f"toolchains/{default[1]}*"), None)


def list_device_nodes(device: GPU | None) -> list[str]:
    """Return the device files through which the cell reaches its GPU."""
    patterns = _DEVICES[device.accelerator] if device else ()
    return [str(path) for path in _expand_globs(patterns)]


def _expand_globs(patterns: Iterable[str]) -> Iterator[Path]:
    for pattern in patterns:
        yield from (Path(name) for name in glob.glob(pattern) if os.path.exists(name))  # noqa: PTH110, PTH207


def _read_resolved(name: str) -> str:
    return read_regular_file(Path(name).resolve())
