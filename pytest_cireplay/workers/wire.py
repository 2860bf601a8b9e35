"""Encodes the messages between the controller and a worker."""

from dataclasses import fields
from importlib.metadata import version
from typing import Any, Protocol

from pytest_cireplay.serialization import Serializer
from pytest_cireplay.store.layout import compute_key
from pytest_cireplay.workers import protocol

_SERIALIZER = Serializer(protocol)


class Channel(Protocol):
    """The part of execnet's channel interface that cireplay uses."""

    def send(self, item: object) -> None: ...

    def receive(self, timeout: float | None = None) -> Any: ...


def receive_item(channel: Channel) -> Any:
    """Wait for the controller's next item. Raises EOFError for None, which is the stop signal."""
    item = channel.receive()
    if item is None:
        raise EOFError
    return item


def get_protocol_version() -> str:
    """Return the version that the controller and the worker must share.

    It includes a hash of the model's fields, since two installs from git may have the same package version.
    """
    classes = _SERIALIZER.dataclasses
    schema = sorted(
        (name, [field.name for field in fields(model_class)]) for name, model_class in classes.items()
    )
    return f"{version('pytest-cireplay')} (model {compute_key(schema)[:6]})"


def dumps(*message: object, include_secrets: bool = True) -> str:
    """Return `message` as text. Unless `include_secrets`, URL credentials and GitHub tokens are masked."""
    return _SERIALIZER.dumps(message, include_secrets=include_secrets)


def loads(text: str) -> Any:
    """Return the tuple of items that `dumps` was given."""
    return _SERIALIZER.loads(text)
