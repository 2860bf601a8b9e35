"""Reads only the `event` setting, so that commands such as `cireplay matrix` need not load the others."""

from contextlib import suppress
from pathlib import Path

from pytest_cireplay.model.settings import DEFAULT_EVENT
lazy from pytest_cireplay.config.settings import read_table


def get_configured_event(cwd: Path) -> str:
    """Return the event that workflows are read for, by the nearest pyproject.toml."""
    with suppress(OSError):
        for directory in (cwd, *cwd.parents):
            file = directory / "pyproject.toml"
            if file.is_file():
                return _read_event(file)
    return DEFAULT_EVENT


def _read_event(file: Path) -> str:
    if b"tool.cireplay" not in file.read_bytes():
        return DEFAULT_EVENT
    return str(read_table(file).get("event", DEFAULT_EVENT))
