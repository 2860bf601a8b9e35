from dataclasses import replace

import pytest
from support.joblogs import EXIT_1, format_pytest_session, format_run_step, read_job

from pytest_cireplay.diagnose.failures import is_same_error
from pytest_cireplay.diagnose.verdict import compute_verdict, needs_whole_step
from pytest_cireplay.model.ci import Cell, FailedTest, Job, Step
from pytest_cireplay.model.plan import Difference
from pytest_cireplay.model.result import InnerTest, Result
from pytest_cireplay.sources.logs.failure import read_failure

KEY_ERROR = "KeyError: 'k'"
NO_GPU_DIFFERENCES = (Difference(aspect="accelerator", why="no GPU"),)


def make_result(ci_value, local_value, *, conclusion="failure", outcome=None, job=None, **fields):
    """Return a Result. `ci_value` and `local_value` map each test to its message, or None if it passed."""
    failed = tuple(FailedTest(id=name, message=message) for name, message in ci_value.items())
    ci = Job(**{"evidence": "log", "source": "job.log", "failed_tests": failed, **(job or {})})
    tests = tuple(
        InnerTest(id=name, outcome="failed" if message else "passed", message=message)
        for name, message in local_value.items()
    )
    outcome = outcome or ("failed" if any(local_value.values()) else "passed")
    return Result(
        cell=Cell(id="cell", outcome=conclusion, ci=ci),
        backend="venv",
        outcome=outcome,
        tests=tests,
        **fields,
    )


@pytest.mark.parametrize(
    ("ci_value", "local_value", "overrides", "verdict"),
    [
        ({"a.py::x": KEY_ERROR}, {"a.py::x": KEY_ERROR, "a.py::y": None}, {}, "reproduced"),
        ({"t\\a.py::x": KEY_ERROR}, {"t/a.py::x": KEY_ERROR}, {}, "reproduced"),
        ({"a.py::x": KEY_ERROR}, {"a.py::x": "TypeError: 'k'"}, {}, "different"),
        ({"a.py::x": KEY_ERROR}, {"a.py::x": None, "a.py::y": KEY_ERROR}, {}, "different"),
        ({"a.py::x": KEY_ERROR}, {"a.py::x": KEY_ERROR, "a.py::y": KEY_ERROR}, {}, "different"),
        (
            {"a.py::x": KEY_ERROR},
            {"a.py::x": KEY_ERROR, "a.py::y": KEY_ERROR},
            {"job": {"evidence": "drci"}},
            "reproduced",
        ),
        (
            {"a.py::x": KEY_ERROR, "a.py::y": KEY_ERROR},
            {"a.py::x": KEY_ERROR, "a.py::y": None},
            {},
            "different",
        ),
        ({"a.py::x": KEY_ERROR}, {"a.py": "ImportError: torch"}, {}, "different"),
        ({"a.py::x": KEY_ERROR}, {"a.py::x": None}, {}, "not-reproduced"),
        ({"a.py": "ImportError: torch"}, {"a.py::x": None}, {}, "not-reproduced"),
        ({"a.py::x": KEY_ERROR}, {"a.py::x": None}, {"differences": NO_GPU_DIFFERENCES}, "inconclusive"),
        ({"a.py::x": KEY_ERROR}, {"a.py::y": None}, {}, "inconclusive"),
        ({"a.py::x": KEY_ERROR, "b.py::y": KEY_ERROR}, {"a.py::x": KEY_ERROR}, {}, "inconclusive"),
        ({"a.py::x": KEY_ERROR}, {}, {"outcome": "error"}, "inconclusive"),
        ({"a.py::x": KEY_ERROR}, {}, {"outcome": "skipped"}, "inconclusive"),
        ({"a.py::x": KEY_ERROR}, {"tests/a.py::x": KEY_ERROR}, {}, "reproduced"),
        ({"a.py::x": KEY_ERROR}, {"a.py::x": KEY_ERROR}, {"conclusion": None}, "reproduced"),
        (
            {"a.py::x": KEY_ERROR},
            {},
            {"outcome": "failed", "reason": "exit code 4: file or directory not found"},
            "inconclusive",
        ),
        (
            {"a.py::x": KEY_ERROR},
            {},
            {"outcome": "failed", "reason": "exit code 4: ImportError"},
            "different",
        ),
        ({}, {"a.py::x": None}, {"conclusion": "success"}, "confirmed"),
        ({}, {"a.py::x": KEY_ERROR}, {"conclusion": "success"}, "new-failure"),
        ({}, {"a.py::x": KEY_ERROR}, {"conclusion": "cancelled"}, None),
        ({}, {"a.py::x": KEY_ERROR}, {"conclusion": None}, None),
    ],
)
def test_verdict_from_failed_tests(ci_value, local_value, overrides, verdict):
    assert compute_verdict(make_result(ci_value, local_value, **overrides)) == verdict


