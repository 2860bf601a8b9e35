"""Completes the sources with the repositories that they use, and the outputs of the jobs that they need."""

from dataclasses import replace
from functools import partial

from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.ci import Cell, Run, SourceWarning
from pytest_cireplay.model.project import Project
from pytest_cireplay.plan.draft import Tree
from pytest_cireplay.plan.planner import plan_needed_job
from pytest_cireplay.replay.needs import get_job_outputs
from pytest_cireplay.replay.references import MAX_NESTING_DEPTH, ReferenceResolver
from pytest_cireplay.replay.request import Request, create_context, detect_machine
from pytest_cireplay.replay.runs import run_once
from pytest_cireplay.run.context import Observer
from pytest_cireplay.sources.loading import OpenedSources


def complete_sources(
    sources: OpenedSources,
    resolver: ReferenceResolver,
    project: Project,
    *,
    run_needs: bool,
    observer: Observer | None = None,
) -> Run:
    """Return the merged sources. Workflows are evaluated again whenever a reference has been resolved.

    With `run_needs`, a job whose outputs are not cached is run, and `observer` gets its progress.
    """
    for _ in range(MAX_NESTING_DEPTH):
        run = sources.evaluate(resolver.references)
        if resolver.fetch_missing(run):
            continue
        request = Request(project=project, settings=resolver.settings, run=run, cells=())
        if not _resolve_next_outputs(request, resolver, run_needs, observer):
            break
    return replace(run, warnings=(*run.warnings, *map(SourceWarning, resolver.warnings)))


def _resolve_next_outputs(
    request: Request, resolver: ReferenceResolver, run_needs: bool, observer: Observer | None
) -> bool:
    """Add to `resolver` the outputs of the first awaited job that has any. Return whether there was one."""
    for cell in resolver.iterate_awaited_cells(request.run):
        try:
            outputs = _get_outputs(request, cell, run_needs, observer)
        except SourceError as error:
            resolver.warnings.append(str(error))
            continue
        if outputs:
            resolver.add_outputs(cell, outputs)
            return True
    return False


def _get_outputs(
    request: Request, cell: Cell, run_needs: bool, observer: Observer | None
) -> dict[str, str] | None:
    request = replace(request, cells=(cell,))
    tree = Tree(request.project, request.settings, request.run.cells)
    plan = plan_needed_job(cell, tree, detect_machine(request))
    with create_context(request, observer=observer) as context:
        return get_job_outputs(plan, context, partial(run_once, context=context) if run_needs else None)
