"""A cell has no route to link-local addresses or to the host's own, except to an index that the user named.

Link-local addresses are checked only by route lookups: no packet is sent to one.
"""

import ipaddress
import json
import socket
from contextlib import closing

import psutil
import pytest
from support.index import Index

from pytest_cireplay.model.settings import Indexes
from pytest_cireplay.run.sandbox.network_policy import build_network_policy

PROBE = """
    import json, os, socket, struct, sys

    def has_route(address):
        # The longest matching prefix in the main routing table, unless it has the flag RTF_REJECT.
        target = struct.unpack("I", socket.inet_aton(address))[0]
        rows = [line.split() for line in open("/proc/net/route")][1:]
        matches = [row for row in rows if target & int(row[7], 16) == int(row[1], 16)]
        return not int(max(matches, key=lambda row: bin(int(row[7], 16)).count("1"))[3], 16) & 0x200

    def can_connect(address, port):
        with socket.socket() as client:
            client.settimeout(10)
            try:
                client.connect((address, int(port)))
                client.sendall(b"GET /simple/absent/ HTTP/1.0\\r\\n\\r\\n")
                return client.recv(4) == b"HTTP"
            except OSError:
                return False

    def can_change_routes():
        # RTM_NEWROUTE for an unreachable documentation address, which the kernel answers with an errno.
        body = struct.pack("8BIHH4s", 2, 32, 0, 0, 254, 3, 0, 7, 0, 8, 1, socket.inet_aton("203.0.113.1"))
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as kernel:
            kernel.send(struct.pack("IHHII", 16 + len(body), 24, 0x405, 1, 0) + body)
            return struct.unpack_from("i", kernel.recv(4096), 16)[0] == 0

    effective_capabilities = int(open("/proc/self/status").read().split("CapEff:")[1].split()[0], 16)
    print("saw", json.dumps({
        "link_local_route": has_route("169.254.169.254") or has_route("169.254.0.1"),
        "can_change_routes": can_change_routes(),
        "has_raw_sockets": bool(effective_capabilities & 1 << 13),
        "reachable": [can_connect(*endpoint.split(":")) for endpoint in sys.argv[1:]],
    }))
    sys.exit(1)
"""
RESTRICTED = {"link_local_route": False, "can_change_routes": False, "has_raw_sockets": False}


def check_only_the_named_index_is_reachable(project, tmp_path, address, *options):
    with closing(Index(tmp_path, address)) as named, closing(Index(tmp_path, address)) as other:
        endpoints = " ".join(index.url.split("/")[2] for index in (named, other))
        project.write({"probe.py": PROBE}).workflow(f"python3 probe.py {endpoints}")
        assert json.loads(*project.run(*options).seen) == RESTRICTED | {"reachable": [False, False]}
        result = project.run(*options, f"--index=https://example.invalid/*={named.url}")
        assert json.loads(*result.seen) == RESTRICTED | {"reachable": [True, False]}
        assert other.requests == []


@pytest.fixture
def host_address():
    addresses = [entry for entries in psutil.net_if_addrs().values() for entry in entries]
    for entry in addresses:
        if entry.family == socket.AF_INET and not entry.address.startswith(("127.", "169.254.")):
            return entry.address
    pytest.skip("needs an IPv4 address other than loopback")


@pytest.mark.sandbox
@pytest.mark.parametrize("user", ["project", "ordinary_project"])
def test_sandbox_reaches_only_the_named_index_on_the_host(request, user, tmp_path, host_address):
    """A user who cannot open /dev/net/tun gets the relay in place of slirp4netns."""
    check_only_the_named_index_is_reachable(request.getfixturevalue(user), tmp_path, host_address)


@pytest.mark.docker
def test_container_reaches_only_the_named_index_on_the_host(project, tmp_path, client, bridge, image):
    gateway = client.inspect_network(bridge)["IPAM"]["Config"][0]["Gateway"]
    options = ("--backend=docker", f"--image=*={image}", f"--network={bridge}")
    check_only_the_named_index_is_reachable(project, tmp_path, gateway, *options)
    assert client.containers(all=True, filters={"network": bridge}) == []


def test_link_local_proxy_is_allowed_only_at_its_port():
    policy = build_network_policy(Indexes(variables={"HTTPS_PROXY": "169.254.7.7:3128"}), [])
    proxy = ipaddress.ip_address("169.254.7.7")
    assert [policy.is_allowed(proxy, 3128), policy.is_allowed(proxy, 80)] == [True, False]
    arguments = [argument.split("=") for argument in policy.format_holder_arguments()]
    blocked = [ipaddress.ip_network(value) for key, value in arguments if key == "block"]
    assert ["allow", "169.254.7.7:3128"] in arguments
    assert not any(proxy in network for network in blocked)
    assert sum(network.num_addresses for network in blocked if network.is_link_local) == 2**16 - 1
