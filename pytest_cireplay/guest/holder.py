"""Configures a cell's namespaces and keeps them alive, until SOCKET closes.

Usage: holder.py SOCKET host|slirp|relay|container [listen=ADDRESS:PORT|block=NETWORK|allow=ADDRESS:PORT]...

SOCKET is a file descriptor. This process is the sandbox's PID 1, so all others end with it. With `host`
the sandbox shares the machine's network. Otherwise:

- `listen` opens a listener and sends it through SOCKET. With `relay` every address is local, so a listener
  with an empty ADDRESS accepts each outgoing connection to its port.
- `block` adds an unreachable route.
- `allow` limits ADDRESS to the given ports.

Each later message on SOCKET mounts or unmounts an overlay. The reply is "." followed by any error.

Steps run in a nested user namespace, so they lack the capability to change routes, rules and mounts.
With `container`, the engine has made the network: this adds the routes, prints "ready" and reads stdin.
"""

from __future__ import annotations

import contextlib
import fcntl
import marshal
import os
import signal
import socket
import struct
import sys

assert sys.platform == "linux"

NAMESERVER = "10.0.2.3"  # slirp4netns's address for DNS

# From <linux/rtnetlink.h> and <linux/fib_rules.h>.
RTM_NEWROUTE, RTM_NEWRULE = 24, 32
NLM_F_REQUEST, NLM_F_ACK, NLM_F_CREATE = 0x1, 0x4, 0x400
RT_TABLE_MAIN, RT_TABLE_LOCAL = 254, 255
RT_SCOPE_UNIVERSE, RT_SCOPE_HOST = 0, 254
RTPROT_BOOT = 3
RTN_LOCAL, RTN_UNREACHABLE = 2, 7
RTA_DST, RTA_OIF = 1, 4
FR_ACT_TO_TBL, FR_ACT_UNREACHABLE = 1, 7
FRA_DST, FRA_PRIORITY, FRA_IP_PROTO, FRA_DPORT_RANGE = 1, 6, 22, 24
MNT_DETACH = 2  # From <sys/mount.h>.


def main(channel: socket.socket, mode: str, arguments: list[str]) -> None:
    """Configure the network, then serve mount requests until `channel` closes."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps orphaned processes.
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # PID 1 ignores a step's signal if it has no handler.
    socket.sethostname("runner")
    listeners = []
    if mode != "host":
        _enable_loopback()
        _disable_ipv6_on_new_interfaces()
        for address in _get_values(arguments, "listen"):
            host, _, port = address.partition(":")
            listeners.append(socket.create_server((host, int(port)), backlog=256))
    if mode == "relay":
        _make_every_address_local()
        listeners.append(socket.socket(type=socket.SOCK_DGRAM))
        listeners[-1].bind((NAMESERVER, 53))
    if mode != "host":
        _block_networks(_get_values(arguments, "block"))
    if mode == "slirp":  # The relay checks ports itself.
        _limit_ports(_get_values(arguments, "allow"))
    socket.send_fds(channel, [b"."], [listener.fileno() for listener in listeners])
    for request in iter(lambda: channel.recv(1 << 17), b""):
        try:
            _change_mount(**marshal.loads(request))
            channel.send(b".")
        except OSError as error:
            channel.send(os.fsencode(f".{error}"))


def _change_mount(target: str, lower: list[str], upper: str | None, work: str | None) -> None:
    """Mount an overlay at `target`, or unmount `target` if `lower` is empty. `lower` starts at the top."""
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)
    with contextlib.ExitStack() as stack:

        def open_directory(path: str) -> str:
            """Return a descriptor for `path`. Mount options are limited to a page, and split at ":"."""
            descriptor = os.open(path, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, descriptor)
            return str(descriptor)

        if lower:
            options = "lowerdir=" + ":".join(map(open_directory, lower))
            if upper and work:
                options += f",upperdir={open_directory(upper)},workdir={open_directory(work)}"
                options += ",userxattr,index=off,volatile"  # Without `volatile`, unmounting syncs the disk.
            os.chdir("/proc/self/fd")
            result = libc.mount(b"overlay", os.fsencode(target), b"overlay", 0, options.encode())
        else:
            result = libc.umount2(os.fsencode(target), MNT_DETACH)
        if result:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), target)


def hold_container_network(arguments: list[str]) -> None:
    """Restrict the network of the container that this runs in, then wait until stdin closes."""
    _block_networks(_get_values(arguments, "block"))
    _limit_ports(_get_values(arguments, "allow"))
    print("ready", flush=True)
    sys.stdin.read()


def _get_values(arguments: list[str], key: str) -> list[str]:
    return [argument.partition("=")[2] for argument in arguments if argument.startswith(f"{key}=")]


def _enable_loopback() -> None:
    """Equivalent to `ip link set lo up`; see netdevice(7)."""
    set_flags, up = 0x8914, 0x1  # SIOCSIFFLAGS, IFF_UP
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up))


def _disable_ipv6_on_new_interfaces() -> None:
    """Keep slirp4netns's interface from getting a route to fe80::/64. It forwards no IPv6 in any case."""
    with contextlib.suppress(OSError), open("/proc/sys/net/ipv6/conf/default/disable_ipv6", "w") as setting:
        setting.write("1")


