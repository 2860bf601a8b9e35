"""Proves that two variants differ, by repeating both."""

import re
from dataclasses import dataclass

from pytest_cireplay.errors import Stopped
from pytest_cireplay.experiments.engine.plan_edits import replace_conditions
from pytest_cireplay.experiments.engine.statistics import is_significant
from pytest_cireplay.experiments.engine.variants import INITIAL_REPEATS, Experiments, Variant
from pytest_cireplay.model.bisect import Status
from pytest_cireplay.model.plan import ReplayPlan

# A test that fails half of the time gives six failures and six passes once in 4,096 tries.
_REPEATS = 6
_FAST_PAIR_REPEATS = 8
_MAX_FAST_PAIR_SECONDS = 6
_FLAKY_REPEAT_COUNTS = (8, 12, 16, 24, 32, 48)
# Above this ratio of the two failure rates, more runs will not show a significant difference.
_MAX_FAILURE_RATE_RATIO = 0.7
_MAX_LISTED_PACKAGES = 3
_MEMORY_ADDRESS = re.compile(r"0x[0-9a-f]+")


@dataclass(frozen=True, kw_only=True)
class Proof:
    """Two variants that were both repeated: one has the failure, and the other does not."""

    failing: Variant
    passing: Variant
    failures: str  # of the failing variant, such as "6 of 6"
    passes: str  # of the passing variant


def prove_difference(
    experiments: Experiments, failing: Variant, passing: Variant, *, max_runs: int | None = None
) -> Proof | None:
    """Repeat both variants, and return a Proof if they differ. Raises FlakinessDetected and Stopped.

    Each variant runs six times, or eight if the runs are fast. With `max_runs`, a search that shows no sign
    of flakiness stops at that total, once each variant has run three times. After any flaky result, a
    statistical test decides.
    """
    experiments.ensure_runs([failing, passing], 1)
    try:
        if experiments.flaky_variant is None:
            differs = _differs_consistently(experiments, failing, passing, max_runs)
        else:
            differs = _differs_significantly(experiments, failing, passing)
        if not differs or not _differs_after_reinstall(experiments, failing, passing):
            return None
    except Stopped:
        _add_unproven_cause_hint(experiments, failing, passing)
        raise
    return Proof(
        failing=failing,
        passing=passing,
        failures=experiments.count_runs(failing).failure_summary,
        passes=experiments.count_runs(passing).pass_summary,
    )


def _differs_consistently(
    experiments: Experiments, failing: Variant, passing: Variant, max_runs: int | None
) -> bool:
    experiments.ensure_runs([passing, failing], INITIAL_REPEATS)
    if not (experiments.count_runs(failing).failed and experiments.count_runs(passing).passed):
        experiments.suspects_flakiness = True
        return False
    _run_remaining_repeats(experiments, failing, passing, max_runs)
    return (
        min(experiments.count_runs(failing).failed, experiments.count_runs(passing).passed) >= INITIAL_REPEATS
    )


def _run_remaining_repeats(
    experiments: Experiments, failing: Variant, passing: Variant, max_runs: int | None
) -> None:
    seconds = experiments.get_last_duration(failing) + experiments.get_last_duration(passing)
    repeats = _FAST_PAIR_REPEATS if seconds <= _MAX_FAST_PAIR_SECONDS else _REPEATS
    may_be_flaky = experiments.suspects_flakiness or _has_varying_messages(experiments, failing)
    if max_runs is None or len(experiments.log) > max_runs or may_be_flaky:
        experiments.ensure_runs([passing, failing], repeats)
        return
    # Each run halves the probability of a coincidence, so use the last run even if it has no pair.
    for count in range(INITIAL_REPEATS + 1, repeats + 1):
        runs_left = max_runs - len(experiments.log)
        experiments.ensure_runs([passing, failing][:runs_left], count)


def _has_varying_messages(experiments: Experiments, variant: Variant) -> bool:
    """Return whether the failure message varies between runs, as it does with random test data."""
    distinct_messages = set()
    for result in experiments.get_failed_results(variant):
        messages = "\n".join(test.message or "" for test in result.failed_tests)
        distinct_messages.add(_MEMORY_ADDRESS.sub("", messages))
    return len(distinct_messages) > 1


def _add_unproven_cause_hint(experiments: Experiments, failing: Variant, passing: Variant) -> None:
    bad, good = experiments.count_runs(failing), experiments.count_runs(passing)
    if good.passed and bad.failure_rate > good.failure_rate:
        experiments.add_hint(
            f"A likely cause needs more runs: it failed {bad.failure_summary} times ({failing.label}), "
            f"and {good.failure_summary} times ({passing.label})."
        )


def _differs_significantly(experiments: Experiments, failing: Variant, passing: Variant) -> bool:
    for count in _FLAKY_REPEAT_COUNTS:
        experiments.ensure_runs([passing, failing], count)
        bad, good = experiments.count_runs(failing), experiments.count_runs(passing)
        if not bad.total or not good.total:
            return False
        if is_significant(bad, good):
            return True
        if (
            count > _FLAKY_REPEAT_COUNTS[0]
            and good.failure_rate >= _MAX_FAILURE_RATE_RATIO * bad.failure_rate
        ):
            return False
    return False


def _differs_after_reinstall(experiments: Experiments, failing: Variant, passing: Variant) -> bool:
    """Return whether the difference survives a reinstall: a release may have appeared between installs."""
    if not _both_install_latest_releases(failing.plan, passing.plan):
        return True
    changed = _list_version_differences(experiments, failing, passing)
    if not changed:
        return True
    bad, good = _create_reinstall_variant(failing), _create_reinstall_variant(passing)
    experiments.ensure_runs([bad, good], 1)
    if experiments.is_failing(bad) and experiments.evaluate_variant(good) in (Status.PASSED, Status.ABSENT):
        return True
    versions = "; ".join(changed[:_MAX_LISTED_PACKAGES])
    experiments.add_hint(f"A new release may have changed the result: the runs had {versions}.")
    return False


def _both_install_latest_releases(first: ReplayPlan, second: ReplayPlan) -> bool:
    if first.as_of or second.as_of or first.pins != second.pins:
        return False
    return [step.script for step in first.steps] == [step.script for step in second.steps]


def _list_version_differences(experiments: Experiments, failing: Variant, passing: Variant) -> list[str]:
    """Return each dependency whose version differs between the variants, as "numpy 2.1.0 and 2.1.1"."""
    bad, good = experiments.get_result(failing), experiments.get_result(passing)
    names = set(bad.list_changed_packages(good)) - {failing.plan.project_name}
    return [f"{name} {bad.packages[name]} and {good.packages[name]}" for name in sorted(names)]


def _create_reinstall_variant(variant: Variant) -> Variant:
    return Variant(f"{variant.label}, installed again", replace_conditions(variant.plan, reinstalls=True))