@pytest.mark.parametrize(
    ("cause", "fields", "verdict"),
    [
        (
            "/home/runner/a/b.cpp:3:1: error: C++20 or later",
            {"outcome": "error", "failed_step": "make", "output": "b.cpp:3: error: C++20 or later"},
            "reproduced",
        ),
        (
            "error: C++20 or later",
            {"outcome": "error", "failed_step": "make", "output": "no compiler"},
            "different",
        ),
        (
            "Fatal Python error: Segmentation fault",
            {"outcome": "failed", "failed_step": "make", "reason": "crashed with SIGSEGV"},
            "reproduced",
        ),
        (
            "error: C++20 or later",
            {"outcome": "error", "failed_step": "earlier", "output": "no index"},
            "inconclusive",
        ),
        (None, {"outcome": "failed", "failed_step": "make", "reason": "1 failed"}, "inconclusive"),
        (None, {"outcome": "failed", "failed_step": "make", "failure_kind": "timeout"}, "inconclusive"),
        ("error: C++20 or later", {"steps": ("make",)}, "not-reproduced"),
        ("error: C++20 or later", {"steps": ("earlier",)}, "inconclusive"),
        (
            "error: C++20 or later",
            {"steps": ("make",), "differences": (Difference(aspect="step", name="make", why="in part"),)},
            "inconclusive",
        ),
    ],
)
def test_verdict_from_failed_step(cause, fields, verdict):
    job = {"cause": cause, "failed_step": "make", "steps": (Step(title="make", failed=True),)}
    assert compute_verdict(make_result({}, {}, job=job, **fields)) == verdict


@pytest.mark.parametrize(
    ("ci_value", "local_value", "expected"),
    [
        ("assert 1 == 2", "assert 1 == 2\n +  where 1 = f()", True),
        ("assert 1 == 2", "AssertionError: assert 1 == 2", True),
        ("assert 1 == 2", "assert 1 == 25", False),
        ("assert 0.5012 < 0.5", "assert 0.5034 < 0.5", True),
        ("ModuleNotFoundError: No module named 'a'", "ModuleNotFoundError: No module named 'b'", False),
        ("ImportError: no 'x' (/opt/py/lib/m.py)", "ImportError: no 'x' (/tmp/env/m.py)", True),
        ("OSError: no '/srv/data/users.csv'", "OSError: no '/srv/data/orders.csv'", False),
        ("OSError: no '/tmp/a/tmpabcdefgh.csv'", "OSError: no '/tmp/b/tmpijklmnop.csv'", True),
        ("OSError: no '/tmp/a/run_4f.csv'", "OSError: no '/tmp/a/run_be.csv'", True),
        ("pkg.errors.Broken: <A at 0x7f00>", "Broken: <A at 0x7fff>", True),
        ("AttributeError: no 'a'", "AttributeError: no 'a'. Did you mean: 'b'?", True),
        ("ValueError: invalid literal fo...", "ValueError: invalid literal for int()", True),
        ("ValueError: invalid literal fo...", "ValueError: another thing entirely", False),
        ("AttributeEr...", "AttributeError: no 'a'", True),
        ("AttributeEr...", "KeyError: 'a'", False),
        ("pydantic.err...", "pydantic.errors.Moved: gone", True),
        ("pydantic.err...", "KeyError: 'a'", False),
        ("assert 4096 == 8192", "assert 1000 == 2000", False),
        ("RuntimeError: CUDA error", "RuntimeError: CUDA error (no driver)", False),
        ("ModuleNotFoundError: No module named 'numpy...", "ModuleNotFoundError: No module named 'b'", False),
        ("OSError: cannot bind localhost:41234", "OSError: cannot bind localhost:50001", True),
        (
            "worker 'gw0' crashed while running 'a.py::x'",
            "worker 'gw3' crashed while running 'a.py::x'",
            True,
        ),
        (
            "assert 'a' in 'key=q7w_e8rtz-ui2opasdf4gh; b'",
            "assert 'a' in 'key=m3nb5vcxy_l9kjh-g1fdsa; b'",
            True,
        ),
        (
            "assert 'a' in 'key=q7w_e8rtz-ui2opasdf4gh; b'",
            "assert 'a' in 'key=m3nb5vcxy_l9kjh-g1fdsa; c'",
            False,
        ),
        ("KeyError: 'first_of_the_long_names'", "KeyError: 'another_name_just_as_so'", False),
        ("KeyError: 'model_v1a_layer3b_weights'", "KeyError: 'model_v2a_layer4b_weights'", False),
        ("...", "KeyError: 'a'", True),
    ],
)
def test_error_message_comparison(ci_value, local_value, expected):
    assert is_same_error(ci_value, local_value) == expected


