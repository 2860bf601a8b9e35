import pytest

from pytest_cireplay.experiments.bisect.trials import build_criteria
from pytest_cireplay.model.bisect import Status
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.result import InnerTest, Result


def make_result(*tests):
    outcome = "failed" if any(test.outcome == "failed" for test in tests) else "passed"
    return Result(cell=Cell(id="cell"), backend="venv", outcome=outcome, tests=tests)


def make_failed_test(message, name="t.py::a", statement=None):
    return InnerTest(id=name, outcome="failed", message=message, traceback=statement and f">   {statement}")


PASSING = InnerTest(id="t.py::a", outcome="passed")
SKIPPED = InnerTest(id="t.py::a", outcome="skipped")
OTHER = make_failed_test("KeyError: 'b'", "t.py::b")


@pytest.mark.parametrize(
    ("baseline", "observed", "status"),
    [
        (
            [make_failed_test("ValueError: gone in 30")],
            [make_failed_test("ValueError: gone in 17")],
            Status.FAILED,
        ),
        (
            [make_failed_test("ValueError: gone")],
            [make_failed_test("ValueError: not built")],
            Status.UNTESTABLE,
        ),
        ([make_failed_test("ValueError: gone")], [make_failed_test("TypeError: gone")], Status.UNTESTABLE),
        (
            [make_failed_test("ValueError: gone")],
            [make_failed_test("ValueError: gone", "t.py")],
            Status.UNTESTABLE,
        ),
        (
            [make_failed_test("assert 'x' == 'a'", statement="assert f() == 'a'")],
            [make_failed_test("assert 'y' == 'a'", statement="assert f() == 'a'")],
            Status.FAILED,
        ),
        (
            [make_failed_test("assert 1 == 2", statement="assert f() == 2")],
            [make_failed_test("assert 1 == 2", statement="assert g() == 2")],
            Status.UNTESTABLE,
        ),
        (
            [
                make_failed_test(
                    "AttributeError: no 'float'. Use x.", statement="np.float\n>   raise Error(hint)"
                )
            ],
            [make_failed_test("AttributeError: no 'float'", statement="np.float\n>   raise Error(name)")],
            Status.FAILED,
        ),
        (
            [make_failed_test("TypeError: `regex` is removed")],
            [make_failed_test("TypeError: we dropped `regex`")],
            Status.FAILED,
        ),
        (
            [make_failed_test("ImportError: no 'a' in 'x'")],
            [make_failed_test("ImportError: no 'b' in 'x'")],
            Status.UNTESTABLE,
        ),
        (
            [make_failed_test("KeyError: 'a'. Try b", statement="f()")],
            [make_failed_test("KeyError: 'a'", statement="g()")],
            Status.UNTESTABLE,
        ),
        ([make_failed_test("ValueError: gone")], [SKIPPED], Status.UNTESTABLE),
        (
            [make_failed_test("ValueError: gone")],
            [InnerTest(id="t.py", outcome="skipped")],
            Status.UNTESTABLE,
        ),
        ([make_failed_test("ValueError: gone")], [PASSING], Status.PASSED),
        ([make_failed_test("ValueError: gone")], [PASSING, OTHER], Status.UNTESTABLE),
        ([make_failed_test("ValueError: gone"), OTHER], [PASSING, OTHER], Status.PASSED),
        ([make_failed_test("ValueError: gone"), OTHER], [OTHER], Status.UNTESTABLE),
        ([make_failed_test("ImportError: gone", "t.py"), OTHER], [PASSING, OTHER], Status.PASSED),
    ],
)
def test_only_the_same_failure_is_bad(baseline, observed, status):
    assert (
        build_criteria(make_result(*baseline), make_result(PASSING))[0].classify_result(
            make_result(*observed)
        )
        == status
    )


def test_a_skip_is_good_if_the_good_side_skips_too():
    [criterion] = build_criteria(make_result(make_failed_test("ValueError: gone")), make_result(SKIPPED))
    assert criterion.classify_result(make_result(SKIPPED)) == Status.PASSED
