"""Parses a service from the options of `docker create`. Options that add privileges are ignored."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

from pytest_cireplay.model.ci import Service

# Such as 5432, 15432:5432 or 127.0.0.1:15432:5432/tcp.
_PORT = re.compile(r"(?:\d+\.[\d.]+:)?(?:(?P<runner>\d{1,5})?:)?(?P<container>\d{1,5})(?:/tcp)?")


def apply_docker_options(service: Service, options: str) -> Service:
    """Return the service with the name, variables, ports and health check that the options give it."""
    try:
        words = shlex.split(options)
    except ValueError:
        return service
    attached = [word.split("=", 1) for word in words if word.startswith("--") and "=" in word]
    for option, value in [*pairwise(words), *attached]:
        if option in ("-e", "--env") and "=" in value:
            name, _, text = value.partition("=")
            service = replace(service, env={**service.env, name: text})
        elif option in ("-p", "--publish"):
            service = replace(service, ports={**service.ports, **parse_published_ports([value])})
        elif option == "--network-alias":
            service = replace(service, name=value)
        elif option == "--health-cmd":
            service = replace(service, health_command=value)
        elif option == "--entrypoint":
            service = replace(service, entrypoint=value)
    return service


def parse_published_ports(specifications: Iterable[str]) -> dict[str, str]:
    """Map each container port to its host port.

    If Docker would pick the host port, the same number is used.
    """
    ports = {}
    for specification in specifications:
        found = _PORT.fullmatch(specification.strip())
        if found is None:
            continue
        docker_picks = found["runner"] in (None, "0")
        ports[found["container"]] = found["container"] if docker_picks else found["runner"]
    return ports
