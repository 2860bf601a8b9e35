"""Waits for what another process does."""

import contextlib
import select
import socket
import time

import psutil


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


def read_until(terminal, text):
    screen, deadline = b"", time.monotonic() + 90
    with contextlib.suppress(OSError):  # how Linux says that the other side has closed
        while text not in screen and time.monotonic() < deadline:
            if not select.select([terminal], [], [], 1)[0]:
                continue
            if not (shown := terminal.read(4096)):
                break
            screen += shown
    assert text in screen, screen.decode(errors="replace")
    return screen


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
