"""From a red run on a stand-in for GitHub to the user's own line, in one word."""

import json
from platform import python_version
from xml.etree import ElementTree

import pytest
from support import joblogs
from support.github import REPOSITORY
from support.logs import Step, build_job_log
from support.project import PYPROJECT, PYTHON, Project

BROKEN = "def size(box):\n    return box['sise']\n"
FAILURE = "tests/test_size.py::test_size - KeyError: 'sise'"
WORKFLOW = f"""
    name: CI
    on: push
    jobs:
      test:
        runs-on: ubuntu-latest
        strategy: {{matrix: {{python: ["{PYTHON}"], shard: [1, 2]}}}}
        steps:
          - uses: actions/checkout@v4
          - run: pip install . pytest
          - run: pytest
"""


@pytest.fixture
def clone(project, github, tmp_path):
    """A fresh clone of a project whose run 7 is red, in two jobs alike. Run 6 was green."""
    origin = Project(tmp_path / "origin", project.env).write(
        {
            "pyproject.toml": PYPROJECT,
            "src/widget/__init__.py": BROKEN,
            "tests/test_size.py": "import widget\ndef test_size(): assert widget.size({'size': 1})\ndef test_other(): pass",
            ".github/workflows/ci.yml": WORKFLOW,
        }
    )
    commit = origin.commit()
    project.git("clone", "-q", str(origin.root), ".")
    project.git("remote", "set-url", "origin", f"https://github.com/{REPOSITORY}.git")
    branch = project.git("branch", "--show-current")
    for run, conclusion, failures in [(6, "success", []), (7, "failure", [FAILURE])]:
        github.add_run(run, conclusion, commit=commit if failures else "a" * 40, branch=branch)
        output = joblogs.format_pytest_session(
            *failures, python=python_version(), root="/home/runner/work/widget/widget"
        )
        pluggy = "1.6.0" if failures else "1.5.0"
        steps = (
            Step("pip install . pytest", f"Successfully installed pluggy-{pluggy}"),
            Step("pytest", output, failed=bool(failures)),
        )
        for name in (f"test ({PYTHON}, 1)", f"test ({PYTHON}, 2)"):
            log = build_job_log(*steps, python=python_version(), name=name, commit=commit, setup=True)
            github.add_job(name, conclusion, run=run, log=log)
    return project


@pytest.mark.sandbox
@pytest.mark.slow
def test_bare_command_finds_the_failing_line_and_proves_the_fix(clone, tmp_path):
    red = clone.cireplay()
    assert red.code == 1, red.text
    assert f"https://github.com/{REPOSITORY}/actions/runs/7" in red.err
    assert red.out.count("KeyError: 'sise'") == 1
    assert "site-packages" not in red.out
    assert red.out.splitlines()[-5:] == [
        f"test ({PYTHON}, 1)  failed (reproduced)  1 failed",
        "",
        "reproduced: It fails here as it did in CI, at src/widget/__init__.py:2",
        "Next: cireplay --watch  # replay on each save",
        "  or: cireplay why      # find the cause",
    ]

    from_below = clone.replay("--junitxml", tmp_path / "junit.xml", source="auto", cwd="tests")
    assert from_below.out.count("KeyError: 'sise'") == 1
    junit = ElementTree.parse(tmp_path / "junit.xml").find(".//failure").text
    for text in (from_below.out, junit, from_below.cell["tests"][0]["traceback"]):
        assert "\n../src/widget/__init__.py:2: KeyError" in text
        assert "\ntest_size.py:2: " in text

    fixed = clone.write({"src/widget/__init__.py": BROKEN.replace("sise", "size")}).cireplay()
    assert fixed.code == 0, fixed.text
    proof, advice = fixed.out.splitlines()[-2:]
    commit = clone.git("rev-parse", "--short=7", "HEAD")
    assert proof.startswith(f"Fixed: fails at {commit}, passes with your changes.")
    assert advice == "Next: cireplay --failed  # replay every job that failed"


def test_other_commands_find_the_run_too(clone):
    [group] = json.loads(clone.cireplay("triage", "--json").out)["groups"]
    assert (len(group["jobs"]), "/actions/runs/7" in group["replay"]) == (2, True)
    compared = clone.cireplay("diff").out
    assert "/actions/runs/6/job/1" in compared
    assert "1.5.0" in compared
    assert f"test ({PYTHON}, 2)" in clone.cireplay("shell", "--failed").err


def test_green_run_prints_one_sentence_and_exits_with_0(clone, github):
    github.runs[1]["conclusion"] = "success"
    green = clone.cireplay()
    assert (green.code, green.out) == (0, "")
    assert "is green at" in green.err
    github.runs.clear()
    assert (clone.replay(source="auto").code, clone.cireplay("run", "--allow-empty").code) == (5, 0)
