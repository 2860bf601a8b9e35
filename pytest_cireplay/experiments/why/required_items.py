"""Finds the tests, variables or files that a failure depends on, where runs may be flaky."""

from collections.abc import Callable, Sequence

from pytest_cireplay.experiments.engine.proof import prove_difference
from pytest_cireplay.experiments.engine.reduction import ChangeGraph, Names, find_required_groups
from pytest_cireplay.experiments.engine.variants import Experiments, Variant
from pytest_cireplay.model.bisect import Status

_MAX_REQUIRED_ITEMS = 4

VariantFactory = Callable[[Sequence[str]], Variant]


def find_required_items(
    experiments: Experiments, items: Sequence[str], create_variant: VariantFactory, goal: Status
) -> list[str]:
    """Return the fewest `items` whose variant has the status `goal`, or [] if no small subset does.

    The variant with all `items` is expected to have that status. Later items are preferred.
    """

    def is_sufficient(subset: Sequence[str]) -> bool:
        return experiments.evaluate_variant(create_variant(subset)) is goal

    # Usually one item is enough, and then each run can omit the half that was excluded before.
    remaining = list(items)
    while len(remaining) > 1:
        middle = len(remaining) // 2
        earlier, later = remaining[:middle], remaining[middle:]
        remaining = later if is_sufficient(later) else earlier
    if not remaining or is_sufficient(remaining):
        return remaining
    experiments.suspects_flakiness = True
    if not is_sufficient(items):
        return []

    def evaluate_subset(names: Names) -> Status:
        subset = [item for item in items if item in names]
        return Status.FAILED if subset and is_sufficient(subset) else Status.PASSED

    graph = ChangeGraph({item: set() for item in items})
    candidates = [Names([item]) for item in reversed(items)]
    groups = find_required_groups(graph, candidates, evaluate_subset, max_groups=_MAX_REQUIRED_ITEMS) or []
    required = [item for [item] in groups]
    return _remove_unproven_items(experiments, required, create_variant, goal)


def _remove_unproven_items(
    experiments: Experiments, items: Sequence[str], create_variant: VariantFactory, goal: Status
) -> list[str]:
    """Return the `items` that are proven to be required. Flaky results may have selected others."""
    required = list(items)
    for item in items:
        rest = [other for other in required if other != item]
        if not rest:
            break
        failing, passing = create_variant(required), create_variant(rest)
        if goal is Status.PASSED:
            failing, passing = passing, failing
        if prove_difference(experiments, failing, passing) is None:
            required = rest
    return required
