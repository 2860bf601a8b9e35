"""A job is rebuilt from its log, and gets its verdict."""

import json
import platform
import venv

import pytest
from support.logs import WORKSPACE, Step, build_job_log
from support.project import PYPROJECT

EXACT = platform.python_version()
PYTEST = "iniconfig-2.1.0 packaging-25.0 pluggy-1.6.0 pygments-2.19.2 pytest-8.4.1"
INSTALL = Step("pip install pytest", f"Successfully installed {PYTEST}")
FAILED = "=== short test summary info ===\nFAILED tests/test_a.py::test_a - KeyError: 'k'\n=== 1 failed, 1 passed in 0.01s ==="
NIGHTLY = "https://download.pytorch.org/whl/nightly/cpu"


def replay(project, *steps, arguments=(), env=None, **log):
    project.write({"job.log": build_job_log(*steps, python=EXACT, **log)})
    return project.replay(*arguments, source="job.log", env=env)


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("raise KeyError('k')", "reproduced"),
        ("raise TypeError('k')", "different"),
        ("pass", "not-reproduced"),
    ],
)
def test_a_failed_job_gets_its_verdict(project, body, verdict):
    project.write({"tests/test_a.py": f"def test_a(): {body}\ndef test_b(): pass"})
    ran = replay(project, INSTALL, Step("pytest tests", FAILED, failed=True), arguments=["--ci-strict"])
    assert (ran.cell["verdict"], ran.cell["differences"]) == (verdict, [])
    assert ran.cell["packages"]["pytest"] == "8.4.1"


@pytest.mark.slow
def test_ci_failed_runs_just_the_failed_tests_also_under_xdist(project):
    project.write(
        {"tests/test_a.py": "def test_a(): raise KeyError('k')\ndef test_b(): pass", "tests/test_b.py": "1/0"}
    )
    install = Step("pip install pytest pytest-xdist", f"Successfully installed {PYTEST}")
    for command in ("pytest tests", "python -m pytest -n 2 tests"):
        ran = replay(project, install, Step(command, FAILED, failed=True), arguments=["--ci-failed"])
        assert (ran.tests, ran.cell["verdict"]) == ({"tests/test_a.py::test_a": "failed"}, "reproduced")


def test_ci_directory_and_variables_are_mapped_to_the_copy(project):
    test = """
        import os
        def test_a():
            assert os.path.basename(os.getcwd()) == "sub"
            assert open(os.environ["DATA"]).read() == "yes"
            assert (os.environ["MODE"], os.environ["CI"]) == ("fast", "true")
    """
    project.write({"sub/test_a.py": test, "data.txt": "yes"})
    step = Step("export MODE=fast\ncd sub\nmkdir -p out\npytest", env={"DATA": f"{WORKSPACE}/data.txt"})
    ran = replay(project, INSTALL, step)
    assert (ran.tests, ran.cell["verdict"]) == ({"test_a.py::test_a": "passed"}, "confirmed")


@pytest.mark.slow
def test_deleted_nightly_falls_back_to_the_newest_release_of_that_date(project, index):
    index.add("torch", "2.7.1+cpu", uploaded="2025-06-04", requires=["six"])
    index.add("torch", "2.8.0+cpu", uploaded="2025-08-06")
    project.write({"test_a.py": "import torch, six\ndef test_a(): pass"})
    output = f"Looking in indexes: {NIGHTLY}\nSuccessfully installed torch-2.9.0.dev20250701+cpu"
    steps = (Step(f"pip install --pre torch --index-url {NIGHTLY}", output), INSTALL, Step("pytest"))
    options = {
        "date": "2025-07-02",
        "env": {"PIP_FIND_LINKS": None, "PIP_EXTRA_INDEX_URL": "https://pypi.org/simple"},
    }
    mapped = f"--ci-index=https://download.pytorch.org/*={index.url}"
    ran = replay(project, *steps, arguments=[mapped], **options)
    assert (ran.cell["outcome"], ran.cell["packages"]["torch"]) == ("passed", "2.7.1+cpu")
    [fell] = [found for found in ran.differences("package") if found["name"] == "torch"]
    assert (fell["ci"], fell["local"]) == ("2.9.0.dev20250701+cpu", "2.7.1+cpu")


@pytest.mark.slow
def test_a_version_that_is_gone_or_for_another_platform_is_a_difference_and_with_strict_an_error(project):
    project.write({"test_a.py": "def test_a(): pass"})
    steps = (
        INSTALL,
        Step("pip install six", "Successfully installed pywin32-306 six-1.16.5"),
        Step("pytest"),
    )
    ran = replay(project, *steps)
    found = {each["name"]: (each["ci"], each["local"]) for each in ran.differences("package")}
    assert found == {"six": ("1.16.5", "1.17.0"), "pywin32": ("306", None)}
    assert replay(project, *steps, arguments=["--ci-strict"]).cell["outcome"] == "error"


