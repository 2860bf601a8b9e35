"""Connects to the Docker engine that the `docker` command would use, or else to Podman."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import docker
import requests
import urllib3
from docker.context import ContextAPI
from docker.errors import DockerException
from docker.utils import kwargs_from_env

from pytest_cireplay.errors import CellError
from pytest_cireplay.machine.engine_sockets import diagnose_connection_error, find_default_address
from pytest_cireplay.model.machine import Problem
from pytest_cireplay.text import to_one_line

ENGINE_ERRORS = (DockerException, requests.RequestException, urllib3.exceptions.HTTPError)


class EngineUnavailable(CellError):
    """No connection to the engine could be made."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.message)
        self.problem = problem


@contextmanager
def connect(*, timeout: int = 120) -> Iterator[docker.APIClient]:
    """Yield a client of the engine. Its errors, also those inside the block, become a CellError.

    `timeout` is in seconds, for each request.
    """
    address = os.environ.get("DOCKER_HOST") or "the current Docker context"
    try:
        settings = _get_client_settings()
        address = settings["base_url"]
        client = docker.APIClient(**settings, use_ssh_client=address.startswith("ssh:"), timeout=timeout)
    except ENGINE_ERRORS as error:
        problem = diagnose_connection_error(address, _get_root_cause(error), _format_error(error))
        raise EngineUnavailable(problem) from error
    try:
        with closing(client):
            yield client
    except ENGINE_ERRORS as error:
        raise CellError(f"the Docker engine at {address} failed: {_format_error(error)}") from error


def get_address() -> str:
    """Return the address that `connect` uses, in the format of DOCKER_HOST."""
    return str(_get_client_settings()["base_url"])


def _get_client_settings() -> dict[str, Any]:
    """Return the client's settings for DOCKER_HOST, or else for the current Docker context."""
    if os.environ.get("DOCKER_HOST"):
        return dict(kwargs_from_env())
    name = os.environ.get("DOCKER_CONTEXT")
    context = ContextAPI.get_context(name)
    if context is None:
        raise DockerException(f"there is no Docker context {name!r}")
    address = find_default_address() if context.Name == "default" else None
    return {"base_url": address or context.Host, "tls": context.TLSConfig or False}


def _format_error(error: BaseException) -> str:
    """Return the engine's own explanation of an error, or else the text of its root cause."""
    if explanation := getattr(error, "explanation", None):
        return to_one_line(str(explanation), 400)
    return to_one_line(str(_get_root_cause(error)))


def _get_root_cause(error: BaseException) -> BaseException:
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return error
