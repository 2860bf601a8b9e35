"""Identifies the IPv4 addresses that a cell may reach only if the user named them: link-local and our own."""

import functools
import re
import threading
from contextlib import suppress
from pathlib import Path
lazy import socket
lazy from ipaddress import IPv4Address, IPv4Network

_LINK_LOCAL = "169.254.0.0/16"  # Cloud providers serve an instance's credentials there.
_DNS_TIMEOUT_SECONDS = 2  # An offline machine must not delay a warm replay for long.


def get_restricted_networks() -> list[IPv4Network]:
    """Return the link-local network, and this machine's own addresses other than loopback."""
    networks = {IPv4Network(_LINK_LOCAL)}
    for address, routes in re.findall(r"\|-- (\S+)\n((?: +/\d+ .*\n)+)", _read_text("/proc/net/fib_trie")):
        for prefix_length in re.findall(r"/(\d+) \S+ LOCAL", routes):
            networks.add(IPv4Network(f"{address}/{prefix_length}"))
    return sorted(network for network in networks if not network.is_loopback)


def is_restricted(address: IPv4Address) -> bool:
    """Return whether `address` is link-local or this machine's own."""
    return any(address in network for network in get_restricted_networks())


def resolve_statically(host: str) -> list[IPv4Address]:
    """Return the addresses of `host` if it is an IPv4 literal or is in /etc/hosts."""
    entries = [line.partition("#")[0].lower().split() for line in _read_text("/etc/hosts").splitlines()]
    addresses = []
    for candidate in (host, *(entry[0] for entry in entries if host in entry[1:])):
        with suppress(ValueError):
            addresses.append(IPv4Address(candidate))
    return addresses


@functools.cache  # The trust check and the sandbox must get the same answer.
def resolve_host(host: str) -> tuple[IPv4Address, ...]:
    """Return the addresses of `host`, or none if DNS fails or times out."""
    addresses = resolve_statically(host)

    def query_dns() -> None:
        with suppress(OSError, UnicodeError):
            addresses.extend(map(IPv4Address, socket.gethostbyname_ex(host)[2]))

    if not addresses:
        thread = threading.Thread(target=query_dns, daemon=True)
        thread.start()
        thread.join(_DNS_TIMEOUT_SECONDS)
    return tuple(addresses)


def get_nameservers() -> list[IPv4Address]:
    """Return this machine's name servers, including those behind systemd-resolved's stub."""
    settings = _read_text("/etc/resolv.conf") + "\n" + _read_text("/run/systemd/resolve/resolv.conf")
    servers = re.findall(r"(?m)^nameserver\s+(\S+)", settings)
    return [address for server in servers for address in resolve_statically(server)]


def _read_text(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
