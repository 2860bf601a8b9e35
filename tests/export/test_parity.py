"""One workflow, with a cell that passes and one that fails, through every way to run it."""

import json
import re
import sys

import pytest
from support.exported import (
    WITHOUT_US,
    build_and_run,
    build_path_with_uv,
    list_project_files,
    run_script,
    run_tox,
    write_export,
)
from support.index import Index
from support.logs import Step, build_job_log
from support.project import PYPROJECT, PYTHON, Project, build_user_environment

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the workflow is for Linux")

ODD = 'it\'s "x" {env:HOME} {posargs} [] $(touch pwned) `id` $HOME # 100%41 \\{ ; a: b\n@END\n[env.x] é\\'
# Python 3.11 is that of the Docker image, whichever Python runs this test.
WORKFLOW = """
on: pull_request
env: {PY: "3.11"}
jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        include:
          - {build_name: good, gear: "<2"}
          - {build_name: bad, gear: ">=2"}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "${{ env.PY }}"}
      - uses: astral-sh/setup-uv@v6
      - id: second
        run: |
          # @END
          into_second() { uv pip install --python "$RUNNER_TEMP/second/bin/python" "$@"; }
          python -m venv --without-pip "$RUNNER_TEMP/second"
          into_second --extra-index-url INDEX 'cireplay-gear${{ matrix.gear }}' . pytest
          echo "$RUNNER_TEMP/second/bin" >> "$GITHUB_PATH"
          printf 'LINES<<EOF\\none\\ntwo\\nEOF\\n' >> "$GITHUB_ENV"
          echo directory=tests >> "$GITHUB_OUTPUT"
      - id: allowed
        run: exit 3
        continue-on-error: true
      - if: steps.allowed.outcome == 'success' || env.LINES == ''
        run: exit 4
      - if: steps.allowed.outcome != 'success' && steps.second.outputs.directory
        shell: python
        run: open("made", "w").write("${{ steps.allowed.conclusion }}")
      - run: pytest -s -rA
        working-directory: ${{ steps.second.outputs.directory }}
        env:
          ODD: ODD_VALUE
"""
TESTS = f"""
import importlib.metadata, json, os, pathlib, sys
import cireplay_gear, widget

def test_gear():
    packages = {{found.name.lower().replace("_", "-"): found.version for found in importlib.metadata.distributions()}}
    print("PACKAGES", json.dumps(packages))
    assert cireplay_gear.VERSION == "1.0"

def test_setting():
    assert (os.environ["ODD"], os.environ["LINES"]) == ({ODD!r}, "one\\ntwo")
    assert sys.version_info[:2] == (3, 11)
    assert json.loads(pathlib.Path(os.environ["GITHUB_EVENT_PATH"]).read_text())["number"] == 1
    print("USER", os.getuid(), os.popen("sudo id -un").read())
    assert "second" in widget.__file__
    assert pathlib.Path.cwd().name == "tests"
    assert pathlib.Path("../made").read_text() == "success"
    assert not pathlib.Path("../private.txt").exists()
    assert not list(pathlib.Path("..").rglob("pwned"))
    pathlib.Path("../pyproject.toml").write_text("spoilt")
"""


class Job:
    """The project, what `cireplay run` makes of each cell, and exports that are older than a new release."""

    def __init__(self, project, index):
        self.project = project
        options = ["--index", f"{index.url}={index.url}"]
        cells = project.cireplay("run", "ci.yml", "--report", project.report, *options).cells
        assert {name: cell["outcome"] for name, cell in cells.items()} == {"good": "passed", "bad": "failed"}
        self.replayed = {name: _summarize_replay(cell) for name, cell in cells.items()}
        self.files = {
            name: write_export(project, form, name, *more, *options, source="ci.yml")
            for name, form, more in [
                ("good.sh", "script", ["--cell=good"]),
                ("tox.toml", "tox", []),
                ("tox.ini", "tox", ["--cell=good"]),
                ("Dockerfile", "dockerfile", ["--cell=bad", "--image=*=replay-base:bookworm"]),
            ]
        }
        index.add("cireplay-gear", "1.1")
        index.add("cireplay-gear", "2.1")


