"""Defines the state that a run acquires when it starts, which is not part of its plan."""

from dataclasses import dataclass

from pytest_cireplay.model.machine import GPU


@dataclass(frozen=True, kw_only=True)
class ServiceNetwork:
    """How a cell reaches the containers of its services."""

    name: str  # of the engine's network
    addresses: tuple[tuple[str, str], ...] = ()  # each service's name, and its address in that network
    ports: tuple[int, ...] = ()  # the ports of this machine's loopback that lead to the services


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """The resources that are reserved for one run, and what control runs have shown."""

    device: GPU | None = None
    service_network: ServiceNetwork | None = None
    # The titles of the set-up steps that fail on CI's own code too. If one fails, the job continues.
    excusable_steps: frozenset[str] = frozenset()
