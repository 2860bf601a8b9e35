"""Describes what each kind of isolation can do, so that other code does not test for the kind."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a backend offers to its cell. The defaults describe a cell that runs unconfined."""

    is_confined: bool = False  # it has its own file system and loopback, with the runner's paths
    uses_engine_network: bool = False  # it reaches a service at the address of that service's container
    can_mount_host_system: bool = False  # without an image, it gets this machine's `/usr`
    has_host_checkpoints: bool = False  # the host can checkpoint and edit its files while a step runs
    can_seal: bool = False  # it can go offline between two steps
    can_change_user: bool = False


SANDBOX = Capabilities(
    is_confined=True,
    can_mount_host_system=True,
    has_host_checkpoints=True,
    can_seal=True,
    can_change_user=True,
)
CONTAINER = Capabilities(is_confined=True, uses_engine_network=True)
UNCONFINED = Capabilities()
