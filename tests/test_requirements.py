import pytest

from pytest_cireplay.requirements import allows_python


@pytest.mark.parametrize(
    ("required", "python", "admitted"),
    [
        (">=3.9.2", "3.9", True),
        (">=3.9.2", "3.9.1", False),
        ("==3.11.4", "3.11", True),
        (">=3.10", "3.9", False),
        ("<3.13", "3.13t", False),
        (">=3.10", "pypy3.10", True),
        ("three", "3.9", True),
        (">=3.10", None, True),
    ],
)
def test_minor_version_matches_any_of_its_patch_releases(required, python, admitted):
    assert allows_python(required, python) is admitted
