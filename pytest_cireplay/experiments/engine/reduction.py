"""Reduces a set of changes to the few that a result depends on: packages, tests, variables or files."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import accumulate

from pytest_cireplay.experiments.engine.binary_search import find_boundary
from pytest_cireplay.model.bisect import Status

Names = frozenset[str]  # the names of a set of changes
Predicate = Callable[[Names], Status]  # FAILED if the changes trigger the result, PASSED if they do not


class ChangeGraph:
    """Named changes. `dependencies` maps each to the changes that must be applied with it."""

    def __init__(self, dependencies: Mapping[str, set[str]]) -> None:
        self._closures = {name: _compute_closure(name, dependencies) for name in dependencies}

    def get_groups(self) -> list[Names]:
        """Return the sets of mutually dependent changes, in an order in which every prefix is valid."""
        members: dict[Names, set[str]] = {}
        for name, closure in self._closures.items():
            members.setdefault(closure, set()).add(name)
        ordered = sorted(members, key=lambda closure: (len(closure), sorted(closure)))
        return [Names(members[closure]) for closure in ordered]

    def add_dependencies(self, names: Collection[str]) -> Names:
        """Return `names` and their transitive dependencies."""
        return Names().union(*(self._closures[name] for name in names))

    def remove_dependents(self, applied: Names, names: Names) -> Names:
        """Return `applied` without `names` and without the changes that depend on them."""
        return Names(name for name in applied if self._closures[name].isdisjoint(names))

    def record_dependency(self, names: Names, dependencies: Names) -> None:
        """Make `names`, and all that depend on them, depend on `dependencies`."""
        for name, closure in self._closures.items():
            if closure & names:
                self._closures[name] = closure | dependencies


def find_required_groups(
    graph: ChangeGraph, candidates: Sequence[Names], predicate: Predicate, *, max_groups: int | None = None
) -> list[Names] | None:
    """Return the fewest `candidates` that together trigger the result, or None if no such set is found.

    The last group of the shortest triggering prefix is required. Any others are within that prefix.
    """
    required: list[Names] = []
    applied = Names()  # the required groups and their dependencies
    while candidates and len(required) != max_groups:
        group, triggering = _find_last_required_group(graph, candidates, applied, predicate)
        if not group:
            return None
        required.append(group)
        applied |= graph.add_dependencies(group)
        status = predicate(applied)
        if status is Status.UNTESTABLE:  # The group has an undeclared dependency.
            graph.record_dependency(group, triggering)
        if status is not Status.PASSED:
            return required
        candidates = [other for other in candidates if other <= triggering and not other <= applied]
    return None


def _find_last_required_group(
    graph: ChangeGraph, candidates: Sequence[Names], applied: Names, predicate: Predicate
) -> tuple[Names, Names]:
    """Return the last group that the result requires, and a set that contains it and triggers the result.

    Return two empty sets if there is no such group.
    """
    prefixes = list(accumulate(candidates, Names.union, initial=applied))
    good, bad = find_boundary(0, len(candidates), lambda count: predicate(prefixes[count]))
    # The binary search assumes the status of both ends.
    if bad == len(candidates) and predicate(prefixes[bad]) is not Status.FAILED:
        return Names(), Names()
    if good == 0 and not applied and predicate(applied) is not Status.PASSED:
        return Names(), Names()
    triggering = prefixes[bad]
    if bad - good == 1:
        return candidates[good], triggering
    # The prefixes in between are untestable, so remove each of their groups in turn.
    for group in reversed(candidates[good:bad]):
        remainder = graph.remove_dependents(triggering, group)
        status = predicate(remainder)
        if status is Status.PASSED:
            return group, triggering
        if status is Status.FAILED:
            triggering = remainder
    return triggering & Names().union(*candidates[good:bad]), triggering


def _compute_closure(start: str, edges: Mapping[str, set[str]]) -> Names:
    visited = {start}
    pending = [start]
    while pending:
        unvisited = edges[pending.pop()] - visited
        visited |= unvisited
        pending += unvisited
    return Names(visited)