@pytest.mark.parametrize(("local_value", "verdict"), [("test_x", "reproduced"), ("test_y", "different")])
def test_crash_matches_only_in_same_test(local_value, verdict):
    job = {"cause": "Fatal Python error: Segmentation fault", "traceback": 'File "a.py", line 2 in test_x'}
    fields = {
        "outcome": "failed",
        "reason": "crashed with SIGSEGV",
        "output": f'File "a.py", line 3 in {local_value}',
    }
    assert compute_verdict(make_result({}, {}, job=job, **fields)) == verdict


@pytest.mark.parametrize(
    ("last", "verdict"), [("ValueError: bad", "reproduced"), ("KeyError: 'k'", "different")]
)
def test_handled_exception_does_not_match(last, verdict):
    output = f"ValueError: bad\n\nDuring handling of the above exception\n{last}"
    assert (
        compute_verdict(
            make_result({}, {"python check.py": last}, job={"cause": "ValueError: bad"}, output=output)
        )
        == verdict
    )


@pytest.mark.parametrize(("local_value", "verdict"), [("Aborted", "reproduced"), ("Bus error", "different")])
def test_crash_matches_only_with_same_signal(local_value, verdict):
    crashed = make_result({"a.py::x": "Fatal Python error: Aborted"}, {"a.py::x": "crashed in a.py::x"})
    test = replace(crashed.tests[0], traceback=f"a.py::x Fatal Python error: {local_value}\n\nCurrent thread")
    assert compute_verdict(replace(crashed, tests=(test,))) == verdict


def test_silent_step_failure_after_passing_tests_is_different():
    silent = make_result(
        {"a.py::x": KEY_ERROR}, {"a.py::x": None}, outcome="failed", failure_kind="exit-code"
    )
    assert compute_verdict(silent) == "different"


def compute_step_verdict(ci_value, local_value, **options):
    """Return the verdict of a step that failed in CI and locally with the given outputs."""
    ci_failure, local_failure = (
        read_failure(f"\n{output}", exit_code=1) for output in (ci_value, local_value)
    )
    job = {
        "failure": ci_failure,
        "cause": ci_failure.cause,
        "failed_step": "make",
        "steps": (Step(title="make"),),
    }
    result = make_result(
        {},
        {"make": local_failure.cause},
        job=job,
        failed_step="make",
        failure=local_failure,
        output=local_value,
    )
    return compute_verdict(result, **options)


@pytest.mark.parametrize(
    ("local_value", "verdict"),
    [(KEY_ERROR, "reproduced"), ("TypeError: 'k'", "different"), ("", "different")],
)
def test_matching_findings_do_not_hide_different_exception(local_value, verdict):
    lint_output = "a.py:1:80: E501 line too long\n"
    assert compute_step_verdict(lint_output + KEY_ERROR, lint_output + local_value) == verdict


