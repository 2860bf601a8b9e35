"""Code that runs inside a cell works on Python 3.8."""

import pytest
from support.logs import Step, build_job_log
from support.project import PYPROJECT

from pytest_cireplay.guest import GUEST_DIRECTORY

pytestmark = pytest.mark.sandbox

OLDEST_PYTHON = "3.8"
SETUP_PYTHON = {"uses": "actions/setup-python@v5", "with": {"python-version": OLDEST_PYTHON}}
IMPORT_ALL = """
    import importlib, pathlib, sys
    assert sys.version_info[:2] == (3, 8)
    for path in sorted(pathlib.Path().glob("guest/**/*.py"), key=str):
        if path.parent.name == "probe":
            importlib.import_module("_cireplay_probe." + path.stem if path.stem != "__init__" else "_cireplay_probe")
        else:
            importlib.import_module("guest." + path.stem)
        print("saw", path)
    sys.exit(1)
"""
TESTS = """
    import unittest, widget
    class Test(unittest.TestCase):
        def test_a(self): pass
        def test_b(self): raise KeyError(widget.VALUE)
"""


def test_every_module_of_the_guest_package_imports(project):
    paths = GUEST_DIRECTORY.rglob("*.py")
    sources = {path.relative_to(GUEST_DIRECTORY.parent).as_posix(): path.read_text() for path in paths}
    project.write({**sources, "import_all.py": IMPORT_ALL})
    project.workflow(SETUP_PYTHON, "pip install pytest", "python import_all.py")
    replay = project.run()
    assert replay.seen == sorted(sources), replay.text


@pytest.mark.parametrize(
    ("install", "command"),
    [
        ("pip install . pytest", "pytest"),
        ("pip install uv && uv pip install --system .", "python -m unittest"),
        pytest.param("pip install tox", "tox -e py", marks=pytest.mark.slow),
    ],
)
def test_a_dated_log_replays_a_selected_test_before_and_after_an_edit(project, install, command):
    log = build_job_log(Step(install), Step(command), python=OLDEST_PYTHON, date="2024-12-01", setup=True)
    tox_ini = "[testenv]\ndeps = pytest\ncommands = pytest"
    project.write({"pyproject.toml": PYPROJECT, "tox.ini": tox_ini, "test_it.py": TESTS, "job.log": log})
    for value in (1, 2):
        project.write(
            {"src/widget/__init__.py": "from .core import VALUE", "src/widget/core.py": f"VALUE = {value}"}
        )
        replay = project.run("test_it.py::Test::test_b", source="job.log")
        assert [test["message"] for test in replay.cell["tests"]] == [f"KeyError: {value}"], replay.text
        assert replay.cell["python"].startswith(f"{OLDEST_PYTHON}.")
