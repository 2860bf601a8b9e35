"""Fetches the repositories that workflows refer to, and finds the jobs whose outputs they await."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from pytest_cireplay.conventions.pytorch.called_jobs import is_known_workflow
from pytest_cireplay.conventions.references import split_uses
from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.ci import Cell, Job, ResolvedReferences, Run
from pytest_cireplay.model.project import Project
from pytest_cireplay.model.settings import Settings
from pytest_cireplay.plan import actions
from pytest_cireplay.plan.artifacts import DOWNLOAD
from pytest_cireplay.plan.select import has_failed, matches_selector
from pytest_cireplay.sources.repositories import Repositories
from pytest_cireplay.store.layout import get_cache_root
lazy from pytest_cireplay.sources.pairing import pair_with_workflow
lazy from pytest_cireplay.sources.workflow.repository import Repository

MAX_NESTING_DEPTH = 12  # Actions nest ten deep, and each level is known only once the one above is fetched.


class ReferenceResolver:
    """Collects what the selected cells refer to. It fetches each repository once, and runs nothing."""

    def __init__(self, settings: Settings, *, with_steps: bool = True) -> None:
        self.settings = settings
        self._with_steps = with_steps  # False: only the list of cells matters
        self._repositories = Repositories(get_cache_root(), settings.repository, refresh=settings.refresh)
        self._directories: dict[str, str] = {}  # keyed by fetched "owner/name@ref"
        self._outputs: dict[tuple[str, str], Mapping[str, str]] = {}  # by a job's source and label
        self._tried_references: set[str] = set()
        self._tried_jobs: set[tuple[str, str]] = set()
        self.warnings: list[str] = []

    @property
    def references(self) -> ResolvedReferences:
        """Return what has been fetched or run so far."""
        return ResolvedReferences(directories=self._directories, outputs=self._outputs)

    def define_cell(self, cell: Cell, project: Project) -> Cell:
        """Return a log's cell with its job in the project's workflow, and with the actions that it uses."""
        if cell.ci is None or cell.ci.evidence != "log":
            return cell
        for _ in range(MAX_NESTING_DEPTH):
            paired = pair_with_workflow(cell, project, self.references)
            assert paired.ci is not None
            if not self._fetch_for_definitions(paired.ci):
                break
        return self._add_composite_actions(paired)

    def _fetch_for_definitions(self, job: Job) -> bool:
        """Fetch the repositories that the definitions of `job` lack, at the commits in the log.

        Return whether any was fetched.
        """
        commits = {parts[0]: commit for uses, commit in job.actions.items() if (parts := split_uses(uses))}
        count = len(self._directories)
        for definition in (job.definition, job.ci_definition):
            for reference in definition.ci.unfetched_references if definition and definition.ci else ():
                pinned = reference
                if reference in commits:
                    pinned = f"{reference.partition('@')[0]}@{commits[reference]}"
                self._fetch(pinned)
                if pinned in self._directories:
                    self._directories.setdefault(reference, self._directories[pinned])
        return len(self._directories) > count

    def _add_composite_actions(self, cell: Cell) -> Cell:
        """Return a log's cell with the files of its composite actions, whose steps the log already shows."""
        job = cell.ci
        if job is None or is_known_workflow(job.uses or ""):
            return cell
        fetched = {}
        for step in job.steps:
            parts = split_uses(step.uses or "")
            if parts is None or actions.is_known(step):
                continue
            reference, path = parts
            commit = job.actions.get(reference) or job.actions.get(step.uses or "")
            pinned = f"{reference.partition('@')[0]}@{commit}" if commit else reference
            self._fetch(pinned)
            if pinned in self._directories and _is_composite(Path(self._directories[pinned]), path):
                fetched[reference] = self._directories[pinned]
        return replace(cell, ci=replace(job, fetched_actions=fetched))

    def fetch_missing(self, run: Run) -> bool:
        """Fetch the repositories that `run` lacks, and return whether any was fetched."""
        calls = [cell.ci for cell in run.cells if cell.ci and cell.ci.uses]
        selected = self._list_selected_jobs(run)
        needed_cells = [*_list_awaited_cells(selected, run), *_list_uploading_cells(selected, run)]
        needed = [cell.ci for cell in needed_cells if cell.ci]
        before = len(self._directories)
        for job in (*calls, *selected, *needed):
            if job.evidence != "workflow":
                continue
            for reference in job.unfetched_references:
                self._fetch(reference, is_workflow=job.uses is not None)
        return len(self._directories) > before

    def _fetch(self, reference: str, *, is_workflow: bool = False) -> None:
        """Fetch "owner/name@ref", unless that has been tried."""
        if reference in self._tried_references:
            return
        self._tried_references.add(reference)
        try:
            self._directories[reference] = str(self._repositories.fetch_directory(reference))
        except SourceError as error:
            if is_workflow:  # A missing action is only a Difference, in each cell that uses it.
                name = reference.partition("@")[0]
                hint = f"Name a clone with --ci-repository {name}=PATH."
                self.warnings.append(f"{reference} could not be fetched ({error}). {hint}")

    def iterate_awaited_cells(self, run: Run) -> Iterator[Cell]:
        """Yield a cell of each job whose outputs the selected cells use, unless it was yielded before."""
        for cell in _list_awaited_cells(self._list_selected_jobs(run), run):
            if _get_job_key(cell) not in self._tried_jobs:
                self._tried_jobs.add(_get_job_key(cell))
                yield cell

    def add_outputs(self, cell: Cell, outputs: Mapping[str, str]) -> None:
        """Record the `outputs` of the job of `cell`."""
        self._outputs[_get_job_key(cell)] = outputs

    def _list_selected_jobs(self, run: Run) -> list[Job]:
        """Return the selected jobs, and each job that a selector may mean although its matrix is unknown."""
        selectors = self.settings.cell
        cells = list(run.cells)
        if self.settings.failed:
            cells = [cell for cell in cells if has_failed(cell)]
        if selectors:
            cells = [
                cell for cell in cells if any(matches_selector(cell, selector) for selector in selectors)
            ]
        defining = [cell.ci.definition or cell for cell in cells if cell.ci]
        jobs = [cell.ci for cell in defining if cell.ci and cell.ci.evidence == "workflow"]
        if not self._with_steps:
            jobs = [job for job in jobs if job.uses]
        if self.settings.failed:
            return jobs
        return jobs + [job for job in run.pending if not selectors or _may_be_selected(job, selectors, run)]


