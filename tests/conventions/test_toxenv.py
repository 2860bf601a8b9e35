import pytest

from pytest_cireplay.conventions import toxenv
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.plan import ReplayPlan


@pytest.mark.parametrize(
    ("ids", "names"),
    [
        (["ci-2.1-3.11"], ["ci-2_1-3_11"]),
        (["a.b", "a_b", "a+b"], ["a_b", "a_b-2", "a_b-3"]),
        (["lint", "ALL"], ["lint", "ci-ALL"]),
    ],
)
def test_environment_names_are_unique(ids, names):
    assert toxenv.build_environment_names([ReplayPlan(cell=Cell(id=name)) for name in ids]) == names


@pytest.mark.parametrize(
    ("name", "python", "agreeing"),
    [("py311-a", "3.11.4", "py311-a"), ("py313-a", "3.13t", "py313_-a"), ("pypy-py39", "3.9", "pypy_-py39_")],
)
def test_conflicting_python_factors_are_escaped(name, python, agreeing):
    assert toxenv.escape_python_factors(name, python) == agreeing


@pytest.mark.parametrize(
    ("python", "specs"),
    [
        ("3.10.11", ["python3.10.11", "python3.10"]),
        ("3.13t", ["python3.13t"]),
        ("3.14.0rc1t", ["python3.14.0t", "python3.14t"]),
        ("pypy-3.10", ["pypy3.10"]),
        (None, ["python3"]),
    ],
)
def test_base_pythons_keep_minor_version(python, specs):
    assert toxenv.list_base_pythons(python) == specs
