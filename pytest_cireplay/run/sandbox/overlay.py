"""Mounts a writable directory over read-only layers, in a sandbox's mount namespace."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from pytest_cireplay.store.files import make_directory

OPAQUE_ATTRIBUTE = "user.overlay.opaque"  # marks a directory that hides the contents of lower layers


class MountNamespace(Protocol):
    """The operations of `Namespaces` that an Overlay uses."""

    def is_idle(self) -> bool: ...

    def get_host_path(self, path: Path) -> Path: ...

    def mount_overlay(self, target: Path, lower: Sequence[Path], upper: Path, work: Path) -> None: ...

    def unmount(self, target: Path) -> None: ...


class Overlay:
    """An overlay that is mounted on demand. The host may modify `upper` only while it is unmounted."""

    def __init__(self, upper: Path, get_namespace: Callable[[], MountNamespace]) -> None:
        self.upper = upper
        self.system_layers: Sequence[Path] = ()  # Both lists start with the bottom layer.
        self.layers: list[Path] = []
        self._get_namespace = get_namespace
        self._target = upper.with_name("merged")
        self._is_mounted = False

    def mount(self) -> Path:
        """Mount the overlay if necessary, and return its mount point inside the namespace."""
        if not self._is_mounted:
            layers = [*self.system_layers, *self.layers] or [make_directory(self.upper.with_name("empty"))]
            work = make_directory(self.upper.with_name("work"), empty=True)
            target = make_directory(self._target)
            self._get_namespace().mount_overlay(target, layers[::-1], make_directory(self.upper), work)
            self._is_mounted = True
        return self._target

    def get_view(self) -> Path:
        """Return the path at which the host can read and write the merged files."""
        return self._get_namespace().get_host_path(self.mount())

    def unmount(self) -> None:
        """Unmount the overlay. No process of the cell may be running."""
        if self._is_mounted:
            self._get_namespace().unmount(self._target)
            self._is_mounted = False

    def add_layer(self, layer: Path) -> bool:
        """Put `layer` on top of the others. Return False if a running process prevents the remount."""
        if not self._get_namespace().is_idle():
            return False
        self.unmount()
        self.layers.append(layer)
        return True


def is_opaque(directory: str) -> bool:
    """Return whether `directory` hides the contents of the same directory in lower layers."""
    if sys.platform == "linux":
        with suppress(OSError):
            return os.getxattr(directory, OPAQUE_ATTRIBUTE, follow_symlinks=False) == b"y"
    return False


def set_opaque(directory: str, value: bool) -> None:
    """Set or clear the attribute that `is_opaque` reads."""
    if sys.platform == "linux" and value:
        os.setxattr(directory, OPAQUE_ATTRIBUTE, b"y", follow_symlinks=False)
    elif sys.platform == "linux":
        os.removexattr(directory, OPAQUE_ATTRIBUTE, follow_symlinks=False)
