"""`Fixed` means that CI's job will be green."""

import contextlib
import json
import platform
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support.logs import Step, build_job_log

pytestmark = pytest.mark.sandbox

PYTHON = platform.python_version()
CHECK = "grep -q good a.txt || { echo 'ValueError: bad'; exit 1; }"
FAILED_CHECK = Step(CHECK, "ValueError: bad", failed=True)
INSTALL = Step("pip install pytest", "Successfully installed iniconfig-2.3.0 pytest-9.0.2")
TEST_FAILED = (
    "=== short test summary info ===\nFAILED test_a.py::test_a - KeyError: 'k'\n=== 1 failed in 0.01s ==="
)


def write_workflow(project, *steps):
    steps = [{"run": step} if isinstance(step, str) else step for step in steps]
    steps = [{"uses": "actions/checkout@v4"}, {"run": "python --version"}, *steps]
    job = {"runs-on": "ubuntu-latest", "env": {"PIP_COMPILE": "0"}, "steps": steps}
    project.write({".github/workflows/ci.yml": json.dumps({"on": "push", "jobs": {"test": job}}, indent=1)})


def write_log(project, *steps, names_commit=True):
    """Commit the project, and return a function that replays a log of that commit."""
    commit, log = project.commit(), project.root.parent / "job.log"
    log.write_text(build_job_log(*steps, python=PYTHON, commit=commit if names_commit else None))
    return lambda *arguments: project.run(*arguments, source=log)