def _summarize_replay(cell):
    tests = {test["id"].rpartition("::")[2]: test["outcome"] for test in cell["tests"]}
    return int(cell["outcome"] == "failed"), tests, cell["packages"]


def summary(done):
    tests = re.findall(r"^(PASSED|FAILED) \S+::(\w+)", done.out, re.MULTILINE)
    assert tests, done.text
    assert "Differs from CI" not in done.text
    packages = json.loads(re.search(r"PACKAGES (\{.*\})", done.out)[1])
    return done.code, {name: outcome.lower() for outcome, name in tests}, packages


@pytest.fixture(scope="module")
def job(tmp_path_factory, shared_cache, downloads):
    directory = tmp_path_factory.mktemp("parity")
    index = Index(directory / "index")
    index.add("cireplay-gear", "1.0")
    index.add("cireplay-gear", "2.0")
    project = Project(directory / "a directory" / "widget", build_user_environment(shared_cache, downloads))
    files = {
        "ci.yml": WORKFLOW.replace("ODD_VALUE", json.dumps(ODD)).replace("INDEX", index.url),
        "pyproject.toml": PYPROJECT,
        "src/widget/__init__.py": "",
        "tests/test_widget.py": TESTS,
        ".gitignore": "private.txt\n*.pem\n",
        "private.txt": "",
    }
    project.write(files).commit()
    before = list_project_files(project)
    yield Job(project, index)
    index.close()
    assert list_project_files(project) == before


def test_a_script_ends_as_the_replay_did(job):
    assert summary(run_script(job.project, job.files["good.sh"])) == job.replayed["good"]


@pytest.mark.parametrize(("name", "cell"), [("tox.toml", "bad"), ("tox.ini", "good")])
@pytest.mark.slow
def test_a_tox_file_ends_as_the_replay_did(job, name, cell):
    done = run_tox(
        job.project, "-c", job.files[name], "-e", cell, env=WITHOUT_US | build_path_with_uv(job.project)
    )
    assert summary(done) == job.replayed[cell]


@pytest.mark.docker
@pytest.mark.slow
def test_a_dockerfile_ends_as_the_replay_did(job):
    (done,) = build_and_run(job.project, [job.files["Dockerfile"]])
    assert summary(done) == job.replayed["bad"]
    assert "USER 1001 root" in done.out


@pytest.mark.parametrize("install", ["pip install", "uv pip install --system"])
def test_a_script_pins_as_a_replay_does(project, index, install):
    for name in ("pinned", "edited", "dated", "cpu"):
        for version, date in (("1.0", "2026-01-01"), ("2.0", "2026-02-01"), ("3.0", "2099-01-01")):
            index.add(f"cireplay-{name}", version, uploaded=date)
    installed = "Successfully installed cireplay-pinned-1.0 cireplay-edited-1.0 cireplay-cpu-1.0+cpu"
    steps = (
        Step("pip install uv"),
        Step(f"{install} -r requirements.txt", installed),
        Step("python show.py"),
    )
    files = {
        "job.log": build_job_log(*steps, python=PYTHON, setup=True),
        "requirements.txt": "-r nested/requirements.txt",
        "nested/requirements.txt": """
            --index-url https://example.invalid/simple
            cireplay-pinned
            cireplay-edited>=2
            cireplay-dated
            cireplay-cpu
        """,
        "show.py": """
            from importlib.metadata import version
            print("saw", *(version(f"cireplay-{name}") for name in ("pinned", "edited", "dated", "cpu")))
            raise SystemExit(1)
        """,
    }
    options = ["--index", f"https://example.invalid/*={index.url}"]
    replay = project.write(files).run(*options, source="job.log")
    assert replay.seen == ["1.0 2.0 2.0 1.0"], replay.text
    file = write_export(
        project, "script", "cell.sh", "--run-steps", "--no-replay", *options, source="job.log"
    )
    done = run_script(project, file)
    assert re.findall(r"^saw (.*)", done.out, re.MULTILINE) == replay.seen, done.text
