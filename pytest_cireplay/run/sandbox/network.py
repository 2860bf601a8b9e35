"""Relays connections from a sandbox's network namespace to the host's network."""

import contextlib
import ipaddress
import re
import socket
import threading
from collections.abc import Callable, Collection
from pathlib import Path

from pytest_cireplay.run.sandbox.network_policy import NetworkPolicy


def start_relay(listener: socket.socket, ports: Collection[int], policy: NetworkPolicy) -> None:
    """Relay the traffic that arrives at `listener` in the sandbox, until `stop_relay` is called.

    A connection is forwarded if `policy` allows its destination. On the loopback, only `ports` are open.
    """
    if listener.type == socket.SOCK_DGRAM:
        _start_thread(_relay_dns, listener)
    else:
        _start_thread(_accept_connections, listener, ports, policy)


def stop_relay(listener: socket.socket) -> None:
    """Stop relaying from `listener`, and close it."""
    with contextlib.suppress(OSError):
        listener.shutdown(socket.SHUT_RDWR)
    listener.close()


def connect_sockets(first: socket.socket, second: socket.socket) -> None:
    """Copy data in both directions between two sockets, until both have closed."""
    reverse_thread = _start_thread(_copy_stream, second, first)
    _copy_stream(first, second)
    reverse_thread.join()


def _accept_connections(listener: socket.socket, ports: Collection[int], policy: NetworkPolicy) -> None:
    while True:
        _start_thread(_relay_connection, listener.accept()[0], ports, policy)


def _relay_connection(inner: socket.socket, ports: Collection[int], policy: NetworkPolicy) -> None:
    """Connect a socket from the sandbox to its destination address, if the cell may reach that."""
    with inner:
        host, port = inner.getsockname()
        address = ipaddress.IPv4Address(host)
        if address.is_loopback and port in ports:
            host = "localhost"
        elif address.is_loopback or address.is_unspecified or not policy.is_allowed(address, port):
            return
        with socket.create_connection((host, port)) as outer:
            connect_sockets(inner, outer)


def _copy_stream(source: socket.socket, sink: socket.socket) -> None:
    """Copy from `source` to `sink` until `source` closes."""
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def _relay_dns(listener: socket.socket) -> None:
    """Pass each of the sandbox's DNS queries on to this machine's first name server."""
    match = re.search(r"^nameserver\s+(\S+)", Path("/etc/resolv.conf").read_text(), re.MULTILINE)
    server = match[1] if match else "127.0.0.1"
    while True:
        query, client_address = listener.recvfrom(4096)
        if not query:
            return
        _start_thread(_relay_dns_query, server, query, listener, client_address)


def _relay_dns_query(
    server: str, query: bytes, listener: socket.socket, client_address: tuple[str, int]
) -> None:
    with socket.socket(socket.AF_INET6 if ":" in server else socket.AF_INET, socket.SOCK_DGRAM) as outer:
        outer.settimeout(5)
        outer.connect((server, 53))
        try:
            outer.send(query)
            response = outer.recv(65535)
        except OSError:
            response = query[:2] + b"\x81\x82" + query[4:]  # SERVFAIL, so the client does not wait
    listener.sendto(response, client_address)


def _start_thread(function: Callable[..., None], *arguments: object) -> threading.Thread:
    def work() -> None:
        with contextlib.suppress(OSError):  # One socket has closed, which its peer notices.
            function(*arguments)

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread
