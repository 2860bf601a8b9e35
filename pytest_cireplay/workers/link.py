"""The controller's connection to one worker. All use of xdist's internals is in this module."""

import re
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import execnet
import pytest
from xdist.workermanage import NodeManager  # type: ignore[import-untyped]

from pytest_cireplay.errors import CIReplayError, UsageError
from pytest_cireplay.isolation import get_python_command
from pytest_cireplay.model.machine import Machine
from pytest_cireplay.text import to_one_line
from pytest_cireplay.workers import wire
from pytest_cireplay.workers.protocol import Message, WorkerOptions

RESPONSE_TIMEOUT_SECONDS = 120

# Runs on the worker, with any Python. A project in its directory must not shadow cireplay's dependencies.
_BOOTSTRAP = """
import sys
sys.path[:] = [entry for entry in sys.path if entry]
try:
    from pytest_cireplay.workers import wire, worker
    release = wire.get_protocol_version()
except Exception as error:
    channel.send((sys.executable, None, "%s: %s" % (type(error).__name__, error)))
else:
    channel.send((sys.executable, release, None))
    worker.serve(channel)
"""
_SSH_OPTION = re.compile(r"(?<!\S)-(?:[bcDEeFIiJLlmOoPpRSWw]\s*\S+|\S+)")
_CONNECTION_ERRORS = (EOFError, OSError, execnet.RemoteError)
# What execnet raises for a `--tx` that it cannot use.
_INVALID_SPEC_ERRORS = (execnet.HostNotFound, ValueError, AttributeError, AssertionError, KeyError)


class WorkerLost(CIReplayError):
    """A worker can run no more cells. The message says why."""


class WorkerDied(WorkerLost):
    """A worker's process or connection has ended. Unlike other lost workers, it may be started again."""


@contextmanager
def open_links(config: pytest.Config) -> Iterator[list[Link]]:
    """Yield a Link, not yet connected, for each worker of `-n` and `--tx`. No worker outlives the block."""
    config.option.tx = list(map(_isolate_spec, config.option.tx))
    config.option.px = list(map(_isolate_spec, config.option.px))
    try:
        manager: Any = NodeManager(config, defaultchdir="")
    except (ValueError, AttributeError, OSError, execnet.HostNotFound) as error:
        raise UsageError(f"--tx or --px cannot be used: {error}. See pytest-xdist's manual.") from error
    try:
        _check_specs(manager.specs)
        yield [Link(manager.group, spec) for spec in manager.specs]
    finally:
        manager.teardown_nodes()


def _isolate_spec(spec: str) -> str:
    """Return a local `spec` with an interpreter that cannot import from the working tree.

    A remote `spec` is returned unchanged.
    """
    parts = spec.split("//")
    settings = dict(part.partition("=")[::2] for part in parts)
    is_local = any(key.rpartition("*")[2] == "popen" for key in settings) and "via" not in settings
    if not is_local:
        return spec
    # execnet runs `python -c`, which would put the current directory on sys.path.
    executable, *options = get_python_command()
    python = settings.get("python") or shlex.quote(executable)
    other_parts = [part for part in parts if not part.startswith("python=")]
    return "//".join([*other_parts, f"python={python} {shlex.join(options)}"])


def _check_specs(specs: Sequence[execnet.XSpec]) -> None:
    names = [spec.id for spec in specs]
    if len(set(names)) < len(names):
        raise UsageError("two workers of --tx have the same id. Give each its own, or none.")
    servers = [spec.socket for spec in specs if spec.socket]
    for server in servers:
        if servers.count(server) > 1:  # The second connection would block forever.
            raise UsageError(f"socket={server} serves one worker at a time. Name it once, with --ci-jobs N.")


def _format_worker_name(spec: Any) -> str:
    """Return a name such as "gw0 (ssh=box)", omitting the spec's variables and ssh options."""
    kind, address = ("ssh", spec.ssh) if spec.ssh else ("socket", spec.socket)
    if not isinstance(address, str):
        return str(spec.id)
    host = _SSH_OPTION.sub("", address).strip()
    return f"{spec.id} ({kind}={host})"


