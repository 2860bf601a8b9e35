"""A run of selected tests relaunches the pytest of tox, nox or `uv run`, with the full step's result."""

import pytest
from support.project import PYPROJECT, PYTHON

pytestmark = pytest.mark.sandbox

SETUP = [
    {"uses": "actions/setup-python@v5", "with": {"python-version": PYTHON}},
    {"uses": "astral-sh/setup-uv@v6"},
]
# The mtime of pytest's file identifies each set-up of the environment.
TEST = """
    import os, pytest, widget.core
    def test_it():
        assert widget.core.VALUE == {expected}, f"{{widget.core.VALUE}} {{os.stat(pytest.__file__).st_mtime_ns}}"
"""
TOX = "[testenv]\ndeps = pytest\ncommands =\n  pytest\n"
NOX = """
    import nox
    @nox.session(venv_backend="uv")
    def tests(session):
        session.install(".", "pytest")
        session.run("pytest")
"""
STEPS = {
    "tox": ["uv tool install tox --with tox-uv", "tox -e py"],
    "nox": ["uv tool install nox", "nox"],
    "uv run": ["uv run --group test pytest"],
}


def write_widget_project(project, runner, tox=TOX):
    pyproject = PYPROJECT + '[dependency-groups]\ntest = ["pytest"]\n[tool.flit.sdist]\ninclude = ["tests"]'
    project.write(
        {"pyproject.toml": pyproject, "tox.ini": tox, "noxfile.py": NOX, "src/widget/__init__.py": ""}
    )
    return project.workflow(*SETUP, *STEPS[runner])


def run_with_value(project, value, expected):
    """Return the outcome and, if the test failed, the value that it saw and the time of its set-up."""
    project.write(
        {"src/widget/core.py": f"VALUE = {value}", "tests/test_it.py": TEST.format(expected=expected)}
    )
    result = project.run("tests/test_it.py")
    message = result.cell["tests"][0]["message"] or ""
    return result.cell["outcome"], *message.partition("\n")[0].split()[1:]


@pytest.mark.parametrize("runner", STEPS)
def test_module_and_test_edits_are_seen_without_new_set_up(project, runner):
    write_widget_project(project, runner)
    _, _, set_up_time = run_with_value(project, 1, 0)
    assert run_with_value(project, 2, 0) == ("failed", "2", set_up_time)
    assert run_with_value(project, 1, 3) == ("failed", "1", set_up_time)


def test_tox_that_checks_the_path_of_uv_accepts_the_wrapper(project):
    project.write({"tox.ini": f"[tox]\nno_package = true\n{TOX}", "test_a.py": "def test_a(): pass"})
    result = project.workflow(*SETUP, "uv tool install tox==4.28.4 --with tox-uv", "tox -e py").run()
    assert result.cell["outcome"] == "passed", result.text


@pytest.mark.slow
def test_pass_requires_commands_after_pytest_to_pass(project):
    write_widget_project(project, "tox", TOX + "  python -c 'import widget.core as c; assert c.VALUE != 2'")
    assert run_with_value(project, 1, 0)[:2] == ("failed", "1")
    assert [run_with_value(project, value, value) for value in (2, 3, 2)] == [
        ("failed",),
        ("passed",),
        ("failed",),
    ]


@pytest.mark.slow
def test_command_before_pytest_sees_edited_module(project):
    check = 'commands_pre = python -c \'exit("2" in open("src/widget/core.py").read())\''
    write_widget_project(project, "tox", TOX + check)
    assert run_with_value(project, 1, 1) == ("passed",)
    assert run_with_value(project, 2, 2)[0] == "failed"


@pytest.mark.slow
def test_version_command_of_project_script_reruns(project):
    write_widget_project(project, "tox", TOX.replace("  pytest\n", "  widget --version\n  pytest\n"))
    scripts = '[project.scripts]\nwidget = "widget.cli:main"\n'
    project.write({"pyproject.toml": PYPROJECT + scripts, "src/widget/cli.py": "def main(): pass"})
    assert run_with_value(project, 1, 1) == ("passed",)
    project.write({"src/widget/cli.py": "def renamed(): pass"})
    assert run_with_value(project, 1, 1)[0] == "failed"


def test_noxfile_check_after_pytest_reruns(project):
    write_widget_project(project, "nox")
    project.write({"noxfile.py": NOX + '        assert open("data.txt").read() == "a"', "data.txt": "a"})
    assert run_with_value(project, 1, 1) == ("passed",)
    project.write({"data.txt": "b"})
    assert run_with_value(project, 1, 1) == ("failed",)


def test_server_started_by_noxfile_is_available_to_tests(project):
    write_widget_project(project, "nox")
    server = '    import socket\n    server = socket.create_server(("127.0.0.1", 8123))\n'
    client = 'import socket\ndef test_it(): socket.create_connection(("127.0.0.1", 8123)).close()'
    project.write({"noxfile.py": NOX + server, "tests/test_it.py": client})
    assert [project.run("tests/test_it.py").cell["outcome"] for _ in range(2)] == ["passed", "passed"]


@pytest.mark.slow
def test_parallel_tox_environment_sees_edit(project):
    project.write({"data.txt": "a"})
    # The other environment goes on while pytest loads conftest.py.
    toxfile = """
        import time
        from tox.plugin import impl
        @impl
        def tox_before_run_commands(tox_env):
            while tox_env.name == "lint" and not tox_env.core["tox_root"].joinpath("loading").exists():
                time.sleep(0.05)
    """
    project.write(
        {"toxfile.py": toxfile, "tests/conftest.py": 'import time; open("loading", "w"); time.sleep(1)'}
    )
    lint = (
        "[testenv:lint]\nskip_install = true\ndeps =\nallowlist_externals = grep\ncommands = grep a data.txt"
    )
    write_widget_project(project, "tox", TOX + lint).workflow(*SETUP, STEPS["tox"][0], "tox p -e py,lint")
    assert run_with_value(project, 1, 1) == ("passed",)
    project.write({"data.txt": "b"})
    assert run_with_value(project, 1, 1) == ("failed",)


def test_selected_run_repeats_coverage_report_and_notes_unchecked_limit(project):
    commands = "coverage run --source=tests -m pytest\n  coverage report --fail-under=100"
    write_widget_project(project, "tox", f"[testenv]\ndeps =\n  pytest\n  coverage\ncommands =\n  {commands}")
    project.write({"tests/unused.py": "VALUE = 1", ".coveragerc": "[report]"})
    assert run_with_value(project, 1, 1) == ("passed",)
    _, _, set_up_time = run_with_value(project, 1, 0)
    assert run_with_value(project, 2, 2) == ("passed",)
    assert "the coverage limit was not checked" in project.cells()["test"]["reason"]
    assert run_with_value(project, 1, 0) == ("failed", "1", set_up_time)
    project.write({".coveragerc": "[report]\nomit = *"})  # `coverage report` then has no data, and fails.
    assert run_with_value(project, 1, 1) == ("failed",)


@pytest.mark.slow
def test_command_before_pytest_that_only_calls_stat_sees_edit(project):
    check = "commands_pre = python -c 'import os; exit(os.path.getsize(\"data.txt\") > 1)'"
    write_widget_project(project, "tox", TOX + check).write({"data.txt": "a"})
    assert run_with_value(project, 1, 1) == ("passed",)
    project.write({"data.txt": "aa"})
    assert run_with_value(project, 1, 1)[0] == "failed"
