"""Starts the container that owns, and restricts, the network namespace of a cell or a service.

The workflow chooses its images, so none of their programs can be trusted to add routes. This container has an
empty image and runs the host's Python. The others join its namespace without CAP_NET_ADMIN.
"""

import logging
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import docker
from docker import types
from docker.errors import APIError

from pytest_cireplay.config.addresses import get_nameservers
from pytest_cireplay.decoding import decode_output
from pytest_cireplay.guest import GUEST_DIRECTORY
from pytest_cireplay.run.sandbox.container.temporary import (
    DISABLE_SELINUX_LABELS,
    hold_stdin,
    remove_container,
)
from pytest_cireplay.run.sandbox.network_policy import NetworkPolicy
from pytest_cireplay.text import to_one_line

_LOG = logging.getLogger("cireplay")
_HOLDER = GUEST_DIRECTORY / "holder.py"
_IMAGE = "pytest-cireplay-empty"
_EMPTY_TAR = bytes(1024)
_SYSTEM_PATHS = ("/usr", "/lib", "/lib64", "/nix/store", "/etc/ld.so.cache")
_DNS_PORT = 53


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    """The settings that belong to whichever container owns the network namespace."""

    network: str | None  # None is the engine's default.
    extra_hosts: Mapping[str, str] = field(default_factory=dict)
    aliases: Sequence[str] = ()
    published_ports: Sequence[str] = ()  # Each gets a free port on the host's loopback.

    def get_host_options(self) -> dict[str, Any]:
        """Return the keyword arguments for `create_host_config`."""
        return {
            "network_mode": self.network,
            "extra_hosts": dict(self.extra_hosts) or None,
            "port_bindings": dict.fromkeys(self.published_ports, ("127.0.0.1",)),
        }

    def get_container_options(self) -> dict[str, Any]:
        """Return the keyword arguments for `create_container`."""
        endpoints = {"EndpointsConfig": {self.network: {"Aliases": list(self.aliases)}}}
        return {
            "ports": list(map(int, self.published_ports)),
            "networking_config": endpoints if self.aliases else None,
            "use_config_proxy": False,
        }


def start_network_owner(
    client: docker.APIClient, settings: NetworkSettings, policy: NetworkPolicy, stack: ExitStack
) -> str | None:
    """Start a container with `settings` that enforces `policy` until `stack` closes, and return its id.

    Return None if the network is `host` or `none`, or if the engine cannot run the host's Python.
    """
    if settings.network in ("host", "none") or sys.platform != "linux":
        return None
    try:
        argv = [str(_HOLDER), "0", "container", *_allow_dns(policy).format_holder_arguments()]
        container_id = create_python_container(client, argv, settings, capability="NET_ADMIN")
        stack.callback(remove_container, client, container_id)
        # The container's stdin closes when this process exits, and the engine then removes it.
        hold_stdin(client, container_id, stack)
        with closing(client.attach(container_id, stream=True)) as output:
            client.start(container_id)
            message = decode_output(next(output, b"it exited")).strip()
    except APIError as error:
        message = str(error.explanation)
    if message == "ready":
        return container_id
    _LOG.warning(
        "warning: a container can reach link-local addresses and this machine, because its routes could not "
        "be restricted: %s",
        to_one_line(message, 300),
    )
    return None


def _allow_dns(policy: NetworkPolicy) -> NetworkPolicy:
    """Allow DNS at the host's name servers and at its own addresses, either of which the engine may use.

    The holder then restricts those addresses with rules. An unreachable route to the bridge's gateway would
    make the kernel's reverse path filter drop its ARP requests.
    """
    own_addresses = [
        network.network_address for network in policy.blocked_networks if network.prefixlen == 32
    ]
    dns_endpoints = {(address, _DNS_PORT) for address in (*own_addresses, *get_nameservers())}
    return replace(policy, allowed_endpoints=policy.allowed_endpoints | dns_endpoints)


def create_python_container(
    client: docker.APIClient,
    argv: Sequence[str],
    settings: NetworkSettings,
    *,
    capability: str,
    extra_paths: Sequence[str] = (),
    is_attached: bool = True,
) -> str:
    """Create a container of the empty image that runs the script `argv[0]` with the host's Python.

    With `is_attached` it has a stdin, and the engine removes it when it exits.
    """
    if not client.images(_IMAGE, quiet=True):
        client.import_image_from_data(_EMPTY_TAR, repository=_IMAGE)
    python = os.path.realpath(sys.executable)
    paths = {
        *_SYSTEM_PATHS,
        sys.base_prefix,
        os.path.realpath(sys.base_prefix),
        python,
        argv[0],
        *extra_paths,
    }
    host_config = client.create_host_config(
        mounts=[
            types.Mount(path, path, type="bind", read_only=True) for path in paths if Path(path).exists()
        ],
        cap_drop=["ALL"],
        cap_add=[capability, "DAC_OVERRIDE"],
        security_opt=[DISABLE_SELINUX_LABELS],
        auto_remove=is_attached,
        **settings.get_host_options(),
    )
    created = client.create_container(
        _IMAGE,
        entrypoint=[python, "-I", "-S", *argv],
        environment={"LD_LIBRARY_PATH": str(Path(sys.base_prefix, "lib"))},
        stdin_open=is_attached,
        host_config=host_config,
        **settings.get_container_options(),
    )
    return str(created["Id"])
