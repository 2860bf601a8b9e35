"""Resolves `--good` and `--bad`, each a log or a date, to the two cells to bisect between."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from pytest_cireplay.dates import parse_date
from pytest_cireplay.decoding import read_text
from pytest_cireplay.errors import CellError, UsageError
from pytest_cireplay.experiments.packages.versions import PYTHON_RELEASE_DATES
from pytest_cireplay.model.ci import Cell, Run
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.plan.metadata import read_metadata
from pytest_cireplay.project import check_out_commit_copy, find_local_commit, has_edits, query_git
from pytest_cireplay.replay.lookup import find_last_green_url, find_sources
from pytest_cireplay.replay.planning import plan_cells
from pytest_cireplay.replay.reading import read_request
from pytest_cireplay.replay.request import Request
from pytest_cireplay.replay.sides import select_one_cell, select_pair
from pytest_cireplay.requirements import allows_python
from pytest_cireplay.run.tools.interpreters import PythonRequest
from pytest_cireplay.sources import read
from pytest_cireplay.sources.pairing import pair_with_workflow, redefine_in_checkout

_NOW = datetime.max.replace(tzinfo=UTC)
_PYTHON_VERSION = re.compile(r"^(?:pypy)?3\.\d+(?:\.\d+)?t?(?=\s*$)", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class SideRequest:
    """The good or the bad side, before it is planned."""

    request: Request  # selects exactly one cell
    sources: tuple[str, ...]  # as given by the user; empty to use the project's requirements
    is_date: bool = False

    @property
    def cell(self) -> Cell:
        """Return the side's only cell."""
        return self.request.cells[0]

    @cached_property
    def plan(self) -> ReplayPlan:
        """Return the side's plan. For a date, CI's pins are dropped so that requirements resolve again."""
        [plan] = plan_cells(self.request)
        if self.is_date:
            return replace(plan, pins=())
        return plan

    def find_commit(self) -> str | None:
        """Return CI's commit, or the last one before the side's date, if the user's repository has it."""
        project, job, date = self.request.project, self.cell.ci, self.request.settings.as_of
        if not project.git:
            return None
        if isinstance(date, datetime):
            before = f"--before={date.isoformat()}"
            return query_git(project.root, "rev-list", "-1", "--first-parent", before, "HEAD") or None
        if self.is_date or job is None:
            return None
        commit = find_local_commit(job, project)
        return commit and query_git(project.root, "rev-parse", commit)  # A log may have an abbreviated hash.

    def create_plan_at_commit(self) -> ReplayPlan | None:
        """Return the plan at the side's commit, or None if that is unknown or already being tested."""
        project, commit = self.request.project, self.find_commit()
        if commit is None or self.request.settings.checkout:
            return None
        if commit == project.commit and not has_edits(project):
            return None
        request = replace(self.request, project=check_out_commit_copy(project, commit, None))
        return replace(replace(self, request=request).plan, commit=commit)


@dataclass(frozen=True, kw_only=True)
class _Argument:
    """The value of `--good` or `--bad`, with the sources that define that side's job."""

    text: str
    date: datetime | None  # None if `text` names a log
    sources: tuple[str, ...]
    run: Run


def resolve_default_sides(
    good: str | None, bad: str | None, selectors: Sequence[str], cwd: Path
) -> tuple[str, str]:
    """Return `good` and `bad`. They default to the checkout's failed job and its last passing run."""
    if good and bad:
        return good, bad
    job = None
    if not bad:
        names = find_sources(cwd).names
        job = select_one_cell(read(names).cells, selectors, names[0]).ci
        bad = job.url if job and job.url else names[0]
    elif parse_side_date(bad, "--bad") is None:
        job = select_one_cell(read([bad]).cells, selectors, bad).ci
    if job and not good:
        good = find_last_green_url(job)
    if not good:
        raise UsageError(f"no passing run before {bad} was found. Pass its log or date with --good.")
    return good, bad


def read_sides(
    good: str,
    bad: str,
    sources: Sequence[str],
    options: Mapping[str, object],
    *,
    cwd: Path,
    tests: Sequence[str] = (),
    pytest_args: Sequence[str] = (),
    python: str | None = None,
    selectors: Sequence[str] = (),
) -> tuple[SideRequest, SideRequest]:
    """Return the good side and the bad side.

    A log is read together with `sources`. A date uses the cell from `sources`, or else the other side's cell,
    or else the project's own requirements.
    """
    shared_options = {**options, "cell": [], "failed": False}
    base = read_request([], shared_options, cwd=cwd, tests=tests, pytest_args=pytest_args)
    settings = replace(base.settings, anyway=True, strict=False, python=None, as_of=None)
    if python:
        _validate_python(python)
        settings = replace(settings, set=(*settings.set, ("python", python)))
    base = replace(base, settings=settings)
    good_argument, bad_argument = _read_arguments(good, bad, sources, settings.event)
    if good_argument.sources:
        good_cell, bad_cell = _select_cells(good_argument, bad_argument, selectors)
    else:
        good_cell = bad_cell = _create_project_cell(base, good_argument, bad_argument, python, selectors)
    good_cell, bad_cell = _apply_ci_definition(good_cell, base), _apply_ci_definition(bad_cell, base)
    if options.get("failed") and not tests:
        base = _select_failed_tests(base, bad_cell)
    return _create_side(base, good_argument, good_cell), _create_side(base, bad_argument, bad_cell)