@contextlib.contextmanager
def serve_answers(answers, status=200):
    """Yield the URL of a server on loopback that takes each response's text from the list `answers`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(answers.pop(0).encode() if answers else b"")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_a_fix_needs_the_later_steps_to_pass_and_gives_its_counts(project):
    write_workflow(project.write({"a.txt": "bad"}), CHECK, {"name": "Later", "run": "! grep -q worse a.txt"})
    replay = write_log(project, FAILED_CHECK)
    project.write({"a.txt": "good, but worse"})
    broken = replay()
    assert (broken.code, broken.cell["fixed"]) == (1, None)
    assert "the job fails at the later step `Later`" in broken.cell["proof"]

    project.write({"a.txt": "good"})
    fixed = replay()
    assert (fixed.code, fixed.cell["fixed"]) == (0, True)
    counts = [f"failed {count} of {count} runs there and passed {count} of {count} here" for count in (6, 3)]
    assert any(text in fixed.cell["proof"] for text in counts)

    skipped = replay("--skip-step", "Later")
    assert (skipped.cell["fixed"], "`Later` did not run here" in skipped.cell["proof"]) == (None, True)


def test_workflow_fix_is_proven_against_the_ci_workflow(project):
    write_workflow(project, "echo bad > a.txt", CHECK)
    replay = write_log(project, Step("echo bad > a.txt"), FAILED_CHECK)
    write_workflow(project, "echo good > a.txt", CHECK)
    assert replay().cell["fixed"] is True
    write_workflow(project, "echo good > a.txt; exit 3", CHECK)
    assert replay().cell["outcome"] == "failed"


def test_a_selection_of_tests_is_never_fixed(project):
    project.write({"test_a.py": "def test_a(): raise KeyError('k')\ndef test_b(): pass"})
    replay = write_log(project, INSTALL, Step("pytest", TEST_FAILED, failed=True))
    project.write({"test_a.py": "def test_a(): pass\ndef test_b(): assert 0"})
    for arguments in (["test_a.py::test_a"], ["-k", "not test_b"], ["--", "--deselect=test_a.py::test_b"]):
        result = replay(*arguments)
        assert (result.code, result.cell["fixed"]) == (0, None)
        assert "Only the tests that you selected ran" in result.cell["proof"]


@pytest.mark.parametrize("answers", ["good bad bad bad", "good bad good"], ids=["tree", "baseline"])
def test_one_tree_that_passes_and_fails_is_flaky(project, answers):
    # Runs alternate between the tree and CI's commit, and a loopback server decides each.
    remaining = answers.split()
    with serve_answers(remaining) as url:
        script = (
            f"python -c 'import urllib.request as r; print(r.urlopen(\"{url}\").read())' > a.txt; {CHECK}"
        )
        replay = write_log(project.write({"README": "a"}), Step(script, "ValueError: bad", failed=True))
        project.write({"README": "b"})
        result = replay("--network=host")
        assert (result.cell["fixed"], remaining) == (False, [])
        assert "it is flaky" in result.cell["proof"]
        assert result.code == (1 if answers.endswith("bad") else 0)
        remaining += ["good"]
        project.write({"README": "c"})
        assert "it is flaky" in replay("--network=host").cell["proof"]


def test_earlier_run_is_the_baseline_if_the_source_has_no_commit(project):
    replay = write_log(
        project.write({"a.txt": "bad"}), Step("true # install"), FAILED_CHECK, names_commit=False
    )
    project.write({"a.txt": "good"})
    assert "no earlier run has failed here" in replay().cell["proof"]
    project.write({"a.txt": "bad, and edited"})
    assert replay().cell["verdict"] == "reproduced"
    project.write({"a.txt": "good"}).commit()
    assert replay().cell["fixed"] is True


def test_earlier_run_is_the_baseline_if_the_commit_is_unavailable(project):
    replay = write_log(project.write({"a.txt": "bad"}), FAILED_CHECK)
    log = project.root.parent / "job.log"
    log.write_text(log.read_text().replace(project.git("rev-parse", "HEAD"), "b" * 40))
    assert replay().cell["verdict"] == "reproduced"
    project.write({"a.txt": "good"})
    assert replay().cell["fixed"] is True


def test_a_guarded_install_runs_and_the_restored_cache_is_shown(project):
    cache = {"uses": "actions/cache@v4", "id": "cache", "with": {"path": "a.txt", "key": "k1"}}
    install = {"run": "echo good > a.txt", "if": "steps.cache.outputs.cache-hit != 'true'"}
    write_workflow(project, cache, install, CHECK)
    replay = write_log(project, Step("PLACEHOLDER", "Cache restored from key: k1"), FAILED_CHECK)
    log = project.root.parent / "job.log"
    lines = [line for line in log.read_text().splitlines() if "mPLACEHOLDER" not in line]
    index = next(index for index, line in enumerate(lines) if "PLACEHOLDER" in line)
    lines[index : index + 2] = [lines[index].replace("PLACEHOLDER", "actions/cache@v4")]
    log.write_text("\n".join(lines) + "\n")
    result = replay()
    assert (result.cell["outcome"], result.cell["fixed"]) == ("passed", False)
    assert "CI restored a cache" in result.out


def test_a_step_whose_tests_may_fail_is_judged_by_its_linter(project):
    lint = "if grep -q os m.py; then echo 'm.py:1:1: F401 os is unused'; exit 1; fi"
    project.write({"test_a.py": "def test_a(): raise KeyError('k')", "m.py": "import os"})
    output = f"{TEST_FAILED}\nm.py:1:1: F401 os is unused"
    replay = write_log(project, INSTALL, Step(f"pytest || true; {lint}", output, failed=True))
    assert replay("--failed").cell["verdict"] == "reproduced"
    project.write({"test_a.py": "def test_a(): pass"})
    assert replay("--failed").cell["verdict"] == "reproduced"
    project.write({"test_a.py": "def test_a(): raise KeyError('k')", "m.py": ""})
    assert replay("--failed").cell["fixed"] is True


def test_a_green_job_without_tests_is_confirmed(project):
    step = Step("pytest || [ $? = 5 ]", "collected 0 items\n=== no tests ran in 0.01s ===")
    result = write_log(project.write({"a.txt": ""}), INSTALL, step)()
    assert (result.code, result.cell["verdict"]) == (0, "confirmed")


def test_a_folded_step_without_its_workflow_proves_nothing(project):
    project.write({"a.py": ""}).commit()
    page = "1s\nRun pip --version # install\n1s\nRun python a.py\nValueError: bad\nError: Process completed with exit code 1.\n"
    assert project.run(source="-", stdin=page).cell["verdict"] == "inconclusive"


def test_a_job_that_does_not_start_the_named_test_is_skipped(project):
    jobs = {
        "lint": {"runs-on": "ubuntu-latest", "steps": [{"uses": "actions/checkout@v4"}, {"run": "ls"}]},
        "gate": {"runs-on": "ubuntu-latest", "needs": "lint", "steps": [{"run": "echo done"}]},
    }
    project.write({"ci.yml": {"on": "push", "jobs": jobs}, "test_a.py": "def test_a(): assert 0"})
    result = project.run("test_a.py")
    assert (result.code, set(result.outcomes.values())) == (5, {"skipped"})


@pytest.mark.parametrize("installer", ["pip install -i", '"$CIREPLAY_UV" pip install --system -i'])
def test_an_index_that_denies_access_is_an_error(project, installer):
    with serve_answers([], status=403) as url:
        project.workflow(f"{installer} {url} cireplay-absent", "python -m unittest")
        result = project.run("--network=host")
    assert (result.cell["outcome"], "403" in result.cell["reason"]) == ("error", True), result.text


def test_tox_3_gets_the_hash_seed_that_it_printed(project):
    command = "python -c \"import os; raise KeyError(os.environ['PYTHONHASHSEED'])\""
    project.write({"tox.ini": f"[tox]\nskipsdist = true\n[testenv]\ncommands = {command}"})
    output = "py run-test-pre: PYTHONHASHSEED='4242'\nKeyError: '4242'"
    replay = write_log(project, Step("pip install 'tox<4'"), Step("tox -e py", output, failed=True))
    assert "KeyError: '4242'" in replay().cell["output"]


def test_a_later_step_can_ask_whether_a_composite_action_failed(project):
    action = {"runs": {"using": "composite", "steps": [{"run": "exit 2", "shell": "bash"}]}}
    call = {"uses": "./check", "id": "check", "continue-on-error": True}
    project.write({"check/action.yml": action})
    project.workflow(call, {"run": "exit 3", "if": "steps.check.outcome == 'failure'"}, "true")
    assert "exit code 3" in project.run().cell["reason"]


def test_a_composite_actions_condition_is_evaluated_once(project):
    steps = [{"run": script, "shell": "bash"} for script in ("touch built", "exit 3")]
    project.write({"build/action.yml": {"runs": {"using": "composite", "steps": steps}}})
    project.workflow({"uses": "./build", "if": "hashFiles('built') == ''"}, "true")
    assert "exit code 3" in project.run().cell["reason"]


def test_a_local_action_that_is_missing_fails_the_job(project):
    result = project.workflow({"uses": "./absent"}, "true").run()
    assert (result.code, "no action.yml in ./absent" in result.cell["reason"]) == (1, True)


def test_a_job_passes_although_its_last_step_is_skipped(project):
    project.workflow("true", {"run": "cat report", "if": "hashFiles('report')"})
    assert project.run().cell["outcome"] == "passed"


def test_a_fix_may_rename_the_failed_test_but_not_skip_it(project):
    project.write({"test_a.py": "def test_a(): raise KeyError('k')\ndef test_c(): pass"})
    replay = write_log(project, INSTALL, Step("pytest", TEST_FAILED, failed=True))
    project.write({"test_a.py": "import pytest\ndef test_a(): pytest.skip()\ndef test_c(): pass"})
    assert replay().cell["verdict"] == "inconclusive"
    project.write({"test_a.py": "def test_renamed(): pass"})
    assert replay().cell["fixed"] is True


def test_unread_untracked_file_that_fixes_the_failure_is_reported(project):
    step = Step("test -f marker || { echo 'ValueError: bad'; exit 1; }", "ValueError: bad", failed=True)
    replay = write_log(project.write({"a.txt": ""}), step)
    project.write({"marker": ""})
    assert "passes only with files that git does not track (marker)" in replay().cell["proof"]


def test_message_in_the_script_is_not_mistaken_for_its_output(project):
    step = Step("./absent; echo 'error: stale file'", "error: stale file", failed=True)
    assert write_log(project.write({"a.txt": ""}), step)().cell["verdict"] != "reproduced"


def test_checkout_behind_the_ci_commit_is_not_fixed(project):
    base = project.write({"a.txt": "good"}).commit()
    replay = write_log(project.write({"a.txt": "bad"}), FAILED_CHECK)
    project.git("checkout", "-q", base)
    cell = replay().cell
    assert (cell["fixed"], "your checkout is behind CI's commit" in cell["proof"]) == (None, True)