def _make_every_address_local() -> None:
    """Equivalent to `ip route add local 0.0.0.0/0 dev lo`."""
    route = (socket.AF_INET, 0, 0, 0, RT_TABLE_LOCAL, RTPROT_BOOT, RT_SCOPE_HOST, RTN_LOCAL)
    _send_netlink_request(RTM_NEWROUTE, route, {RTA_OIF: struct.pack("I", socket.if_nametoindex("lo"))})


def _block_networks(networks: list[str]) -> None:
    """Equivalent to `ip route add unreachable NETWORK` for each network."""
    for network in networks:
        address, _, length = network.partition("/")
        route = (
            socket.AF_INET,
            int(length),
            0,
            0,
            RT_TABLE_MAIN,
            RTPROT_BOOT,
            RT_SCOPE_UNIVERSE,
            RTN_UNREACHABLE,
        )
        _send_netlink_request(RTM_NEWROUTE, route, {RTA_DST: socket.inet_aton(address)})


def _limit_ports(endpoints: list[str]) -> None:
    """Add a rule that allows each ADDRESS:PORT, and after them rules that reject other TCP and UDP ports."""
    for endpoint in endpoints:
        address, _, port = endpoint.partition(":")
        _add_rule(address, 100, FR_ACT_TO_TBL, {FRA_DPORT_RANGE: struct.pack("HH", int(port), int(port))})
    for address in {endpoint.partition(":")[0] for endpoint in endpoints}:
        for protocol in (socket.IPPROTO_TCP, socket.IPPROTO_UDP):
            _add_rule(address, 200, FR_ACT_UNREACHABLE, {FRA_IP_PROTO: bytes([protocol])})


def _add_rule(address: str, priority: int, action: int, selectors: dict[int, bytes]) -> None:
    """Equivalent to `ip rule add to ADDRESS priority PRIORITY SELECTORS ACTION`."""
    table = RT_TABLE_MAIN if action == FR_ACT_TO_TBL else 0
    attributes = {FRA_DST: socket.inet_aton(address), FRA_PRIORITY: struct.pack("I", priority), **selectors}
    _send_netlink_request(RTM_NEWRULE, (socket.AF_INET, 32, 0, 0, table, 0, 0, action), attributes)


def _send_netlink_request(message_type: int, fields: tuple[int, ...], attributes: dict[int, bytes]) -> None:
    """Send an rtnetlink(7) request, and exit with a message if the kernel rejects it."""
    body = struct.pack("8BI", *fields, 0)
    for attribute_type, value in attributes.items():
        body += struct.pack("HH", 4 + len(value), attribute_type) + value + bytes(-len(value) % 4)
    header = struct.pack(
        "IHHII", 16 + len(body), message_type, NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE, 1, 0
    )
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as kernel:
        kernel.send(header + body)
        (error_code,) = struct.unpack_from("i", kernel.recv(4096), 16)
    if error_code:
        sys.exit(f"the kernel rejected a route of the cell's network: {os.strerror(-error_code)}")


if __name__ == "__main__":
    if sys.argv[2] == "container":
        hold_container_network(sys.argv[3:])
    else:
        main(socket.socket(fileno=int(sys.argv[1])), sys.argv[2], sys.argv[3:])
