"""Runs a command in its own pseudo-terminal, so that it cannot inject input into the user's (TIOCSTI).

Usage: terminal.py DESCRIPTORS COMMAND...    The command inherits the comma-separated DESCRIPTORS.
"""

from __future__ import annotations

import fcntl
import os
import pty
import signal
import subprocess
import sys
import termios

assert sys.platform != "win32"


def main(descriptors: list[int], command: list[str]) -> int:
    """Return the command's exit code."""
    if not os.isatty(0):
        return subprocess.call(command, pass_fds=descriptors, env={}, start_new_session=True)
    os.environ.clear()
    return os.waitstatus_to_exitcode(pty.spawn(command, _read_output))


def _read_output(terminal: int) -> bytes:
    """Read the command's output. `pty.spawn` exposes `terminal` only here, so this also sets its size."""

    def copy_window_size(*_: object) -> None:
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8)))

    if not callable(signal.getsignal(signal.SIGWINCH)):
        signal.signal(signal.SIGWINCH, copy_window_size)
        copy_window_size()
    return os.read(terminal, 65536)


if __name__ == "__main__":
    sys.exit(main(list(map(int, sys.argv[1].split(","))), sys.argv[2:]))