@pytest.mark.parametrize(
    ("local_value", "narrowed", "verdict"),
    [
        (["test_b (m.C.test_b)", "test_a (m.C.test_a)"], False, "reproduced"),
        (["test_a (m.C)", "test_c (m.C)"], False, "different"),
        (["test_a (m.C)"], False, "different"),
        (["test_a (m.C)"], True, "reproduced"),
        (["test_a (m.D)"], True, "different"),
    ],
)
def test_unittest_failures_match_only_in_same_tests(local_value, narrowed, verdict):
    def format_report(names):
        raised = "Traceback (most recent call last):\n  File 'm.py'\nAssertionError: False is not true"
        return "".join(f"{'=' * 70}\nFAIL: {name}\n{'-' * 70}\n{raised}\n\n" for name in names)

    assert (
        compute_step_verdict(
            format_report(["test_a (m.C)", "test_b (m.C)"]), format_report(local_value), narrowed=narrowed
        )
        == verdict
    )


@pytest.mark.parametrize(("aspect", "is_needed"), [("python", True), ("commit", False)])
def test_different_failure_at_ci_commit_requires_whole_step(aspect, is_needed):
    differences = (Difference(aspect=aspect, why="another"),)
    alone = make_result(
        {"a.py::x": KEY_ERROR}, {"a.py::x": "TypeError"}, verdict="different", differences=differences
    )
    assert needs_whole_step(alone) == is_needed


@pytest.mark.parametrize(
    ("message", "still_fails", "verdict"),
    [(KEY_ERROR, False, "not-reproduced"), (KEY_ERROR, True, "reproduced"), ("TypeError", True, "different")],
)
def test_allowed_test_failures_are_distinct_from_later_step_failure(message, still_fails, verdict):
    job = read_job(
        format_run_step("pytest || true", format_pytest_session(f"a.py::x - {KEY_ERROR}")),
        format_run_step("make", "OSError: bad", EXIT_1),
    )
    result = make_result({}, {"a.py::x": message}, outcome="passed", steps=("Run make",))
    if still_fails:
        step = InnerTest(id="make", outcome="failed", message="OSError: bad")
        result = replace(
            result, outcome="failed", failed_step="Run make", failure=job.failure, tests=(*result.tests, step)
        )
    assert compute_verdict(replace(result, cell=replace(result.cell, ci=job))) == verdict


def test_unreachable_host_is_inconclusive_unless_ci_had_same_error():
    offline = "fatal: unable to access 'https://example.org/hooks/': Could not resolve host: example.org"
    assert (compute_step_verdict(KEY_ERROR, offline), compute_step_verdict(offline, offline)) == (
        "inconclusive",
        "reproduced",
    )


@pytest.mark.parametrize(
    ("other", "verdict"), [(KEY_ERROR, "reproduced"), ("TypeError: 'k'", "inconclusive")]
)
def test_maxfail_run_may_reproduce_error_in_other_tests(other, verdict):
    job = {"test_command": "pytest -n auto --maxfail=2"}
    result = make_result(
        {"a.py::x": KEY_ERROR, "a.py::y": KEY_ERROR}, {"a.py::x": KEY_ERROR, "a.py::z": other}, job=job
    )
    assert compute_verdict(result) == verdict


@pytest.mark.parametrize(
    ("ci_value", "local_value", "is_same"),
    [
        ("[03:25:36] smoke test failed", "[17:01:02] smoke test failed", True),
        ("expired on 2026-03-01", "expired on 2027-01-09", True),
        ("at 2026-03-01T10:00:00.123Z: down", "at 2027-01-09T23:59:01.5+00:00: down", True),
        ("2026-03-01 10:00:00,123 down", "2027-01-09 09:59:01,004 down", True),
        ("Sun Mar  1 10:00:00 UTC 2026: down", "Sat Jan  9 17:00:01 UTC 2027: down", True),
        ("since 01/03/2026 9:05:00 AM", "since 12/31/2027 11:05:07 PM", True),
        ("got datetime.date(2026, 3, 1)", "got datetime.date(2027, 1, 9)", True),
        ("assert 3 == 4", "assert 3 == 5", False),
        ("needs version 1.2.3", "needs version 1.2.4", False),
        ("bad slice a[1:2:3]", "bad slice a[1:2:4]", False),
        ("unknown marker 1", "unknown marker 2", False),
        ("[03:25:36] one", "[03:25:36] another", False),
    ],
)
def test_times_and_dates_are_ignored_in_messages(ci_value, local_value, is_same):
    assert is_same_error(f"ValueError: {ci_value}", f"ValueError: {local_value}") is is_same
