"""`seed`: the test always fails with one random seed, and passes with another."""

import re
from dataclasses import replace

from pytest_cireplay.experiments.engine.plan_edits import override_test_variables
from pytest_cireplay.experiments.engine.proof import prove_difference
from pytest_cireplay.experiments.engine.variants import INITIAL_REPEATS, Variant
from pytest_cireplay.experiments.why.case import Case
from pytest_cireplay.experiments.why.detector import Detector, Finding, Priority
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.why import CauseKind, Factor

SEED = CauseKind("seed", "the seed {name}")

# The package that uses each seed of `ReplayPlan.seeds`. Python itself uses the hash seed.
_PACKAGE_BY_SEED = {
    "hash-seed": None,
    "randomly-seed": "pytest-randomly",
    "random-order-seed": "pytest-random-order",
    "hypothesis-seed": "hypothesis",
}
_HASH_SEED_ASSIGNMENT = re.compile(r"""\bPYTHONHASHSEED=["']?\d+["']?""")
_ALTERNATIVE_SEED_COUNT = 6
_MAX_SEEDS = 40


class LoggedSeedDetector(Detector):
    """Tries alternatives to the seeds in CI's log, which the replay uses."""

    kind = SEED

    def get_priority(self, case: Case) -> Priority | None:
        if case.is_reproduced and case.plan.seeds.keys() & _PACKAGE_BY_SEED:
            return Priority.FIRST
        return None

    def detect(self, case: Case) -> Finding | None:
        for name, seed in case.plan.seeds.items():
            if name not in _PACKAGE_BY_SEED:
                continue
            others = [str(other) for other in range(1, _ALTERNATIVE_SEED_COUNT + 1) if str(other) != seed]
            passing = case.experiments.find_first_passing(
                _create_variant(case, name, other) for other in others
            )
            if passing:
                return _prove_seed(case, name, case.base, passing)
        return None


class UnloggedSeedDetector(Detector):
    """Sets the seeds that are otherwise random in each run, which makes a test look flaky."""

    kind = SEED

    def get_priority(self, case: Case) -> Priority | None:
        return Priority.FIRST if case.is_flaky else None

    def detect(self, case: Case) -> Finding | None:
        for name, package in _PACKAGE_BY_SEED.items():
            is_used = package is None or package in case.result.packages
            if is_used and name not in case.plan.seeds:
                finding = _find_seed_pair(case, name)
                if finding:
                    return finding
        return None


def _find_seed_pair(case: Case, name: str) -> Finding | None:
    """Find a seed that fails and one that passes, and prove that both do so consistently."""
    experiments = case.experiments
    failing = passing = None
    for seed in range(1, _MAX_SEEDS + 1):
        variant = _create_variant(case, name, str(seed))
        experiments.ensure_runs([variant], 1)
        if experiments.count_runs(variant).failed:
            failing = failing or variant
        elif experiments.count_runs(variant).passed:
            passing = passing or variant
        if failing and passing:
            experiments.ensure_runs([failing, passing], INITIAL_REPEATS)
            if experiments.count_runs(failing).is_flaky or experiments.count_runs(passing).is_flaky:
                return None
            return _prove_seed(case, name, failing, passing)
    return None


def _prove_seed(case: Case, name: str, failing: Variant, passing: Variant) -> Finding | None:
    proof = prove_difference(case.experiments, failing, passing)
    if proof is None:
        return None
    seed = failing.plan.seeds[name]
    evidence = (
        f"{case.subject} fails with {_format_seed_setting(name, seed)} ({proof.failures}), "
        f"and passes with {passing.label} ({proof.passes})."
    )
    factor = Factor(kind=SEED, name=seed, evidence=evidence)
    return Finding(factors=(factor,), proof=proof, reproducing_plan=failing.plan)


def _create_variant(case: Case, name: str, seed: str) -> Variant:
    plan = replace(case.plan, seeds={**case.plan.seeds, name: seed})
    if name == "hash-seed":
        plan = _set_hash_seed_in_steps(plan, seed)
    return Variant(_format_seed_setting(name, seed), plan)


def _set_hash_seed_in_steps(plan: ReplayPlan, seed: str) -> ReplayPlan:
    """Write `seed` into the job's variables and commands, which override the plan's seeds."""
    plan = override_test_variables(plan, {"PYTHONHASHSEED": seed})
    steps = []
    for step in plan.steps:
        if step.runs_tests and step.script:
            step = replace(step, script=_HASH_SEED_ASSIGNMENT.sub(f"PYTHONHASHSEED={seed}", step.script))
        steps.append(step)
    return replace(plan, steps=tuple(steps))


def _format_seed_setting(name: str, seed: str) -> str:
    """Return the variable assignment or option that sets seed `name` to `seed`."""
    if name == "hash-seed":
        return f"PYTHONHASHSEED={seed}"
    return f"--{name}={seed}"
