"""Collects each source's description of a cell, and decides which descriptions refer to the same cell."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from pytest_cireplay.conventions.pytorch.names import parse_job_name
from pytest_cireplay.conventions.values import format_scalar, get_value, iter_leaves
from pytest_cireplay.model.ci import Cell, Job
from pytest_cireplay.sources.job_matching import normalize_job_name

_VALUES_IN_NAME = re.compile(r"\(([^()]*)\)(?: / [^()]*)?$")
_MAX_VALUES_IN_NAME = 8


@dataclass(eq=False)
class MergedCell:
    """One cell of the merged run, with all its descriptions and jobs."""

    descriptions: list[Cell] = field(default_factory=list)  # ordered from the most to the least complete
    # One description per `_get_comparison_key`. Comparing against these avoids comparing against thousands of
    # equivalent descriptions.
    representatives: dict[object, Cell] = field(default_factory=dict)
    # The matrices that the descriptions came from. Two cells of the same matrix are never merged.
    origins: set[object] = field(default_factory=set)
    jobs: list[Job] = field(default_factory=list)
    # A Job with the fields shared by all jobs of the cell's `build-matrix`, used if the cell's own job is
    # missing.
    sibling: Job | None = None
    # The name of the job that called PyTorch's build workflow. Two callers may request the same builds, and
    # their cells stay separate.
    caller: str | None = None

    @property
    def primary(self) -> Cell:
        """Return the most complete description. The other descriptions only fill its empty fields."""
        return self.descriptions[0]

    def accepts(self, cell: Cell, origin: object, caller: str | None) -> bool:
        """Return whether `cell`, which has the same values or build name, describes this cell.

        `origin` and `caller` are as for `MergedCells.add`.
        """
        existing = self.representatives.values()
        if origin in self.origins or (caller and self.caller not in (None, caller)):
            return False
        if is_from_workflow(cell) and any(map(is_from_workflow, existing)):
            return False
        both_from_matrix_files = not (self.sibling or self.primary.ci or cell.ci)
        if both_from_matrix_files and _has_conflicting_value(self.primary, cell):
            return False
        channels = {format_scalar(get_value(each.values, "channel")) for each in (*existing, cell)} - {""}
        return len(channels) <= 1 and self.is_compatible_with(cell)

    def is_compatible_with(self, cell: Cell) -> bool:
        """Return whether the platform and workflow of `cell` conflict with no description."""
        for description in self.representatives.values():
            pairs = [(description.os, cell.os), (_get_workflow(description), _get_workflow(cell))]
            if get_value(description.values, "build_name"):
                pairs.append((description.arch, cell.arch))
            if any(one and other and one != other for one, other in pairs):
                return False
        return True


class MergedCells:
    """The cells of the merged run, which can be looked up by their values and by their jobs' names."""

    def __init__(self) -> None:
        self.all: list[MergedCell] = []
        self._by_identity: dict[str | None, list[MergedCell]] = {}
        self._by_job_name: dict[str, list[MergedCell]] = {}
        self._by_values_in_name: dict[str, list[MergedCell]] = {}
        self._by_description: dict[int, MergedCell] = {}
        # For each (identity, origin), the number of leading cells that already have that origin. Skipping
        # them keeps merging linear.
        self._matched_counts: Counter[tuple[str, object]] = Counter()

    def find_by_description(self, cell: Cell) -> MergedCell | None:
        """Return the merged cell that the object `cell` was added to, by identity."""
        return self._by_description.get(id(cell))

    def add(
        self, cell: Cell, origin: object = None, into: MergedCell | None = None, caller: str | None = None
    ) -> MergedCell:
        """Add the description `cell` to a MergedCell, and return that MergedCell.

        The target is `into` if given, else the only matching MergedCell, else a new one. `origin` identifies
        the matrix that `cell` comes from, and `caller` names the job that called PyTorch's build workflow.
        """
        merged = into or self._find_match(cell, origin, caller) or self._create_cell(cell)
        merged.descriptions.append(cell)
        merged.representatives.setdefault(_get_comparison_key(cell), cell)
        merged.caller = merged.caller or caller
        if origin is not None:
            merged.origins.add(origin)
        self._by_description[id(cell)] = merged
        return merged

    def find_by_job_name(self, job: Job, cell: Cell) -> MergedCell | None:
        """Return the workflow or matrix cell that would produce the name of `job`, and has no job yet.

        The result must be compatible with `cell`, the cell inferred for `job`.
        """
        name = job.name or ""
        is_build = parse_job_name(name) is not None
        names = [name] if is_build else [name, *_list_caller_names(name)]
        for candidate in names:
            unassigned = _filter_unassigned(self._by_job_name.get(normalize_job_name(candidate), []), cell)
            sources = {merged.primary.ci and merged.primary.ci.source for merged in unassigned}
            if len(sources) == 1:
                return unassigned[0]
        values = _VALUES_IN_NAME.search(name)
        if is_build or not values:
            return None
        unassigned = _filter_unassigned(self._by_values_in_name.get(normalize_job_name(values[1]), []), cell)
        return unassigned[0] if len(unassigned) == 1 else None

    def _find_match(self, cell: Cell, origin: object, caller: str | None) -> MergedCell | None:
        identity = _get_identity(cell)
        if identity is None:
            return None
        candidates = self._iter_unmatched(origin, identity)
        matches = list(islice((merged for merged in candidates if merged.accepts(cell, origin, caller)), 2))
        if not matches:
            return None
        # A matrix may list one cell twice. The copies in two matrices are then paired in order.
        is_duplicate = origin is not None and not cell.ci and matches[0].primary.values == cell.values
        return matches[0] if len(matches) == 1 or is_duplicate else None

    def _iter_unmatched(self, origin: object, identity: str) -> Iterator[MergedCell]:
        """Yield the cells with `identity`, starting at the first that has no description from `origin`."""
        cells = self._by_identity.get(identity, [])
        start = self._matched_counts[identity, origin]
        while start < len(cells) and origin in cells[start].origins:
            start += 1
        self._matched_counts[identity, origin] = start
        for index in range(start, len(cells)):
            yield cells[index]

    def _create_cell(self, cell: Cell) -> MergedCell:
        merged = MergedCell()
        self.all.append(merged)
        self._by_identity.setdefault(_get_identity(cell), []).append(merged)
        if cell.ci is None:
            for values in _list_name_suffixes(cell):
                self._by_values_in_name.setdefault(normalize_job_name(values), []).append(merged)
        elif cell.ci.name and is_from_workflow(cell):
            self._by_job_name.setdefault(normalize_job_name(cell.ci.name), []).append(merged)
        return merged


