"""Starts a short-lived container for an internal script, such as the runner profile."""

from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from typing import Any

import docker
from docker.errors import APIError

from pytest_cireplay.errors import CellError
from pytest_cireplay.machine import engine
from pytest_cireplay.run.process import CommandResult, Deadline, OutputCollector
from pytest_cireplay.run.sandbox.container.execution import start_execution
from pytest_cireplay.text import to_one_line

# SELinux denies a container access to unlabeled mounts, and `:z` would relabel the user's own directories.
DISABLE_SELINUX_LABELS = "label=disable"


def start_temporary_container(
    client: docker.APIClient,
    image_id: str,
    platform: str | None,
    host_config: dict[str, Any],
    stack: ExitStack,
) -> str:
    """Start an idle container that is removed when `stack` closes or this process ends. Return its id."""
    try:
        container_id: str = client.create_container(
            image_id,
            entrypoint=["/bin/sh", "-c", "read -r _"],
            user="0:0",
            stdin_open=True,
            host_config={**host_config, "AutoRemove": True, "SecurityOpt": [DISABLE_SELINUX_LABELS]},
            platform=platform,
            use_config_proxy=False,
        )["Id"]
        stack.callback(remove_container, client, container_id)
        hold_stdin(client, container_id, stack)
        client.start(container_id)
    except APIError as error:
        raise CellError(describe_start_error(error)) from error
    return container_id


def hold_stdin(client: docker.APIClient, container_id: str, stack: ExitStack) -> None:
    """Keep the container's stdin open until `stack` closes or this process ends."""
    connection = stack.enter_context(closing(client.attach_socket(container_id, {"stdin": 1, "stream": 1})))
    # The response's finalizer would print an error if its socket were closed first.
    if (response := getattr(connection, "_response", None)) is not None:
        stack.callback(response.close)


def describe_start_error(error: APIError) -> str:
    """Return the message for an engine's refusal to create or start a container."""
    reason = f"the container did not start: {to_one_line(str(error.explanation), 300)}."
    if "bind source path does not exist" in reason:
        reason += " The engine must see this machine's files: use one here, or --ci-backend venv."
    return reason


def run_script(
    client: docker.APIClient,
    container_id: str,
    script: str,
    deadline: Deadline,
    *,
    user: str = "0:0",
    variables: Mapping[str, str] | None = None,
) -> CommandResult:
    """Run `script` with the container's `sh`. Raises CellError if `deadline` passes first."""
    argv = ["/bin/sh", "-c", script]
    execution = client.exec_create(container_id, argv, user=user, environment=dict(variables or {}))["Id"]
    output = OutputCollector(start_execution(client, execution), None)
    output.wait(output.thread, deadline)
    deadline.check_stop()
    if output.thread.is_alive():
        raise CellError("preparing the container timed out.", output.text)
    return CommandResult(code=client.exec_inspect(execution)["ExitCode"], output=output.text)


def remove_container(client: docker.APIClient, container_id: str) -> None:
    """Kill and remove a container, with its anonymous volumes."""
    with suppress(*engine.ENGINE_ERRORS):  # It has been removed already, or the engine has stopped.
        client.remove_container(container_id, force=True, v=True)
