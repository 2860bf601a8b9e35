"""Kills the processes that remain if a replay is killed.

On stdin, "+GROUP MARK" registers a command and "-GROUP" unregisters it. stdin closes when the replay exits.
"""

import contextlib
import os
import sys

MARK = "CIREPLAY_COMMAND"  # inherited by a command's descendants, even if they leave its process group


def kill_tree(group: int, mark: str) -> None:
    """Kill the process `group`, and on Linux every process whose MARK variable equals `mark`."""
    if sys.platform == "win32":
        import subprocess

        subprocess.run(["taskkill", "/F", "/T", "/PID", str(group)], capture_output=True)
    else:
        with contextlib.suppress(OSError):  # It has ended already.
            os.killpg(group, 9)
    if sys.platform == "linux":
        # A daemon has left the group.
        entry = f"{MARK}={mark}\0".encode()
        for name in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError), open(f"/proc/{name}/environ", "rb") as variables:
                if entry in variables.read():
                    os.kill(int(name), 9)


def main() -> None:
    """Track the running commands until stdin closes, and then kill those that remain."""
    running = {}
    for line in sys.stdin:
        group, _, mark = line[1:].strip().partition(" ")
        if line.startswith("+"):
            running[group] = mark
        else:
            running.pop(group, None)
    for group, mark in running.items():
        kill_tree(int(group), mark)


if __name__ == "__main__":
    main()
