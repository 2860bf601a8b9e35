"""Records the uid that must own the files which cireplay, running as root, creates for a cell.

A later chown would change their ctime, which TreeCopy treats as a modification.
"""

import os
import sys
from pathlib import Path

from pytest_cireplay.store.files import read_record, write_record

_RECORD_NAME = "owner.json"


def set_file_owner(cell_directory: Path, uid: int | None) -> None:
    """Record the `uid`, which is also the gid, for new files. None leaves them to this process's user."""
    if uid != get_file_owner(cell_directory):
        write_record(cell_directory / _RECORD_NAME, {"uid": uid})


def get_file_owner(cell_directory: Path) -> int | None:
    """Return the uid that `set_file_owner` recorded."""
    uid = read_record(cell_directory / _RECORD_NAME).get("uid")
    return uid if isinstance(uid, int) else None


def chown_file(path: str, uid: int | None) -> None:
    """Change the owner and group of `path` to `uid`, unless it is None. Symlinks are not followed."""
    if uid is not None and sys.platform != "win32":
        os.lchown(path, uid, uid)
