import pytest

from pytest_cireplay.conventions.cells import make_cell


@pytest.mark.parametrize(
    ("values", "python"),
    [
        ({"python_version": "3.10"}, "3.10"),
        ({"Python-Version": "3.13t"}, "3.13t"),
        ({"PY": 3.9}, "3.9"),
        ({"py": 310}, "3.10"),
        ({"python": "3.10.11"}, "3.10.11"),
        ({"python": "3.12.x"}, "3.12"),
        ({"python": "3.14t-dev"}, "3.14t"),
        ({"python": "3.14.0-rc.1"}, "3.14.0rc1"),
        ({"python": "pypy-3.10"}, "pypy3.10"),
        ({"python": "cp313-cp313t"}, "3.13t"),
        ({"python": ["3.10", "cp310-cp310"]}, "3.10"),
        ({"python": {"version": "3.11", "experimental": True}}, "3.11"),
        ({"config": {"python": "3.12"}}, "3.12"),
        ({"toxenv": "py311-django42"}, "3.11"),
        ({"python": "3.x", "toxenv": "py311"}, "3.x"),
        ({"django": "3.2"}, None),
        ({"python": ""}, None),
    ],
)
def test_python_is_found_however_it_is_spelled(values, python):
    assert make_cell(values).python == python


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"desired_cuda": "cu126"}, ("cuda", "12.6")),
        ({"desired_cuda": "cu92"}, ("cuda", "9.2")),
        ({"desired_cuda": "rocm6.2.4"}, ("rocm", "6.2.4")),
        ({"gpu_arch_type": "cuda-aarch64", "gpu_arch_version": "12.9-aarch64"}, ("cuda", "12.9")),
        ({"desired_cuda": "cu126", "gpu_arch_version": "cuda-aarch64"}, ("cuda", "12.6")),
        ({"gpu_arch_type": "cpu", "cuda_arch_version": "12.8"}, ("cpu", None)),
        ({"cuda_arch_version": "12.8"}, ("cuda", "12.8")),
        ({"CUDA": "cpu"}, ("cpu", None)),
        ({"cuda": False}, ("cpu", None)),
        ({"cuda": "", "rocm": "6.4"}, ("rocm", "6.4")),
        ({"target": {"kind": "cuda", "index": "cu130"}}, ("cuda", "13.0")),
        ({"build_name": "manywheel-py3_12-xpu"}, ("xpu", None)),
        ({"python": "3.12"}, (None, None)),
    ],
)
def test_accelerator_is_found_however_it_is_spelled(values, expected):
    cell = make_cell(values)
    assert (cell.accelerator, cell.accelerator_version) == expected


@pytest.mark.parametrize(
    ("values", "needs_gpu"),
    [
        ({"desired_cuda": "rocm6.3", "validation_runner": "linux.2xlarge"}, False),
        ({"desired_cuda": "cpu", "validation_runner": "linux.g5.4xlarge.nvidia.gpu"}, True),
        ({"cuda": "12.8", "os": "ubuntu-latest"}, False),
        ({"cuda": "12.8", "os": "linux"}, True),
        ({"cuda": "12.8", "runner": "self-hosted"}, True),
        ({"build_name": "manywheel-py3_9-rocm6_3"}, False),
        ({"build_name": "manywheel-py3_9-cuda12_6"}, True),
    ],
)
def test_needs_gpu_is_inferred_from_runner(values, needs_gpu):
    assert make_cell(values).needs_gpu is needs_gpu


@pytest.mark.parametrize(
    ("values", "image"),
    [
        ({"container": "python:3.12"}, "python:3.12"),
        ({"container": {"image": "debian", "options": "--init"}}, "debian"),
        ({"Image": "debian"}, "debian"),
        ({"image": "ubuntu-latest"}, None),
        ({"container": False}, None),
        ({"database": {"image": "postgres:17"}}, None),
        ({"container_image": "org/builder:cpu", "validation_runner": "windows.4xlarge"}, None),
        ({"container_image": "org/builder:cpu", "validation_runner": "macos-m1-stable"}, None),
    ],
)
def test_unused_image_is_ignored(values, image):
    assert make_cell(values).image == image


def test_workflow_job_ignores_matrix_image():
    cell = make_cell({"os": "windows", "arch": "arm64", "image": "app"}, runner="ubuntu-latest", job="cross")
    assert (cell.os, cell.arch, cell.image) == ("linux", "x86_64", None)
