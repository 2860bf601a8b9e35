import json
import random
import shlex

import pytest
from support.red_runs import (
    EXIT_1,
    LINUX,
    NO_ARTIFACT,
    build_drci_report,
    build_entry,
    build_large_report,
    build_run_page,
    build_wheel_page,
    run_triage,
)

from pytest_cireplay.diagnose.triage import triage_run
from pytest_cireplay.model.ci import Job, Run, Step
from pytest_cireplay.model.machine import GPU, Machine
from pytest_cireplay.report.triage import build_triage_document


def summarize_groups(result):
    return [(group.kind, len(group.failures), group.follows) for group in result.groups]


def test_59_jobs_form_four_groups():
    result = run_triage(json.dumps(build_large_report()))
    assert summarize_groups(result) == [
        ("cause", 17, None),
        ("opaque", 24, None),
        ("consequence", 16, 0),
        ("gate", 2, None),
    ]
    assert result.groups[0].summary == "Compile errors in tensorlib's headers: C++20 is needed"
    assert result.groups[0].classes == {"BROKEN_TRUNK": 10, "FAILED": 7}
    assert [group.replay is not None for group in result.groups] == [True, True, False, False]


@pytest.mark.parametrize("seed", range(3))
def test_job_order_does_not_affect_result(seed):
    report = build_large_report()
    for jobs in report.values():
        random.Random(seed).shuffle(jobs)
    shuffled = json.dumps(dict(reversed(report.items())))
    assert build_triage_document(run_triage(shuffled)) == build_triage_document(
        run_triage(json.dumps(build_large_report()))
    )


def test_pull_request_causes_precede_trunk_causes():
    trunk = [build_entry(f"test (3.{minor})", "OSError: down") for minor in (9, 10)]
    result = run_triage(build_drci_report(build_entry("docs", "KeyError: 'x'"), BROKEN_TRUNK=trunk))
    assert [group.summary for group in result.groups] == ["KeyError: 'x'", "OSError: down"]


def test_unfinished_job_is_listed_but_not_counted():
    result = run_triage(build_drci_report(UNSTABLE=[build_entry("slow", conclusion="")]))
    assert (result.job_count, result.undecided) == (0, ("CI / slow",))


@pytest.mark.parametrize(
    ("producer", "workflow", "consumer", "follows"),
    [
        ("a/b / build-wheel-py3_9-cpu", "CI", "a/b / upload / upload-wheel-py3_9-cpu", 0),
        ("a/b / build-wheel-py3_9-cpu", "Other", "a/b / upload / upload-wheel-py3_9-cpu", None),
        ("a/b / build-wheel-py3_10-cpu", "CI", "a/b / upload / upload-wheel-py3_9-cpu", None),
        ("make (linux, 3.9)", "CI", "verify (linux, 3.9)", 0),
        ("build (linux, 3.9)", "CI", "verify (macos, 3.9)", None),
        ("build (linux)", "CI", "verify (linux, 3.9)", 0),
        ("build", "CI", "publish", 0),
        ("lint", "CI", "publish", None),
        ("build-docs", "CI", "publish", None),
        ("tests-cpu (3.9) / linux-job", "CI", "a/b / upload / wheel-py3_9-cpu", None),
    ],
)
def test_a_missing_artifact_follows_only_its_own_build(producer, workflow, consumer, follows):
    result = run_triage(
        build_drci_report(
            build_entry(producer, "Boom", workflow=workflow), build_entry(consumer, f"{NO_ARTIFACT}dist")
        )
    )
    assert summarize_groups(result) == [("cause", 1, None), ("consequence", 1, follows)]
    assert (result.groups[1].replay is None) == (follows is not None)


def test_each_upload_follows_its_own_build():
    jobs = [build_entry("build (3.9)", "A broke"), build_entry("build (3.10)", "B broke")]
    jobs += [build_entry(f"upload (3.{minor})", f"{NO_ARTIFACT}w") for minor in (9, 10)]
    groups = run_triage(build_drci_report(*jobs)).groups
    assert {group.failures[0].name: groups[group.follows].summary for group in groups[2:]} == {
        "CI / upload (3.9)": "A broke",
        "CI / upload (3.10)": "B broke",
    }


def test_cancelled_jobs_follow_the_failure_in_their_matrix():
    stopped = [build_entry(name, conclusion="cancelled") for name in ("test (3.10)", "test (3.11)", "docs")]
    result = run_triage(build_drci_report(build_entry("test (3.9)", "Boom"), *stopped))
    assert summarize_groups(result) == [("cause", 1, None), ("opaque", 1, None), ("consequence", 2, 0)]


def make_time_range(start, end):
    return {"time": f"2026-03-04T09:{start}Z", "completed_at": f"2026-03-04T09:{end}Z"}


