"""`why` and `bisect` ask GitHub for the sides that the user did not name."""

import pytest
from support import joblogs
from support.github import REPOSITORY

from pytest_cireplay.errors import UsageError
from pytest_cireplay.experiments.bisect.request import resolve_default_sides
from pytest_cireplay.experiments.why.green_run import create_green_run_finder
from pytest_cireplay.replay.reading import read_request

RUNS = f"https://github.com/{REPOSITORY}/actions/runs"


@pytest.fixture
def jobs(project, github, monkeypatch):
    """The URLs of a green job and of a later red one, with the checkout at the red one's commit."""
    urls = []
    for number, conclusion in ((1, "success"), (2, "failure")):
        commit = project.write({"version.txt": str(number)}).commit()
        github.add_run(number, conclusion, commit=commit, branch="fix")
        job = github.add_job("test", conclusion, run=number)
        install = joblogs.format_run_step("pip install lib", f"Successfully installed lib-{number}.0")
        tests = joblogs.format_run_step("pytest", *[joblogs.EXIT_1] * (conclusion == "failure"))
        opening = joblogs.format_preamble("test"), joblogs.format_checkout(REPOSITORY, commit=commit)
        github.logs[job] = joblogs.build_log(*opening, install, tests, joblogs.END)
        urls.append(f"{RUNS}/{number}/job/{job}")
    project.git("switch", "-qc", "fix")
    project.git("remote", "add", "origin", f"git@github.com:{REPOSITORY}.git")
    monkeypatch.chdir(project.root)
    return tuple(urls)


def test_why_takes_the_commit_and_packages_of_the_last_green_run(project, jobs):
    request = read_request(["auto"], {}, cwd=project.root)
    green = create_green_run_finder(None, request.cells[0], request, pytest.fail)()
    assert green.commit == project.git("rev-parse", "HEAD~1")
    assert [(pin.name, pin.version) for pin in green.pins] == [("lib", "1.0")]


def test_bisect_finds_both_sides(project, jobs):
    assert resolve_default_sides(None, None, (), project.root) == jobs


def test_bisect_needs_a_good_side_for_a_date(project):
    with pytest.raises(UsageError, match="Pass its log or date with --good"):
        resolve_default_sides(None, "2025-01-01", (), project.root)
