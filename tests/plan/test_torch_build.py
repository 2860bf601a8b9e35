"""In a bare matrix, the accelerator selects the build of torch."""

import shutil

import pytest
from support.index import Index

from pytest_cireplay.model.machine import Machine
from pytest_cireplay.replay.planning import plan_cells
from pytest_cireplay.replay.reading import read_request

PROJECT = '[project]\nname = "widget"\nversion = "1"\n'
REQUIRES_TORCH = {"pyproject.toml": PROJECT + 'dependencies = ["torch"]'}
RELEASES = "https://download.pytorch.org/whl"


def plan_cell(project, files, **values):
    project.write({"matrix.json": {"include": [values]}, **files})
    request = read_request([str(project.root / "matrix.json")], {"anyway": True}, cwd=project.root)
    return plan_cells(request, Machine(os="linux", arch="x86_64"))[0]


def get_torch_arguments(plan):
    """Return the installer's arguments in the step that installs torch, or None without that step."""
    for step in plan.steps:
        if step.title.startswith("Install torch"):
            return step.script.splitlines()[0].partition("--break-system-packages ")[2]
    return None


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"accelerator": "cpu"}, f"torch --index-url {RELEASES}/cpu"),
        ({"cuda": "12.6"}, f"torch --index-url {RELEASES}/cu126"),
        ({"accelerator": "rocm6.3"}, f"torch --index-url {RELEASES}/rocm6.3"),
        ({"accelerator": "cpu", "channel": "nightly"}, f"torch --index-url {RELEASES}/nightly/cpu --pre"),
        ({"python": "3.12"}, None),
    ],
)
def test_accelerator_selects_the_index(project, values, expected):
    assert get_torch_arguments(plan_cell(project, REQUIRES_TORCH, **values)) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"pyproject.toml": PROJECT + 'dependencies = ["torchvision<1"]'}, "torch 'torchvision<1'"),
        ({"pyproject.toml": PROJECT + '[dependency-groups]\ntest = ["torch==2.7.1"]'}, "torch torch==2.7.1"),
        ({"requirements.txt": "numpy\r\ntorch==2.7.1  # pinned\r\n"}, "torch torch==2.7.1"),
        ({"setup.py": 'setup(name="widget", install_requires=[f"torch>={VERSION}"])'}, "torch"),
        ({"pyproject.toml": PROJECT + 'keywords = ["torch"]\ndependencies = ["torchlike"]'}, None),
    ],
)
def test_declared_requirements_are_installed_from_that_index(project, files, expected):
    arguments = get_torch_arguments(plan_cell(project, files, accelerator="cpu"))
    assert arguments == (expected and f"{expected} --index-url {RELEASES}/cpu")


def test_accelerator_without_a_version_is_a_difference(project):
    plan = plan_cell(project, REQUIRES_TORCH, accelerator="rocm")
    assert get_torch_arguments(plan) is None
    assert [each.ci for each in plan.differences if each.name == "torch"] == ["rocm"]


def test_extension_is_built_against_the_selected_torch(project):
    files = {"pyproject.toml": PROJECT + '[build-system]\nrequires = ["setuptools", "torch"]'}
    assert "--no-build-isolation" in plan_cell(project, files, accelerator="cpu").steps[-2].script


@pytest.mark.sandbox
def test_each_cell_installs_its_build_and_runs_the_smoke_test(project, tmp_path):
    project.write(
        {
            "requirements.txt": "torch",
            "test/smoke_test.py": "def test_import(): import torch",
            "test/test_other.py": "def test_other(): assert False",
            "matrix.json": {"accelerator": ["cpu", "cu126"]},
        }
    )
    indexes = {build: Index(tmp_path / build) for build in ("cpu", "cu126")}
    try:
        for build, index in indexes.items():
            index.add("torch", f"2.0+{build}")
        overrides = [f"--ci-index={RELEASES}/{build}={index.url}" for build, index in indexes.items()]
        result = project.replay("--ci-anyway", *overrides)
    finally:
        for index in indexes.values():
            index.close()
    assert result.code == 0, result.text
    assert [cell["packages"]["torch"] for cell in result.cells.values()] == ["2.0+cpu", "2.0+cu126"]


@pytest.mark.sandbox
def test_later_requirement_cannot_replace_the_selected_build(project, index):
    index.add("torch", "2.0+cpu")
    wheel = index.add("cireplay-a", "1.0", requires=["torch>=2.1"])
    project.write({"test_a.py": "def test_a(): pass"})
    shutil.copy(wheel, project.root)
    project.write({"requirements.txt": f"torch\n./{wheel.name}"}).matrix({"accelerator": "cpu"})
    result = project.replay(f"--ci-index={RELEASES}/*={index.url}")
    assert result.cell["outcome"] == "error"
    assert "torch==2.0+cpu" in result.text
