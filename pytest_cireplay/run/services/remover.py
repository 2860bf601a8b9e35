"""Removes a network and its service containers when stdin closes.

Usage: python -m pytest_cireplay.run.services.remover NETWORK
"""

import contextlib
import sys

from docker.errors import APIError

from pytest_cireplay.errors import CellError
from pytest_cireplay.machine import engine

LABEL = "pytest-cireplay.network"


def remove_network(network: str) -> None:
    """Remove the services, and a cell's container that is still attached."""
    with engine.connect() as client:
        for filters in ({"label": f"{LABEL}={network}"}, {"network": network}):
            for container in client.containers(all=True, quiet=True, filters=filters):
                with contextlib.suppress(APIError):  # It is being removed already.
                    client.remove_container(container["Id"], force=True, v=True)
        client.remove_network(network)


if __name__ == "__main__":
    sys.stdin.read()
    with contextlib.suppress(CellError):  # The engine has stopped.
        remove_network(sys.argv[1])
