"""Defines the Detector protocol. To add a kind of cause, list a subclass in `detectors/__init__.py`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Protocol

from pytest_cireplay.experiments.engine.plan_edits import is_sealed, seal_plan
from pytest_cireplay.experiments.engine.proof import Proof, prove_difference
from pytest_cireplay.experiments.engine.variants import Variant
from pytest_cireplay.experiments.why.case import Case
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.why import CauseKind, Factor


class Priority(IntEnum):
    """The order in which detectors run. The first proven cause ends the search."""

    FIRST = 1  # cheap, and would mislead later searches if left undetected
    # Screening applies these changes together. If that run still fails, they move to AFTER_SCREENING.
    SCREENED = 2
    LIKELY = 3
    NEXT = 4
    LATER = 5
    THOROUGH = 6  # slow or rare
    AFTER_SCREENING = 7
    LAST = 8  # true of many failures that have a better explanation


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A proven cause."""

    factors: tuple[Factor, ...]  # more than one only if the failure requires all of them
    proof: Proof
    reproducing_plan: ReplayPlan | None = None  # the plan that reproduces the failure, if not the case's base
    is_fallback: bool = False  # if so, the search continues for a limited time to find a better cause


class Detector(Protocol):
    """Detects one kind of cause."""

    kind: CauseKind
    can_rule_out: bool = True  # False if its experiments are too few to rule out its kind

    def get_priority(self, case: Case) -> Priority | None:
        """Return when to run this detector, or None if it does not apply to `case`."""

    def detect(self, case: Case) -> Finding | None:
        """Run the experiments, and return a Finding only with a Proof from `prove_difference`."""

    def apply_change(self, case: Case, plan: ReplayPlan) -> ReplayPlan:
        """Return the plan with the change most likely to fix the failure. Only SCREENED needs this."""
        return plan


def prove_fix(case: Case, kind: CauseKind, name: str, fixed: Variant, *, in_ci: str) -> Finding | None:
    """Return a Finding if the change in `fixed` is proven to fix the failure.

    Its evidence reads "TEST passes `fixed.label`, and fails `in_ci`".
    """
    if not case.experiments.is_passing(fixed):
        return None
    failing = case.base
    if is_sealed(fixed.plan):  # Both sides run offline, so that the network cannot be the cause.
        failing = Variant("with no network", seal_plan(case.plan))
    proof = prove_difference(case.experiments, failing, fixed)
    if proof is None:
        return None
    evidence = f"{case.subject} passes {fixed.label} ({proof.passes}), and fails {in_ci} ({proof.failures})."
    return Finding(factors=(Factor(kind=kind, name=name, evidence=evidence),), proof=proof)


def merge_findings(finding: Finding, other: Finding | None) -> Finding:
    """Return one Finding for a commit and a release. The later one is first, since it broke the job."""
    if other is None:
        return finding
    date, other_date = finding.factors[0].date, other.factors[0].date
    if date and other_date and other_date > date:
        finding, other = other, finding
    return replace(finding, factors=finding.factors + other.factors)


def get_priority_by_mention(case: Case, names: Sequence[str]) -> Priority:
    """Return FIRST if the failure mentions one of `names`, else LATER. For changes that skip screening."""
    words = set(re.findall(r"[\w.-]+", case.symptom.text))
    return Priority.LATER if words.isdisjoint(names) else Priority.FIRST
