"""Builds the command line that runs one command under bubblewrap."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pytest_cireplay.run.sandbox.mount_points import ensure_directory, ensure_file

assert sys.platform == "linux"

from pytest_cireplay.guest.ownership import build_ownership_filter  # noqa: E402 (Linux only)
from pytest_cireplay.run.sandbox.namespaces import Namespaces  # noqa: E402

# These capabilities apply only to the cell's own files and user namespace. Mounts stay read-only.
_ROOT_CAPABILITIES = ("CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_SETFCAP", "CAP_SYS_CHROOT")
_REQUIRED_DIRECTORIES = ("/tmp", "/var/tmp", "/opt", "/root", "/run", "/etc", "/proc", "/dev")


@dataclass(frozen=True, kw_only=True)
class Bind:
    """A bind mount. `source` is a path in the mount namespace that bubblewrap starts in."""

    source: Path
    target: str
    is_writable: bool = False
    is_cell_directory: bool = False  # `source` is beside the root, so mount points can be created in it


@dataclass(frozen=True, kw_only=True)
class Confinement:
    """What one command can access."""

    program: str  # bubblewrap
    namespaces: Namespaces
    state: Path  # contains `root` and the other directories that checkpoints include
    binds: Sequence[Bind]
    user_id: int
    device_nodes: Sequence[str] = ()
    is_offline: bool = False
    fakes_ownership: bool = False


@contextmanager
def prepare_command(
    confinement: Confinement, argv: Sequence[str], env: Mapping[str, str], cwd: str
) -> Iterator[tuple[list[str], list[int]]]:
    """Create the mount points, and yield the command line with the descriptors that it must inherit.

    The options, which include `env`, are in a file. So the variables reach no program outside the sandbox,
    and other users cannot read them in `ps`.
    """
    _create_mount_points(confinement)
    with ExitStack() as stack:

        def open_temporary_file(content: bytes) -> int:
            file = stack.enter_context(tempfile.TemporaryFile())
            file.write(content)
            file.seek(0)
            return file.fileno()

        options = [*_list_options(confinement), "--chdir", cwd, "--clearenv"]
        for name, value in env.items():
            options += ["--setenv", name, value]
        descriptors = []
        if confinement.fakes_ownership:
            descriptors.append(open_temporary_file(build_ownership_filter()))
            options += ["--seccomp", str(descriptors[-1])]
        descriptors.append(open_temporary_file(b"".join(os.fsencode(option) + b"\0" for option in options)))
        nsenter, *namespaces = confinement.namespaces.build_nsenter_command()
        start = [shutil.which(nsenter) or nsenter, *namespaces, confinement.program]
        shell = ["/bin/sh", "-c", 'umask 022; exec "$@"', "runner"]  # The runner's umask is not the user's.
        yield [*start, "--args", str(descriptors[-1]), *shell, *argv], descriptors


def _list_options(confinement: Confinement) -> list[str]:
    """Return bubblewrap's options for the user, the mounts and the devices."""
    user_id = str(confinement.user_id)
    options = ["--unshare-user", "--uid", user_id, "--gid", user_id, "--cap-drop", "ALL"]
    if confinement.user_id == 0:
        for capability in _ROOT_CAPABILITIES:
            options += ["--cap-add", capability]
    if confinement.is_offline:
        options.append("--unshare-net")
    options += ["--bind", str(confinement.state / "root"), "/"]
    for bind in sorted(confinement.binds, key=lambda bind: bind.target.count("/")):
        options += ["--bind" if bind.is_writable else "--ro-bind", str(bind.source), bind.target]
    # If root starts the sandbox, the kernel would let the cell write to these paths as their owner.
    options += ["--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys"]
    if Path("/proc/sysrq-trigger").exists():
        options += ["--ro-bind-try", os.devnull, "/proc/sysrq-trigger"]
    options += ["--dev", "/dev", "--bind", str(confinement.state / "shm"), "/dev/shm"]
    for node in confinement.device_nodes:
        options += ["--dev-bind", node, node]
    return options


def _create_mount_points(confinement: Confinement) -> None:
    """Create the mount points. bubblewrap would follow a link that a step has left at one."""
    get_host_path = confinement.namespaces.get_host_path
    state = get_host_path(confinement.state)
    root = ensure_directory(state, "root")
    ensure_directory(state, "shm")
    for name in _REQUIRED_DIRECTORIES:
        ensure_directory(root, name)
    for bind in confinement.binds:
        enclosing = [other for other in confinement.binds if bind.target.startswith(f"{other.target}/")]
        parent = max(enclosing, key=lambda other: len(other.target), default=None)
        base, name = root, bind.target
        if parent and parent.is_cell_directory:
            base, name = get_host_path(parent.source), bind.target.removeprefix(parent.target)
        elif parent:
            continue  # The enclosing mount has this mount point already.
        if get_host_path(bind.source).is_dir():
            ensure_directory(base, name)
        else:
            ensure_file(base, name)
