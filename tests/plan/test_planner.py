"""Planning: a cell, the settings and a machine give a ReplayPlan."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from support.joblogs import END, EXIT_1, build_log, format_checkout, format_preamble, format_run_step

from pytest_cireplay.errors import UsageError
from pytest_cireplay.model.machine import Engine, Machine
from pytest_cireplay.plan.bare import UV_PIP_INSTALL
from pytest_cireplay.replay.planning import plan_cells
from pytest_cireplay.replay.reading import read_request
from pytest_cireplay.report.plans import format_step

MATRICES = Path(__file__).parents[2] / "matrices"
LINUX = Machine(os="linux", arch="x86_64")
WITH_DOCKER = Machine(os="linux", arch="x86_64", engine=Engine(os="linux", arch="x86_64"))
MAC_WITH_DOCKER = Machine(
    os="macos", arch="aarch64", engine=Engine(os="linux", arch="aarch64", emulates=True)
)
INSTALLABLE = '[project]\nname = "widget"\nversion = "1"\n'
ROCM = {
    "build_name": "manywheel-py3_12-rocm6_4",
    "python_version": "3.12",
    "gpu_arch_type": "rocm",
    "desired_cuda": "rocm6.4",
    "validation_runner": "linux.2xlarge",
    "container_image": "pytorch/manylinux2_28-builder:rocm6.4",
    "installation": "pip3 install --pre torch torchvision --index-url https://download.pytorch.org/whl/nightly/rocm6.4",
}


@pytest.fixture
def plan(project):
    def _plan(*cells, machine=LINUX, files=None, source="matrix.json", **options):
        project.write({"matrix.json": {"include": [*cells, {"build_name": "filler"}]}, **(files or {})})
        return plan_cells(read_request([str(project.root / source)], options, cwd=project.root), machine)

    return _plan


def list_commands(script):
    """Of each of our steps, the line that matters, less the words that all have."""
    assert script.error is None
    lines = []
    for step in script.steps:
        line = [line for line in format_step(step).splitlines() if " install " in line or step.runs_tests][-1]
        lines.append(line.removeprefix(f"{UV_PIP_INSTALL} ").removesuffix(' --build-constraints "$held"'))
    return lines


@pytest.mark.parametrize(
    ("script", "is_debian_based", "options", "expected"),
    [
        ("pytest", True, {}, None),
        ("echo 'do not use sudo'; pytest", True, {}, None),
        ("sudo make install; pytest", True, {}, "buildpack-deps:26.04"),
        ("env A=1 apt-get install jq; pytest", True, {}, "buildpack-deps:26.04"),
        ("pytest", False, {}, "buildpack-deps:26.04"),
        ("pytest", True, {"system": "image", "image": ["*=mirror/runner"]}, "mirror/runner"),
        ("sudo make install; pytest", False, {"system": "host"}, None),
    ],
)
def test_a_hosted_job_gets_an_image_only_if_it_needs_one(project, script, is_debian_based, options, expected):
    project.workflow(script)
    request = read_request([str(project.root / "ci.yml")], options, cwd=project.root)
    [planned] = plan_cells(request, replace(LINUX, is_debian_based=is_debian_based))
    assert planned.image == expected


def test_a_bare_pytorch_cell_runs_its_installation_and_the_smoke_test(plan):
    script, _ = plan(ROCM, files={"pyproject.toml": INSTALLABLE, "test/smoke_test.py": "def test_a(): pass"})
    assert script.skip is None  # Its runner has no GPU.
    assert list_commands(script) == [
        "python -m pip install --pre torch torchvision --index-url https://download.pytorch.org/whl/nightly/rocm6.4",
        "-r ./pyproject.toml pytest --no-sources",
        ". pytest --no-sources --no-build-isolation",
        "python -m pytest test/smoke_test.py",
    ]


@pytest.mark.parametrize(
    ("cell", "machine", "options", "backend", "skip", "aspects"),
    [
        (ROCM, LINUX, {}, "venv", None, []),
        (ROCM, WITH_DOCKER, {"system": "host"}, "venv", None, ["image"]),
        (ROCM, WITH_DOCKER, {}, "docker", None, []),
        (ROCM, WITH_DOCKER, {"backend": "venv"}, "venv", None, []),
        (ROCM, MAC_WITH_DOCKER, {}, "docker", None, ["arch"]),
        ({"os": "ubuntu-latest"}, MAC_WITH_DOCKER, {}, "venv", "--ci-backend docker", ["arch", "os"]),
        ({"os": "ubuntu-24.04-arm"}, MAC_WITH_DOCKER, {"backend": "docker"}, "docker", None, ["image"]),
        ({"os": "windows-latest"}, WITH_DOCKER, {"anyway": True}, "venv", None, ["os"]),
        ({"cuda": "12.6"}, LINUX, {}, "venv", "--ci-anyway", ["accelerator"]),
        ({"package_type": "libtorch"}, LINUX, {"anyway": True}, "venv", "no Python", []),
    ],
)
def test_cell_placement(plan, cell, machine, options, backend, skip, aspects):
    script, _ = plan(cell, machine=machine, **options)
    assert script.backend == backend
    assert skip in script.skip.message if skip else script.skip is None
    assert [difference.aspect for difference in script.differences] == aspects


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, ["pytest"]),
        (
            {"requirements.txt": "six", "requirements-dev.txt": "mock"},
            ["-r requirements.txt -r requirements-dev.txt pytest"],
        ),
        (
            {"pyproject.toml": INSTALLABLE + "optional-dependencies = {dev = [], tests = []}"},
            ["'.[tests]' pytest"],
        ),
        ({"pyproject.toml": INSTALLABLE + '[dependency-groups]\ntest = ["mock"]'}, [". --group test pytest"]),
        ({"pyproject.toml": INSTALLABLE + "[tool.cireplay]\nproject = false"}, ["pytest"]),
        ({"pyproject.toml": INSTALLABLE + '[tool.cireplay]\nproject = ".[gpu]"'}, ["'.[gpu]' pytest"]),
        ({"pyproject.toml": '[tool.cireplay]\nproject = "widget<2"'}, ["'widget<2' pytest"]),
        ({"pyproject.toml": '[tool.cireplay]\ninstall = ["numpy=={numpy}.*"]'}, ["'numpy==1.26.*' pytest"]),
    ],
)
def test_default_install_targets(plan, files, expected):
    assert list_commands(plan({"numpy": "1.26"}, files=files)[0])[-2:] == [*expected, "python -m pytest"]


@pytest.mark.parametrize(
    ("cell", "configuration", "message"),
    [
        ({"numpi": "2"}, 'install = ["numpy=={numpy}"]', "Did you mean 'numpi'?"),
        ({"numpy": "2 --index-url x"}, 'install = ["numpy=={numpy}"]', "is not a valid requirement"),
        ({"installation": "pip install a; rm -rf ~"}, "", "shell syntax"),
        ({"python": "3.12"}, 'project = "./absent"', "contains no Python project"),
        ({"python": "3.12"}, 'tests = ["absent.py"]', "not in the working tree"),
    ],
)
def test_planning_error_names_its_cause(plan, cell, configuration, message):
    assert message in plan(cell, files={"pyproject.toml": f"[tool.cireplay]\n{configuration}"})[0].error


def test_an_empty_test_module_is_not_run_as_a_script(plan):
    files = {"pyproject.toml": '[tool.cireplay]\ntests = ["test_a.py"]', "test_a.py": "import os"}
    assert list_commands(plan({"python": "3.12"}, files=files)[0])[-1] == "python -m pytest test_a.py"


@pytest.mark.parametrize(
    ("selectors", "expected"),
    [
        (["*rocm*"], ["manywheel-py3_12-rocm6_4"]),
        (["python=3.10"], ["exact"]),
        (["python-version=3.12,accelerator=rocm"], ["manywheel-py3_12-rocm6_4"]),
        (["python=3.1*", "filler"], ["manywheel-py3_12-rocm6_4", "exact", "filler"]),
        (["gpu.count=2"], ["exact"]),
    ],
)
def test_selectors(plan, selectors, expected):
    scripts = plan(ROCM, {"build_name": "exact", "python": "3.10.11", "gpu": {"count": 2}}, cell=selectors)
    assert [script.cell.id for script in scripts] == expected


@pytest.mark.parametrize(
    ("configuration", "message"),
    [
        ("pasenv = []", "no key 'pasenv'. Did you mean 'pass-env'?"),
        ("jobs = 1.5", "jobs must be a whole number"),
        ('as-of = "yesterday"', "as-of must be `now`, a date"),
        ('index = ["no-sign"]', "index must be FROM=TO"),
        ("env = 1", "env must be a table"),
        ("tests = [", "cannot be read as TOML"),
    ],
)
def test_invalid_configuration_error_names_the_file(plan, configuration, message):
    with pytest.raises(UsageError, match=r"pyproject\.toml") as caught:
        plan(files={"pyproject.toml": f"[tool.cireplay]\n{configuration}"})
    assert message in str(caught.value)


def test_option_overrides_the_configuration(plan):
    files = {"pyproject.toml": "[tool.cireplay]\ntimeout = 60\nas-of = 2025-01-01\nstrict = true"}
    [script] = plan(files=files, timeout="5")
    assert (script.timeout, script.as_of.isoformat(), script.strict) == (5, "2025-01-01T00:00:00+00:00", True)


@pytest.mark.parametrize("matrix", sorted(MATRICES.glob("*.*[nl]")), ids=lambda path: path.name)
def test_every_cell_of_the_bundled_matrices_is_planned(plan, matrix):
    scripts = plan(source=matrix, anyway=True)
    assert scripts
    assert all(list_commands(script)[0].startswith("python -m pip install --pre torch") for script in scripts)


def test_plan_changes_nothing(project, tmp_path):
    before = project.write({"pyproject.toml": INSTALLABLE}).matrix(ROCM).contents()
    ran = project.cireplay(
        "plan",
        "matrix.json",
        "--json",
        "--backend",
        "venv",
        env={"CIREPLAY_CACHE_DIR": str(tmp_path / "unused")},
    )
    [cell] = json.loads(ran.out)["cells"]
    assert [action["action"] for action in cell["actions"]] == ["script"] * 4
    assert (project.contents(), (tmp_path / "unused").exists()) == (before, False)


def test_set_changes_a_value_of_the_cell_as_a_difference(plan):
    files = {"pyproject.toml": '[tool.cireplay]\ninstall = ["numpy=={numpy}.*"]'}
    [script] = plan(
        {"python": "3.9", "numpy": "1.26"}, files=files, cell=["numpy=*"], set=["python=3.11", "numpy=2"]
    )
    assert (script.python, list_commands(script)[0]) == ("3.11", "'numpy==2.*' pytest")
    assert [(found.ci, found.local) for found in script.differences] == [("3.9", "3.11"), ("1.26", "2")]
    assert "Did you mean 'numpy'?" in plan({"numpy": "1"}, set=["nunpy=2"])[0].error


@pytest.mark.parametrize(
    ("inputs", "builds_its_own_way", "last"),
    [
        ({"build-command": "make wheel"}, False, "import widget"),
        ({"build-command": "make wheel", "build-platform": "python-build-package"}, True, "import widget"),
        ({"run-smoke-test": "false"}, False, "--no-build-isolation"),
    ],
)
def test_a_wheel_job_follows_its_inputs(plan, inputs, builds_its_own_way, last):
    inputs = {"build-matrix": json.dumps({"include": [ROCM]}), "package-name": "widget", **inputs}
    head = ["##[group] Inputs", *(f"  {name}: {value}" for name, value in inputs.items()), "##[endgroup]"]
    text = build_log(format_preamble(f"acme / build-{ROCM['build_name']}"), *head)
    [script] = plan(source="job.log", files={"job.log": text, "pyproject.toml": INSTALLABLE})
    assert any("make wheel" in step.script for step in script.steps) is builds_its_own_way
    assert (last in script.steps[-1].script, script.steps[-1].runs_tests) == (True, True)


def test_a_later_step_that_failed_with_findings_of_its_own_runs_too(plan):
    flake8 = format_run_step("flake8", "a.py:1:1: F401 unused", EXIT_1)
    later = (
        flake8,
        format_run_step("mypy", "a.py:2: error: A", EXIT_1),
        format_run_step("cat report.xml", "cat: no", EXIT_1),
    )
    text = build_log(format_preamble(), format_checkout(), flake8, *later, END)
    (script,) = plan(files={"job.log": text}, source="job.log")
    assert [step.script for step in script.steps if step.runs_tests] == ["flake8", "mypy"]


def test_set_gives_the_tests_a_clock_and_a_seed(plan):
    script = plan({"python": "3.12"}, set=["clock=2026-08-31T10:00:00Z", "hash-seed=2"])[0]
    assert (script.conditions.clock, script.seeds) == ("2026-08-31T10:00:00+00:00", {"hash-seed": "2"})
    assert "clock must be a date" in plan({"python": "3.12"}, set=["clock=noon"])[0].error
    assert "hash-seed must be a whole number" in plan({"python": "3.12"}, set=["hash-seed=x"])[0].error
