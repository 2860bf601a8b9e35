import sys

import pytest
from support.project import PYTHON, Project, build_user_environment

TESTS = """
import os, signal, sys, time
def test_passes(): pass
def test_fails(): assert 1 == 2
def test_crashes(): os.kill(os.getpid(), signal.SIGKILL)
def test_hangs(): time.sleep(600)
def test_in_tox():
    assert os.environ["TOX_ENV_NAME"] == "a_b"
    assert os.path.exists(os.path.join(sys.prefix, ".tox-info.json"))
    assert "MY_SECRET" not in os.environ
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory, shared_cache, downloads):
    """A project whose cell tox has made, and that first replay."""
    project = Project(
        tmp_path_factory.mktemp("backend") / "widget", build_user_environment(shared_cache, downloads)
    )
    project.write({"test_it.py": TESTS}).matrix({"build_name": "a.b"})
    return project, project.replay("--ci-backend", "tox", "-k", "in_tox", env={"MY_SECRET": "1"})


def test_tox_makes_the_environment_and_runs_pytest(built):
    _, done = built
    assert done.tests == {"test_it.py::test_in_tox": "passed"}, done.text


@pytest.mark.slow
def test_the_result_is_that_of_a_venv(built):
    def summary(backend):
        done = built[0].replay("--ci-backend", backend, "-k", "passes or fails")
        fields = ("outcome", "reason", "verdict", "python", "differences")
        # virtualenv brings its own pip.
        packages = {name: version for name, version in done.cell["packages"].items() if name != "pip"}
        return {"tests": done.tests, "packages": packages, **{name: done.cell[name] for name in fields}}

    through_tox = summary("tox")
    assert through_tox["reason"] == "1 failed, 1 passed"
    assert through_tox == summary("venv")


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["-k", "crashes"], "in test_it.py::test_crashes"),
        (["-k", "hangs", "--ci-timeout", "3"], "timed out after 3 s"),
    ],
)
def test_tests_that_never_end_fail_the_cell(built, options, reason):
    done = built[0].replay("--ci-backend", "tox", *options)
    assert done.cell["outcome"] == "failed", done.text
    assert reason in done.cell["reason"]


def test_a_jobs_own_steps_run_as_they_are(project):
    steps = [
        {"uses": "actions/checkout@v4"},
        {"uses": "actions/setup-python@v5", "with": {"python-version": PYTHON}},
        {"run": 'test -z "${TOX_ENV_NAME:-}" && python -m unittest'},
    ]
    workflow = {"on": "pull_request", "jobs": {"test": {"runs-on": "ubuntu-latest", "steps": steps}}}
    tests = "import unittest\nclass T(unittest.TestCase):\n    def test_it(self): pass"
    done = project.write({"ci.yml": workflow, "test_it.py": tests}).replay(
        "--ci-backend", "tox", source="ci.yml"
    )
    assert list(done.tests.values()) == ["passed"], done.text
