"""The plugin works beside pytest-xdist, pytest-cov and pytest-randomly."""

import sys

import pytest
from support.machines import posix_only

pytestmark = posix_only

EXISTING = ("--ci-python", sys.executable)
PASSING = {"test_it.py": "def test_it(): pass"}
ALL_PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": None, "PYTEST_PLUGINS": None}


@pytest.mark.parametrize(
    "options",
    [["--cov=.", "--cov-fail-under=99", "-p", "no:cacheprovider"], ["-n2", "--dist=loadfile", "--cov"]],
)
def test_plugin_works_with_xdist_cov_and_randomly(project, options):
    config = "[pytest]\naddopts = -p no:cacheprovider --cov=. --cov-report= -n0"
    project.write({**PASSING, "pytest.ini": config}).matrix({"n": 1}, {"n": 2})
    before = project.contents()
    done = project.replay(*EXISTING, *options, "--randomly-seed=1", env=ALL_PLUGINS)
    assert (done.code, list(done.outcomes.values())) == (0, ["passed", "passed"]), done.text
    assert list(done.cells) == sorted(done.cells)
    assert "--cov measured nothing" in done.out
    assert project.contents() == before


def test_disabling_randomly_applies_in_the_cells(project):
    test = "def test_it(pytestconfig): assert not pytestconfig.pluginmanager.has_plugin('randomly')"
    done = (
        project.write({"test_it.py": test}).matrix().replay(*EXISTING, "-p", "no:randomly", env=ALL_PLUGINS)
    )
    assert done.code == 0, done.text
