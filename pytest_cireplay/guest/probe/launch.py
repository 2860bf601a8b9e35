"""Lets a replay save a checkpoint when a step starts pytest, and later restart pytest from it."""

from __future__ import annotations

import os
import shlex
import sys
import time

from . import channel, runners

_SCRIPT = "/var/tmp/.cireplay-launch.sh"
_DOWNLOADS = "/var/cache/cireplay"
# These differ between runs, so the relaunch script reads their current values.
_PER_RUN_VARIABLES = (
    "GITHUB_SHA",
    "GITHUB_ENV",
    "GITHUB_PATH",
    "GITHUB_OUTPUT",
    "GITHUB_STATE",
    "GITHUB_STEP_SUMMARY",
)
_SANDBOX = ("bwrap", "nsenter")


def offer_checkpoint() -> None:
    """If a checkpoint is requested, write a script that restarts this process, and wait until it is saved."""
    exchange = channel.settings["exchange"]
    try:
        os.unlink(f"{exchange}/launch-wanted")
    except OSError:
        return
    channel.emit("launch")
    words = _read_proc_entries(os.getpid(), "cmdline")
    command = runners.strip_directories([os.path.basename(sys.executable), *words[1:]])
    if (
        not runners.STARTS_PYTEST.fullmatch(command)
        or sys.prefix.startswith(_DOWNLOADS)
        or not _has_no_other_process()
    ):
        return
    with open(_SCRIPT, "wb") as file:
        file.write(os.fsencode(_format_relaunch_script([sys.executable, *words[1:]])))
    open(f"{exchange}/launch-offered", "w").close()
    while os.path.exists(f"{exchange}/launch-offered"):
        time.sleep(0.005)


def _format_relaunch_script(argv: list[str]) -> str:
    variables = []
    for entry in _read_proc_entries(os.getpid(), "environ"):
        name = entry.partition("=")[0]
        variables.append(f'"{name}=${name}"' if name in _PER_RUN_VARIABLES else shlex.quote(entry))
    command = " ".join([*variables, *map(shlex.quote, argv)])
    return f"cd {shlex.quote(os.getcwd())} && exec /usr/bin/env -i {command}\n"


def _has_no_other_process() -> bool:
    """Return whether no process is running that the tests may need, or that may continue after them."""
    for name in os.listdir("/proc"):
        if not name.isdigit() or int(name) in (1, os.getpid()):
            continue
        if os.path.exists(runners.get_marker_path(int(name))):
            if _may_have_socket(int(name)):  # A noxfile may serve the tests from a thread.
                return False
            continue
        words = _read_proc_entries(int(name), "cmdline") or ["bwrap"]  # The process has exited.
        is_step = words[-1].startswith(channel.settings["exchange"])
        is_build_backend = any("/pyproject_api/" in word for word in words)
        is_uv = os.path.basename(words[0]) in ("uv", "uv-real", "uvx")
        if not (is_step or is_build_backend or is_uv or os.path.basename(words[0]) in _SANDBOX):
            return False
    return True


def _may_have_socket(pid: int) -> bool:
    """Return whether the process `pid` has an open socket, or cannot be inspected."""
    directory = f"/proc/{pid}/fd"
    try:
        targets = [os.readlink(f"{directory}/{name}") for name in os.listdir(directory) if int(name) > 2]
    except OSError:
        return True
    return any(target.startswith("socket:") for target in targets)


def _read_proc_entries(pid: int, file: str) -> list[str]:
    try:
        with open(f"/proc/{pid}/{file}", "rb") as stream:
            return os.fsdecode(stream.read()).split("\0")[:-1]
    except OSError:
        return []
