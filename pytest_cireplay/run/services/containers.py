"""Runs the containers of one cell's services, on a network of their own."""

import contextlib
import re
import secrets
import shlex
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import docker
from docker.errors import APIError

from pytest_cireplay.config.addresses import get_restricted_networks
from pytest_cireplay.decoding import decode_output
from pytest_cireplay.errors import CellError
from pytest_cireplay.isolation import get_python_command
from pytest_cireplay.machine import engine
from pytest_cireplay.model.ci import Service
from pytest_cireplay.model.plan import Difference, ReplayPlan
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.sandbox.container.images import Image, get_image
from pytest_cireplay.run.sandbox.container.network import NetworkSettings, start_network_owner
from pytest_cireplay.run.sandbox.network_policy import NetworkPolicy
from pytest_cireplay.run.services import remover
from pytest_cireplay.text import sanitize, to_one_line

_HEALTH_TIMEOUT_SECONDS = 120
_LISTEN_TIMEOUT_SECONDS = 30
# In /proc/net/tcp: a socket that listens on every address.
_LISTENING = re.compile(r"^ *\d+: 0+:([0-9A-F]{4}) \S+ 0A ", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class RunningService:
    """A service that has started."""

    service: Service
    address: str
    published: dict[str, int]  # maps each of its ports to a port on the host's loopback
    differences: tuple[Difference, ...]


def start_services(plan: ReplayPlan, context: Context, stack: ExitStack) -> tuple[str, list[RunningService]]:
    """Start each service whose image is available. Return the network and the services. Raises CellError."""
    network = f"cireplay-{secrets.token_hex(8)}"
    with engine.connect() as client:
        images = []
        native = replace(plan, platform=None)  # A service is not emulated, even if the cell is.
        for service in plan.services:
            with contextlib.suppress(CellError):
                images.append((service, get_image(client, service.image, native, context)))
        if not images:
            return network, []
        _start_remover(network, stack)
        client.create_network(network)
        containers = [
            _start_container(client, service, image, network, plan, stack) for service, image in images
        ]
        running = []
        for (container, owner), (service, image) in zip(containers, images, strict=True):
            context.observer.report_progress(plan.cell.id, f"starting the service {service.name}")
            _wait_until_ready(client, container, service, context)
            running.append(_inspect_service(client, owner, service, image, network))
        return network, running


def _start_remover(network: str, stack: ExitStack) -> None:
    """Start a process that removes `network` and its containers when this one exits or is killed."""
    argv = [*get_python_command(), "-m", remover.__name__, network]
    stack.enter_context(subprocess.Popen(argv, stdin=subprocess.PIPE, start_new_session=True))


def _start_container(
    client: docker.APIClient,
    service: Service,
    image: Image,
    network: str,
    plan: ReplayPlan,
    stack: ExitStack,
) -> tuple[str, str]:
    """Start a service's container. Return its id, and that of the container that owns its network."""
    published_ports = [] if plan.capabilities.uses_engine_network else list(service.ports)
    settings = NetworkSettings(network=network, aliases=[service.name], published_ports=published_ports)
    # The host's addresses stay reachable, since connections to a published port come from one of them.
    link_local = [blocked for blocked in get_restricted_networks() if blocked.is_link_local]
    policy = NetworkPolicy(blocked_networks=link_local, allowed_endpoints=frozenset())
    owner_id = start_network_owner(client, settings, policy, stack)
    if owner_id:
        settings = NetworkSettings(network=f"container:{owner_id}")
    host_config = client.create_host_config(cap_drop=["NET_RAW"], **settings.get_host_options())
    try:
        created = client.create_container(
            image.id,
            command=shlex.split(service.command) if service.command else None,
            entrypoint=[service.entrypoint] if service.entrypoint else None,
            environment={**service.env, "CI": "true", "GITHUB_ACTIONS": "true"},
            labels={remover.LABEL: network},
            host_config=host_config,
            **settings.get_container_options(),
        )
        client.start(created["Id"])
    except (APIError, ValueError) as error:
        message = to_one_line(str(getattr(error, "explanation", error)), 300)
        raise CellError(f"the service {service.name} did not start: {message}") from error
    return created["Id"], owner_id or created["Id"]


def _wait_until_ready(client: docker.APIClient, container: str, service: Service, context: Context) -> None:
    """Wait for `service` to listen and to pass its health check. Raises CellError if it does not.

    CI waits only for the check, but polls it rarely. Polling more often requires waiting for the port too.
    """
    config = client.inspect_container(container)["Config"]
    exposed = config.get("ExposedPorts") or ()
    ports = {int(port.partition("/")[0]) for port in (*service.ports, *exposed)}
    check = _get_health_check(service, config)
    started = time.monotonic()
    while client.inspect_container(container)["State"]["Running"]:
        context.create_deadline().check_stop()
        elapsed = time.monotonic() - started
        is_open = _may_be_listening(client, container, ports) or elapsed > _LISTEN_TIMEOUT_SECONDS
        if is_open and (not check or _run_in_container(client, container, check)[0] == 0):
            return
        if elapsed > _HEALTH_TIMEOUT_SECONDS:
            break
        time.sleep(0.2)
    log = sanitize(decode_output(client.logs(container, tail=40)))
    raise CellError(f"the service {service.name} ({service.image}) did not become healthy. Its log:", log)


def _may_be_listening(client: docker.APIClient, container: str, ports: set[int]) -> bool:
    """Return whether `container` listens on one of `ports`. Without ports or `cat`, return True."""
    code, sockets = _run_in_container(client, container, ["cat", "/proc/net/tcp", "/proc/net/tcp6"])
    if not ports or code in (126, 127):
        return True
    return any(int(port, 16) in ports for port in _LISTENING.findall(sockets))


def _get_health_check(service: Service, config: dict[str, Any]) -> list[str]:
    """Return the job's health check for the service, or else its image's, or else no command."""
    if service.health_command:
        return ["/bin/sh", "-c", service.health_command]
    image_check = config.get("Healthcheck") or {}
    kind, *command = image_check.get("Test") or ["NONE"]
    return ["/bin/sh", "-c", *command] if kind == "CMD-SHELL" else command


def _run_in_container(client: docker.APIClient, container: str, argv: list[str]) -> tuple[int | None, str]:
    """Run a command in the container, and return its exit code and its output."""
    try:
        execution = client.exec_create(container, argv)["Id"]
        output = decode_output(client.exec_start(execution))
        return client.exec_inspect(execution)["ExitCode"], output
    except APIError:  # The container has ended.
        return None, ""


def _inspect_service(
    client: docker.APIClient, container: str, service: Service, image: Image, network: str
) -> RunningService:
    settings = client.inspect_container(container)["NetworkSettings"]
    bound = {port.partition("/")[0]: bindings for port, bindings in settings["Ports"].items()}
    return RunningService(
        service=service,
        address=settings["Networks"][network]["IPAddress"],
        published={port: int(bindings[0]["HostPort"]) for port, bindings in bound.items() if bindings},
        differences=image.differences,
    )
