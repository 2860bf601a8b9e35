"""Defines what the user asked for, and derives the machine and the Context for it."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pytest_cireplay import machine as this_machine
from pytest_cireplay.model.ci import Cell, ResolvedReferences, Run
from pytest_cireplay.model.machine import Machine
from pytest_cireplay.model.project import Project
from pytest_cireplay.model.settings import Settings
from pytest_cireplay.plan.placement import needs_engine
from pytest_cireplay.run.context import Context, Observer


@dataclass(frozen=True, kw_only=True)
class Request:
    """The user's validated request, with its sources read."""

    project: Project
    settings: Settings
    run: Run
    cells: tuple[Cell, ...]  # the selected cells
    sources: tuple[str, ...] = ()  # with `auto` and pull request numbers resolved
    references: ResolvedReferences = field(default_factory=ResolvedReferences)


def create_context(
    request: Request,
    *,
    observer: Observer | None = None,
    stop: threading.Event | None = None,
    interactive: Literal["tests", "shell"] | None = None,
    outputs: Iterable[str | Path] = (),
) -> Context:
    """Return the Context that the request's cells share. `outputs` are files that the front end writes."""
    settings = request.settings
    output_paths = tuple(Path(output).resolve() for output in (*settings.report, *outputs))
    return Context(
        request.project,
        settings.indexes,
        refresh=settings.refresh,
        observer=observer,
        stop=stop,
        interactive=interactive,
        outputs=output_paths,
    )


def detect_machine(request: Request) -> Machine:
    """Return this machine. Docker and the GPU drivers are queried only if the cells need them."""
    return this_machine.inspect_machine(**get_detection_options(request))


def get_detection_options(request: Request) -> dict[str, bool]:
    """Return the arguments of `machine.detect` for the request's cells."""
    cells, settings = request.cells, request.settings
    return {
        "docker": needs_engine(cells, settings),
        "gpus": any(cell.needs_gpu for cell in cells),
        "docker_if_unconfined": needs_engine(cells, settings, has_sandbox=False),
        "shares_network": settings.network == "host",
    }


def is_narrowed(settings: Settings) -> bool:
    """Return whether the user's selection excludes tests that CI ran."""
    return settings.selection.excludes_tests
