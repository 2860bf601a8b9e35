"""The systems that a cell can run on: the host's, a minimal image in the sandbox, and that image in Docker."""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

from pytest_cireplay.machine import engine
from support.waiting import find_free_port, is_listening, wait_until

_ARCHIVE = Path(__file__).parents[2] / ".pytest_cache" / "minimal-bookworm.tar"
_APT_SOURCES = Path("/etc/apt/sources.list.d/debian.sources")
IMAGE_VARIABLES = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "FROM_IMAGE": "yes",
}
MINIMAL_IMAGE = "replay-minimal:bookworm"


def get_minimal_archive():
    """Return a Debian root file system with only apt and certificates. It is built once for this checkout."""
    _ARCHIVE.parent.mkdir(exist_ok=True)
    with FileLock(_ARCHIVE.with_suffix(".lock")):
        if not _ARCHIVE.exists():
            if not shutil.which("mmdebstrap"):
                pytest.skip("needs mmdebstrap")
            is_bookworm = _APT_SOURCES.exists() and "bookworm" in Path("/etc/os-release").read_text()
            draft = _ARCHIVE.with_name("draft.tar")
            options = ["--quiet", "--variant=apt", "--include=ca-certificates", "bookworm", draft]
            subprocess.run(["mmdebstrap", *options, *([_APT_SOURCES] if is_bookworm else [])], check=True)
            draft.rename(_ARCHIVE)
    return _ARCHIVE


def import_minimal_image():
    """Import the minimal archive into the engine, unless it is there, and return its name."""
    archive = get_minimal_archive()
    with FileLock(_ARCHIVE.with_suffix(".lock")), engine.connect() as client:
        if not client.images(MINIMAL_IMAGE):
            changes = [f"ENV {name}={value}" for name, value in IMAGE_VARIABLES.items()]
            client.import_image_from_file(str(archive), repository=MINIMAL_IMAGE, changes=changes)
        client.inspect_image(MINIMAL_IMAGE)  # A replay would otherwise try a public registry.
    return MINIMAL_IMAGE


@contextlib.contextmanager
def serve_registry(directory):
    """Yield the address of an image registry on loopback."""
    if not shutil.which("docker-registry"):
        pytest.skip("needs Debian's docker-registry")
    port, file = find_free_port(), directory / "registry.yml"
    storage = {"filesystem": {"rootdirectory": str(directory / "registry")}}
    file.write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}}))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["docker-registry", "serve", file], **quiet) as server:
        try:
            wait_until(lambda: is_listening(port) or server.poll() is not None, "the registry")
            yield f"127.0.0.1:{port}"
        finally:
            server.terminate()
