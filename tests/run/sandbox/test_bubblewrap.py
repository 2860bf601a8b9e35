"""A sandbox starts, and has a network, for any user and without its programs installed."""

import os
import platform
import socket
from pathlib import Path

import psutil
import pytest
from support.index import Index
from support.logs import Step, build_job_log
from support.programs import make_path_without_sandbox_programs
from support.waiting import read_until

from pytest_cireplay.store.layout import VERSION_DIRECTORY

pytestmark = pytest.mark.sandbox

# It checks that a cold cell reaches the default index by host name.
DOWNLOAD_FROM_DEFAULT_INDEX = "pip download --quiet --no-deps --no-cache-dir iniconfig && ls iniconfig*"
DEFAULT_INDEX_ONLY_ENV = {"PIP_EXTRA_INDEX_URL": " ", "PIP_FIND_LINKS": " "}


def test_unprivileged_user_reaches_default_index_and_index_on_another_port(ordinary_project, tmp_path):
    """If that user cannot open /dev/net/tun, cireplay's relay carries the connections."""
    host_addresses = [
        each.address
        for interface in psutil.net_if_addrs().values()
        for each in interface
        if each.family == socket.AF_INET
    ]
    address = next((address for address in host_addresses if not address.startswith("127.")), None)
    if address is None:
        pytest.skip("needs a network interface")
    index = Index(tmp_path / "index", address)
    index.add("cireplay-a", "1.0")
    project = ordinary_project.workflow(
        f"{DOWNLOAD_FROM_DEFAULT_INDEX} && pip install cireplay-a",
        "mkdir -p ~/locked/in && chmod 0 ~/locked/in ~/locked; python -c 'import cireplay_a'",
    )
    env = DEFAULT_INDEX_ONLY_ENV | {"PIP_EXTRA_INDEX_URL": index.url, "PIP_TRUSTED_HOST": address}
    cold, warm = project.run(env=env), project.run(env=env)
    index.close()
    assert (cold.code, warm.code) == (0, 0), cold.text + warm.text
    assert warm.cell["environment_age"] is not None


def test_missing_sandbox_programs_are_downloaded(project, tmp_path):
    env = DEFAULT_INDEX_ONLY_ENV | {
        "PATH": make_path_without_sandbox_programs(tmp_path / "bin"),
        "CIREPLAY_CACHE_DIR": str(tmp_path / "cache"),
    }
    result = project.workflow(DOWNLOAD_FROM_DEFAULT_INDEX).run(env=env)
    assert result.code == 0, result.text
    fetched = {path.name for path in (tmp_path / "cache" / VERSION_DIRECTORY).glob("tools/program-*/bin/*")}
    assert "bwrap" in fetched
    assert ("slirp4netns" in fetched) == os.access("/dev/net/tun", os.R_OK | os.W_OK)


def test_cell_can_listen_on_port_in_use_on_host(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        bind = (
            f"""python -c 'import socket; socket.create_server(("127.0.0.1", {server.getsockname()[1]}))'"""
        )
        project.workflow("true", bind)
        assert project.run().cell["outcome"] == "passed"
        assert "Address already in use" in project.run("--ci-network=host").cell["reason"]


def test_shell_has_cell_pip_and_separate_terminal(project):
    with project.workflow("true").run_in_terminal("shell", "ci.yml") as (terminal, process):
        read_until(terminal, b"(test) $ ")
        terminal.write(b"test -t 0 && command -v pip\n")
        read_until(terminal, b"/opt/hostedtoolcache/")
        terminal.write(b"exit\n")
        assert process.wait(60) == 0


def test_hosts_file_entry_added_by_step_persists_in_warm_run(project):
    add_entry = "echo '127.0.0.7 db.example' | sudo tee -a /etc/hosts"
    project.workflow(
        add_entry, "echo saw $(getent hosts db.example) $(grep -c db.example /etc/hosts); exit 1"
    )
    assert project.run().seen == project.run().seen == ["127.0.0.7 db.example 1"]


def test_container_job_can_write_to_usr_share_without_affecting_host(project):
    step = Step(
        "echo own > /usr/share/cireplay-note; echo saw $(cat /usr/share/cireplay-note); ls /usr/share/doc/ >/dev/null; exit 1",
        failed=True,
    )
    project.write(
        {
            "job.log": build_job_log(
                step, python=platform.python_version(), image="acme/image", commit="a" * 40
            )
        }
    )
    assert project.run("--backend=venv", source="job.log").seen == ["own"]
    assert not Path("/usr/share/cireplay-note").exists()
