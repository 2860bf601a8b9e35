"""Lets a cell use the user's private indexes and proxy, without showing it their credentials."""

import contextlib
import netrc
import os
import re
import threading
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit
lazy from socketserver import BaseRequestHandler

from pytest_cireplay.config.indexes import PROXY_VARIABLES, get_index_url, is_loopback
from pytest_cireplay.credentials import redact
from pytest_cireplay.model.settings import Indexes
from pytest_cireplay.store.files import read_record, write_record
from pytest_cireplay.store.layout import compute_key
lazy from pytest_cireplay.run.gateway_servers import Server, create_index_handler, create_proxy_handler


class Gateway:
    """Provides the URLs that a cell uses. Its servers run until `stack` closes.

    `address` is the host as the cell sees it: an IP address, an engine's name for the host's loopback, or
    None for a cell without a network. Steps and download caches store those URLs, so `record` keeps them
    stable between runs.
    """

    def __init__(self, indexes: Indexes, address: str | None, stack: ExitStack, record: Path) -> None:
        self._indexes = indexes
        self._address = address
        self._stack = stack
        self._record = record
        self._stored = read_record(record)
        self._server_addresses: dict[str, str] = {}
        self.ports: list[int] = []  # the host's loopback ports that the cell must reach

    def get_index_url(self, index: str) -> str:
        """Return the cell's URL for `index`, which may have uv's "name=url" form."""
        url = urlsplit(get_index_url(index))
        if url.scheme not in ("http", "https"):
            return get_index_url(index)
        credentials = _find_credentials(index, url, self._indexes)
        needs_server = credentials or self._indexes.client_certificate or self._is_unreachable(url)
        if not (self._address and needs_server):
            return self._get_direct_url(url)
        # Other users of this machine can reach the server too.
        password = self._stored.setdefault("password", os.urandom(16).hex())
        server = self._ensure_server(index, create_index_handler(url, credentials, password, self._indexes))
        return url._replace(scheme="http", netloc=f"cireplay:{password}@{server}").geturl()

    def get_proxy_variables(self) -> dict[str, str]:
        """Return the user's proxy variables, with the URLs that the cell uses."""
        variables = self._indexes.variables
        names = [name for name in PROXY_VARIABLES if name in variables and name != "NO_PROXY"]
        proxies = {name: self.get_proxy_url(variables[name]) for name in names}
        if proxies:
            exempt = [variables.get("NO_PROXY"), "127.0.0.1", "localhost", self._address]
            proxies["NO_PROXY"] = ",".join(dict.fromkeys(filter(None, exempt)))
        return proxies

    def get_proxy_url(self, proxy: str) -> str:
        """Return the cell's URL for `proxy`."""
        url = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        if not (self._address and url.scheme == "http" and (url.username or self._is_unreachable(url))):
            return self._get_direct_url(url)
        return f"http://{self._ensure_server(proxy, create_proxy_handler(url))}"

    def _is_unreachable(self, url: SplitResult) -> bool:
        """Return whether `url` is on a loopback address that is not forwarded to the cell."""
        is_forwarded = self._address == "127.0.0.1" and url.hostname in ("127.0.0.1", "localhost")
        return is_loopback(url.geturl()) and not is_forwarded

    def _get_direct_url(self, url: SplitResult) -> str:
        """Return `url` without credentials. If it is on the loopback, record its port for forwarding."""
        if is_loopback(url.geturl()):
            self.ports.append(url.port or (443 if url.scheme == "https" else 80))
        return url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()

    def _ensure_server(self, upstream: str, handler: type[BaseRequestHandler]) -> str:
        """Return the host and port of the server that forwards to `upstream`, and start it if necessary."""
        if upstream in self._server_addresses:
            return self._server_addresses[upstream]
        key = compute_key(redact(upstream))
        listen_address = "127.0.0.1" if str(self._address).endswith(".internal") else str(self._address)
        try:
            server = Server((listen_address, self._stored.get(key, 0)), handler)
        except OSError:  # Another program has taken the port.
            server = Server((listen_address, 0), handler)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self._stack.callback(server.server_close)
        self._stack.callback(server.shutdown)
        self.ports.append(server.server_port)
        self._stored[key] = server.server_port
        write_record(self._record, self._stored)
        self._server_addresses[upstream] = f"{self._address}:{server.server_port}"
        return self._server_addresses[upstream]


def _find_credentials(index: str, url: SplitResult, indexes: Indexes) -> tuple[str, str] | None:
    """Return the user's name and password for an index: from its URL, uv's variables or .netrc."""
    if url.username:
        return unquote(url.username), unquote(url.password or "")
    name = re.sub(r"\W", "_", index.removesuffix(get_index_url(index)).rstrip("=")).upper()
    user = indexes.variables.get(f"UV_INDEX_{name}_USERNAME")
    password = indexes.variables.get(f"UV_INDEX_{name}_PASSWORD")
    if user or password:
        return user or "", password or ""
    with contextlib.suppress(OSError, netrc.NetrcParseError):
        if entry := netrc.netrc(os.environ.get("NETRC")).hosts.get(url.hostname or ""):
            return entry[0], entry[2] or ""
    return None
