"""Makes this Python and this checkout readable to a test's unprivileged user."""

import atexit
import functools
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path


@functools.cache
def get_world_readable(directory):
    """Return `directory`, or a temporary copy with the same name if it is inside a private one, such as /root."""
    directory = directory.resolve()
    if all(path.stat().st_mode & stat.S_IXOTH for path in (directory, *directory.parents)):
        return directory
    parent = Path(tempfile.mkdtemp(prefix="cireplay-test-"))
    atexit.register(shutil.rmtree, parent)
    subprocess.run(["cp", "-a", directory, parent], check=True)
    subprocess.run(["chmod", "-R", "a+rX", parent], check=True)
    return parent / directory.name
