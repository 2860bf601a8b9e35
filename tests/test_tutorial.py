"""The tutorial is followed from top to bottom, and each command prints what the page shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.github import REPOSITORY

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "tutorial"
PAGE = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
CONSOLE_BLOCK = re.compile(r"```console\n\$ (.*)\n((?s:.*?))```")
# `why` repeats each side as often as its time allows.
RUN_COUNTS = re.compile(r"\((\d+) of \1\)|\d+ runs")


def assert_shows(output, expected):
    """The lines that are shown come in that order. `...` stands for any text."""
    pattern = ""
    for line in RUN_COUNTS.sub("...", expected).splitlines():
        pattern += ".*".join(re.escape(part) for part in line.split("...")) + ".*"
    assert re.search(pattern, output, re.DOTALL), output


def publish_red_run(directory, github):
    """Make the example's job the red run of its branch, on the stand-in for GitHub."""
    remote = f"git@github.com:{REPOSITORY}.git"
    subprocess.run(["git", "remote", "add", "origin", remote], cwd=directory, check=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=directory, text=True).strip()
    log = (directory / "job.log").read_text(encoding="utf-8")
    workflow = {"name": "Test", "path": ".github/workflows/test.yml"}
    github.add_run(8812, "failure", commit=commit, branch="estimates", **workflow)
    github.add_job("test", "failure", run=8812, log=log, workflow_name="Test")


@pytest.mark.sandbox
def test_the_tutorial_leads_from_a_red_job_to_a_proven_fix(project, github, tmp_path):
    directory = tmp_path / "prices"
    subprocess.run([sys.executable, EXAMPLE / "start.py", directory], check=True)
    path = os.pathsep.join([str(Path(sys.executable).parent), project.env["PATH"]])
    env = project.env | {"PATH": path, "COLUMNS": "80"}
    blocks = CONSOLE_BLOCK.findall(PAGE)

    def follow_next_block(*options, exit_code=0):
        command, expected = blocks.pop(0)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        argv = [*command.split(), *options]
        done = subprocess.run(argv, cwd=directory, env=env, encoding="utf-8", timeout=600, **pipes)
        assert done.returncode == exit_code, done.stdout
        assert_shows(done.stdout, expected)

    follow_next_block()  # show
    follow_next_block(exit_code=1)  # the replay
    follow_next_block("--jobs=1")  # why, with one set-up and not one for each core
    subprocess.run(["git", "apply", "fix.patch"], cwd=directory, check=True)
    follow_next_block()  # the fix
    publish_red_run(directory, github)
    follow_next_block("--collect-only")  # The page shows only how the run is found.
    assert blocks == []


def test_the_page_shows_the_patch_that_the_example_has():
    expected = re.search(r"```diff\n(.*?)```", PAGE, re.DOTALL)[1]
    assert (EXAMPLE / "fix.patch").read_text(encoding="utf-8").endswith(expected)
