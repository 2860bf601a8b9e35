"""Reads how an engine differs from a rootful Docker daemon on this machine."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pytest_cireplay.machine import normalize_architecture


@dataclass(frozen=True, kw_only=True)
class EngineInfo:
    """The properties of an engine that decide how to configure a container."""

    id: str
    arch: str
    is_podman: bool = False
    is_rootless: bool = False
    is_in_virtual_machine: bool = False


def parse_engine_info(info: Mapping[str, Any]) -> EngineInfo:
    """Return the EngineInfo for a response of the API's `/info`."""
    is_podman = "BuildahVersion" in info
    return EngineInfo(
        # Podman generates a new ID for each request.
        id=f"podman {info.get('Name')} {info.get('DockerRootDir')}" if is_podman else str(info.get("ID")),
        arch=normalize_architecture(info.get("Architecture") or ""),
        is_podman=is_podman,
        is_rootless=bool(info.get("Rootless")) or "name=rootless" in (info.get("SecurityOptions") or ()),
        is_in_virtual_machine=sys.platform != "linux" or "Docker Desktop" in info.get("OperatingSystem", ""),
    )
