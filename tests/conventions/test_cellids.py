import re

import pytest

from pytest_cireplay.conventions.cellids import assign_unique_ids
from pytest_cireplay.conventions.cells import make_cell
from pytest_cireplay.model.ci import Job


def make_job(name, **fields):
    return Job(**{"evidence": "log", "source": "job.log", "name": name, **fields})


@pytest.mark.parametrize(
    ("values", "name"),
    [
        ({"build_name": "wheel-py3_10-cpu", "python_version": "3.10"}, "wheel-py3_10-cpu"),
        ({"os": "ubuntu-latest", "python-version": "3.12"}, "py3.12-ubuntu-latest"),
        ({"python": "3.12", "numpy": "<2", "cov": True, "slow": False}, "py3.12-cov-numpylt2"),
        ({"py": "3.9", "image": "ghcr.io/org/base:1", "run": "pip install -e ."}, "py3.9-base-1"),
        ({"build_name": "../../etc/a b::c"}, "etc-a-b-c"),
        ({"name": "NUL"}, "cell-nul"),
        ({"name": "café"}, "cafe"),
        ({}, "cell"),
    ],
)
def test_an_id_is_short_readable_and_safe(values, name):
    assert make_cell(values).id == name


def test_colliding_ids_get_distinguishing_suffix():
    runners = ("windows.4xlarge", "macos-m1-stable", "windows-11-arm64")
    cells = [
        make_cell({"build_name": "wheel-py3_12-cpu"}, runner=label, ci=make_job("x")) for label in runners
    ]
    unique = assign_unique_ids(cells)
    suffixes = [cell.id.removeprefix("wheel-py3_12-cpu-") for cell in unique]
    assert suffixes == ["windows-x86_64", "macos", "windows-aarch64"]
    assert [cell.ci.cell for cell in unique] == [cell.id for cell in unique]


def test_duplicate_numbering_skips_used_ids():
    cells = [make_cell({"build_name": name}) for name in ("lint", "Lint", "lint-2", "lint")]
    assert len({cell.id.lower() for cell in assign_unique_ids(cells)}) == 4
    assert [cell.id for cell in assign_unique_ids([cells[0], *cells[2:]])] == ["lint", "lint-2", "lint-3"]


def test_truncated_ids_stay_unique():
    one, other = (make_cell({f"key{n}": f"value{n}" for n in range(count)}).id for count in (20, 21))
    assert one != other
    assert re.fullmatch(r"[\w.-]{1,64}", other)
