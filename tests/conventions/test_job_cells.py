import pytest

from pytest_cireplay.conventions.job_cells import infer_job_cell
from pytest_cireplay.model.ci import Job


def make_job(name, **fields):
    return Job(**{"evidence": "log", "source": "job.log", "name": name, **fields})


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "demo / build-wheel-py3_13t-cuda12_6",
            ("wheel-py3_13t-cuda12_6", "3.13t", "windows", "cuda", "12.6"),
        ),
        ("unit-cpu (3.9) / linux-job", ("unit-cpu-py3.9", "3.9", "linux", "cpu", None)),
        ("unit (3.11, 12.8) / linux-job", ("unit-py3.11-12.8", "3.11", "linux", "cuda", "12.8")),
        ("test (ubuntu-latest, 3.12)", ("test-ubuntu-latest-py3.12", "3.12", "linux", None, None)),
        ("db (3.2, 3.12, 13.4)", ("db-3.2-py3.12-13.4", "3.12", None, None, None)),
        ("Python 3.13 on Windows", ("python-3.13-on-windows", "3.13", "windows", None, None)),
        ("rocm6.4-py3.10 / test", ("rocm6.4-py3.10-test", "3.10", None, "rocm", "6.4")),
        ("lint", ("lint", None, None, None, None)),
    ],
)
def test_cell_is_inferred_from_job_name(name, expected):
    cell = infer_job_cell(make_job(name, conclusion="failure"))
    assert (cell.id, cell.python, cell.os, cell.accelerator, cell.accelerator_version) == expected
    assert (cell.outcome, cell.ci.cell, cell.ci.name) == ("failure", cell.id, name)


def test_observed_values_override_job_name():
    cell = infer_job_cell(make_job("test (macos-latest, 3.10)", python="3.10.11", arch="x86_64"))
    assert (cell.python, cell.arch) == ("3.10.11", "x86_64")


@pytest.mark.parametrize(
    ("kind", "runner", "expected"),
    [
        ("cuda", "linux.g5.4xlarge.nvidia.gpu", ("cuda", "12.6", True)),
        ("cpu", "linux.g5.4xlarge.nvidia.gpu", ("cuda", "12.8", True)),
        ("cpu", "linux.2xlarge", ("cpu", None, False)),
    ],
)
def test_accelerator_is_inferred_from_linux_job_inputs(kind, runner, expected):
    inputs = {"gpu-arch-type": kind, "gpu-arch-version": "12.6" if kind == "cuda" else "", "runner": runner}
    cell = infer_job_cell(make_job("unit (3.9, 12.8) / linux-job", inputs=inputs))
    assert (cell.accelerator, cell.accelerator_version, cell.needs_gpu) == expected


@pytest.mark.parametrize(("python", "name"), [("3.10.4", "py3.10"), ("3.13.2t", "py3.13t"), (None, "job")])
def test_unnamed_job_id_uses_python_version(python, name):
    assert infer_job_cell(make_job(None, python=python)).id == name
