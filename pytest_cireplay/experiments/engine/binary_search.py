"""Binary search over points that may be untestable."""

from collections.abc import Callable
from itertools import pairwise

from pytest_cireplay.model.bisect import Status


def find_boundary(good: int, bad: int, get_status: Callable[[int], Status]) -> tuple[int, int]:
    """Return the last good point and the first bad one. All points between those two are untestable."""
    untestable: set[int] = set()
    while gaps := _list_untried_ranges(good, bad, untestable):
        # Untestable points tend to be adjacent, so try the middle of the longest untried range.
        longest = max(gaps, key=len)
        point = (longest[0] + longest[-1]) // 2
        match get_status(point):
            case Status.PASSED | Status.ABSENT:
                good = point
            case Status.FAILED:
                bad = point
            case Status.UNTESTABLE:
                untestable.add(point)
    return good, bad


def _list_untried_ranges(good: int, bad: int, untestable: set[int]) -> list[range]:
    tried = [good, *sorted(point for point in untestable if good < point < bad), bad]
    return [range(left + 1, right) for left, right in pairwise(tried) if right - left > 1]
