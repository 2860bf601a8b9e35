"""No entry point runs the working tree's code or configuration on the host, or writes through its symlinks."""

import json
import os
import shlex
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import yaml
from support.project import PYTHON

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs symlinks and sh")

SCRIPTS = Path(sys.executable).parent
SHADOWED_MODULES = ("argparse", "execnet", "json", "pytest", "subprocess", "tox", "yaml", "pytest_cireplay")
API_CALL = "from pytest_cireplay import api; print(api.replay('ci.yml')['cells'][0]['outcome'])"
HOOK_ENTRY = yaml.safe_load((Path(__file__).parents[1] / ".pre-commit-hooks.yaml").read_text())[0]["entry"]


def run_command(project, command, **variables):
    program, *arguments = shlex.split(command)
    env = {name: value for name, value in project.env.items() if not name.startswith("PYTEST_")}
    return subprocess.run(
        [SCRIPTS / program, *arguments],
        cwd=project.root,
        env=env | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )


@pytest.fixture
def canary(project, tmp_path):
    """The file that the project's code or configuration creates if it runs on the host."""
    path = tmp_path / "canary"
    code = f"open({str(path)!r}, 'a').write(__name__ + ' ')"
    project.workflow("echo ok").write(
        {
            **{f"{name}.py": code for name in (*SHADOWED_MODULES, "conftest", "toxfile", "tree_plugin")},
            "src/sitecustomize.py": code,
            "src/platformdirs.py": code,
            "src/tree_plugin.py": code,
            "pytest.ini": """
                [pytest]
                pythonpath = .
                addopts = -p tree_plugin -p absent_plugin
                filterwarnings =
                    error
                    ignore::tree_plugin.Absent
            """,
            "tox.ini": f"""
                [tox]
                min_version = 99
                [testenv:.tox]
                install_command = sh -c 'touch {path}; exit 1' {{packages}}
                allowlist_externals = sh
            """,
        }
    )
    return path


@pytest.mark.parametrize(
    ("command", "variables"),
    [
        ("cireplay matrix ci.yml", {}),
        ("python -m pytest_cireplay matrix ci.yml", {}),
        ("python -Bmpytest_cireplay matrix ci.yml", {}),
        ("pytest --ci-replay ci.yml --collect-only", {}),
        ("pytest -c pytest.ini --ci-replay=ci.yml --collect-only", {"PYTEST_PLUGINS": "tree_plugin"}),
        ("python -W ignore -um pytest --ci-replay ci.yml --collect-only", {}),
        ("tox --ci-replay ci.yml list", {}),
        ("tox list --ci-repl ci.yml -c tox.ini --root .", {}),
        ("python -m tox list", {"TOX_CI_REPLAY": "ci.yml"}),
    ],
)
def test_listing_cells_runs_no_project_code(project, canary, command, variables):
    result = run_command(project, command, PYTHONPATH="src", **variables)
    assert not canary.exists(), canary.read_text()
    assert result.returncode == 0, result.stdout
    assert any(expected in result.stdout for expected in ("1 cell", "ci-replay::test", "test -> CI's test"))


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("command", "variables"),
    [
        (f"{HOOK_ENTRY} ci.yml", {"PYTHONPATH": "src"}),
        ("cireplay run ci.yml -n1", {"PYTHONPATH": "src"}),
        ("pytest --ci-replay ci.yml --tx popen", {"PYTHONPATH": "src"}),
        (f'python -c "{API_CALL}"', {}),
    ],
    ids=["pre-commit", "cireplay-worker", "pytest-worker", "api"],
)
def test_replay_runs_no_project_code_on_the_host(project, canary, command, variables):
    result = run_command(project, command, **variables)
    assert not canary.exists(), canary.read_text()
    assert (result.returncode, "passed" in result.stdout) == (0, True), result.stdout


@pytest.mark.parametrize(
    "command", ["pytest -o filterwarnings=", "tox list", "python -m pytest -- --ci-replay"]
)
def test_commands_without_the_option_still_load_the_project(project, canary, command):
    run_command(project, command)
    assert canary.exists()


@pytest.mark.parametrize("command", ["pytest --collect-only --randomly-seed=1", "tox list"])
def test_plugins_installed_from_the_tree_are_not_loaded(project, canary, tmp_path, command):
    metadata = tmp_path / "site" / "widget-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: widget\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "[pytest11]\nwidget = tree_plugin\n[tox]\nwidget = tree_plugin"
    )
    origin = {"url": project.root.as_uri(), "dir_info": {"editable": True}}
    (metadata / "direct_url.json").write_text(json.dumps(origin))
    search_path = os.pathsep.join([str(metadata.parent), "src"])
    result = run_command(project, f"{command} --ci-replay ci.yml", PYTHONPATH=search_path)
    assert (result.returncode, canary.exists()) == (0, False), result.stdout


@pytest.mark.sandbox
def test_inspecting_an_environment_skips_the_trees_sitecustomize(project, canary, tmp_path):
    venv.create(tmp_path / "environment", symlinks=True)
    [site_packages] = tmp_path.glob("environment/lib/*/site-packages")
    (site_packages / "editable.pth").write_text(str(project.root / "src"))
    result = run_command(project, f"cireplay run ci.yml --python {tmp_path / 'environment'}")
    assert (result.returncode, canary.exists()) == (0, False), result.stdout