def is_from_workflow(cell: Cell) -> bool:
    """Return whether a workflow file describes the cell."""
    return cell.ci is not None and cell.ci.evidence == "workflow"


def _get_identity(cell: Cell) -> str | None:
    """Return the key that all descriptions of one cell share: its build name, or else its values as JSON."""
    if build_name := get_value(cell.values, "build_name"):
        return f"build {build_name}"
    if not cell.values or (cell.ci and not is_from_workflow(cell)):
        return None
    return f"values {json.dumps(dict(cell.values), sort_keys=True, default=str)}"


def _list_name_suffixes(cell: Cell) -> list[str]:
    """Return the texts that GitHub may append in parentheses to the job name of `cell`.

    The name omits the values that `include` added, which come last, so each prefix of the values is a
    candidate.
    """
    texts = [format_scalar(leaf) for _, leaf in iter_leaves(cell.values)]
    name_values = list(filter(None, texts))[:_MAX_VALUES_IN_NAME]
    return [", ".join(name_values[:length]) for length in range(1, len(name_values) + 1)]


def _list_caller_names(name: str) -> list[str]:
    """Return "a / b" and "a" for the job "a / b / c"."""
    callers = [name[: separator.start()] for separator in re.finditer(" / ", name)]
    return callers[::-1]


def _filter_unassigned(candidates: list[MergedCell], cell: Cell) -> list[MergedCell]:
    return [merged for merged in candidates if not merged.jobs and merged.is_compatible_with(cell)]


def _get_comparison_key(cell: Cell) -> object:
    """Return the fields of `cell` that `accepts` and `is_compatible_with` compare."""
    channel = format_scalar(get_value(cell.values, "channel"))
    build_name = format_scalar(get_value(cell.values, "build_name"))
    return cell.os, cell.arch, _get_workflow(cell), is_from_workflow(cell), channel, build_name


def _has_conflicting_value(one: Cell, other: Cell) -> bool:
    return any(key in one.values and one.values[key] != value for key, value in other.values.items())


def _get_workflow(cell: Cell) -> str | None:
    return cell.ci.workflow if cell.ci else None
