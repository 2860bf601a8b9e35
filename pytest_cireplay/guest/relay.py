"""Forwards the ports that CI published, on the cell's loopback, to the service containers.

Usage: relay.py PORT:HOST:PORT... It exits once it is listening, and a child process serves the ports.
"""

import contextlib
import os
import socket
import sys
import threading


def pump(source: socket.socket, sink: socket.socket) -> None:
    """Copy data from `source` to `sink` until `source` closes."""
    with contextlib.suppress(OSError):
        for data in iter(lambda: source.recv(1 << 16), b""):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def serve(listener: socket.socket, host: str, port: int) -> None:
    """Forward each connection that `listener` accepts to `host` and `port`."""
    while True:
        client = listener.accept()[0]
        try:
            service = socket.create_connection((host, port))
        except OSError:
            client.close()
            continue
        for ends in ((client, service), (service, client)):
            threading.Thread(target=pump, args=ends).start()


def main(routes: "list[str]") -> None:
    """Listen on each route's port, and leave a child process to serve them."""
    threads = []
    for route in routes:
        local_port, host, port = route.split(":")
        listener = socket.socket()
        listener.bind(("127.0.0.1", int(local_port)))
        listener.listen(128)
        threads.append(threading.Thread(target=serve, args=(listener, host, int(port))))
    if sys.platform != "win32" and os.fork() == 0:
        for thread in threads:
            thread.start()


if __name__ == "__main__":
    main(sys.argv[1:])
