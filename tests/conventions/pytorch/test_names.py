import pytest

from pytest_cireplay.conventions.cells import make_cell
from pytest_cireplay.conventions.pytorch import is_build_cell, names


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("manywheel-py3_9-rocm6_2_4", ("3.9", "rocm", "6.2.4", "rocm6.2.4")),
        ("wheel-py3_14t-cpu", ("3.14t", "cpu", "", "cpu")),
        ("wheel-py3_13-cuda-aarch6412_9-aarch64", ("3.13", "cuda-aarch64", "12.9-aarch64", "cu129")),
        ("wheel-py3_9-cuda-aarch64cuda-aarch64", ("3.9", "cuda-aarch64", "cuda-aarch64", None)),
        ("libtorch-cuda13_2-shared-with-deps-release", (None, "cuda", "13.2", "cu132")),
    ],
)
def test_build_name_is_parsed(name, expected):
    values = names.parse_build_name(name)
    keys = ("python_version", "gpu_arch_type", "gpu_arch_version", "desired_cuda")
    assert tuple(map(values.get, keys)) == expected
    assert is_build_cell(make_cell(values))


def test_other_build_names_are_rejected():
    assert not is_build_cell(make_cell({"build_name": "nightly", "python": "3.12", "cuda": "12.8"}))


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("org/lib / build-wheel-py3_10-cpu", "build"),
        ("org/lib / wheel-py3_10-cpu", "build"),
        ("org/lib (a, b / c) / upload / upload-wheel-py3_10-cpu", "upload"),
        ("org/lib / upload / wheel-py3_10-cpu", "upload"),
        ("wheel-py3_10-cpu-test / run", "test"),
    ],
)
def test_role_is_parsed_from_job_name(name, role):
    parsed = names.parse_job_name(name)
    assert (parsed.role, parsed.build_name) == (role, "wheel-py3_10-cpu")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("org_lib__3.14t_cu126_x64", ("wheel-py3_14t-cuda12_6", "windows", "x86_64")),
        ("org_lib_main_3.9_rocm6.3_x86_64", ("manywheel-py3_9-rocm6_3", "linux", "x86_64")),
        ("org_lib__3.12_cu129_aarch64", ("wheel-py3_12-cuda-aarch6412_9-aarch64", "linux", "aarch64")),
        ("org_lib__3.12_cpu_", ("wheel-py3_12-cpu", "macos", None)),
    ],
)
def test_cell_and_platform_are_parsed_from_artifact_name(name, expected):
    artifact = names.parse_artifact_name(name)
    assert (artifact.build_name, artifact.os, artifact.arch) == expected
