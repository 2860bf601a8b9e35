"""Decides how a container reaches servers of this process, such as the gateway to a private index."""

import socket
from contextlib import suppress
from dataclasses import dataclass

import docker
from docker.errors import APIError

from pytest_cireplay.machine.engine_info import EngineInfo

_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True, kw_only=True)
class HostRoute:
    """The route from a container to this machine."""

    address: str | None  # as the container sees it; None if there is no route
    is_forwarded: bool = False  # `address` is the container's own loopback, whose ports have to be forwarded


def find_host_route(client: docker.APIClient, engine_info: EngineInfo, network: str | None) -> HostRoute:
    """Return the route from a container in `network`, where None is the engine's default."""
    if network == "none":
        return HostRoute(address=None)
    if engine_info.is_in_virtual_machine:  # The engine forwards these names to this machine's loopback.
        return HostRoute(address=f"host.{'containers' if engine_info.is_podman else 'docker'}.internal")
    if network == "host":
        # Rootless Docker's `host` network may be RootlessKit's namespace, with a loopback of its own.
        return HostRoute(
            address=_LOOPBACK, is_forwarded=engine_info.is_rootless and not engine_info.is_podman
        )
    if not engine_info.is_rootless:  # A rootless bridge is in another namespace, whatever its address.
        with suppress(APIError, LookupError, TypeError, OSError):
            gateway = client.inspect_network(network or "bridge")["IPAM"]["Config"][0]["Gateway"]
            socket.create_server((gateway, 0)).close()
            return HostRoute(address=gateway)
    return HostRoute(address=_LOOPBACK, is_forwarded=True)