def _apply_ci_definition(cell: Cell, request: Request) -> Cell:
    """Return `cell` with the workflow steps of its own commit, which may differ between the sides."""
    cell = pair_with_workflow(cell, request.project, request.references)
    if cell.ci is None or cell.ci.ci_definition is None:
        return cell
    return redefine_in_checkout(cell, request.project, request.references)


def _read_arguments(good: str, bad: str, sources: Sequence[str], event: str) -> tuple[_Argument, _Argument]:
    good_date, bad_date = parse_side_date(good, "--good"), parse_side_date(bad, "--bad")
    if good_date and good_date == bad_date:
        raise UsageError("--good and --bad are the same date, so nothing can have changed.")
    runs: dict[tuple[str, ...], Run] = {(): Run()}  # Standard input can be read only once.

    def read_argument(text: str, date: datetime | None, other: str, other_date: datetime | None) -> _Argument:
        names = tuple(sources)
        if date is None:
            names = (text, *sources)
        elif not sources and other_date is None:
            names = (other,)
        if names not in runs:
            runs[names] = read(names, event=event)
        return _Argument(text=text, date=date, sources=names, run=runs[names])

    return read_argument(good, good_date, bad, bad_date), read_argument(bad, bad_date, good, good_date)


def _select_cells(good: _Argument, bad: _Argument, selectors: Sequence[str]) -> tuple[Cell, Cell]:
    if good.date is None and bad.date is None:
        return select_pair(good.run.cells, bad.run.cells, selectors, (good.text, bad.text))
    good_cell = select_one_cell(good.run.cells, selectors, good.sources[0])
    return good_cell, select_one_cell(bad.run.cells, selectors, bad.sources[0])


def _create_project_cell(
    base: Request, good: _Argument, bad: _Argument, python: str | None, selectors: Sequence[str]
) -> Cell:
    """Return the cell to use when both sides are dates and no source is given."""
    if selectors:
        raise UsageError(
            "--cell selects from a SOURCE, and none is given. For a Python version, use --python."
        )
    assert good.date and bad.date
    return Cell(id="project", python=python or get_default_python(base, min(good.date, bad.date)))


def _select_failed_tests(base: Request, cell: Cell) -> Request:
    """Return `base` narrowed to the tests that failed in the log of `cell`, if any did."""
    if not (cell.ci and cell.ci.failed_tests):
        return base
    settings = base.settings
    [plan] = plan_cells(replace(base, settings=replace(settings, failed=True), cells=(cell,)))
    selection = replace(settings.selection, tests=plan.selection.tests)
    return replace(base, settings=replace(settings, selection=selection))


def _create_side(base: Request, argument: _Argument, cell: Cell) -> SideRequest:
    settings = base.settings
    if argument.date:
        settings = replace(settings, as_of="now" if argument.date == _NOW else argument.date)
        cell = replace(cell, outcome=None)  # CI's outcome does not apply to another date.
    request = replace(base, settings=settings, run=argument.run, cells=(cell,))
    return SideRequest(request=request, sources=argument.sources, is_date=argument.date is not None)


def get_default_python(request: Request, date: datetime) -> str:
    """Return the Python version to use when `--python` is not given.

    This is the project's `.python-version`; or else the running version, if it was released by `date`; or
    else the newest supported version that was.
    """
    directory = request.project.root / request.project.directory
    file = directory / ".python-version"
    if file.is_file():
        match = _PYTHON_VERSION.search(read_text(file))
        if match:
            return match[0]
    running_version = f"{sys.version_info.major}.{sys.version_info.minor}"
    requires_python = read_metadata(directory).requires_python
    supported = [name for name in PYTHON_RELEASE_DATES if allows_python(requires_python, name)]
    released = [name for name in supported if PYTHON_RELEASE_DATES[name] <= date]
    if running_version in released or not supported:
        return running_version
    if released:
        return released[-1]
    return supported[0]


def parse_side_date(text: str, option: str) -> datetime | None:
    """Return the date in `text`, or None if it is not a date. Errors name `option`, such as "--good"."""
    if Path(text).exists():
        return None
    if text in ("now", "today"):
        return _NOW
    if not re.fullmatch(r"\d[\d:./ T+Z-]*", text):
        return None
    try:
        return parse_date(text)
    except ValueError as error:
        raise UsageError(f"{option} must be a log, `now`, {error}, not {text!r}.") from None


def _validate_python(python: str) -> None:
    try:
        PythonRequest.parse(python)
    except CellError as error:
        raise UsageError(f"--python: {error}") from None
