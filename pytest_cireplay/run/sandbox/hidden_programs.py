"""Creates an overlay layer that removes the programs which CI's log shows to be missing."""

import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

from pytest_cireplay.store.files import make_directory

assert sys.platform == "linux"

_PROGRAM_DIRECTORIES = ("usr/bin", "usr/sbin")


def create_hiding_layer(layer: Path, programs: Iterable[str], system_root: Path) -> Path | None:
    """Add a whiteout to `layer` for each of `programs` in `system_root`. Return None if none exists.

    A mount over the file would make starting it fail with EACCES, where CI had ENOENT.
    """
    names = [f"{directory}/{program}" for directory in _PROGRAM_DIRECTORIES for program in programs]
    present = [name for name in names if os.path.lexists(system_root / name)]
    for name in present:
        whiteout = layer / "root" / name
        make_directory(whiteout.parent)
        os.mknod(whiteout, stat.S_IFCHR, 0)
    return layer if present else None