@pytest.mark.parametrize(
    ("job", "kind"),
    [
        (build_entry("lint-done", EXIT_1), "gate"),
        (build_entry("All checks passed", EXIT_1), "gate"),
        (build_entry("ci-success", EXIT_1), "gate"),
        (build_entry("check", "One or more required jobs failed"), "gate"),
        (build_entry("anything", EXIT_1, **make_time_range("10:02", "10:09")), "gate"),
        (build_entry("upload-codecov", EXIT_1), "gate"),
        (build_entry("upload-codecov", EXIT_1, workflow="Other"), "opaque"),
        (build_entry("anything", EXIT_1, **make_time_range("00:01", "00:09")), "opaque"),
        (build_entry("anything", EXIT_1, **make_time_range("10:02", "25:00")), "opaque"),
        (build_entry("query-results", EXIT_1, **make_time_range("00:00", "08:00")), "opaque"),
        (build_entry("test-gate (3.12)", EXIT_1), "opaque"),
        (build_entry("test-aggregate", EXIT_1), "opaque"),
        (build_entry("lint-done", "SyntaxError: bad"), "cause"),
    ],
)
def test_gate_is_detected_by_name_timing_or_message(job, kind):
    result = run_triage(
        build_drci_report(build_entry("test (3.9)", "Boom", **make_time_range("00:00", "10:00")), job)
    )
    assert [group.kind for group in result.groups if group.failures[0].name == job["name"]] == [kind]


CHECK = Step(title="Run if", script='if [[ "failure" != "success" ]]; then exit 1; fi', failed=True)


@pytest.mark.parametrize(
    ("steps", "kind"),
    [
        ([CHECK], "gate"),
        ([Step(title="Run alls-green", uses="re-actors/alls-green@v1", failed=True)], "gate"),
        ([Step(title="Run pytest", script="pytest", may_fail=True), CHECK], "cause"),
    ],
)
def test_gate_is_detected_from_logged_steps(steps, kind):
    job = Job(evidence="log", source="a.log", conclusion="failure", cause="Tests failed", steps=tuple(steps))
    assert summarize_groups(triage_run(Run(jobs=(job,)), LINUX, ["a.log"])) == [(kind, 1, None)]


@pytest.mark.parametrize(
    ("failing", "values", "passed"),
    [
        (lambda python, index: python == "3.13t", {"python": ("3.13t",)}, 6),
        (lambda python, index: python != "3.13t", {"python": ("3.9", "3.12")}, 3),
        (lambda python, index: index == "rocm6.3", {"accelerator": ("rocm",)}, 6),
        (lambda *cell: cell == ("3.9", "cpu"), {"python": ("3.9",), "accelerator": ("cpu",)}, 8),
        (
            lambda *cell: cell in (("3.9", "cpu"), ("3.12", "cu126")),
            {"os": ("linux",), "arch": ("x86_64",)},
            0,
        ),
    ],
)
def test_the_smallest_separating_values_are_named(failing, values, passed):
    axes = run_triage(build_wheel_page(failing)).groups[0].axes
    assert (axes.values, axes.excluded_cell_count) == (values, passed)


def test_separating_values_are_found_for_generic_artifact_names():
    errors = [(f"wheel (windows-2025, 3.{minor})", EXIT_1) for minor in (12, 13)]
    artifacts = [f"dist-{os}-3.{minor}" for os in ("ubuntu-24.04", "macos-15") for minor in (12, 13)]
    axes = run_triage(build_run_page([*errors, ("lint", EXIT_1)], artifacts)).groups[0].axes
    assert (axes.values, axes.excluded_cell_count) == ({"os": ("windows",)}, 4)


def test_a_value_known_only_from_job_names_can_separate():
    errors = [(f"test (3.{minor}, 2.3)", "Boom") for minor in (12, 13)]
    axes = run_triage(build_run_page(errors, ["whl-3.12-1.26", "whl-3.13-1.26"])).groups[0].axes
    assert (axes.values, axes.excluded_cell_count) == ({"test value 2": ("2.3",)}, 2)


def test_only_shared_values_are_reported_without_passed_cells():
    (group,) = run_triage(
        build_drci_report(*(build_entry(f"t (3.9, {os})", "Boom") for os in ("macos", "linux")))
    ).groups
    assert (group.axes.values, group.axes.excluded_cell_count) == ({"python": ("3.9",)}, 0)


WITH_GPU = Machine(os="linux", arch="x86_64", gpus=(GPU(accelerator="cuda", id="0"),))


@pytest.mark.parametrize(
    ("builds", "machine", "expected_index", "missing_resources"),
    [
        (["manywheel-py3_9-cuda12_6", "manywheel-py3_12-cpu"], WITH_GPU, 1, None),
        (
            ["manywheel-py3_9-cuda12_6", "manywheel-py3_9-rocm6_3"],
            Machine(os="linux", arch="x86_64"),
            1,
            None,
        ),
        (["wheel-py3_9-cpu-aarch64", "manywheel-py3_9-cuda12_6"], WITH_GPU, 1, None),
        (["manywheel-py3_9-cpu", "wheel-py3_9-cpu-aarch64"], Machine(os="linux", arch="aarch64"), 1, None),
    ],
)
def test_the_command_replays_the_cheapest_cell_that_can_run(
    builds, machine, expected_index, missing_resources
):
    report = build_drci_report(*(build_entry(f"a/b / build-{build}", "Boom") for build in builds))
    replay = run_triage(report, machine, source="my $run's.json").groups[0].replay
    expected_argv = [
        "pytest",
        "--ci-replay",
        "my $run's.json",
        "--ci-cell",
        builds[expected_index],
        "--ci-failed",
    ]
    assert (shlex.split(replay.command), replay.missing_resources) == (expected_argv, missing_resources)


def test_unrunnable_cell_has_obstacle_instead_of_command():
    report = build_drci_report(build_entry("a/b / build-manywheel-py3_9-cuda12_6", "Boom"))
    replay = run_triage(report, Machine(os="macos", arch="x86_64")).groups[0].replay
    assert (replay.command, replay.obstacle.endswith("lacks: linux, a GPU.")) == (None, True)
