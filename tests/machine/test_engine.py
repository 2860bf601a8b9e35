import os
import platform
import sys
import tempfile
from pathlib import Path

import pytest
from support.engine import serve_engine
from support.machines import posix_only

from pytest_cireplay import machine
from pytest_cireplay.machine import engine, engine_sockets

pytestmark = posix_only


@pytest.fixture(autouse=True)
def root(monkeypatch):
    """The root of a machine with systemd, no engine and an empty PATH. A socket needs a short path."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for variable in ("DOCKER_HOST", "DOCKER_CONTEXT"):
            monkeypatch.delenv(variable, raising=False)
        for variable, directory in {
            "HOME": "home",
            "DOCKER_CONFIG": "home",
            "XDG_RUNTIME_DIR": "user",
            "PATH": "bin",
        }.items():
            monkeypatch.setenv(variable, str(root / directory))
        monkeypatch.setattr(engine_sockets, "DOCKER_SOCKET", root / "docker.sock")
        monkeypatch.setattr(engine_sockets, "ROOTFUL_PODMAN_SOCKET", root / "podman" / "podman.sock")
        monkeypatch.setattr(engine_sockets, "SYSTEMD_DIRECTORY", root)
        yield root


def install_program(path, script=""):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def get_problem():
    with pytest.raises(engine.EngineUnavailable) as raised:
        machine.find_engine()
    return raised.value.problem


@pytest.mark.parametrize("socket_name", ["user/podman/podman.sock", "user/docker.sock", "podman/podman.sock"])
def test_another_socket_is_used_only_if_dockers_is_absent(root, socket_name):
    with serve_engine(root / socket_name, info_arch="riscv64") as address:
        assert (machine.find_engine().arch, engine.get_address()) == ("riscv64", address)
        with serve_engine(root / "docker.sock"):
            assert machine.find_engine().arch == "x86_64"


def test_docker_host_is_never_replaced(root, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{root}/absent.sock")
    with serve_engine(root / "user/podman/podman.sock"):
        assert get_problem().fix == "unset DOCKER_HOST"


def test_the_socket_of_a_podman_machine_is_found_on_macos(root, monkeypatch):
    install_program(root / "bin" / "podman", f"echo {root}/api.sock")
    monkeypatch.setattr(sys, "platform", "darwin")
    with serve_engine(root / "api.sock") as address:
        assert engine.get_address() == address


@pytest.mark.parametrize(
    ("info_arch", "version_arch", "expected_arch"),
    [("arm64", "amd64", "aarch64"), ("", "arm64", "aarch64"), (None, "", platform.machine())],
)
def test_the_architecture_is_normalized(root, info_arch, version_arch, expected_arch):
    with serve_engine(root / "docker.sock", info_arch=info_arch, version_arch=version_arch):
        assert machine.find_engine().arch == expected_arch


@pytest.mark.parametrize(
    ("system", "programs", "expected_fix"),
    [
        ("linux", ["sbin/dockerd", "bin/docker", "bin/podman"], "sudo systemctl start docker"),
        ("linux", ["bin/docker", "bin/podman"], "systemctl --user enable --now podman.socket"),
        ("linux", ["bin/dnf"], "sudo dnf install podman && systemctl --user enable --now podman.socket"),
        ("linux", [], None),
        ("darwin", ["bin/docker"], "docker desktop start"),
        ("darwin", ["bin/podman"], "podman machine start"),
        ("darwin", ["bin/brew"], "brew install podman && podman machine init && podman machine start"),
    ],
)
def test_the_fix_starts_or_installs_an_engine(root, monkeypatch, system, programs, expected_fix):
    for name in programs:
        install_program(root / name)
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(os, "getuid", lambda: 1000)
    assert get_problem().fix == expected_fix


def test_without_systemd_the_fix_starts_podman_at_a_socket_that_is_found(root, monkeypatch):
    install_program(root / "bin" / "podman")
    monkeypatch.setattr(engine_sockets, "SYSTEMD_DIRECTORY", root / "absent")
    *_, address, background_operator = get_problem().fix.split()
    with serve_engine(Path(address.removeprefix("unix://"))):
        assert (engine.get_address(), background_operator) == (address, "&")


def test_without_linux_the_sandbox_problem_has_the_engines_fix(root, monkeypatch):
    install_program(root / "bin" / "docker")
    monkeypatch.setattr(sys, "platform", "darwin")
    detected = machine.inspect_machine(docker=False, gpus=False, docker_if_unconfined=True)
    assert detected.sandbox_problem == f"the sandbox needs Linux, and {detected.engine_problem}"
    assert detected.engine_problem.endswith("run `docker desktop start`")
