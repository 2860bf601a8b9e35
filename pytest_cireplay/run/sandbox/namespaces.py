"""Creates a cell's user, process and network namespaces, which persist between steps."""

import marshal
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from ipaddress import IPv4Network
from pathlib import Path

from pytest_cireplay.decoding import decode_output
from pytest_cireplay.errors import CellError
from pytest_cireplay.guest import GUEST_DIRECTORY
from pytest_cireplay.run.sandbox import network
from pytest_cireplay.run.sandbox.network_policy import NetworkPolicy
from pytest_cireplay.text import to_one_line

assert sys.platform == "linux"

_HOLDER = GUEST_DIRECTORY / "holder.py"
_VIRTUAL_NETWORK = IPv4Network("10.0.2.0/24")  # of slirp4netns, and of the DNS relay
_UNSHARE = ("unshare", "--user", "--map-root-user", "--pid", "--ipc", "--uts", "--fork", "--mount-proc")


@dataclass(frozen=True)
class Namespaces:
    """A cell's namespaces, which the holder process `pid` keeps alive."""

    pid: int
    has_network: bool
    channel: socket.socket  # to the holder

    def build_nsenter_command(self) -> list[str]:
        """Return the argv prefix that runs a command in these namespaces."""
        kinds = ["--user", "--pid", "--ipc", "--uts", "--mount"]
        if self.has_network:
            kinds.append("--net")
        return ["nsenter", f"--target={self.pid}", *kinds, "--preserve-credentials", "--"]

    def is_idle(self) -> bool:
        """Return whether the holder is the only process in the namespaces."""
        return _list_pids(self.get_host_path(Path("/proc"))) == [1]

    def get_host_path(self, path: Path) -> Path:
        """Return the path at which this process sees `path` with the mounts of these namespaces."""
        return Path(f"/proc/{self.pid}/root{path}")

    def mount_overlay(
        self, target: Path, lower: Sequence[Path], upper: Path | None = None, work: Path | None = None
    ) -> None:
        """Mount an overlay, which is read-only without `upper`. `lower` starts at the top. Raises OSError."""
        request = {
            "target": str(target),
            "lower": list(map(str, lower)),
            "upper": upper and str(upper),
            "work": work and str(work),
        }
        self.channel.send(marshal.dumps(request))
        reply = self.channel.recv(4096)
        if reply != b".":
            raise OSError(f"cannot change the overlay mount: {os.fsdecode(reply[1:]) or 'the sandbox ended'}")

    def unmount(self, target: Path) -> None:
        """Unmount `target` and all mounts below it. Raises OSError."""
        self.mount_overlay(target, lower=())


@contextmanager
def open_namespaces(
    ports: Sequence[int], policy: NetworkPolicy, *, slirp: str | None, shares_network: bool
) -> Iterator[Namespaces]:
    """Create the namespaces. They are destroyed when the block or this process exits.

    `ports` of the host's loopback are forwarded. `slirp` provides outbound connections; without it, this
    process relays DNS and the ports of `policy`.
    """
    unshare = [*_UNSHARE, "--net"]
    relayed: Collection[int] = ()
    if shares_network:
        mode, unshare = "host", [*_UNSHARE]
    elif slirp:
        mode = "slirp"
    else:
        mode, relayed = "relay", policy.relayed_ports
    addresses = [f"listen=:{port}" for port in relayed]
    addresses += [f"listen=127.0.0.1:{port}" for port in ports if port not in relayed]
    with ExitStack() as stack:
        parent_socket, child_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
        holder = [sys.executable, "-I", "-S", str(_HOLDER), str(child_socket.fileno()), mode, *addresses]
        holder += _exclude_virtual_network(policy).format_holder_arguments()
        with child_socket:
            process = _start_process([*unshare, *holder], child_socket.fileno())
        stack.enter_context(process)
        stack.enter_context(parent_socket)
        ready, descriptors, _, _ = socket.recv_fds(parent_socket, 1, len(addresses) + 1)
        if not ready:
            raise CellError(f"the sandbox did not start: {_read_stderr(process)}")
        for descriptor in descriptors:
            listener = socket.socket(fileno=descriptor)
            stack.callback(network.stop_relay, listener)
            network.start_relay(listener, ports, policy)
        pid = _find_child_pid(process.pid)
        if slirp and not shares_network:
            stack.enter_context(_run_slirp(slirp, pid))
        yield Namespaces(pid, has_network=not shares_network, channel=parent_socket)


def _exclude_virtual_network(policy: NetworkPolicy) -> NetworkPolicy:
    """Return `policy` without host addresses that collide with the sandbox's own, as in a nested sandbox."""
    networks = [blocked for blocked in policy.blocked_networks if not blocked.subnet_of(_VIRTUAL_NETWORK)]
    return replace(policy, blocked_networks=networks)


@contextmanager
def _run_slirp(slirp: str, pid: int) -> Iterator[None]:
    """Connect the network namespace of `pid` to other machines, until the block exits."""
    parent_socket, child_socket = socket.socketpair()
    descriptor = child_socket.fileno()
    options = ["--configure", "--mtu=65520", "--disable-host-loopback"]
    with child_socket:
        # slirp4netns closes its --ready-fd when it is ready, so --exit-fd needs another descriptor.
        exit_reader, exit_writer = os.pipe()
        options += [f"--ready-fd={descriptor}", f"--exit-fd={exit_reader}"]
        process = _start_process([slirp, *options, str(pid), "tap0"], descriptor, exit_reader)
        os.close(exit_reader)
    with parent_socket:
        try:
            if not parent_socket.recv(1):
                raise CellError(f"slirp4netns did not start: {_read_stderr(process)}")
            yield
        finally:
            os.close(exit_writer)
            process.kill()
            # The kernel takes 20 ms to remove its network device, and nothing depends on that.
            threading.Thread(target=process.communicate, daemon=True).start()


def _start_process(argv: Sequence[str], *descriptors: int) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env={name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ},
        cwd="/",
        pass_fds=descriptors,
        start_new_session=True,
    )


def _read_stderr(process: subprocess.Popen[bytes]) -> str:
    return to_one_line(decode_output(process.stderr.read() if process.stderr else b""), 300)


def _list_pids(proc: Path) -> list[int]:
    return [int(entry.name) for entry in proc.iterdir() if entry.name.isdigit()]


def _find_child_pid(parent: int) -> int:
    """Return the pid of the child of `parent`. The closest pids are checked first."""
    for pid in sorted(_list_pids(Path("/proc")), key=lambda pid: abs(pid - parent)):
        try:
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except OSError:
            continue
        if int(fields[1]) == parent:
            return pid
    raise CellError("the sandbox ended as soon as it had started.")
