"""Reads the probe's settings, which `run/tool_config.py` writes, and sends events back as JSON lines.

Each event is one unbuffered append, so the file still names the test when the interpreter dies.
"""

from __future__ import annotations

import os
import re
import sys
from json import dumps, loads
from typing import Any

_TEXT_LIMIT = 20_000
_SESSION = "CIREPLAY_SESSION"

_CONTROL = os.path.dirname(os.path.dirname(__file__))
with open(os.path.join(_CONTROL, "settings.json"), encoding="utf-8") as _file:
    settings: dict[str, Any] = loads(_file.read())

# Bound now, as a test may patch them or replace the file system.
_open, _write, _close = os.open, os.write, os.close
_descriptor: int | None = None  # of the events file, which stays open while tests run


def emit(event: str, **fields: Any) -> None:
    """Append one event."""
    line = (dumps({"event": event, "session": os.getpid(), **fields}) + "\n").encode()
    if _descriptor is not None:
        _write(_descriptor, line)
        return
    descriptor = _open_events()
    _write(descriptor, line)
    _close(descriptor)


def report_difference(
    aspect: str, name: str | None, ci: str | None, local: str | None, why: str, reason: str = "other"
) -> None:
    """Report a Difference from CI. `reason` is a value of DifferenceReason."""
    emit("difference", aspect=aspect, name=name, ci=ci, local=local, why=why, reason=reason)


def truncate_middle(text: str) -> str:
    """Return `text`, without its middle if it is longer than `_TEXT_LIMIT`."""
    if len(text) <= _TEXT_LIMIT:
        return text
    half = _TEXT_LIMIT // 2
    return text[:half] + "\n[...]\n" + text[-half:]


def is_inside_tests() -> bool:
    """Return whether a test started this test runner. The probe does not adapt such a run."""
    if _SESSION in os.environ or _descriptor is not None:
        return True
    # A test may have cleared the variables of its child.
    pid = os.getppid()
    while pid > 1:
        if os.path.exists(_get_session_marker_path(pid)):
            return True
        try:
            with open(f"/proc/{pid}/stat", "rb") as status:
                pid = int(status.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            break
    return False


def begin_session() -> None:
    """Mark this process as the one that runs the cell's tests, and send the "hello" event."""
    global _descriptor
    _descriptor = _open_events()
    os.environ[_SESSION] = "1"
    _close(_open(_get_session_marker_path(os.getpid()), os.O_WRONLY | os.O_CREAT, 0o666))
    emit("hello", **describe_environment())
    if settings["timed"] and sys.platform != "win32":
        import faulthandler
        import signal

        stacks = _open(f"{settings['exchange']}/stacks", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        faulthandler.register(signal.SIGUSR1, file=stacks)


def end_session() -> None:
    """Send the "finish" event and undo `begin_session`. The process may begin another session."""
    global _descriptor
    emit("finish")
    if _descriptor is not None:
        _close(_descriptor)
    _descriptor = None
    os.environ.pop(_SESSION, None)
    if os.path.exists(_get_session_marker_path(os.getpid())):
        os.unlink(_get_session_marker_path(os.getpid()))


def describe_environment() -> dict[str, Any]:
    """Return this environment's Python and packages."""
    import platform
    import sysconfig

    from .dependencies import collect_dependency_info

    prefix = "pypy" if sys.implementation.name == "pypy" else ""
    suffix = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    return {
        "python": prefix + platform.python_version() + suffix,
        "executable": sys.executable,
        "packages": _list_installed_packages(),
        "dependency_info": collect_dependency_info() if settings["reports_dependencies"] else {},
    }


def normalize_name(name: str) -> str:
    """Return a package's normalised name."""
    return re.sub(r"[-_.]+", "-", name).lower()


def _list_installed_packages() -> dict[str, str]:
    """Return each package's version by its name. `importlib.metadata` would be slower, and 3.7 lacks it."""
    packages: dict[str, str] = {}
    for directory in filter(os.path.isdir, sys.path):
        for entry in sorted(os.listdir(directory)):
            if entry.endswith((".dist-info", ".egg-info")):
                name, version = _read_name_and_version(os.path.join(directory, entry))
                if version:
                    packages.setdefault(normalize_name(name), version)
    return packages


def _read_name_and_version(path: str) -> tuple[str, str | None]:
    """Return a package's name and version, from its metadata directory's name or else from PKG-INFO."""
    name, _, rest = os.path.basename(path).rpartition(".")[0].partition("-")
    if rest:
        return name, rest.partition("-")[0]
    try:
        with open(os.path.join(path, "PKG-INFO"), encoding="utf-8", errors="replace") as file:
            match = re.search(r"^Version: (\S+)", file.read(2000), re.MULTILINE)
    except OSError:
        return name, None
    return name, match.group(1) if match else None


def _open_events() -> int:
    return _open(f"{settings['exchange']}/events", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)


def _get_session_marker_path(pid: int) -> str:
    """Return the path of the marker file that exists while the process `pid` runs the cell's tests."""
    return f"{settings['exchange']}/session-{pid}"


if __name__ == "__main__":
    emit("environment", **describe_environment())
