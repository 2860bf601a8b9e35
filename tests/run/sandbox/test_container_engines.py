"""Engines that differ from a rootful Docker daemon: rootless ones, and those in a virtual machine."""

import sys
from contextlib import ExitStack

import pytest

from pytest_cireplay.errors import CellError
from pytest_cireplay.machine.engine_info import parse_engine_info
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.run.sandbox.container.host_route import HostRoute, find_host_route
from pytest_cireplay.run.sandbox.container.images import get_image_arch
from pytest_cireplay.run.sandbox.container.port_forwarding import forward_ports

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="any other system's engine is in a VM")

ROOTLESS_DOCKER = {"ID": "1", "Architecture": "x86_64", "SecurityOptions": ["name=seccomp", "name=rootless"]}
ROOTLESS_PODMAN = {"ID": "2", "Architecture": "amd64", "BuildahVersion": "1.28.2", "Rootless": True}
DOCKER_DESKTOP = {"ID": "3", "Architecture": "aarch64", "OperatingSystem": "Docker Desktop"}
FORWARDED = HostRoute(address="127.0.0.1", is_forwarded=True)
# The replay sees the real engine as a rootless one.
REPORT_ROOTLESS = """
import docker
get_info = docker.APIClient.info
docker.APIClient.info = lambda client: {**get_info(client), "SecurityOptions": ["name=rootless"]}
"""


@pytest.mark.parametrize(
    ("info", "network", "expected"),
    [
        (DOCKER_DESKTOP, None, HostRoute(address="host.docker.internal")),
        (DOCKER_DESKTOP, "host", HostRoute(address="host.docker.internal")),
        (DOCKER_DESKTOP, "none", HostRoute(address=None)),
        (ROOTLESS_DOCKER, None, FORWARDED),
        (ROOTLESS_DOCKER, "host", FORWARDED),
        (ROOTLESS_PODMAN, None, FORWARDED),
        (ROOTLESS_PODMAN, "host", HostRoute(address="127.0.0.1")),
    ],
)
def test_host_route_depends_on_engine(info, network, expected):
    assert find_host_route(None, parse_engine_info(info), network) == expected


def test_podman_id_is_stable_although_reported_id_changes():
    assert parse_engine_info(ROOTLESS_PODMAN).id == parse_engine_info({**ROOTLESS_PODMAN, "ID": "4"}).id


@pytest.mark.docker
@pytest.mark.parametrize(
    ("reported", "platform", "expected"),
    [
        ("", "linux/amd64", "x86_64"),
        ("arm64", "linux/amd64", "x86_64"),
        ("arm64", None, "aarch64"),
        ("", None, None),
    ],
)
def test_image_architecture_comes_from_plan_then_image_then_engine(client, reported, platform, expected):
    plan = ReplayPlan(cell=Cell(id="test"), platform=platform)
    engine_arch = parse_engine_info(client.info()).arch
    assert get_image_arch(client, {"Architecture": reported}, plan) == (expected or engine_arch)


@pytest.mark.docker
def test_private_index_is_reached_through_forwarded_ports(project, image, index, bridge, tmp_path):
    index.credentials = "user:hunter2"
    index.add("cireplay-a", "1.0")
    (tmp_path / "sitecustomize.py").write_text(REPORT_ROOTLESS)
    env = {
        "PYTHONPATH": str(tmp_path),
        "PIP_EXTRA_INDEX_URL": "",
        "PIP_INDEX_URL": index.get_url_with_login("user:hunter2"),
    }
    script = """
        pip install cireplay-a
        echo saw $(pip freeze | grep cireplay) $(grep -o '@[0-9.]*' /etc/xdg/pip/pip.conf)
        exit 1
    """
    options = ("--ci-backend=docker", f"--ci-image=*={image}", f"--ci-network={bridge}")
    assert project.workflow(script).run(*options, env=env).seen == ["cireplay-a==1.0 @127.0.0.1"]


@pytest.mark.docker
def test_ports_that_cannot_be_forwarded_are_an_error(client):
    with ExitStack() as stack, pytest.raises(CellError, match=r"no route to this machine.*--ci-backend venv"):
        forward_ports(client, "container:absent", [8000], stack)
