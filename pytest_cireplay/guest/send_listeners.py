"""Listens on ports of this network namespace's loopback, and sends the listeners to a Unix socket.

Usage: send_listeners.py SOCKET PORT...
"""

from __future__ import annotations

import socket
import sys

assert sys.platform == "linux"


def send_listeners(socket_path: str, ports: list[int]) -> None:
    """Send one listener for each of `ports`, in one datagram."""
    listeners = [socket.create_server(("127.0.0.1", port), backlog=256) for port in ports]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.connect(socket_path)
        socket.send_fds(channel, [b"."], [listener.fileno() for listener in listeners])


if __name__ == "__main__":
    send_listeners(sys.argv[1], [int(port) for port in sys.argv[2:]])