def _get_job_key(cell: Cell) -> tuple[str, str]:
    assert cell.ci is not None
    return cell.ci.source, cell.ci.label or ""


def _may_be_selected(pending: Job, selectors: Sequence[str], run: Run) -> bool:
    """Return whether a selector may match a job whose cells are not known yet.

    That is the case if the selector names the job, matches no known cell, or is a glob that starts like the
    job's cell ids.
    """
    key = (pending.label or "").partition(" / ")[0]
    for selector in selectors:
        job_terms = [term for term in selector.split(",") if term.strip().startswith("job=")]
        if job_terms and matches_selector(Cell(id=key, job=key), job_terms[0]):
            return True
        if not any(matches_selector(cell, selector) for cell in run.cells):
            return True
        if not job_terms and "*" in selector and fnmatchcase(f"{key}-", selector.partition("*")[0] + "*"):
            return True
    return False


def _list_awaited_cells(jobs: Sequence[Job], run: Run, depth: int = 0) -> Iterator[Cell]:
    """Yield a cell of each job whose outputs `jobs` use, in an order in which the cells can run."""
    awaited = [(job.source, label) for job in jobs for label in job.awaited_labels]
    for source, label in dict.fromkeys(awaited):
        for cell in _list_cells_with_outputs(run, source, label):
            if cell.ci and depth < MAX_NESTING_DEPTH:
                yield from _list_awaited_cells([cell.ci], run, depth + 1)
            yield cell


def _list_cells_with_outputs(run: Run, source: str, label: str) -> list[Cell]:
    """Return a Linux cell of the job with that label, or of each job in the workflow that it calls."""
    by_label = {}
    for cell in run.cells:
        job = cell.ci
        if job is None or not job.outputs or job.source != source or cell.os not in ("linux", None):
            continue
        is_same_or_called = f"{job.label} / ".startswith(f"{label} / ")
        if is_same_or_called:
            by_label[job.label] = cell  # In a matrix, the last cell to finish sets the outputs.
    return list(by_label.values())


def _list_uploading_cells(jobs: Sequence[Job], run: Run) -> Iterator[Cell]:
    """Yield the cells that may upload what these jobs download, perhaps through a fetched action."""
    for job in jobs:
        if any(actions.get_action_name(step) == DOWNLOAD for step in job.steps):
            yield from (cell for cell in run.cells if cell.ci and cell.ci.label in job.needs)


def _is_composite(root: Path, path: str) -> bool:
    try:
        return Repository(root, ResolvedReferences()).load_composite_action(path) is not None
    except SourceError:
        return False
