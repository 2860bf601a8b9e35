"""The search, with the runs simulated. test_command.py runs it for real."""

from datetime import timedelta

import pytest
from support.simulated import ABSENT, JOB_START_TIME, MESSAGE, Simulation, format_test_id

from pytest_cireplay.model.why import GreenRun

VICTIM = format_test_id(35)
OTHER_FAILURE = "ImportError: something else"


def get_kind_names(kinds):
    return {kind.name for kind in kinds}


def summarize_factors(cause):
    return [(factor.kind.name, factor.name) for factor in cause.factors]


@pytest.mark.parametrize("concurrency", [1, 2])
@pytest.mark.parametrize("polluter", [0, 19, 777, 1998])
def test_one_polluter_among_2000_tests_takes_at_most_20_runs(polluter, concurrency):
    failing = {format_test_id(1999): lambda state: format_test_id(polluter) in state.before}
    simulation = Simulation(failing, tests=2000, concurrency=concurrency)
    [cause] = simulation.explain()
    assert summarize_factors(cause) == [("order", format_test_id(polluter))]
    assert cause.reproducing_plan.selection.tests == (format_test_id(polluter), format_test_id(1999))
    assert len(simulation.results) <= 20


def test_binary_search_does_not_wait_for_background_repeats_but_proof_includes_them():
    simulation = Simulation({VICTIM: lambda state: format_test_id(3) in state.before}, concurrency=2)
    simulation.background_lag = 100
    [cause] = simulation.explain()
    changes = [run.change for run in cause.runs]
    assert changes[:2] == ["the test alone", "the job as it is"]
    assert changes[2].startswith("after 18 tests")
    assert summarize_factors(cause) == [("order", format_test_id(3))]
    assert len(changes) == len(simulation.results) == 20


def make_test_that_passes_once():
    answers = iter([0])
    return lambda state: next(answers, 1)


def test_flaky_background_run_ends_binary_search():
    simulation = Simulation({VICTIM: make_test_that_passes_once()}, concurrency=2)
    simulation.background_lag = 2
    [cause] = simulation.explain()
    assert [run.change for run in cause.runs[3:5]] == ["the test alone"] * 2
    assert cause.kind.name == "flaky"


@pytest.mark.parametrize(("max_runs", "lag"), [(3, 0), (4, 1), (5, 2)])
def test_stopped_search_reports_flakiness_from_background_runs(max_runs, lag):
    simulation = Simulation({VICTIM: make_test_that_passes_once()}, concurrency=2, max_runs=max_runs)
    simulation.background_lag = lag
    [cause] = simulation.explain()
    assert summarize_factors(cause) == [("flaky", "1 of 2")]


def test_unsuccessful_binary_search_still_runs_isolated_test_three_times():
    simulation = Simulation({VICTIM: lambda state: len(state.before) == 35}, concurrency=2)
    simulation.background_lag = 1000
    [cause] = simulation.explain()
    assert [run.change for run in cause.runs].count("the test alone") == 3


@pytest.mark.parametrize("first_bad", [2, 77, 184, 200])
def test_one_commit_among_200_takes_at_most_20_runs(first_bad):
    simulation = Simulation({VICTIM: lambda state: state.commit >= first_bad}, commits=200)
    [cause] = simulation.explain()
    assert summarize_factors(cause) == [("commit", f"{first_bad:07} change {first_bad}")]
    assert len(simulation.results) <= 20


def test_two_polluters_that_are_harmless_alone_are_both_named():
    both = {format_test_id(3), format_test_id(30)}
    [cause] = Simulation({VICTIM: lambda state: both <= set(state.before)}).explain()
    assert summarize_factors(cause) == [("order", f"{format_test_id(3)} and {format_test_id(30)}")]


def test_dependency_on_another_test_is_found():
    [cause] = Simulation({VICTIM: lambda state: format_test_id(38) not in state.before}).explain()
    assert summarize_factors(cause) == [("order", format_test_id(38))]


def test_unlogged_seed_is_distinguished_from_flakiness():
    [cause] = Simulation({VICTIM: lambda state: int(state.seed) % 2}).explain()
    assert cause.kind.name == "seed"
    assert int(cause.reproducing_plan.seeds["hash-seed"]) % 2


def test_a_commit_and_a_release_that_are_harmless_alone_are_both_named():
    simulation = Simulation({VICTIM: lambda state: state.commit >= 20 and state.packages["beta"] >= 19})
    [cause] = simulation.explain(
        green=GreenRun(commit=simulation.history[-1].id, date=JOB_START_TIME - timedelta(days=60))
    )
    assert summarize_factors(cause) == [("commit", "0000020 change 20"), ("package", "beta 18 -> 19")]
    assert cause.factors[1].link == "https://pypi.org/project/beta/19/"


