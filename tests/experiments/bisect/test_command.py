"""`cireplay bisect` as a real process, on wheels from an index on loopback."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support.logs import Step, build_job_log
from support.project import PYTHON
from support.waiting import wait_until

from pytest_cireplay.cli.main import main

BISECT = ("bisect", "--good", "../good.log", "--bad", "../bad.log", "--network", "host")


class BisectProject:
    """A project whose only test is check.py, in which `version(name)` is the installed version, or 0.

    The test requests /ran from the index, which is how its runs are counted.
    """

    def __init__(self, project, index):
        self.project, self.index = project, index
        self.original_env = project.env
        project.env = {name: value for name, value in project.env.items() if not name.startswith("PIP_")}
        project.env |= {"UV_DEFAULT_INDEX": index.url, "PIP_CONFIG_FILE": os.devnull}

    def publish(self, name, versions, uploaded="2024-01-01", **wheel):
        for version in versions:
            self.index.add(name, str(version), uploaded=uploaded, **wheel)

    def write_check(self, body):
        start = f"import socket\nwith socket.create_connection(('127.0.0.1', {urlsplit(self.index.url).port})) as index:\n"
        start += "    index.sendall(b'GET /ran HTTP/1.0\\r\\n\\r\\n')\n    index.makefile().read()\n"
        start += "import importlib.util, sys\n"
        start += (
            "version = lambda name: importlib.util.find_spec(name) and int(__import__(name).VERSION) or 0\n"
        )
        self.project.write({"check.py": start + textwrap.dedent(body)})

    def write_log(self, side, packages, *, requirements=None, command="python check.py", env=None, **job):
        installed = " ".join(f"{name}-{version}" for name, version in packages.items())
        text = build_job_log(
            Step(f"pip install {requirements or ' '.join(packages)}", f"Successfully installed {installed}"),
            Step(command, failed=side == "bad", env=env or {}),
            **{"python": PYTHON, "date": "2024-06-01", "setup": True, **job},
        )
        (self.project.root.parent / f"{side}.log").write_text(text, encoding="utf-8")

    def write_logs(self, good, bad, **options):
        self.write_log("good", good, **options)
        self.write_log("bad", bad, **options)

    def bisect(self, *arguments, code=0):
        result = self.project.cireplay(*BISECT, "--json", *arguments)
        assert result.code == code, result.text
        return json.loads(result.out)

    @property
    def run_count(self):
        return self.index.requests.count("/ran")


@pytest.fixture
def bisect_project(project, index):
    return BisectProject(project, index)


@pytest.fixture
def single_package_project(bisect_project):
    bisect_project.publish("lib", range(1, 5))
    bisect_project.write_check("assert version('lib') < 3")
    bisect_project.write_logs({"lib": 1}, {"lib": 4})
    return bisect_project


def summarize_culprits(document):
    return [
        (culprit["package"], culprit["last_good"], culprit["first_bad"]) for culprit in document["culprits"]
    ]


@pytest.mark.slow
def test_trial_overrides_requirements_and_reuses_checkpoint(bisect_project):
    """The bad side pins lib and has helper 2, but lib 2 must be tested with helper 1."""
    for name in ("core", "helper", "extra", "same"):
        bisect_project.publish(name, (1, 2, 3))
    for number in (1, 2, 3):
        module = f"import core\nVERSION = '{number}'\nif core.VERSION != VERSION: raise SystemError('core')\n"
        requires = [f"core=={number}", "helper", *["extra"] * (number > 2)]
        bisect_project.publish("lib", [number], requires=requires, files={"lib.py": module})
    bisect_project.write_check("""
        assert version('lib') < 3
        assert (version('lib'), version('helper')) != (2, 2), 'another cause'
    """)
    bisect_project.write_log(
        "good", {"lib": 1, "core": 1, "helper": 1, "same": 1}, requirements="lib==1 same"
    )
    bisect_project.write_log(
        "bad", {"lib": 3, "core": 3, "helper": 2, "extra": 1, "same": 1}, requirements="lib==3 same"
    )
    document = bisect_project.bisect()
    assert (summarize_culprits(document), document["verified"]) == ([("lib", "2", "3")], False)
    assert (document["culprits"][0]["moves_with"], document["runs"]) == (
        ["core", "extra"],
        bisect_project.run_count,
    )
    assert bisect_project.index.requests.count("/files/same-1-py3-none-any.whl") == 2


@pytest.mark.slow
def test_aborted_search_lists_differences_from_ci(single_package_project):
    single_package_project.write_check("pass")
    single_package_project.write_log("bad", {"lib": 5})
    result = single_package_project.project.cireplay(*BISECT)
    assert (result.code, result.out, single_package_project.run_count) == (1, "", 2)
    assert "differs from CI" in result.err
    assert "package lib: CI 5, here 4" in result.err


@pytest.mark.slow
def test_tox_packages_are_limited_by_date_and_varied_by_pins(bisect_project):
    for number in (1, 2, 3):
        bisect_project.publish("my-lib", [number], uploaded=f"2026-0{number}-01")
    bisect_project.project.env = bisect_project.original_env | {
        "PIP_EXTRA_INDEX_URL": bisect_project.index.url
    }  # for tox itself
    bisect_project.write_check("""
        import unittest
        class Test(unittest.TestCase):
            def test_it(self): assert version('my_lib') < 3
    """)
    bisect_project.project.write(
        {"tox.ini": "[testenv]\nskip_install = true\ndeps = my-lib\ncommands = python -m unittest check"}
    )
    bisect_project.write_log("bad", {"my-lib": 3}, requirements="tox", command="tox -e py", date="2026-04-01")
    assert summarize_culprits(bisect_project.bisect("--good", "2026-02-15")) == [("my-lib", "2", "3")]


@pytest.mark.parametrize(
    "steps",
    [
        [{"uses": "astral-sh/setup-uv@v6"}, {"run": "uv run --extra test check.py"}],
        [{"run": "pip install lib --index-url https://ci.test/simple\npython check.py"}],
    ],
    ids=["uv-run", "pip-with-index-override"],
)
@pytest.mark.slow
def test_one_step_that_installs_and_tests(bisect_project, steps):
    for number in (1, 2, 3):
        bisect_project.publish("lib", [number], uploaded=f"2024-0{number}-01")
    bisect_project.write_check("assert version('lib') < 2")
    job = {"runs-on": "ubuntu-latest", "steps": [{"uses": "actions/checkout@v4"}, *steps]}
    project = '[project]\nname = "widget"\nversion = "1"\noptional-dependencies.test = ["lib"]'
    bisect_project.project.write({"ci.yml": {"on": "push", "jobs": {"test": job}}, "pyproject.toml": project})
    dates = ("--good=2024-01-15", "--bad=2024-03-15")
    document = bisect_project.bisect(
        *dates, "ci.yml", f"--index=https://ci.test/*={bisect_project.index.url}"
    )
    assert summarize_culprits(document) == [("lib", "1", "2")]


@pytest.mark.slow
def test_reports_python_as_cause(single_package_project):
    other = "3.12" if PYTHON != "3.12" else "3.11"
    single_package_project.write_check(f"assert sys.version_info[1] != {other[2:]}")
    single_package_project.write_log("bad", {"lib": 4}, python=other)
    document = single_package_project.bisect()
    assert (document["cause"], document["culprits"]) == ("python", [])
    assert f"Python {other}" in document["message"]


@pytest.mark.skipif(sys.platform == "win32", reason="the line is for a POSIX shell")
@pytest.mark.slow
def test_suggested_git_bisect_command_finds_commit(single_package_project):
    project = single_package_project.project
    good = project.commit()
    single_package_project.write_check("assert False")
    bad_commit = project.commit()
    single_package_project.write_log("good", {"lib": 1}, commit=good)
    single_package_project.write_log("bad", {"lib": 4}, commit=project.write({"NEWS": "later"}).commit())
    document = single_package_project.bisect()
    assert (document["cause"], document["culprits"]) == ("code", [])
    env = project.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{project.env['PATH']}"}
    result = subprocess.run(
        document["command"], shell=True, cwd=project.root, env=env, capture_output=True, text=True
    )
    assert f"{bad_commit} is the first bad commit" in result.stdout.replace("'bad'", "bad"), result.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
@pytest.mark.slow
def test_resumes_after_ctrl_c(single_package_project):
    project, interrupted = single_package_project.project, threading.Event()
    single_package_project.index.before_answer = lambda path: (
        single_package_project.run_count < 5 or interrupted.wait(60)
    )
    argv = [sys.executable, "-m", "pytest_cireplay", *BISECT]
    with subprocess.Popen(
        argv, cwd=project.root, env=project.env, stderr=subprocess.PIPE, text=True
    ) as first:
        # Both sides, both ends of the search, and a release.
        wait_until(lambda: single_package_project.run_count == 5 or first.poll() is not None, "the fifth run")
        first.send_signal(signal.SIGINT)
        assert "to resume" in first.communicate(timeout=60)[1]
    assert first.returncode == 2
    interrupted.set()
    document = single_package_project.bisect()
    assert summarize_culprits(document) == [("lib", "2", "3")]
    assert (document["resumed"], document["runs"]) == (4, single_package_project.run_count - 5)


@pytest.mark.docker
@pytest.mark.slow
def test_bisects_in_container(single_package_project, image, tmp_path):
    single_package_project.project.env["CIREPLAY_CACHE_DIR"] = str(tmp_path / "cache")
    single_package_project.write_check(
        "import os; assert version('lib') < 3 and os.path.exists('/.dockerenv')"
    )
    single_package_project.write_logs({"lib": 1}, {"lib": 4}, image=image, python="3.11")
    try:
        assert summarize_culprits(single_package_project.bisect("--backend", "docker")) == [("lib", "2", "3")]
    finally:
        single_package_project.project.cireplay("cache", "prune", "--all")  # Its checkpoints are images.


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--good 2024-13-01 --bad now", "--good must be a log, `now`, a date such as"),
        ("--good 2024-01-01 --bad 2024-01-01", "the same date"),
        ("--good green.log --bad now", "green.log does not exist"),
        ("--good 2024-01-01 --bad now --repeat 0", "--repeat must be"),
        ("--good 2024-01-01 --bad now --python snake", "not a Python version"),
        ("--good 2024-01-01 --bad now --cell x", "none is given"),
    ],
)
def test_bad_usage_is_explained(arguments, expected_message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["bisect", *arguments.split()]) == 4
    assert expected_message in capsys.readouterr().err
