"""Real replays of a project from its own workflow file, with no configuration."""

import textwrap

import pytest
from support.logs import Step, build_job_log
from support.project import PYPROJECT, PYTHON

WORKFLOW = ".github/workflows/ci.yml"
TESTS = """\
import gadget
import widget

def test_project():
    assert widget.NAME == "widget"

def test_gadget():
    assert gadget.VERSION == "1.0"
"""
PASSED = {"tests/test_widget.py::test_project": "passed", "tests/test_widget.py::test_gadget": "passed"}
FAILED = PASSED | {"tests/test_widget.py::test_gadget": "failed"}


def workflow(*scripts, axis=""):
    steps = "".join(f"      - run: {script}\n" for script in scripts)
    head = f"""\
        on: pull_request
        jobs:
          test:
            runs-on: ubuntu-latest
            strategy:
              matrix: {{python: ["{PYTHON}"], {axis}}}
            steps:
              - uses: actions/checkout@v4
              - uses: actions/setup-python@v5
                with:
                  python-version: ${{{{ matrix.python }}}}
        """
    return {WORKFLOW: textwrap.dedent(head) + steps}


@pytest.fixture
def widget(project, index):
    """Its tests pass with gadget 1.0, and not with the newest."""
    index.add("cireplay-gadget", "1.0", files={"gadget.py": "VERSION = '1.0'"})
    index.add("cireplay-gadget", "2.0", files={"gadget.py": "VERSION = '2.0'"})
    files = {"pyproject.toml": PYPROJECT, "widget.py": "NAME = 'widget'", "tests/test_widget.py": TESTS}
    return project.write(files)


@pytest.fixture
def replay(widget, index):
    def replay(*arguments):
        return widget.replay("--ci-index", f"{index.url}={index.url}", *arguments, source=WORKFLOW)

    return replay


@pytest.mark.slow
def test_pip_installs_each_cells_requirements(widget, index, replay):
    widget.write({"dev.txt": f"--extra-index-url {index.url}\npytest"})
    install = "pip install . -r dev.txt cireplay-gadget==${{ matrix.gadget }}"
    widget.write(workflow(install, "mkdir out", "pytest --junitxml=out/a.xml", axis="gadget: ['1.0', '2.0']"))
    cells = replay().cells.values()
    assert [{test["id"]: test["outcome"] for test in cell["tests"]} for cell in cells] == [PASSED, FAILED]


@pytest.mark.slow
def test_poetry_is_provided_by_its_action_and_runs_for_real(widget, replay):
    settings = '[tool.poetry.group.test.dependencies]\npytest = "*"'
    widget.write(
        {
            "pyproject.toml": f'{PYPROJECT}requires-python = ">={PYTHON},<4"\n{settings}',
            "test_one.py": "def test_one(): pass",
        }
    )
    widget.workflow(
        {"uses": "snok/install-poetry@v1"}, "poetry install --no-root", "poetry run pytest test_one.py"
    )
    outcome = widget.run()
    assert outcome.tests == {"test_one.py::test_one": "passed"}, outcome.text
    assert "poetry" not in outcome.cell["packages"]


@pytest.mark.slow
def test_ci_versions_and_date_apply_inside_tox_and_its_tests_are_narrowed(widget):
    settings = "[testenv]\nskip_install = true\nsetenv = PYTHONPATH = lib\ndeps = pytest\n  six\n  idna\ncommands = pytest test_one.py"
    widget.write({"tox.ini": settings, "test_one.py": "def test_one(): pass\ndef test_two(): 1/0"})
    tox = Step(
        "tox -e py",
        "py: install_deps> python -I -m pip install pytest six idna\nSuccessfully installed six-1.15.0",
    )
    widget.write(
        {"job.log": build_job_log(Step("pip install tox"), tox, python="3.11", date="2024-03-01", setup=True)}
    )
    outcome = widget.replay("-k", "not two", source="job.log")
    assert outcome.tests == {"test_one.py::test_one": "passed"}, outcome.text
    assert [outcome.cell["packages"][name] for name in ("six", "idna", "pytest")] == [
        "1.15.0",
        "3.6",
        "8.0.2",
    ]


def test_a_log_gives_the_workflow_its_versions_and_its_verdict(widget, index, replay):
    install = f"pip install . pytest cireplay-gadget --extra-index-url {index.url}"
    widget.write(workflow(install, "pytest ${{ steps.pick.outputs.tests }}"))
    index.add("cireplay-gadget", "3.0", files={"gadget.py": "VERSION = '1.0'"})
    summary = """\
        =========================== short test summary info ============================
        FAILED tests/test_widget.py::test_gadget - AssertionError: assert '2.0' == '1.0'
        ========================= 1 failed, 1 passed in 0.01s ==========================
        """
    steps = (
        Step(install, "Successfully installed cireplay-gadget-2.0 widget-1.0"),
        Step("pytest tests", textwrap.dedent(summary), failed=True),
    )
    widget.write({"job.log": build_job_log(*steps, python=PYTHON, name=f"test ({PYTHON})", setup=True)})
    outcome = replay("--ci-replay", "job.log", "--ci-as-of", "now")
    assert (outcome.tests, outcome.cell["verdict"]) == (FAILED, "reproduced"), outcome.text
    assert outcome.differences("step") == []


def test_tests_under_always_run_after_a_failure(project):
    last = "pytest test_c.py\n        if: always()"
    files = {f"test_{name}.py": f"def test_it(): assert {name != 'a'}" for name in "abc"}
    project.write(files | workflow("pip install pytest", "pytest test_a.py", "pytest test_b.py", last))
    done = project.replay(source=WORKFLOW)
    assert done.tests == {"test_a.py::test_it": "failed", "test_c.py::test_it": "passed"}, done.text


@pytest.mark.sandbox
def test_unavailable_additional_python_is_a_difference(project):
    pythons = {"uses": "actions/setup-python@v5", "with": {"python-version": f"graalpy-3.1\n{PYTHON}"}}
    ran = project.workflow(pythons, "python -V").run()
    assert ran.cell["reason"] == "1 passed, but `Python graalpy3.1` did not run here"
    assert [found["local"] for found in ran.differences("python")] == ["missing"]
