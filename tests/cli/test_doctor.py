import grp
import json
import os
import socket
import time
from pathlib import Path

import pytest
from support.driver import build_driver
from support.engine import serve_engine
from support.machines import H100, create_fake_nvidia_smi, posix_only, simulate_missing_sandbox

from pytest_cireplay.cli.main import main
from pytest_cireplay.replay import doctor

pytestmark = posix_only


@pytest.fixture(autouse=True)
def isolated_machine(github, tmp_path, monkeypatch):
    """A machine without an engine, a GPU or a login of gh."""
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
    monkeypatch.setenv("PATH", create_fake_nvidia_smi(tmp_path / "bin")["PATH"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    (tmp_path / "bin" / "gh").symlink_to("/bin/false")


@pytest.fixture
def get_check(capsys):
    def get_check(name):
        main(["doctor", "--json"])
        output = capsys.readouterr()
        assert "sesame" not in output.out + output.err
        return {check["name"]: check for check in json.loads(output.out)["checks"]}[name]

    return get_check


def test_the_exit_code_is_1_only_if_no_cell_can_be_confined(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", simulate_missing_sandbox(tmp_path / "bin")["PATH"])
    monkeypatch.chdir(tmp_path)
    assert main(["doctor"]) == 1
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert rows[0][:2] == ["sandbox", "problem"]
    assert ["fix", "unset", "DOCKER_HOST"] in rows
    with serve_engine(Path("engine.sock")):
        monkeypatch.setenv("DOCKER_HOST", "unix:///proc/self/cwd/engine.sock")  # A socket needs a short path.
        assert main(["doctor"]) == 0
    assert "linux/x86_64 at unix://" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("status", "expected_ok", "expected_fix"),
    [(200, True, None), (401, False, "unset GH_TOKEN"), (503, False, None)],
)
def test_the_token_is_verified(github, get_check, status, expected_ok, expected_fix):
    github.faults["rate_limit"] = [(status, {}, {})]
    check = get_check("github")
    assert (check["ok"], check["fix"]) == (expected_ok, expected_fix)
    assert github.requests == [("/api/v3/rate_limit", "Bearer sesame")]


def test_without_a_token_no_request_is_sent(github, get_check, monkeypatch):
    monkeypatch.delenv("GH_TOKEN")
    assert (get_check("github")["fix"], github.requests) == ("gh auth login", [])


def test_a_malformed_token_is_not_printed(get_check, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", "open sesame")
    assert get_check("github")["detail"].startswith("GH_TOKEN holds a space")


def test_an_unresponsive_github_times_out(get_check, monkeypatch):
    monkeypatch.setattr(doctor, "GITHUB_TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setenv("GITHUB_API_URL", f"http://127.0.0.1:{listener.getsockname()[1]}")
        start_time = time.monotonic()
        assert "is unreachable" in get_check("github")["detail"]
    assert time.monotonic() - start_time < 5


def test_gpus_are_listed_and_their_driver_is_initialized(get_check, tmp_path, monkeypatch):
    assert get_check("gpu")["detail"].startswith("no GPU")
    create_fake_nvidia_smi(tmp_path / "bin", H100)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build_driver(tmp_path / "driver")), prepend=os.pathsep)
    check = get_check("gpu")
    assert (check["ok"], check["detail"]) == (True, "cuda 0 (NVIDIA H100 80GB HBM3)")
    monkeypatch.setenv("FAKE_STATUS", "100")
    check = get_check("gpu")
    assert (check["ok"], check["detail"]) == (False, "cuInit failed with CUDA_ERROR_NO_DEVICE (code 100)")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert get_check("gpu")["fix"] == "unset CUDA_VISIBLE_DEVICES"
    create_fake_nvidia_smi(tmp_path / "bin", otherwise="echo 'Driver/library version mismatch'; exit 18")
    assert get_check("gpu")["fix"] == "sudo reboot"


def test_a_full_disk_and_an_unwritable_cache_are_reported(get_check, tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "MINIMUM_FREE_BYTES", 0)
    assert get_check("disk")["ok"]
    monkeypatch.setattr(doctor, "MINIMUM_FREE_BYTES", 10**20)
    assert get_check("disk")["fix"] == "cireplay cache prune --all"
    (tmp_path / "cache").touch()
    assert get_check("disk")["detail"].endswith("is not writable")


def test_user_outside_the_socket_group_gets_the_usermod_command(ordinary_project, github):
    if os.getuid():
        pytest.skip("needs root, to give a socket to a group that the user is not in")
    project, group = ordinary_project, grp.getgrnam("daemon")
    socket_path = project.root.parent / "engine.sock"
    with serve_engine(socket_path) as address:
        os.chown(socket_path, 1, group.gr_gid)
        socket_path.chmod(0o660)
        env = {**github.env, "DOCKER_HOST": address, "USER": "nobody"}
        checks = json.loads(project.cireplay("doctor", "--json", env=env).out)["checks"]
        replay = project.matrix().run("--backend", "docker", source="matrix.json", env=env)
    [fix] = [check["fix"] for check in checks if check["name"] == "engine"]
    assert fix == 'sudo usermod -aG daemon "$USER"'
    assert f"`{fix}`" in replay.cell["reason"]
