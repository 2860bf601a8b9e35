"""Counts the failures and passes of a plan, and tests whether two plans differ significantly."""

import math
from dataclasses import dataclass

_SIGNIFICANCE_LEVEL = 0.0001  # the largest p-value that counts as a real difference
_MAX_MISS_PROBABILITY = 0.02  # the accepted probability that a search misses a flaky failure
_MAX_REPEATS = 40


@dataclass(frozen=True, kw_only=True)
class RunCounts:
    """The numbers of runs of a plan with and without the failure. Untestable runs are not counted."""

    failed: int = 0
    passed: int = 0

    @property
    def total(self) -> int:
        """Return the number of counted runs."""
        return self.failed + self.passed

    @property
    def failure_rate(self) -> float:
        """Return the fraction of counted runs that failed."""
        return self.failed / max(self.total, 1)

    @property
    def is_flaky(self) -> bool:
        """Return whether the same plan both failed and passed."""
        return self.failed > 0 and self.passed > 0

    @property
    def failure_summary(self) -> str:
        """Return the failures among the runs, as "7 of 20"."""
        return f"{self.failed} of {self.total}"

    @property
    def pass_summary(self) -> str:
        """Return the passes among the runs, as "13 of 20"."""
        return f"{self.passed} of {self.total}"


def is_significant(failing: RunCounts, passing: RunCounts) -> bool:
    """Return whether `failing` fails significantly more often than `passing` (Fisher's exact test)."""
    failures = failing.failed + passing.failed
    combinations = 0
    for on_failing_side in range(failing.failed, min(failures, failing.total) + 1):
        on_passing_side = failures - on_failing_side
        combinations += math.comb(failing.total, on_failing_side) * math.comb(passing.total, on_passing_side)
    return combinations / math.comb(failing.total + passing.total, failures) <= _SIGNIFICANCE_LEVEL


def compute_required_passes(failure_rate: float) -> int:
    """Return how many consecutive passes show that a failure with `failure_rate` is gone."""
    pass_count = math.log(_MAX_MISS_PROBABILITY) / math.log(1 - failure_rate)
    return min(math.ceil(pass_count) + 1, _MAX_REPEATS)
