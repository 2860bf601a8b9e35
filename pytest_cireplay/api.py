"""The public Python API. Each function returns the JSON document of its command.

All other modules are private.
"""

from pytest_cireplay.isolation import IsolatedImports

# The caller's sys.path may include the working tree, whose files would shadow these modules.
with IsolatedImports():
    from collections.abc import Callable, Mapping, Sequence
    from functools import wraps
    from os import PathLike, fspath
    from pathlib import Path
    from typing import Any

    from pytest_cireplay.config.event import get_configured_event
    from pytest_cireplay.errors import CIReplayError
    from pytest_cireplay.experiments.why.command import WhyRequest, find_causes, parse_budget
    from pytest_cireplay.replay import pool
    from pytest_cireplay.replay.cells import read_cells
    from pytest_cireplay.replay.planning import plan_cells
    from pytest_cireplay.replay.reading import read_request
    from pytest_cireplay.replay.request import Request, create_context, detect_machine, is_narrowed
    from pytest_cireplay.report.jobs import build_jobs_document
    from pytest_cireplay.report.matrix import build_matrix_document
    from pytest_cireplay.report.results import build_results_document, write_report
    from pytest_cireplay.report.why import build_explanation_document
    from pytest_cireplay.report.why_files import write_explanation
    from pytest_cireplay.sources import read

__all__ = ["CIReplayError", "matrix", "replay", "show", "why"]


def _isolate_imports[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Remove the working tree from `sys.path` while `function` runs, as many of our imports are lazy."""

    @wraps(function)
    def call_isolated(*args: P.args, **kwargs: P.kwargs) -> R:
        with IsolatedImports():
            return function(*args, **kwargs)

    return call_isolated


@_isolate_imports
def matrix(*sources: str | PathLike[str]) -> dict[str, Any]:
    """Return the cells of the sources, as `cireplay matrix --json` prints them."""
    options = {"event": get_configured_event(Path.cwd())}
    return build_matrix_document(read_cells(_to_strings(sources), options, cwd=Path.cwd(), run_needs=False))


@_isolate_imports
def show(*sources: str | PathLike[str]) -> dict[str, Any]:
    """Return what the sources say of each job, as `cireplay show --json` prints it."""
    run = read(_to_strings(sources), event=get_configured_event(Path.cwd()))
    return build_jobs_document(run.jobs)


@_isolate_imports
def replay(
    *sources: str | PathLike[str],
    tests: Sequence[str] = (),
    pytest_args: Sequence[str] = (),
    **options: object,
) -> dict[str, Any]:
    """Replay cells on the project in the current directory, and return what `cireplay run --json` prints.

    `tests` are paths or node ids, and `pytest_args` go to the pytest in each cell. `options` are the keys of
    [tool.cireplay], with `_` for `-`. A cell that fails is a result; bad input raises CIReplayError.
    """
    request = _build_request(sources, tests, pytest_args, options)
    settings = request.settings
    machine = detect_machine(request)
    context = create_context(request)
    plans = plan_cells(request, machine)
    jobs = settings.jobs or machine.cores
    with pool.run_in_pool(plans, context, jobs, narrowed=is_narrowed(settings)) as futures:
        results = [future.result() for future in futures.values()]
    for report in settings.report:
        write_report(Path(report), results)
    return build_results_document(results)


@_isolate_imports
def why(
    *sources: str | PathLike[str],
    good: str | PathLike[str] | None = None,
    budget: float | None = None,
    tests: Sequence[str] = (),
    pytest_args: Sequence[str] = (),
    **options: object,
) -> dict[str, Any]:
    """Find the cause of each failure by experiment, and return what `cireplay why --json` prints.

    `good` is a log, a date or a commit at which the job passed, and `budget` is in seconds. The other
    arguments are those of `replay`.
    """
    question = WhyRequest(
        budget=parse_budget(budget, "budget"),
        request=_build_request(sources, tests, pytest_args, options),
        cwd=Path.cwd(),
        good=None if good is None else fspath(good),
    )
    explanation = find_causes(question, create_context(question.request))
    for report in question.request.settings.report:
        write_explanation(Path(report), explanation)
    return build_explanation_document(explanation)


def _build_request(
    sources: Sequence[str | PathLike[str]],
    tests: Sequence[str],
    pytest_args: Sequence[str],
    options: Mapping[str, object],
) -> Request:
    return read_request(
        _to_strings(sources),
        {name.replace("_", "-"): value for name, value in options.items()},
        cwd=Path.cwd(),
        tests=tests,
        pytest_args=pytest_args,
        prefix="",
    )


def _to_strings(sources: Sequence[str | PathLike[str]]) -> list[str]:
    return [fspath(source) for source in sources]
