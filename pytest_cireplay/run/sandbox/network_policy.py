"""Decides which addresses a cell with its own network namespace can reach."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, collapse_addresses
from pathlib import Path
from urllib.parse import urlsplit

from pytest_cireplay.config import addresses
from pytest_cireplay.config.indexes import PROXY_VARIABLES, get_index_url, is_loopback
from pytest_cireplay.model.settings import Indexes
from pytest_cireplay.store.files import read_regular_file

type Endpoint = tuple[IPv4Address, int]

_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_PUBLIC_REGISTRIES = ("https://pypi.org", "https://files.pythonhosted.org", "https://conda.anaconda.org")
_APT_FILES = ("sources.list", "sources.list.d/*", "apt.conf", "apt.conf.d/*")


@dataclass(frozen=True, kw_only=True)
class NetworkPolicy:
    """The cell reaches no address in `blocked_networks`, except at one of `allowed_endpoints`."""

    blocked_networks: Sequence[IPv4Network]
    allowed_endpoints: frozenset[Endpoint]
    relayed_ports: frozenset[int] = frozenset()  # the only remote ports, where slirp4netns is unavailable

    def is_allowed(self, address: IPv4Address, port: int) -> bool:
        """Return whether the cell may connect to `port` at `address`."""
        is_blocked = any(address in network for network in self.blocked_networks)
        return not is_blocked or (address, port) in self.allowed_endpoints

    def format_holder_arguments(self) -> list[str]:
        """Return the `block=` and `allow=` arguments of `guest/holder.py`."""
        networks = list(collapse_addresses(self.blocked_networks))
        allowed = [
            (address, port)
            for address, port in sorted(self.allowed_endpoints)
            if any(address in network for network in networks)
        ]
        for address, _ in allowed:  # A route cannot match a port, so routing rules cover these addresses.
            networks = [part for network in networks for part in _exclude_address(network, address)]
        blocks = [f"block={network}" for network in networks]
        return [*blocks, *(f"allow={address}:{port}" for address, port in allowed)]


def build_network_policy(indexes: Indexes, overrides: Iterable[str]) -> NetworkPolicy:
    """Return the policy that exempts the user's indexes, proxies and package mirrors."""
    proxies = [indexes.variables.get(name, "") for name in PROXY_VARIABLES if name != "NO_PROXY"]
    urls = [indexes.default or "", *indexes.extra, *indexes.preferred, *indexes.find_links]
    urls += [proxy if "://" in proxy else f"http://{proxy}" for proxy in proxies]
    user_servers, override_servers = _parse_servers(urls), _parse_servers(overrides)
    endpoints: set[Endpoint] = set()
    for host, port in user_servers | override_servers:
        for address in addresses.resolve_host(host):
            # The project may name an override, whose DNS server could give each host another address.
            if (host, port) in user_servers or not address.is_link_local:
                endpoints.add((address, port))
    # A mirror on this machine can take a registry's name in /etc/hosts.
    for host, port in override_servers | _parse_servers(_get_registry_urls()):
        endpoints.update((address, port) for address in addresses.resolve_statically(host))
    return NetworkPolicy(
        blocked_networks=addresses.get_restricted_networks(),
        allowed_endpoints=frozenset(endpoints),
        relayed_ports=frozenset({80, 443, *(port for _, port in user_servers | override_servers)}),
    )


def _get_registry_urls() -> Iterator[str]:
    """Yield the registries that a cell uses by default, and this machine's apt sources and proxies."""
    yield from _PUBLIC_REGISTRIES
    yield os.environ.get("CIREPLAY_CONDA_CHANNEL", "")
    for pattern in _APT_FILES:
        for path in Path("/etc/apt").glob(pattern):
            settings = re.sub(r"(?m)^\s*(?:#|//).*", "", read_regular_file(path))
            yield from re.findall(r"https?://[^\s\"';]+", settings)


def _parse_servers(urls: Iterable[str]) -> set[tuple[str, int]]:
    """Return the host and port of each URL. The Gateway forwards those on loopback, so they are omitted."""
    servers = set()
    for url in map(get_index_url, urls):
        with suppress(ValueError, KeyError):  # The URL is invalid, or its scheme has no default port.
            parts = urlsplit(url)
            if parts.hostname and not is_loopback(url):
                servers.add((parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme]))
    return servers


def _exclude_address(network: IPv4Network, address: IPv4Address) -> Iterable[IPv4Network]:
    return network.address_exclude(IPv4Network(address)) if address in network else [network]
