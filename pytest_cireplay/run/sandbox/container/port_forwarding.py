"""Forwards ports from a container's loopback to this machine's, for an engine that offers no route.

A helper container joins the network namespace, opens the listeners, and passes them over a Unix socket.
"""

import socket
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack

import docker
from docker.errors import APIError

from pytest_cireplay.errors import CellError
from pytest_cireplay.guest import GUEST_DIRECTORY
from pytest_cireplay.run.sandbox import network as relay
from pytest_cireplay.run.sandbox.container.network import NetworkSettings, create_python_container
from pytest_cireplay.run.sandbox.container.temporary import remove_container
from pytest_cireplay.run.sandbox.network_policy import NetworkPolicy
from pytest_cireplay.text import to_one_line

_SCRIPT = GUEST_DIRECTORY / "send_listeners.py"
_TIMEOUT_SECONDS = 60


def forward_ports(
    client: docker.APIClient, network: str | None, ports: Sequence[int], stack: ExitStack
) -> None:
    """Forward `ports` of the loopback in `network` until `stack` closes. Raises CellError."""
    try:
        listeners = _open_listeners(client, network, ports)
    except (APIError, OSError) as error:
        reason = to_one_line(str(getattr(error, "explanation", error)), 300)
        raise CellError(
            "the container has no route to this machine, which an index or proxy with a login or on "
            f"localhost needs. Port forwarding failed: {reason}. "
            "Pass --ci-backend venv, or use another engine."
        ) from error
    policy = NetworkPolicy(blocked_networks=(), allowed_endpoints=frozenset())
    for listener in listeners:
        stack.callback(relay.stop_relay, listener)
        relay.start_relay(listener, ports, policy)


def _open_listeners(
    client: docker.APIClient, network: str | None, ports: Sequence[int]
) -> list[socket.socket]:
    if sys.platform != "linux":
        raise OSError(f"it is not supported on {sys.platform}")
    if network != "host" and not (network or "").startswith("container:"):
        # `start_network_owner` failed, or `network` would be its container.
        raise OSError("the engine cannot run this machine's Python")
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="cireplay-"))
        server = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        server.bind(f"{directory}/socket")
        server.settimeout(0)
        container_id = create_python_container(
            client,
            [str(_SCRIPT), f"{directory}/socket", *map(str, ports)],
            NetworkSettings(network=network),
            capability="NET_BIND_SERVICE",
            extra_paths=[directory],
            is_attached=False,
        )
        stack.callback(remove_container, client, container_id)
        client.start(container_id)
        if client.wait(container_id, timeout=_TIMEOUT_SECONDS)["StatusCode"]:
            raise OSError(client.logs(container_id, tail=1).decode(errors="replace"))
        _, descriptors, _, _ = socket.recv_fds(server, 1, len(ports))
    return [socket.socket(fileno=descriptor) for descriptor in descriptors]
