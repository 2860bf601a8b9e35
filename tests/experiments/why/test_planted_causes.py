"""A seeded property: a planted cause is usually found, and no other cause is named, even with flaky tests.

CIREPLAY_TEST_SEEDS=1000 tries more seeds.
"""

import os
import random
from datetime import timedelta
from itertools import product

import pytest
from support.simulated import FILES, JOB_START_TIME, PACKAGES, VARIABLES, Simulation, format_test_id

SEEDS = range(int(os.environ.get("CIREPLAY_TEST_SEEDS", "3")))
KINDS = (
    "order",
    "seed",
    "package",
    "commit",
    "python",
    "timezone",
    "env",
    "user",
    "history",
    "file",
    "clock",
)
VICTIM = format_test_id(35)


def plant_cause(kind, generator):
    """Return the name of a random cause of `kind`, and a predicate for whether it is active in a State."""
    test, commit = format_test_id(generator.randrange(35)), generator.randint(2, 30)
    package, version = generator.choice(PACKAGES), generator.randint(2, 20)
    variable, file = generator.choice(list(VARIABLES)), generator.choice(FILES)
    return {
        "order": (test, lambda state: test in state.before),
        "seed": ("777", lambda state: state.seed == "777"),
        "package": (
            f"{package} {version - 1} -> {version}",
            lambda state: state.packages[package] >= version,
        ),
        "commit": (f"{commit:07} change {commit}", lambda state: state.commit >= commit),
        "python": ("3.12", lambda state: state.python >= "3.12"),
        "timezone": ("Asia/Tokyo", lambda state: state.timezone == "UTC"),
        "env": (variable, lambda state: variable not in state.variables),
        "user": ("ada", lambda state: state.user == "runner"),
        "history": (".git", lambda state: not state.has_history),
        "file": (file, lambda state: file not in state.files),
        "clock": (
            "2025-06-01T12:00:00Z",
            lambda state: abs(state.clock - JOB_START_TIME) < timedelta(hours=5),
        ),
    }[kind]


def create_simulation(rate, seed, run_seed):
    """Return a Simulation with one to three cores, and a background lag that depends on `seed`."""
    simulation = Simulation({VICTIM: rate}, seed=run_seed, concurrency=1 + seed % 3)
    simulation.background_lag = seed % 10
    return simulation


def run_planted_search(kind, seed, *, active_rate, inactive_rate):
    """Return the planted and the found causes. The rates are the test's failure probabilities."""
    name, is_active = plant_cause(kind, random.Random(seed))
    simulation = create_simulation(
        lambda state: active_rate if is_active(state) else inactive_rate, seed, f"{kind}{seed}"
    )
    [cause] = simulation.explain(seeds={"hash-seed": "777"} if kind == "seed" else None)
    return [(kind, name)], [(factor.kind.name, factor.name) for factor in cause.factors]


@pytest.mark.parametrize("kind", KINDS)
def test_deterministic_cause_is_found(kind):
    for seed in SEEDS:
        planted, found = run_planted_search(kind, seed, active_rate=1, inactive_rate=0)
        assert found == planted, seed


# The detection rates over ten seeds are 89%, 88% and 45%. Each floor allows for the noise of three seeds.
@pytest.mark.parametrize(
    ("active_rate", "inactive_rate", "min_detection_rate"), [(1, 0.3, 0.8), (0.5, 0, 0.8), (0.8, 0.1, 0.35)]
)
def test_a_flaky_cause_is_detected_at_the_minimum_rate_and_never_misidentified(
    active_rate, inactive_rate, min_detection_rate
):
    detected_count = 0
    for kind, seed in product(KINDS, SEEDS):
        planted, found = run_planted_search(kind, seed, active_rate=active_rate, inactive_rate=inactive_rate)
        if found == planted:
            detected_count += 1
        else:
            assert [name for name, _ in found] in (["flaky"], ["unknown"]), (kind, seed)
    assert detected_count / (len(KINDS) * len(SEEDS)) >= min_detection_rate


@pytest.mark.parametrize("rate", [0.2, 0.5, 0.7])
def test_random_failure_is_reported_as_flaky(rate):
    for seed in SEEDS:
        [cause] = create_simulation(lambda state: rate, seed, seed).explain()
        assert [factor.kind.name for factor in cause.factors] == ["flaky"], seed
