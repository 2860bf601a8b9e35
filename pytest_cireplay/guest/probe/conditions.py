"""Applies an experiment's clock, time zone and unset variables to a test runner."""

from __future__ import annotations

import os
import sys
import time

from .channel import settings

_RESTARTED = "CIREPLAY_CLOCK"
_TOLERANCE_SECONDS = 600


def apply_conditions() -> None:
    """Apply the conditions before any test is loaded. Setting the clock re-executes this process."""
    conditions = settings["conditions"]
    for name in conditions["unset_variables"]:
        os.environ.pop(name, None)
    if conditions["timezone"] and sys.platform != "win32":
        os.environ["TZ"] = conditions["timezone"]
        time.tzset()
    if conditions["clock"]:
        _set_clock(conditions["clock"])


def _set_clock(iso_time: str) -> None:
    """Re-execute this process under libfaketime. After the restart, check that the clock is `iso_time`."""
    from datetime import datetime

    offset = round(datetime.fromisoformat(iso_time).timestamp() - time.time())
    if _RESTARTED not in os.environ:
        _restart_with_libfaketime(offset)
    elif os.environ[_RESTARTED] == "unchecked":
        os.environ[_RESTARTED] = "checked"
        if abs(offset) > _TOLERANCE_SECONDS:
            raise SystemExit("cireplay: libfaketime does not work with this Python.")


def _restart_with_libfaketime(offset: int) -> None:
    """Re-execute with the clock shifted by `offset` seconds, so that all child processes share one clock."""
    libraries = [settings["control"] + "/libfaketime.so", os.environ.get("LD_PRELOAD", "")]
    variables = {
        **os.environ,
        _RESTARTED: "unchecked",
        "LD_PRELOAD": " ".join(libraries).strip(),
        "FAKETIME": f"{offset:+d}",
        # Timeouts hang if the monotonic clock is faked. The variable's name depends on the release.
        "DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
    with open("/proc/self/cmdline", "rb") as file:
        arguments = file.read().split(b"\0")[1:-1]
    sys.stdout.flush()
    os.execve(sys.executable, [os.fsencode(sys.executable), *arguments], variables)
