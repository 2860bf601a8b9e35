"""Builds the two results that need no Proof: `flaky` and `unknown`."""

from pytest_cireplay.experiments.engine.statistics import RunCounts
from pytest_cireplay.experiments.engine.variants import Experiments, Variant
from pytest_cireplay.model.result import Result
from pytest_cireplay.model.why import FLAKY, UNKNOWN, Factor
from pytest_cireplay.text import to_one_line

_MAX_LISTED_DIFFERENCES = 8


def create_unproven_factor(experiments: Experiments, base: Variant, *, is_finished: bool) -> Factor:
    """Return a `flaky` or `unknown` Factor, for a failure whose cause no detector has proven."""
    counts, subject = experiments.count_runs(base), experiments.symptom.subject
    if counts.is_flaky:
        return _create_flaky_factor(subject, counts)
    if experiments.flaky_variant and not counts.failed and is_finished:
        return _create_flaky_factor(subject, experiments.count_runs(experiments.flaky_variant))
    sentences = [_describe_base_runs(experiments, base)]
    if experiments.get_statuses(base) and not counts.failed:
        sentences += _describe_ci_differences(experiments.get_result(base))
    return Factor(kind=UNKNOWN, evidence=" ".join([*sentences, *experiments.hints]))


def _create_flaky_factor(subject: str, counts: RunCounts) -> Factor:
    evidence = (
        f"{subject} fails in {counts.failure_summary} runs that are all the same, and passes in the others."
    )
    return Factor(kind=FLAKY, name=counts.failure_summary, evidence=evidence)


def _describe_base_runs(experiments: Experiments, base: Variant) -> str:
    counts, subject = experiments.count_runs(base), experiments.symptom.subject
    if counts.failed:
        return f"{subject} fails here too ({counts.failure_summary}), and no change is proven to fix it."
    if counts.passed:
        return f"{subject} passes here ({counts.pass_summary}), and no change is proven to make it fail."
    if experiments.get_statuses(base):
        reason = experiments.get_result(base).reason or "it does not run"
        return f"{subject} neither passes here nor fails as it did in CI: {reason.rstrip('.')}."
    return f"{subject} has not been examined."


def _describe_ci_differences(result: Result) -> list[str]:
    """Return a sentence on how the replay differs from CI, or none if it does not."""
    if not result.differences:
        return []
    names = dict.fromkeys(
        to_one_line(difference.name or difference.aspect, 60) for difference in result.differences
    )
    return [f"The replay differs from CI in: {', '.join(list(names)[:_MAX_LISTED_DIFFERENCES])}."]