@pytest.mark.slow
def test_unlogged_versions_are_resolved_as_of_the_job_start(project):
    project.write({"test_a.py": "def test_a(): pass"})
    ran = replay(project, Step("pip install pytest 'six>=1.0'"), Step("pytest"), date="2024-06-01")
    assert (ran.cell["packages"]["six"], ran.cell["packages"]["pytest"]) == ("1.16.0", "8.2.1")
    assert "six 1.16.0" in ran.differences("package")[0]["local"]


def test_edited_requirement_overrides_the_ci_version(project):
    project.write({"test_a.py": "def test_a(): pass", "requirements.txt": "six<1.17"})
    ran = replay(
        project,
        INSTALL,
        Step("pip install -r requirements.txt", "Successfully installed six-1.17.0"),
        Step("pytest"),
    )
    assert [(found["name"], found["local"]) for found in ran.differences("package")] == [("six", "1.16.0")]


def test_the_runners_own_python_comes_with_pip(project):
    project.write({"test_a.py": "import pip\ndef test_a(): pass"})
    assert replay(project, INSTALL, Step("pytest"), setup=True).cell["verdict"] == "confirmed"


def test_a_job_that_failed_installing_is_replayed_up_to_that_step(project):
    step = Step(
        "pip install -r requirements.txt", "ERROR: No matching distribution found for six==9", failed=True
    )
    for line, expected in (("six==9", ("failed", "reproduced")), ("six", ("passed", "not-reproduced"))):
        ran = replay(project.write({"requirements.txt": line}), step)
        assert (ran.cell["outcome"], ran.cell["verdict"]) == expected


@pytest.mark.parametrize("install", ["pip install -e .", "pip install widget"])
@pytest.mark.slow
def test_project_comes_from_the_tree_or_with_checkout_from_the_ci_commit(project, install):
    test = "import widget\ndef test_a(): assert widget.VALUE == 'committed'"
    commit = project.write(
        {"pyproject.toml": PYPROJECT, "src/widget.py": "VALUE = 'committed'", "test_a.py": test}
    ).commit()
    project.write({"src/widget.py": "VALUE = 'edited'"})
    steps = (INSTALL, Step(install, "Successfully installed widget-0.5"), Step("pytest"))
    edited = replay(project, *steps, commit=commit)
    assert (edited.cell["verdict"], edited.cell["packages"]["widget"]) == ("new-failure", "1.0")
    assert edited.differences("commit")[0]["local"].endswith("with edits")
    before = project.contents()
    clean = replay(project, *steps, commit=commit, arguments=["--ci-checkout"])
    assert (clean.cell["verdict"], clean.differences("commit")) == ("confirmed", [])
    assert project.contents() == before


def test_checkout_fetches_a_commit_that_only_the_remote_has(project, tmp_path):
    remote = type(project)(tmp_path / "acme" / "widget", project.env).write(
        {"test_theirs.py": "def test_a(): pass"}
    )
    commit = remote.commit()
    project.write({"test_ours.py": ""}).commit()
    project.git("remote", "add", "origin", str(remote.root))
    ran = replay(project, INSTALL, Step("pytest"), commit=commit, arguments=["--ci-checkout"])
    assert ran.tests == {"test_theirs.py::test_a": "passed"}


@pytest.mark.slow
def test_a_wheel_job_runs_its_smoke_test_as_a_script_and_then_its_functions(project, index):
    index.add("torch", "2.1.dev1+cpu", uploaded="2025-01-01")
    cell = {
        "python_version": EXACT.rpartition(".")[0],
        "desired_cuda": "cpu",
        "gpu_arch_type": "cpu",
        "validation_runner": "linux.2xlarge",
        "installation": f"pip3 install --pre torch torchvision --index-url {NIGHTLY}",
    }
    cell["build_name"] = f"manywheel-py{cell['python_version'].replace('.', '_')}-cpu"
    inputs = {
        "build-matrix": json.dumps({"include": [cell]}),
        "smoke-test-script": "test/smoke.py",
        "package-name": "widget",
        "pre-script": "pre.sh",
    }
    head = ["##[group] Inputs", *(f"  {name}: {value}" for name, value in inputs.items()), "##[endgroup]"]
    log = build_job_log(python=EXACT, name=f"acme / build-{cell['build_name']}").splitlines(keepends=True)
    log[4:4] = [f"2026-12-01T00:00:00.0000000Z {line}\n" for line in head]
    smoke = "import torch, widget\nassert widget.PREPARED\ndef test_never_ran_in_ci(): assert False"
    project.write(
        {
            "pyproject.toml": PYPROJECT,
            "widget.py": "",
            "test/smoke.py": smoke,
            "pre.sh": "echo PREPARED = True >> widget.py",
            "job.log": "".join(log),
        }
    )
    ran = project.replay(
        f"--ci-index=https://download.pytorch.org/*={index.url}",
        source="job.log",
        env={"PIP_FIND_LINKS": None, "PIP_CONFIG_FILE": "/dev/null"},
    )
    assert ran.tests == {"python test/smoke.py": "passed", "test/smoke.py::test_never_ran_in_ci": "failed"}
    assert (ran.cell["outcome"], ran.cell["verdict"]) == ("failed", "confirmed")
    assert "torchvision" not in ran.cell["packages"]
    assert ran.differences("step") == []