def test_two_releases_that_are_harmless_alone_are_both_named():
    simulation = Simulation(
        {VICTIM: lambda state: state.packages["alpha"] >= 18 and state.packages["gamma"] >= 19}
    )
    [cause] = simulation.explain()
    assert summarize_factors(cause) == [("package", "alpha 17 -> 18"), ("package", "gamma 18 -> 19")]


def test_different_failure_is_untestable():
    [cause] = Simulation({VICTIM: lambda state: 1 if state.commit == 30 else OTHER_FAILURE}).explain()
    assert cause.kind.name == "unknown"
    assert get_kind_names(cause.untestable) == {"commit"}
    assert {"flaky", "order", "package", "python", "env"} <= get_kind_names(cause.ruled_out)


def test_untestable_commits_give_range_and_no_cause():
    simulation = Simulation(
        {VICTIM: lambda state: OTHER_FAILURE if state.commit in (9, 10) else state.commit > 9}
    )
    [cause] = simulation.explain()
    assert cause.kind.name == "unknown"
    assert "It began after 0000008 and by 0000011 change 11" in cause.factors[0].evidence


def test_failures_share_cause_only_if_same_change_fixes_them():
    def is_since_change_9(state):
        return state.commit >= 9

    failing = {
        format_test_id(1): is_since_change_9,
        format_test_id(2): lambda state: state.timezone == "UTC",
        format_test_id(3): is_since_change_9,
    }
    first, second = Simulation(failing).explain()
    assert (first.kind.name, first.failures) == ("commit", (format_test_id(1), format_test_id(3)))
    assert (second.kind.name, second.failures) == ("timezone", (format_test_id(2),))


def test_a_green_commit_bounds_the_search():
    simulation = Simulation({VICTIM: lambda state: state.commit >= 197}, commits=200)
    [cause] = simulation.explain(green=GreenRun(commit=simulation.history[5].id))
    assert summarize_factors(cause) == [("commit", "0000197 change 197")]
    assert min(run.change for run in cause.runs if run.change.startswith("at ")) == "at 0000195 change 195"


def test_stopped_search_reports_ruled_out_kinds_and_no_cause():
    simulation = Simulation({VICTIM: lambda state: state.commit >= 9}, max_runs=6)
    [cause] = simulation.explain()
    assert simulation.is_stopped
    assert cause.kind.name == "unknown"
    assert "timezone" in get_kind_names(cause.ruled_out)
    assert "commit" not in get_kind_names(cause.ruled_out)


def test_incomplete_proof_gives_hint_and_no_cause():
    simulation = Simulation({VICTIM: lambda state: state.timezone == "UTC"}, max_runs=10)
    [cause] = simulation.explain()
    assert cause.kind.name == "unknown"
    assert "and 0 of 3 times (in your time zone, Asia/Tokyo)" in cause.factors[0].evidence


def test_slow_runs_are_still_repeated_six_times():
    [cause] = Simulation({VICTIM: lambda state: state.timezone == "UTC"}, seconds=100).explain()
    assert cause.factors[0].evidence.count("(6 of 6)") == 2


def test_varying_message_gets_full_proof_in_long_search():
    def fail_after_polluter(state):
        return format_test_id(7) in state.before and f"{MESSAGE} {len(simulation.results)}"

    simulation = Simulation({format_test_id(1999): fail_after_polluter}, tests=2000, message=f"{MESSAGE} 0")
    [cause] = simulation.explain()
    assert cause.factors[0].evidence.count("(8 of 8)") == 2


def test_runner_only_variable_is_found():
    [cause] = Simulation({VICTIM: lambda state: "GITHUB_REF" in state.variables}).explain()
    assert summarize_factors(cause) == [("env", "GITHUB_REF")]


@pytest.mark.parametrize("max_runs", [None, 20])
def test_new_failing_test_is_attributed_to_its_commit_even_if_stopped(max_runs):
    simulation = Simulation({VICTIM: lambda state: 1 if state.commit == 30 else ABSENT}, max_runs=max_runs)
    [cause] = simulation.explain()
    assert summarize_factors(cause) == [("commit", "0000030 change 30")]


def test_new_test_that_passes_on_another_python_is_attributed_to_python():
    simulation = Simulation({VICTIM: lambda state: state.python == "3.12" if state.commit == 30 else ABSENT})
    [cause] = simulation.explain()
    assert summarize_factors(cause) == [("python", "3.12")]
