"""Starts an exec instance of the engine, and streams its output."""

from collections.abc import Iterator

import docker
from docker.utils.socket import NPIPE_ENDED

_HEADER_BYTES = 8  # The last four bytes are the payload's size.


def start_execution(client: docker.APIClient, execution: str) -> Iterator[bytes]:
    """Start the execution, and yield its output.

    The SDK's `exec_start` loses what arrives together with the response headers (docker-py issue 3332).
    """
    url = f"{client.base_url}/v{client.api_version}/exec/{execution}/start"
    with client.post(url, json={"Detach": False, "Tty": False}, stream=True, timeout=None) as response:
        response.raise_for_status()
        try:
            while header := response.raw.read(_HEADER_BYTES):
                yield response.raw.read(int.from_bytes(header[4:], "big"))
        except Exception as error:
            if error.args[:1] != (NPIPE_ENDED,):  # Windows's named pipes end with an error.
                raise
