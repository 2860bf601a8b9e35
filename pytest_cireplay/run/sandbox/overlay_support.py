"""Detects whether a sandbox can mount a writable overlay in the cache."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from pytest_cireplay.store.files import make_directory, read_record, remove_path, write_record
from pytest_cireplay.store.layout import CacheDirectory, compute_key

assert sys.platform == "linux"

# Mounting succeeds even without extended attributes, so also test that a directory can be replaced.
_TEST_SCRIPT = """
mkdir -p lower/directory/file upper work merged
mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,userxattr,index=off,volatile overlay merged
rm -r merged/directory
mkdir merged/directory
"""


def supports_overlay(cache: Path) -> bool:
    """Return whether overlays work in `cache`. The result is cached for each kernel and file system."""
    directory = make_directory(cache / CacheDirectory.INTERPRETERS)
    record_path = directory / f"{compute_key('overlay', os.uname().release, directory.stat().st_dev)}.json"
    if read_record(record_path).get("is_supported"):
        return True
    is_supported = try_overlay(directory)
    if is_supported:  # A failure may be temporary, such as a full disk.
        write_record(record_path, {"is_supported": True})
    return is_supported


def try_overlay(directory: Path) -> bool:
    """Return whether an overlay works in a temporary child of `directory`. Raises OSError."""
    test_directory = Path(tempfile.mkdtemp(dir=directory))
    argv = ["unshare", "--user", "--map-root-user", "--mount", "/bin/sh", "-ec", _TEST_SCRIPT]
    env = {"PATH": f"{os.environ.get('PATH', '')}:{os.defpath}"}
    try:
        return subprocess.run(argv, cwd=test_directory, env=env, capture_output=True).returncode == 0
    finally:
        remove_path(test_directory)
