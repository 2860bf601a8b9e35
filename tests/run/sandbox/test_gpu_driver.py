"""The host's driver works in a sandbox that cannot see where the host has it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.driver import build_driver
from support.machines import H100, create_fake_nvidia_smi

from pytest_cireplay.guest import gpu_check
from pytest_cireplay.machine import nvidia
from pytest_cireplay.machine.gpus import find_gpus
from pytest_cireplay.model.project import Project
from pytest_cireplay.model.settings import Indexes
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.sandbox.gpu_driver import DriverFiles, get_driver_files
from pytest_cireplay.store.entries import EntryKind, list_entries
from pytest_cireplay.store.layout import get_cache_root

pytestmark = [pytest.mark.sandbox, pytest.mark.usefixtures("sandbox_programs")]

CHECK_COMMAND = [str(Path(sys.executable).resolve()), "-I", "-S", gpu_check.__file__]
LIBRARY_NAMES = [
    "libcuda.so",
    "libcuda.so.1",
    "libcuda.so.580.1",
    "libnvidia-ptxjitcompiler.so.1",
    "libnvidia-ptxjitcompiler.so.580.1",
]


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture(autouse=True)
def host(tmp_path, monkeypatch):
    """A directory that simulates the host's driver locations. The linker's cache lists `host/cached`."""
    host = tmp_path / "host"
    for name in ("bin", "cached"):
        (host / name).mkdir(parents=True)
    cache = host / "ld.so.cache"
    update_command = f"/sbin/ldconfig -i -X -C {cache} -f /dev/null {host}/cached"
    # The filter omits a real driver in the trusted directories.
    script = f"#!/bin/sh\n{update_command} && /sbin/ldconfig -C {cache} -p | grep -F {host}\n"
    (host / "bin" / "ldconfig").write_text(script)
    (host / "bin" / "ldconfig").chmod(0o755)
    monkeypatch.setenv("PATH", str(host / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("CIREPLAY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.setattr(nvidia, "DRIVER_PREFIXES", (host / "nvidia",))
    monkeypatch.setattr(nvidia, "WSL_DIRECTORY", host / "wsl")
    return host


def collect_files(accelerator="cuda"):
    with Context(Project(root=Path.cwd()), Indexes()) as context:
        return get_driver_files(accelerator, context, "cell")


def run_in_sandbox(files, *argv, options=()):
    """Run `argv` with the system, this Python and `files`."""
    command = ["bwrap", "--unshare-user", "--dev", "/dev", "--dir", "/tmp", *options]
    for path in ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", gpu_check.__file__):
        command += ["--ro-bind-try", path, path]
    python_prefix = Path(CHECK_COMMAND[0]).parents[1]
    for path in {str(python_prefix), sys.base_prefix}:
        command += ["--ro-bind", path, path]
    for mount in files.mounts:
        if mount.target.startswith("/cireplay/driver/"):  # The host's /usr has no mount point for WSL.
            command += ["--ro-bind", mount.source, mount.target]
    command += ["--setenv", "PATH", ":".join([*files.program_directories, "/usr/bin:/bin"])]
    command += ["--setenv", "LD_LIBRARY_PATH", ":".join(files.library_directories)]
    result = subprocess.run([*command, *argv], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return result.returncode, result.stdout


@pytest.mark.parametrize("location", ["cached", "on-search-path", "nvidia/lib64", "wsl/lib"])
def test_driver_is_mounted_from_each_location(host, driver, monkeypatch, location):
    shutil.copytree(driver, host / location, symlinks=True, dirs_exist_ok=True)
    for name in ("libc.so.7", "libcudart.so.12", "libnvidia-container.so.1"):
        shutil.copy(driver / "libnvidia-ptxjitcompiler.so.1", host / location / name)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(host / "on-search-path"))
    files = collect_files()
    assert run_in_sandbox(files, *CHECK_COMMAND, "cuda") == (0, "")
    assert sorted(run_in_sandbox(files, "ls", *files.library_directories)[1].split()) == LIBRARY_NAMES
    assert ("/usr/lib/wsl" in [mount.target for mount in files.mounts]) == (location == "wsl/lib")


def test_program_links_against_libcuda_and_nvidia_smi_is_on_path(host, driver, monkeypatch, tmp_path):
    shutil.copytree(driver, host / "nvidia" / "lib64", symlinks=True)
    create_fake_nvidia_smi(host / "nvidia" / "bin", H100, otherwise="echo fake nvidia-smi")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(host / "bin"))
        assert [gpu.name for gpu in find_gpus({}, tmp_path)[0]] == ["NVIDIA H100 80GB HBM3"]
        files = collect_files()
    script = """
        echo 'int cuInit(unsigned); int main(void) { return cuInit(0); }' > /tmp/main.c
        gcc /tmp/main.c -o /tmp/main -L"$LD_LIBRARY_PATH" -lcuda && /tmp/main && nvidia-smi
    """
    assert run_in_sandbox(files, "sh", "-c", script) == (0, "fake nvidia-smi\n")
    assert [entry.kind for entry in list_entries(get_cache_root())] == [EntryKind.TOOL]


def test_stubs_other_architectures_and_relative_directories_are_ignored(host, driver, monkeypatch):
    for name in ("cached", "stubs", "i386", "relative"):
        shutil.copytree(driver, host / name, symlinks=True, dirs_exist_ok=True)
    for path in (host / "i386").glob("*.580.1"):
        path.write_bytes(b"\x7fELF\x01" + path.read_bytes()[5:])
    (host / "i386" / "libnvidia-ml.so.1").symlink_to("dangling")
    monkeypatch.chdir(host)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{host}/stubs:{host}/i386:relative::{host}/absent")
    libraries = nvidia.find_libraries()
    assert sorted(libraries) == LIBRARY_NAMES
    assert {path.parent for path in libraries.values()} == {host / "cached"}


def test_there_are_no_files_without_a_driver_or_for_another_accelerator(host, driver):
    assert collect_files() == DriverFiles()
    shutil.copytree(driver, host / "cached", symlinks=True, dirs_exist_ok=True)
    assert collect_files("rocm") == collect_files(None) == DriverFiles() != collect_files()


@pytest.mark.parametrize(
    ("variable", "value", "expected_reason"),
    [
        ("FAKE_STATUS", "100", "cuInit failed with CUDA_ERROR_NO_DEVICE (code 100)"),
        ("FAKE_STATUS", "12345", "cuInit failed with an unknown error (code 12345)"),
        ("FAKE_DEVICE_COUNT", "0", "the CUDA driver reports no device"),
    ],
)
def test_check_reports_an_unusable_cuda_driver(driver, variable, value, expected_reason):
    env = {"LD_LIBRARY_PATH": str(driver), variable: value}
    result = subprocess.run([*CHECK_COMMAND, "cuda"], env=env, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, f"{expected_reason}\n")


def test_check_reports_a_driver_that_does_not_load(tmp_path):
    (tmp_path / "libcuda.so.1").write_text("truncated")
    env = {"LD_LIBRARY_PATH": str(tmp_path)}
    result = subprocess.run([*CHECK_COMMAND, "cuda"], env=env, capture_output=True, text=True)
    [reason] = result.stdout.splitlines()
    assert (result.returncode, reason.partition(":")[0]) == (1, "the CUDA driver could not be loaded")


@pytest.mark.parametrize(
    ("accelerator", "usable_nodes", "denied_nodes", "expected_output"),
    [
        ("rocm", ["kfd", "dri/renderD129"], ["dri/renderD128"], ""),
        ("rocm", ["dri/renderD128"], [], "there is no device node /dev/kfd\n"),
        ("rocm", ["dri/renderD128"], ["kfd"], "/dev/kfd could not be opened: Permission denied\n"),
        ("xpu", ["dri/renderD128"], [], ""),
        ("xpu", ["dri/card0"], [], "there is no device node /dev/dri/renderD*\n"),
    ],
)
def test_check_opens_device_nodes(accelerator, usable_nodes, denied_nodes, expected_output):
    options = []
    for option, names in (("--dev-bind", usable_nodes), ("--bind", denied_nodes)):  # --bind mounts nodev.
        for name in names:
            options += [option, os.devnull, f"/dev/{name}"]
    result = run_in_sandbox(DriverFiles(), *CHECK_COMMAND, accelerator, options=options)
    assert result == (1 if expected_output else 0, expected_output)
