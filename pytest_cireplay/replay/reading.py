"""Builds a Request from the sources and options that a front end passes."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_cireplay.config import trust
from pytest_cireplay.config.settings import load_settings
from pytest_cireplay.errors import UsageError
from pytest_cireplay.model.ci import Cell, Run, SourceWarning, WarningReason
from pytest_cireplay.model.plan import Selection
from pytest_cireplay.model.project import Project
from pytest_cireplay.model.settings import Settings
from pytest_cireplay.plan.select import select_cells
from pytest_cireplay.project import find_project
from pytest_cireplay.replay import lookup
from pytest_cireplay.replay.completion import complete_sources
from pytest_cireplay.replay.references import ReferenceResolver
from pytest_cireplay.replay.request import Request
from pytest_cireplay.report import files
from pytest_cireplay.run.context import Observer
from pytest_cireplay.sources.loading import open_sources
from pytest_cireplay.store.layout import CacheDirectory, get_cache_root

_QUESTION = "The project's settings ask for more than the working tree:\n{}\nApprove them, until they change?"
_IGNORED = (
    "the project's settings {} are ignored, as they reach outside the sandbox. "
    "To approve them: cireplay trust"
)


def read_request(
    sources: Sequence[str],
    options: Mapping[str, object],
    *,
    cwd: Path,
    tests: Sequence[str] = (),
    pytest_args: Sequence[str] = (),
    prefix: str = "--",
    ask: Callable[[str], bool] | None = None,
    run_needs: bool = True,
    observer: Observer | None = None,
) -> Request:
    """Validate `options`, read `sources` and select the cells.

    `options` has the names of `options.OPTIONS`, and `prefix` is how the front end spells them. `ask` asks
    the user a question. With `run_needs`, the jobs whose outputs the selected cells use are run, and
    `observer` gets their progress.

    The source `auto` or a pull request's number means the checkout's failed run. Unless `options` select
    cells, one cell per cause is then selected. Raises NoRedRun if there is no such run.
    """
    project = find_project(cwd)
    settings = load_settings(project, options, cwd=cwd, prefix=prefix)
    if settings.unapproved and ask and ask(_QUESTION.format(trust.format_settings(settings.unapproved))):
        trust.approve_settings(project.root / project.directory, settings.unapproved)
        settings = load_settings(project, options, cwd=cwd, prefix=prefix)
    for report in settings.report:
        files.validate_report_path(Path(report), sources)
    paths = tuple(
        _make_relative_to_root(test, cwd, project, must_exist=not settings.checkout) for test in tests
    )

    found = lookup.resolve_sources(sources, cwd)
    user_selects = bool(settings.cell or settings.failed)
    if found.is_red_run:
        settings = replace(settings, failed=True, event=found.event or settings.event)
    opened = open_sources(found.names, settings.event, get_cache_root() / CacheDirectory.READINGS)
    resolver = ReferenceResolver(settings)
    run = complete_sources(opened, resolver, project, run_needs=run_needs, observer=observer)
    cells = _select_cells(run, settings)
    if found.is_red_run and not user_selects:
        cells = lookup.select_one_cell_per_cause(run, cells)
    run = replace(run, warnings=_list_relevant_warnings(run, cells, settings))
    cells = [resolver.define_cell(cell, project) for cell in cells]

    anyway = settings.anyway or len(cells) == 1  # A user who selects just one cell wants it to run.
    settings = replace(settings, anyway=anyway, selection=Selection(tests=paths, args=tuple(pytest_args)))
    return Request(
        project=project,
        settings=settings,
        run=run,
        cells=tuple(cells),
        sources=found.names,
        references=resolver.references,
    )


def _select_cells(run: Run, settings: Settings) -> list[Cell]:
    """Return the selected cells.

    If a selector matches none, the error lists the jobs whose cells are not known yet.
    """
    try:
        return select_cells(run.cells, settings.cell, failed=settings.failed)
    except UsageError as error:
        if not run.pending:
            raise
        reasons = [warning.message for warning in run.warnings if warning.reason != WarningReason.JOB]
        raise UsageError("\n".join([str(error), *reasons])) from None


def _list_relevant_warnings(run: Run, cells: Sequence[Cell], settings: Settings) -> tuple[SourceWarning, ...]:
    """Return the sources' warnings, and one for the settings that the user has not approved.

    If the user selects a job by name, or a single cell, warnings about other jobs are omitted. With any other
    selector they remain, because it may have been intended to match those jobs.
    """
    warnings = list(run.warnings)
    if settings.cell and (len(cells) == 1 or all("job=" in selector for selector in settings.cell)):
        jobs = {cell.job for cell in cells}
        warnings = [warning for warning in warnings if not warning.job_keys or jobs & warning.job_keys]
    if settings.unapproved:
        warnings.append(SourceWarning(_IGNORED.format(", ".join(settings.unapproved))))
    return tuple(warnings)


def _make_relative_to_root(test: str, cwd: Path, project: Project, *, must_exist: bool) -> str:
    """Return a test's path or node id relative to the project's root.

    Raises UsageError if it is not there.
    """
    path, separator, name = test.partition("::")
    found = (cwd / path).resolve()
    if must_exist and not found.exists():
        raise UsageError(f"file or directory not found: {path}")
    if not found.is_relative_to(project.root):
        raise UsageError(
            f"{path} is outside the project ({project.root}). For one more source, repeat --ci-replay."
        )
    return posixpath.normpath(found.relative_to(project.root).as_posix()) + separator + name
