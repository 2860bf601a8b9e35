from hypothesis import given
from hypothesis import strategies as st

from pytest_cireplay.experiments.engine.binary_search import find_boundary
from pytest_cireplay.model.bisect import Status


def run_search(size, first_bad, untestable=()):
    tested_points = []

    def get_status(point):
        tested_points.append(point)
        if point in untestable:
            return Status.UNTESTABLE
        return Status.FAILED if point >= first_bad else Status.PASSED

    return find_boundary(0, size, get_status), tested_points


def test_finds_every_boundary_in_logarithmic_steps():
    for size in range(1, 70):
        for first_bad in range(1, size + 1):
            boundary, tested_points = run_search(size, first_bad)
            assert boundary == (first_bad - 1, first_bad)
            assert len(tested_points) <= (size - 1).bit_length()


@given(st.integers(1, 30), st.sets(st.integers(1, 29)))
def test_returns_narrowest_range_and_tests_no_point_twice(first_bad, untestable):
    boundary, tested_points = run_search(30, first_bad, untestable)
    testable = set(range(31)) - untestable
    assert boundary == (max(p for p in testable if p < first_bad), min(p for p in testable if p >= first_bad))
    assert len(tested_points) == len(set(tested_points))
