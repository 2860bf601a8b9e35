import pytest

from pytest_cireplay.conventions.pythons import merge_python_versions


@pytest.mark.parametrize(
    ("first", "second", "exact"),
    [
        ("3.13t", "3.13.5", "3.13.5t"),
        ("3.10.11", "3.10", "3.10.11"),
        ("3.1", "3.10", None),
        (None, "3.9", "3.9"),
    ],
)
def test_merged_python_version_is_most_specific(first, second, exact):
    assert merge_python_versions(first, second) == exact
