"""A pass is earned, a fix is proven, and a failure is compared with its like."""

import platform

import pytest
from support.logs import Step, build_job_log

pytestmark = pytest.mark.sandbox

PYTHON = platform.python_version()
INSTALL = Step("pip install pytest")


def failed(test, message):
    return f"=== short test summary info ===\nFAILED {test} - {message}\n=== 1 failed, 1 passed in 0.01s ==="


def with_log(project, *steps, exit_code=1, **options):
    """Commit the project, and write the log of a job at that commit beside it."""
    log = project.root.parent / "job.log"
    text = build_job_log(*steps, python=PYTHON, commit=project.commit(), **options)
    log.write_text(text.replace("with exit code 1.", f"with exit code {exit_code}."))
    return lambda *arguments: project.run(*arguments, source=log)


def test_a_test_that_fails_only_after_another_is_reproduced_and_its_fix_is_proven(project):
    project.write(
        {
            "test_a.py": "import os\ndef test_pollutes(): os.environ['DEBUG'] = '1'",
            "test_b.py": "import os\ndef test_quiet(): assert 'DEBUG' not in os.environ, 'loud'",
        }
    )
    run = with_log(
        project, INSTALL, Step("pytest", failed("test_b.py::test_quiet", "AssertionError: loud"), failed=True)
    )
    before = run("--failed")
    assert (before.cell["verdict"], before.cell["fixed"], len(before.tests)) == ("reproduced", None, 2)
    assert "Only the tests that you selected ran" in run("-k", "quiet").cell["proof"]
    project.write({"test_a.py": "def test_pollutes(): pass"})
    after = run("--failed")
    assert (after.cell["verdict"], after.cell["fixed"]) == ("not-reproduced", True)
    assert f"Fixed: fails at {project.git('rev-parse', 'HEAD')[:7]}, passes with your changes." in after.out


def test_pass_at_the_ci_commit_proves_nothing_and_names_an_untracked_file(project):
    run = with_log(
        project.write({"notes.txt": "a"}), Step("cat data.txt || true", "Error: boom", failed=True)
    )
    project.write({"data.txt": "1", "unread.txt": "1"})
    same = run()
    assert (same.cell["fixed"], [found["name"] for found in same.differences("commit")]) == (
        False,
        ["data.txt"],
    )
    assert "It read data.txt, which git does not track" in same.cell["proof"]
    (project.root / "data.txt").unlink()
    project.write({"notes.txt": "b"})
    assert "Not proven: it passes here at CI's commit too" in run().out


def test_the_seeds_and_workers_of_the_log_are_used(project):
    test = "import os\ndef test_a(request): raise KeyError(f\"{request.config.getoption('randomly_seed')} {os.environ['PYTHONHASHSEED']} {os.environ['PYTEST_XDIST_WORKER_COUNT']}\")"
    output = "py run-test-pre: PYTHONHASHSEED='77'\nUsing --randomly-seed=42\ncreated: 1/1 worker\n" + failed(
        "test_a.py::test_a", "KeyError: '42 77 1'"
    )
    run = with_log(
        project.write({"test_a.py": test}),
        Step("pip install pytest pytest-randomly pytest-xdist"),
        Step("pytest -n auto", output, failed=True),
    )
    assert run().cell["verdict"] == "reproduced"


NOISE = 'Exception ignored in: <function A.__del__>\nTraceback (most recent call last):\n  File "a.py", line 1\nOSError: closed'
RAISED = "Traceback (most recent call last):\n  File \"a.py\", line 1\nKeyError: 'k'"


@pytest.mark.parametrize(
    ("in_ci", "here", "verdict"),
    [
        (
            "/home/runner/work/_temp/1.sh: line 1: ruff: command not found",
            "/bin/sh: 1: ruff: not found",
            "reproduced",
        ),
        (
            "/home/runner/work/_temp/1.sh: line 1: ruff: command not found",
            "/bin/sh: 1: mypy: not found",
            "different",
        ),
        (
            "FAIL Required test coverage of 80% not reached. Total coverage: 61.22%",
            "FAIL Required test coverage of 80% not reached. Total coverage: 61.10%",
            "reproduced",
        ),
        (f"{RAISED}\n{NOISE}", RAISED, "reproduced"),
        (RAISED, f"{RAISED}\n{NOISE}", "reproduced"),
        (f"{RAISED}\n{NOISE}", f"{RAISED.replace('Key', 'Type')}\n{NOISE}", "different"),
        (
            "a.py:1:1: F401 `os` unused\nFound 1 error.",
            "a.py:9:1: F401 `os` unused\nFound 1 error.",
            "reproduced",
        ),
        (
            "a.py:1:1: F401 `os` unused\nFound 1 error.",
            "F401 [*] `os` unused\n --> a.py:2:8\nFound 1 error.",
            "reproduced",
        ),
        (
            "a.py:1: error: A\n...\nFound 2 errors",
            "a.py:1: error: A\na.py:2: error: B\nFound 2 errors",
            "reproduced",
        ),
        (
            "a.py:1: error: A\na.py:2: error: B\nFound 2 errors",
            "a.py:1: error: A\na.py:2: error: C\nFound 2 errors",
            "different",
        ),
        ("-a\n+b", "-a\n+b", "reproduced"),
        ("-a\n+b", "-a\n+c", "inconclusive"),
    ],
)
def test_local_output_is_parsed_like_the_ci_log(project, in_ci, here, verdict):
    run = with_log(project.write({"said.txt": here}), Step("cat said.txt; exit 1", in_ci, failed=True))
    assert run().cell["verdict"] == verdict