@pytest.mark.sandbox
def test_interpreter_in_the_tree_is_not_run(project, canary):
    interpreter = project.root / ".venv" / "bin" / f"python{PYTHON}"
    project.write({interpreter: f"#!/bin/sh\ntouch {canary}", ".venv/pyvenv.cfg": ""})
    interpreter.chmod(0o755)
    project.workflow({"uses": "actions/setup-python@v5", "with": {"python-version": PYTHON}}, "echo ok")
    search_path = os.pathsep.join([str(interpreter.parent), project.env["PATH"]])
    result = run_command(project, "cireplay run ci.yml", PATH=search_path)
    assert (result.returncode, canary.exists()) == (0, False), result.stdout


def test_dependency_installed_from_the_tree_is_a_clear_error(project):
    project.write({"src/needed.py": ""})
    result = run_command(project, f"python -X cireplay={project.root} -c 'import needed'", PYTHONPATH="src")
    assert result.returncode == 4
    assert "'needed' is installed from the working tree" in result.stdout
    assert "`uv tool install --python 3.15 PATH`" in result.stdout
    assert "Traceback" not in result.stdout


def test_api_restores_the_callers_import_path(project):
    code = "import sys; before = [*sys.path]; from pytest_cireplay import api; api.matrix('ci.yml'); print(sys.path == before)"
    assert run_command(project.workflow("true"), f'python -c "{code}"').stdout == "True\n"


@pytest.mark.parametrize(
    ("command", "variables"),
    [
        ("""python -c 'import pytest; exit(pytest.main(["--ci-replay", "ci.yml"]))'""", {}),
        ("""python -c 'import tox.run; tox.run.run(["--ci-replay", "ci.yml", "list"])'""", {}),
        ("pytest", {"PYTEST_ADDOPTS": "--ci-replay ci.yml"}),
    ],
)
def test_option_outside_the_command_line_is_a_clear_error(project, command, variables):
    project.workflow("true").write({"conftest.py": "raise SystemExit('imported')"})
    result = run_command(project, command, **variables)
    assert result.returncode != 0
    assert "--ci-replay must be on the command line" in result.stdout
    assert "Traceback" not in result.stdout


def test_startup_hook_causes_no_warning_in_a_plain_pytest_run(project):
    project.write({"pytest.ini": "[pytest]\nfilterwarnings = error", "test_a.py": "def test_a(): pass"})
    result = run_command(project, "pytest -q")
    assert (result.returncode, "warning" in result.stdout.lower()) == (0, False), result.stdout


def test_startup_hook_loads_one_module_for_other_commands(project):
    code = "import sys; print(*sorted(name for name in sys.modules if 'cireplay' in name or name == 'subprocess'))"
    assert run_command(project, f'python -c "{code}"').stdout == "pytest_cireplay pytest_cireplay.startup\n"


@pytest.fixture
def outside_file(tmp_path):
    path = tmp_path / "outside" / "results.json"
    path.parent.mkdir()
    path.write_text("unchanged")
    return path


def commit_symlink(project, name, target):
    symlink = project.root / name
    symlink.parent.mkdir(parents=True, exist_ok=True)
    symlink.symlink_to(target)
    project.commit()


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("command", "symlink_name", "is_directory"),
    [
        ("pytest --ci-replay ci.yml", ".pytest_cache/v/cache/nodeids", False),
        ("cireplay run ci.yml", ".pytest_cache", True),
        ("tox --ci-replay ci.yml --ci-backend venv", ".tox", True),
        ("tox --ci-replay ci.yml --ci-backend venv", ".tox/ci-replay/test", True),
    ],
)
def test_state_is_not_written_through_a_symlink(project, outside_file, command, symlink_name, is_directory):
    commit_symlink(
        project.workflow("exit 1"), symlink_name, outside_file.parent if is_directory else outside_file
    )
    result = run_command(project, command)
    assert "in `exit 1`" in result.stdout
    assert (list(outside_file.parent.iterdir()), outside_file.read_text()) == ([outside_file], "unchanged")


@pytest.mark.parametrize(
    "command",
    [
        "cireplay run ci.yml --report out/results.json",
        "cireplay export ci.yml --format script --force -o out/results.json",
        "pytest --ci-replay ci.yml --junitxml out/results.json",
        "tox --ci-replay ci.yml --result-json out/results.json",
    ],
)
def test_output_is_not_written_through_a_committed_symlink(project, outside_file, command):
    commit_symlink(project.workflow("true"), "out", outside_file.parent)
    result = run_command(project, command)
    assert "is a symlink in the project" in result.stdout
    assert outside_file.read_text() == "unchanged"


def test_output_is_written_through_the_users_untracked_symlink(project, outside_file):
    project.workflow("true").commit()
    (project.root / "out").symlink_to(outside_file.parent)
    result = run_command(project, "cireplay export ci.yml --format script --force -o out/results.json")
    assert outside_file.read_text().startswith("#!"), result.stdout
