"""`cireplay run` has pytest's options and no outer pytest."""

import json
import re
import shutil
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support.waiting import wait_until

from pytest_cireplay.cli.main import main

TESTS = """
    def test_good():
        print("said by" + " the test")

    def test_bad():
        assert 1 + 1 == 3
"""


@pytest.fixture
def two_cells(project):
    return project.write({"test_a.py": TESTS}).matrix({"build_name": "one"}, {"build_name": "two"})


def run_cireplay(project, *arguments, **options):
    return project.run(*arguments, source="matrix.json", **options)


@pytest.mark.slow
def test_pytests_options_work_without_pytest(two_cells, tmp_path):
    two_cells.python = [sys.executable, "-X", "importtime"]
    ran = run_cireplay(two_cells, "--junitxml", tmp_path / "junit.xml", "-v", "--color=yes")
    loaded = {line.rpartition("|")[2].strip() for line in ran.err.splitlines()}
    assert "pytest_cireplay.run.cell" in loaded
    assert not loaded & {"pytest", "requests", "docker", "jinja2", "tox", "watchfiles", "rattler"}
    assert (ran.code, ran.out.count("E       assert (1 + 1) == 3")) == (1, 1)
    assert "In one, two" in ran.out
    assert "test_a.py::test_good \x1b[32mPASSED" in ran.out
    cases = ElementTree.parse(tmp_path / "junit.xml").findall(".//testcase")
    assert [(case.get("name"), "test_a.py:6" in case.find("failure").text) for case in cases] == [
        ("one", True),
        ("two", True),
    ]

    two_cells.python = [sys.executable]
    streamed = run_cireplay(two_cells, "ci-replay::one", "-k", "good", "-s", "-vv")
    assert streamed.outcomes == {"one": "passed"}
    assert "said by the test" in streamed.out
    assert re.search(r"cireplay: \$ \S*git ", streamed.err)
    assert "\n  python -m pytest\n" in streamed.err
    assert run_cireplay(two_cells, "--lf", "--collect-only").out == "ci-replay::two\n"
    assert run_cireplay(two_cells, "-x", "--jobs=1").outcomes == {"one": "failed"}


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_watch_replays_on_each_save_except_of_ignored_and_generated_files(project):
    project.write({"test_a.py": "def test_a(): assert False", ".gitignore": "*.tmp"}).matrix().commit()
    log = project.root / "watch.txt"
    argv = [*project.python, "-m", "pytest_cireplay", "matrix.json", "--watch", "--report=report.json"]

    def after_replays(count):
        wait_until(lambda: log.read_text().count("Waiting for a save") >= count, f"replay {count}")
        [cell] = json.loads((project.root / "report.json").read_text())["cells"]
        return cell["reason"]

    with (
        log.open("w") as out,
        subprocess.Popen(argv, cwd=project.root, env=project.env, stdout=out, stderr=out) as process,
    ):
        try:
            assert after_replays(1) == "1 failed"
            project.write({"notes.tmp": "", "test_a.py": "def test_a(): pass"})
            assert after_replays(2) == "1 passed"
            project.write({"new/test_b.py": "def test_b(): pass"})
            assert after_replays(3) == "2 passed"
            project.write({"new/test_b.py": "def test_b(): assert False"})
            wait_until(
                lambda: "new/test_b.py:1: AssertionError" in log.read_text(), "a save in the new directory"
            )
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 2
        finally:
            process.kill()
    changes = [line for line in log.read_text().splitlines() if line.startswith("Changed: ")]
    assert changes[:2] == ["Changed: test_a.py", "Changed: new"]
    assert set(changes[2:]) == {"Changed: new/test_b.py"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["triag"], "Did you mean 'triage'?"),
        (["--watch", "--json"], "--watch cannot be combined with"),
        (["run", "-", "--watch"], "--watch cannot be combined with"),
        ([], "this directory is not a git checkout"),
    ],
)
def test_invalid_usage_prints_an_error(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 4
    assert message in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("bash"), reason="needs a recent bash")
@pytest.mark.parametrize(
    ("words", "expected"), [("tri", "triage"), ("run --wat", "--watch"), ("plan mat", "matrix.json")]
)
def test_bash_completes_commands_options_and_files(words, expected, capsys, two_cells):
    assert main(["completion", "bash"]) == 0
    script = f"""{capsys.readouterr().out}
        COMP_WORDS=(cireplay {words}) COMP_CWORD={len(words.split())}
        $(complete -p cireplay | sed 's/.*-F \\([^ ]*\\).*/\\1/')
        echo "${{COMPREPLY[@]}}"
    """
    done = subprocess.run(["bash"], input=script, cwd=two_cells.root, capture_output=True, text=True)
    assert done.stdout.split() == [expected], done.stderr


def test_json_has_the_results_of_xdists_workers(two_cells):
    done = two_cells.cireplay("run", "matrix.json", "--python", sys.executable, "-n1", "--json")
    assert [cell["worker"] for cell in json.loads(done.out)["cells"]] == ["gw0", "gw0"], done.text