class Link:
    """The connection to one worker. Its methods raise WorkerLost when the worker cannot be used."""

    # These are known after the handshake.
    machine: Machine
    python: str | None  # the path of `--ci-python` on the worker

    def __init__(self, group: execnet.Group, spec: Any) -> None:
        self._group = group
        self._spec = spec
        self._last_message_time = 0.0
        self.is_local = bool(spec.popen and not (spec.chdir or spec.via))  # shares this file system
        self.name = _format_worker_name(spec)

    def connect(self) -> None:
        """Start the worker's Python, without waiting for it to load."""
        try:
            self._gateway = self._group.makegateway(self._spec)
            self._channel = self._gateway.remote_exec(_BOOTSTRAP)
        except (*_CONNECTION_ERRORS, *_INVALID_SPEC_ERRORS) as error:
            reason = "ssh failed" if isinstance(error, execnet.HostNotFound) else to_one_line(str(error))
            raise WorkerLost(
                f"could not be started ({reason or type(error).__name__}). Check its address in --tx, "
                "and name its interpreter with //python=PATH."
            ) from error

    def handshake(self, options: WorkerOptions) -> None:
        """Check the worker's version, send it `options`, and wait for its machine description."""
        with self._translate_errors():
            python, release, problem = self._channel.receive(RESPONSE_TIMEOUT_SECONDS)
        expected = wire.get_protocol_version()
        install_hint = (
            f"Install pytest-cireplay {expected} there, or select another Python with //python=PATH."
        )
        if release is None:
            raise WorkerLost(
                f"cannot load pytest-cireplay in {python} ({to_one_line(problem)}). {install_hint}"
            )
        if release != expected:
            raise WorkerLost(f"has pytest-cireplay {release} in {python}, another version. {install_hint}")
        self.send(options)
        self._last_message_time = time.monotonic()
        while (message := self.receive()) is None:
            pass
        _, self.machine, self.python = message

    def send(self, *message: object) -> None:
        """Send a message. Only a worker on this machine gets the secrets in it."""
        self.send_raw(wire.dumps(*message, include_secrets=self.is_local))

    def send_raw(self, item: str | bytes | bool) -> None:
        """Send `item` without encoding it, as for a block of a file."""
        with self._translate_errors():
            try:
                self._channel.send(item)
            except OSError:
                while self.receive() is not None:  # A pending message may explain the disconnect.
                    pass
                raise

    def receive(self) -> Any:
        """Return the worker's next message, or None if none is available yet."""
        with self._translate_errors():
            try:
                message = wire.loads(self._channel.receive(0.05))
            except execnet.TimeoutError:
                if time.monotonic() - self._last_message_time > RESPONSE_TIMEOUT_SECONDS:
                    raise WorkerLost(f"has not answered for {RESPONSE_TIMEOUT_SECONDS} s") from None
                return None
        self._last_message_time = time.monotonic()
        if message[0] == Message.FAILED:
            raise WorkerLost(f"failed ({to_one_line(message[1], 400)})")
        return None if message[0] == Message.ALIVE else message

    def close(self) -> None:
        """Tell the worker to stop its cells, and wait briefly for it to exit."""
        with suppress(*_CONNECTION_ERRORS):
            self._channel.send(None)
            self._channel.waitclose(20)

    def reconnect(self) -> None:
        """Start a new worker process to replace one that has died."""
        with suppress(*_CONNECTION_ERRORS):
            self._gateway.exit()
        self.connect()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except execnet.RemoteError as error:
            raise WorkerLost(f"failed ({to_one_line(str(error).strip().splitlines()[-1], 400)})") from error
        except (EOFError, OSError) as error:
            raise WorkerDied("died, or its connection broke") from error
