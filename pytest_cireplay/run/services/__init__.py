"""Starts a job's services as containers. A service whose image is unavailable keeps its substitute steps."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from pytest_cireplay.errors import CellError
from pytest_cireplay.model.plan import PlannedStep, ReplayPlan
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.runtime import ServiceNetwork
lazy from pytest_cireplay.run.services.containers import RunningService, start_services


def start_plan_services(
    plan: ReplayPlan, context: Context, stack: ExitStack
) -> tuple[ReplayPlan, ServiceNetwork | None]:
    """Run the services until `stack` closes. Return the plan without their substitutes, and the network.

    Raises CellError.
    """
    if not plan.services:
        return plan, None
    try:
        network, running = start_services(plan, context, stack)
    except CellError as error:  # The service's log is the reason.
        raise CellError(f"{error}\n{error.output}" if error.output else str(error)) from error
    return _apply_running_services(plan, network, running) if running else (plan, None)


def _apply_running_services(
    plan: ReplayPlan, network: str, running: Sequence[RunningService]
) -> tuple[ReplayPlan, ServiceNetwork]:
    """Return the plan without the substitutes for the `running` services, and the ServiceNetwork."""
    titles = {f"service {running_service.service.name}" for running_service in running}
    differences = [difference for difference in plan.differences if difference.name not in titles]
    ports: list[int] = []
    for running_service in running:
        differences += running_service.differences
        ports += running_service.published.values()
    addresses = {running_service.service.name: running_service.address for running_service in running}
    omitted = tuple(title for title in plan.omissions.omitted_steps if title not in titles)
    plan = replace(
        plan,
        steps=tuple(_replace_substitute_steps(plan, running)),
        omissions=replace(plan.omissions, omitted_steps=omitted),
        differences=tuple(differences),
    )
    return plan, ServiceNetwork(name=network, addresses=tuple(addresses.items()), ports=tuple(ports))


def _replace_substitute_steps(plan: ReplayPlan, running: Sequence[RunningService]) -> Iterator[PlannedStep]:
    """Yield the plan's steps.

    For a `running` service, omit the install and replace the start with a relay.
    """
    by_name = {running_service.service.name: running_service for running_service in running}
    has_substitutes = any(step.service not in (None, "*", *by_name) for step in plan.steps)
    for step in plan.steps:
        if step.service in by_name:
            if not step.may_install:
                yield from _build_relay_steps(step, by_name[step.service], plan)
        elif step.service != "*" or has_substitutes:  # All substitutes need the step for "*".
            yield step


def _build_relay_steps(
    start_step: PlannedStep, running: RunningService, plan: ReplayPlan
) -> list[PlannedStep]:
    """Return the step that forwards a service's ports to localhost. A container job uses its host name."""
    routes = []
    for service_port, local_port in running.service.ports.items():
        if plan.capabilities.uses_engine_network:
            routes.append(f"{local_port}:{running.address}:{service_port}")
        else:
            routes.append(f"{local_port}:127.0.0.1:{running.published[service_port]}")
    if plan.cell.image or not routes:
        return []
    command = f'python -I "$CIREPLAY_INSIDE/relay.py" {" ".join(routes)} > /dev/null 2> "$RUNNER_TEMP/relay"'
    return [replace(start_step, script=f'{command} || {{ cat "$RUNNER_TEMP/relay"; exit 1; }}')]