def test_ci_failed_works_on_dr_cis_report(project):
    line = "FAILED tests/test_a.py::test_a - KeyError: 'k'"
    job = {
        "id": 1,
        "name": "Tests / tests (3.11) / linux-job",
        "jobName": "tests (3.11) / linux-job",
        "conclusion": "failure",
    }
    job |= {
        "failure_lines": [line],
        "failure_captures": [],
        "html_url": "https://github.com/acme/widget/actions/runs/1/job/1",
    }
    project.write(
        {
            "drci.json": {"FAILED": [job]},
            "tests/test_a.py": "def test_a(): raise KeyError('k')\ndef test_b(): pass",
        }
    )
    [group] = json.loads(project.cireplay("triage", "drci.json", "--json").out)["groups"]
    ran = project.replay(*group["replay"].split()[3:], source="drci.json")
    assert (ran.tests, ran.cell["verdict"]) == ({"tests/test_a.py::test_a": "failed"}, "reproduced")
    assert [found["name"] for found in ran.differences("step")] == ["install"]


@pytest.mark.parametrize(
    ("files", "command", "expected"),
    [
        (
            {"test_a.py": "def test_a(): 1/0\ndef test_b(): pass"},
            "pytest | tee out.txt",
            ("failed", "new-failure"),
        ),
        ({}, "pytest | tee out.txt", ("skipped", "inconclusive")),
        ({"test_a.py": "import pytest\ndef test_a(): pytest.skip()"}, "pytest", ("skipped", "inconclusive")),
    ],
)
@pytest.mark.slow
def test_hidden_failure_or_missing_tests_is_not_a_pass(project, files, command, expected):
    ran = replay(project.write(files), INSTALL, Step(command))
    assert (ran.cell["outcome"], ran.cell["verdict"]) == expected


def test_a_pytest_that_only_its_header_shows_is_installed_whole(project):
    header = f"=== test session starts ===\nplatform linux -- Python {EXACT}, pytest-8.4.1, pluggy-1.6.0"
    ran = replay(
        project.write({"test_a.py": "def test_a(): pass"}), Step("pip install six"), Step("pytest", header)
    )
    assert (ran.cell["verdict"], ran.cell["packages"]["pytest"]) == ("confirmed", "8.4.1")


def test_a_working_directory_that_the_log_hides_is_found(project):
    project.write({"backend/tests/test_a.py": "def test_a(): raise KeyError('k')"})
    ran = replay(project, INSTALL, Step("pytest -q tests", FAILED, failed=True))
    assert (ran.cell["verdict"], ran.differences("step")[0]["local"]) == ("reproduced", "backend")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [(["-k", "test_b or test_c"], ["test_c"]), (["one/test_a.py::test_a", "two"], ["test_a", "test_c"])],
)
@pytest.mark.slow
def test_selection_narrows_each_ci_command_within_its_own_paths(project, arguments, expected):
    project.write(
        {
            "one/test_a.py": "def test_a(): pass\ndef test_b(): 1/0",
            "two/test_c.py": "import os\ndef test_c(): os.environ['TWO']",
        }
    )
    steps = (Step("pytest one -k 'not test_b'"), Step("pytest two", env={"TWO": "1"}))
    ran = replay(project, INSTALL, *steps, arguments=arguments)
    assert ([name.rpartition("::")[2] for name in ran.tests], ran.cell["verdict"]) == (expected, "confirmed")


@pytest.mark.slow
def test_tests_from_before_a_later_install_run_on_the_packages_that_they_had(project):
    project.write(
        {
            f"test_{minor}.py": f"import six\ndef test_a(): assert six.__version__ == '1.{minor}.0'"
            for minor in (16, 17)
        }
    )
    old, new = (
        Step(f"pip install six==1.{minor}.0", f"Successfully installed six-1.{minor}.0") for minor in (16, 17)
    )
    ran = replay(project, INSTALL, old, Step("pytest test_16.py"), new, Step("pytest test_17.py"))
    assert ran.tests == {"test_16.py::test_a": "passed", "test_17.py::test_a": "passed"}


def test_a_secret_is_a_difference(project):
    project.write({"test_a.py": "def test_a(tmp_path): pass"})
    ran = replay(project, INSTALL, Step("pytest", env={"API_KEY": "***"}))
    assert (ran.cell["verdict"], [found["name"] for found in ran.differences("env")]) == (
        "confirmed",
        ["API_KEY"],
    )


def test_existing_environment_without_pytest_does_not_use_the_one_on_path(project, tmp_path):
    venv.create(tmp_path / "empty", symlinks=True)
    ran = replay(
        project.write({"test_a.py": "def test_a(): pass"}),
        INSTALL,
        Step("pytest"),
        arguments=["--ci-python", tmp_path / "empty"],
    )
    assert "pytest: command not found" in ran.cell["reason"]
