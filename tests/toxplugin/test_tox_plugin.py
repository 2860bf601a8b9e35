import contextlib
import signal
import subprocess
import sys

import psutil
import pytest
from support.exported import list_project_files, run_command, run_tox
from support.waiting import wait_until
from uv import find_uv_bin

OTHER_OS = "ubuntu-latest" if sys.platform == "win32" else "windows-latest"
CONFIGURATIONS = {
    "tox.ini": """
        [tox]
        env_list = own
        requires = not-installed-here
        [testenv]
        set_env = LEAKED = 1
        commands = python -c "print('the project ran')"
    """,
    "tox.toml": """
        env_list = ["own"]
        [env_run_base]
        set_env = { LEAKED = "1" }
        commands = [["python", "-c", "print('the project ran')"]]
    """,
}
TESTS = """
import os
def test_passes(): assert "LEAKED" not in os.environ
def test_fails(): assert False
"""


@pytest.fixture
def project(project):
    project.write({"test_it.py": TESTS, "test_other.py": "def test_other(): assert False"})
    return project.matrix({"build_name": "a.b"}, {"build_name": "far", "os": OTHER_OS})


# Installing tox into a cell takes seconds, and one test of that is enough.
IN_A_VENV = ("--ci-backend", "venv")


def replay(project, *arguments, **options):
    return run_tox(project, "--ci-replay", "matrix.json", *arguments, **options)


def test_plain_tox_loads_only_the_options(project):
    program = (
        "import sys, tox.run; tox.run.main(['-qq', 'list']); "
        "print(*sorted(name for name in sys.modules if name.startswith('pytest_cireplay.')))"
    )
    loaded = run_command(project, sys.executable, "-c", program).out.splitlines()[-1]
    assert (
        loaded
        == "pytest_cireplay.config pytest_cireplay.config.options pytest_cireplay.startup pytest_cireplay.toxplugin pytest_cireplay.toxplugin.entry"
    )


@pytest.mark.parametrize("name", [None, *CONFIGURATIONS])
def test_cells_are_the_only_environments(project, name):
    project.write({name: CONFIGURATIONS[name]} if name else {})
    done = replay(project, "-q", "list", "--no-desc")
    assert done.out.split() == ["a_b", "far"], done.text


@pytest.mark.slow
def test_a_cell_takes_tests_and_options_and_nothing_of_the_projects_tox(project):
    before = list_project_files(project.write({"tox.ini": CONFIGURATIONS["tox.ini"]}))
    options = ["-v", "-e", "a_b", "--ci-report", project.report]
    done = replay(project, "run", *options, "--", "test_it.py", "-k", "passes or other")
    assert (done.code, done.cell["backend"]) == (0, "tox"), done.text
    assert "test_it.py::test_passes PASSED" in done.out
    assert "the project ran" not in done.out
    assert list_project_files(project) == before


def test_skipped_cell_is_not_a_pass(project):
    project.matrix({"build_name": "far", "os": OTHER_OS}, {"build_name": "farther", "os": OTHER_OS})
    done = replay(project)
    assert done.code != 0
    assert "far: SKIP" in done.out
    assert "--ci-anyway" in done.out


def test_one_cell_runs_anyway_and_shows_its_differences(project):
    done = replay(project, "run", "-e", "far", *IN_A_VENV, "--", "-k", "passes")
    assert done.code == 0, done.text
    assert "Differences from CI in far:\n  os: CI " in done.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ci-replay", "absent.json", "list"], "absent.json"),
        (["--ci-as-of", "soon", "list"], "--ci-as-of must be"),
        (["run", "--ci-cell", "far", "--ci-strict"], "far: FAIL"),
        (["run", "-e", "py"], "no selected cell is named 'py'"),
        (["exec", "-e", "a_b", "--", "python"], "cireplay shell"),
    ],
)
def test_what_cannot_run_fails_with_a_message(project, arguments, message):
    done = replay(project, *arguments)
    assert done.code != 0
    assert message in done.text
    assert "Traceback" not in done.text


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_ctrl_c_ends_the_cells_tests(project):
    project.write({"test_it.py": "import os\nos.execvp('sleep', ['sleep', '600'])"})
    argv = [sys.executable, "-m", "tox", "--ci-replay", "matrix.json", "-e", "a_b", *IN_A_VENV]
    with subprocess.Popen(argv, cwd=project.root, env=project.env) as process:
        wait_until(lambda: process.poll() is not None or list_sleeping_processes(process), "the cell's tests")
        (inner,) = list_sleeping_processes(process)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) != 0
    assert not inner.is_running() or inner.status() == psutil.STATUS_ZOMBIE


def list_sleeping_processes(process):
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [child] if child.cmdline() == ["sleep", "600"] else []
    return found


def test_cells_run_with_tox_uv_installed(project):
    target = project.root.parent / "tox-uv"
    install = ["pip", "install", "--python", sys.executable, "--target", target, "--no-deps"]
    assert run_command(project, find_uv_bin(), *install, "tox-uv", "tox-uv-bare").code == 0
    env = {"PYTHONPATH": str(target)}
    assert "tox-uv" in run_tox(project, "--version", env=env).out
    done = replay(project, "run", "-e", "a_b", *IN_A_VENV, "--", "-k", "passes", env=env)
    assert "a_b: OK" in done.out, done.text


def test_plain_tox_can_take_a_name_that_a_cell_had(project):
    built = replay(project, "run", "-e", "a_b", "--notest", *IN_A_VENV)
    assert "the environment is built, and no test ran" in built.out, built.text
    assert (project.root / ".tox/ci-replay/a_b/log/replay.log").is_file()
    done = run_tox(project.write({"tox.ini": "[testenv:a_b]\nskip_install = true"}), "run", "-e", "a_b")
    assert done.code == 0, done.text
