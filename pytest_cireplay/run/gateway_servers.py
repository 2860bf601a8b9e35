"""Serves a cell's requests to an index or a proxy, and adds the user's credentials to them."""

import base64
import re
import socket
import socketserver
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import SplitResult, unquote, urlsplit

lazy import requests

from pytest_cireplay.model.settings import Indexes
from pytest_cireplay.run.sandbox.network import connect_sockets

_PACKAGE_FILE = re.compile(r"\.(?:whl|tar\.gz|zip|metadata)$")
_REQUEST_HEADERS = ("Accept", "Range", "User-Agent")
_RESPONSE_HEADERS = ("Content-Type", "Content-Range", "Accept-Ranges", "Cache-Control")


class Server(ThreadingHTTPServer):
    """A server with a thread for each connection."""

    request_queue_size = 128  # uv opens 50 connections at once.

    def handle_error(self, request: object, client_address: object) -> None:
        """Print no traceback when an installer disconnects."""


def _format_basic_authorization(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def _is_index_request(request: str, index: SplitResult) -> bool:
    """Return whether `request` is for an index page or a package. The credentials may grant more access."""
    path = unquote(urlsplit(request).path)
    if not request.startswith("/") or ".." in path:
        return False
    is_page = f"{path}/".startswith(unquote(index.path).rstrip("/") + "/")
    return is_page or _PACKAGE_FILE.search(path) is not None


def create_index_handler(
    url: SplitResult, login: tuple[str, str] | None, password: str, indexes: Indexes
) -> type[BaseHTTPRequestHandler]:
    """Return a handler that forwards requests with the cell's `password` to the index at `url`."""
    origin = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
    verify: str | bool = indexes.certificate or True
    if url.hostname in indexes.insecure_hosts or origin.partition("://")[2] in indexes.insecure_hosts:
        verify = False

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if self.headers["Authorization"] != _format_basic_authorization("cireplay", password):
                self._send_headers(401, {"WWW-Authenticate": "Basic", "Content-Length": "0"})
            elif not _is_index_request(self.path, url):
                self._send_headers(403, {"Content-Length": "0"})
            else:
                self._forward_request()

        do_HEAD = do_GET

        def _forward_request(self) -> None:
            headers = {name: self.headers[name] for name in _REQUEST_HEADERS if name in self.headers}
            with requests.request(
                self.command,
                origin + self.path,
                headers={**headers, "Accept-Encoding": "identity"},
                auth=login,
                cert=indexes.client_certificate,
                verify=verify,
                stream=True,
                timeout=300,
            ) as response:
                response_headers = {
                    name: response.headers[name] for name in _RESPONSE_HEADERS if name in response.headers
                }
                if re.search("html|json", response_headers.get("Content-Type", "")):
                    # A page's absolute links have to lead through this server too.
                    gateway_origin = f"http://{self.headers['Host']}"
                    chunks = iter([response.content.replace(origin.encode(), gateway_origin.encode())])
                else:
                    chunks = response.iter_content(1 << 18)
                    if "Content-Length" in response.headers and "Content-Encoding" not in response.headers:
                        response_headers["Content-Length"] = response.headers["Content-Length"]
                self._send_headers(response.status_code, response_headers)
                self.wfile.writelines(chunks)

        def _send_headers(self, status: int, headers: dict[str, str]) -> None:
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

        def log_message(self, format: str, *args: object) -> None:
            pass

    return Handler


def create_proxy_handler(url: SplitResult) -> type[socketserver.BaseRequestHandler]:
    """Return a handler that forwards to the proxy at `url`, with the credentials of that URL."""
    login = _format_basic_authorization(unquote(url.username or ""), unquote(url.password or ""))
    header = f"Proxy-Authorization: {login}\r\n" if url.username else ""

    class Handler(socketserver.StreamRequestHandler):
        rbufsize = 0

        def handle(self) -> None:
            first_line = self.rfile.readline(65536)
            if not first_line.startswith((b"CONNECT ", b"GET ", b"HEAD ")):
                return
            head = first_line + header.encode()
            while (line := self.rfile.readline(65536)).strip():
                if not line.lower().startswith((b"connection:", b"proxy-connection:")):
                    head += line
            if not first_line.startswith(b"CONNECT "):
                head += b"Connection: close\r\n"  # A second request would lack the credentials.
            with socket.create_connection((url.hostname or "", url.port or 80)) as proxy:
                proxy.sendall(head + b"\r\n")
                connect_sockets(self.connection, proxy)

    return Handler
