"""Reads a job's `container` and `services`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pytest_cireplay.conventions.services import apply_docker_options, parse_published_ports
from pytest_cireplay.expressions.scope import Scope
from pytest_cireplay.expressions.syntax import add_braces
from pytest_cireplay.expressions.values import Unknown, to_text
from pytest_cireplay.model.ci import Service
from pytest_cireplay.sources.workflow.evaluation import to_mapping


def get_image(container: Any, scope: Scope) -> str | None:
    """Return the image of a container or a service, or None if it is empty or known only at run time."""
    image = _evaluate_image(container, scope)
    if isinstance(image, Mapping):  # A single expression evaluated to the whole container mapping.
        image = image.get("image")
    if isinstance(image, Unknown):
        return None
    return to_text(image).strip().removeprefix("docker://") or None


def get_deferred_image(container: Any, scope: Scope) -> str | None:
    """Return the expression of an image that is known only at run time, or None."""
    image = _evaluate_image(container, scope)
    return add_braces(image.name) if isinstance(image, Unknown) else None


def parse_services(written: Any, scope: Scope) -> tuple[Service, ...]:
    """Return the services in `written`, a job's `services` mapping. An empty image disables a service."""
    services = []
    for name, container in to_mapping(written, scope).items():
        if image := get_deferred_image(container, scope) or get_image(container, scope):
            settings = container if isinstance(container, Mapping) else {}
            services.append(_build_service(name, image, settings, scope))
    return tuple(services)


def _build_service(name: str, image: str, settings: Mapping[str, Any], scope: Scope) -> Service:
    isolated_scope = scope.isolate()
    env = {
        key: isolated_scope.evaluate_text(value)
        for key, value in to_mapping(settings.get("env"), scope).items()
    }
    ports = isolated_scope.evaluate_value(settings.get("ports"))
    published = parse_published_ports(map(to_text, ports)) if isinstance(ports, list) else {}
    service = Service(name=name, image=image, env=env, ports=published)
    service = apply_docker_options(service, isolated_scope.evaluate_text(settings.get("options")))
    return replace(
        service,
        entrypoint=isolated_scope.evaluate_text(settings.get("entrypoint")) or service.entrypoint,
        command=isolated_scope.evaluate_text(settings.get("command")) or None,
    )


def _evaluate_image(container: Any, scope: Scope) -> Any:
    """Evaluate the image of `container`, which is either a mapping or the image itself."""
    return scope.evaluate_value(container.get("image") if isinstance(container, Mapping) else container)
