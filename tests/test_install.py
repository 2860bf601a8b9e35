"""Installed as users install it, outside the checkout, with the oldest and newest dependencies that we admit."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.project import PYTHON, Project
from uv import find_uv_bin

ROOT = Path(__file__).parents[1]
# Each needs something that only the cells have.
UNFRIENDLY = {
    "conftest.py": "import stamps\ndef pytest_addoption(parser): parser.addoption('--inside', action='store_true')",
    "pytest.ini": "[pytest]\naddopts = --inside",
}


@pytest.fixture
def release(tmp_path):
    """What a clone of ours holds of the package, uncommitted edits included."""
    clone = Project(tmp_path / "clone", {})
    shutil.copytree(ROOT / "pytest_cireplay", clone.root / "pytest_cireplay")
    for name in ("pyproject.toml", "pytest_cireplay.start", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, clone.root)
    clone.commit()
    return clone.root


@pytest.mark.parametrize(("form", "resolution"), [("wheel", "lowest-direct"), ("git", "highest")])
@pytest.mark.slow
def test_the_main_job_runs_from_a_fresh_install(project, github, release, tmp_path, form, resolution):
    env = {name: value for name, value in project.env.items() if not name.startswith("PYTEST_")}

    def run(*argv, cwd=tmp_path, code=0):
        done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    uv, programs = find_uv_bin(), tmp_path / "venv" / ("Scripts" if sys.platform == "win32" else "bin")
    run(uv, "venv", "--python", sys.executable, "venv")
    if form == "wheel":
        run(uv, "build", "--wheel", "--python", sys.executable, "--out-dir", "dist", release)
        # Only requirements that are named are lowered, so name ours.
        target = [*tmp_path.glob("dist/*.whl"), "-r", release / "pyproject.toml"]
    else:
        target = [f"git+{release.as_uri()}"]
    run(uv, "pip", "install", "--python", "venv", "--resolution", resolution, *target)
    shutil.copytree(ROOT / "examples" / "quickstart", project.root, dirs_exist_ok=True)
    project.write(UNFRIENDLY)
    arguments = ["--ci-replay", "matrix.json", "--ci-cell", "py3.1[01]", "--ci-report", project.report]
    output = run(
        programs / "pytest", *arguments, "--ci-report", tmp_path / "report.html", cwd=project.root, code=1
    )
    assert f"Python {PYTHON}" in output
    assert "pytest-9.2.0" in output or resolution == "highest"
    assert {name: cell["outcome"] for name, cell in project.cells().items()} == {
        "py3.10": "failed",
        "py3.11": "passed",
    }
    project.write(
        {"ci.yml": "on: pull_request\njobs: {a: {runs-on: ubuntu-latest, steps: [run: pytest -q]}}"}
    )
    assert "pytest -q" in run(programs / "cireplay", "plan", "ci.yml", cwd=project.root)
    assert "py3_10" in run(programs / "tox", "list", "--ci-replay", "matrix.json", cwd=project.root)
    in_tox = ["run", "--ci-replay", "matrix.json", "-e", "py3_11", "--ci-backend", "venv"]
    assert "py3_11: OK" in run(programs / "tox", *in_tox, cwd=project.root)
    assert "--watch" in run(programs / "cireplay", "completion", "bash")
    github.add_job("test (3.12)", "failure")
    github.faults["/jobs?"] = [(502, {}, "")]
    github.faults["/storage"] = [(200, {"Content-Length": "9999"}, "cut off")]
    triaged = run(programs / "cireplay", "triage", "https://github.com/acme/widget/actions/runs/7")
    assert "1 failed job" in triaged
    watch = [programs / "cireplay", "matrix.json", "--cell", "py3.11", "--watch"]
    with subprocess.Popen(watch, cwd=project.root, env=env, stdout=subprocess.PIPE, text=True) as process:
        assert any("Waiting for a save" in line for line in process.stdout)
        process.terminate()