def test_no_tests_in_both_is_reproduced(project):
    run = with_log(
        project.write({"a.txt": ""}),
        INSTALL,
        Step("pytest", "collected 0 items\n=== no tests ran in 0.01s ===", failed=True),
        exit_code=5,
    )
    assert run().cell["verdict"] == "reproduced"


def test_pass_of_a_killed_job_is_inconclusive(project):
    ran = with_log(
        project.write({"a.txt": ""}), Step("true", "/tmp/1.sh: line 1:  1234 Killed   pytest", failed=True)
    )()
    assert (ran.cell["verdict"], ran.cell["reason"]) == (
        "inconclusive",
        "1 passed, but CI's job was killed or timed out",
    )


def test_setup_step_is_excused_only_if_it_fails_at_the_ci_commit_too(project):
    run = with_log(
        project.write({"needed.txt": ""}), Step("absent-daemon start"), Step("cp needed.txt x"), Step("true")
    )
    unedited = run()
    assert (unedited.cell["verdict"], unedited.differences("step")[0]["name"]) == (
        "confirmed",
        "Run absent-daemon start",
    )
    project.git("rm", "-q", "needed.txt")
    edited = run()
    assert (edited.cell["outcome"], edited.cell["failed_step"]) == ("failed", "Run cp needed.txt x")


def test_one_pasted_step_gets_the_rest_from_the_workflow(project):
    workflow = """
        on: push
        jobs:
          check:
            runs-on: ubuntu-latest
            defaults: {run: {working-directory: sub}}
            steps:
              - uses: actions/checkout@v4
              - run: echo "KeyError('k')" > made.txt
              - run: python check.py
    """
    paste = "Annotations\n1 error\ncheck\nfailed 2 days ago in 5s\nSearch logs\nRun python check.py\n  python check.py\n  shell: /usr/bin/bash -e {0}\n"
    paste += f"{RAISED}\nError: Process completed with exit code 1.\n"
    project.write(
        {".github/workflows/ci.yml": workflow, "sub/check.py": "raise eval(open('made.txt').read())"}
    ).commit()
    ran = project.run(source="-", stdin=paste)
    assert (ran.cell["verdict"], ran.differences("step")) == ("reproduced", []), ran.text


def test_a_fork_under_another_name_is_the_same_project(project, tmp_path):
    fork = type(project)(tmp_path / "renamed", project.env).write({"a.txt": ""})
    run = with_log(fork, Step("true"))
    fork.git("remote", "add", "origin", "https://github.com/someone/renamed")
    fork.write({"a.txt": "later"}).commit()
    assert run().cell["verdict"] == "confirmed"


def test_merge_commit_is_recreated_for_checkout(project):
    project.write({"a.txt": ""}).commit()
    base = project.write({"base.txt": ""}).commit()
    project.git("checkout", "-q", "HEAD~")
    head = project.write({"head.txt": ""}).commit()
    project.git("branch", "pull", head)
    log = build_job_log(Step("test -e head.txt -a -e base.txt"), python=PYTHON, commit="a" * 40)
    merge = f"2026-12-01T00:00:00.0000000Z HEAD is now at aaaaaaa Merge {head} into {base}\n"
    place = log.index("2026-12-01T00:00:00.0000000Z [command]/usr/bin/git log")
    project.write({"job.log": log[:place] + merge + log[place:]})
    assert project.run("--checkout", source="job.log").cell["verdict"] == "confirmed"


def test_a_pasted_log_without_a_date_is_also_tried_with_the_packages_of_its_commits_day(
    project, index, monkeypatch
):
    index.add("cireplay-a", "1.0", uploaded="2025-01-01")
    index.add("cireplay-a", "2.0", uploaded="2026-01-01")
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2025-06-01T12:00:00Z")
    check = Step(
        "python -c 'import cireplay_a as a; raise KeyError(a.VERSION)'", "KeyError: '1.0'", failed=True
    )
    run = with_log(project.write({"a": ""}), Step(f"pip install cireplay-a -i {index.url}"), check)
    log = project.root.parent / "job.log"
    log.write_text("".join(line.partition(" ")[2] for line in log.read_text().splitlines(keepends=True)))
    ran = run("--network=host")
    assert (ran.cell["verdict"], ran.differences("package")[0]["local"]) == ("reproduced", "2025-06-02")
