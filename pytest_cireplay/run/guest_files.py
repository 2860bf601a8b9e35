"""Copies the files of `guest/` into a cell's control directory."""

import hashlib
import shutil
import sys
from functools import cache
from pathlib import Path

from pytest_cireplay.guest import GUEST_DIRECTORY
from pytest_cireplay.store.files import make_directory, read_regular_file, remove_path

PROFILE_SCRIPT = GUEST_DIRECTORY / "profile.sh"  # configures an image like a hosted runner
PROFILE_INCOMPLETE_EXIT_CODE = 75  # of PROFILE_SCRIPT, if apt's mirrors are unreachable
PROFILE_RETRY_SECONDS = 3600  # after which an incomplete profile is built again
_BYTECODE = "__pycache__"
_PROGRAMS = (
    "facts.py",
    "prefix.py",
    "unshadow.py",
    "install_missing.py",
    "compile.py",
    "compiler.sh",
    "artifacts.py",
    "relay.py",
    "conda-front.sh",
    "uv-front.sh",
    "privileges.py",
    "gpu_check.py",
    "ownership.py",
    "sandbox_profile.sh",
    PROFILE_SCRIPT.name,
)
# The guest files, by their directory in the control directory.
_FILES = {
    "_cireplay_probe": sorted(GUEST_DIRECTORY.glob("probe/*.py")),
    "inside": [GUEST_DIRECTORY / name for name in _PROGRAMS],
    "site": [GUEST_DIRECTORY / "sitecustomize.py", GUEST_DIRECTORY / "usercustomize.py"],
    "bin": sorted((GUEST_DIRECTORY / "bin").iterdir()),
    "apt-bin": sorted((GUEST_DIRECTORY / "apt-bin").iterdir()),  # for a cell on the host's system
}


def copy_guest_files(control: Path, bytecode: str) -> None:
    """Make `control` contain exactly the guest files. Those that are up to date are not copied again.

    The cell cannot write there, so the probe's `__pycache__` links to `bytecode`, a writable directory.
    """
    for path in make_directory(control).iterdir():
        if path.name not in _FILES:
            remove_path(path)
    for name, files in _FILES.items():
        directory = make_directory(control / name)
        expected = {file.name: read_regular_file(file) for file in files}
        present = {
            path.name: read_regular_file(path) for path in directory.iterdir() if path.name != _BYTECODE
        }
        if present != expected:
            make_directory(directory, empty=True)
            for file in files:
                shutil.copyfile(file, directory / file.name)
                (directory / file.name).chmod(0o755)
    link = control / "_cireplay_probe" / _BYTECODE
    remove_path(link)
    if sys.platform != "win32":  # There a symlink needs special privileges.
        link.symlink_to(bytecode)


@cache
def compute_guest_digest() -> str:
    """Return a digest of the guest files, which affect everything that was set up with them."""
    content = b"\0".join(file.read_bytes() for files in _FILES.values() for file in files)
    return hashlib.sha256(content).hexdigest()
