"""`cireplay why` with real replays. Jobs use unittest or a script where that avoids an install."""

import json
import os
import shlex
import signal
import socket
import subprocess

import pytest
from support import joblogs
from support.cache import expire_package_cutoffs
from support.project import PYTHON

from pytest_cireplay import api
from pytest_cireplay.cli.main import main
from pytest_cireplay.store.layout import VERSION_DIRECTORY

pytestmark = pytest.mark.sandbox

CHECK = "python check.py"


def write_failed_log(project, *steps):
    """Commit the project, and write beside it the log of a job whose last step failed."""
    opening = joblogs.format_preamble(), joblogs.format_checkout("acme/widget", commit=project.commit())
    text = joblogs.build_log(
        *opening, joblogs.format_setup_python(version=PYTHON), *steps, joblogs.EXIT_1, joblogs.END
    )
    (project.root.parent / "job.log").write_text(text, encoding="utf-8")
    return "../job.log"


def make_failing_step(message):
    return joblogs.format_run_step(
        CHECK, "Traceback (most recent call last):", '  File "check.py", line 2', message
    )


def get_single_cause(result):
    [cause] = json.loads(result.out)["causes"]
    return cause


def interrupt_after_three_runs(project, source, **variables):
    """Send Ctrl-C to a search once it reproduces the failure. Return its exit code and JSON document."""
    argv = [*project.python, "-m", "pytest_cireplay", "why", source, "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, cwd=project.root, env=project.env | variables, **pipes) as process:
        next(line for line in process.stderr if "fails 3 of 3" in line)
        process.send_signal(signal.SIGINT)
        document = json.loads(process.communicate()[0])
    return process.returncode, document


def test_polluter_is_reported_with_reproducing_command(project):
    project.write(
        {
            "test_flags.py": "import os\ndef test_calm(): pass\ndef test_debug(): os.environ['DEBUG'] = '1'\n",
            "test_quiet.py": "import os\ndef test_default():\n    if 'DEBUG' in os.environ: raise KeyError('loud')\n",
        }
    )
    tests = joblogs.format_pytest_session("test_quiet.py::test_default - KeyError: 'loud'", python=PYTHON)
    log = write_failed_log(
        project, joblogs.format_run_step("pip install pytest"), joblogs.format_run_step("pytest", tests)
    )
    before = project.contents()
    result = project.cireplay("why", log)
    headline, evidence, ruled_out, command = result.out.splitlines()[:4]
    assert (result.code, headline) == (0, "test (3.12) fails because of test order.")
    assert evidence.startswith("test_quiet.py::test_default passes alone (")
    assert "and fails after test_flags.py::test_debug (" in evidence
    assert ruled_out == "Ruled out: chance."
    assert command == "See it: cireplay run ../job.log test_flags.py::test_debug test_quiet.py::test_default"
    assert project.contents() == before
    [cell] = json.loads(project.cireplay(*shlex.split(command)[3:], "--json").out)["cells"]
    assert (cell["verdict"], len(cell["tests"])) == ("reproduced", 2)


@pytest.mark.slow
def test_search_resumes_after_ctrl_c_and_finds_commit(project):
    for rate in (2, 2, 3, 3):
        project.write({"check.py": f"RATE = {rate}\nassert RATE == 2, 'wrong rate'\n"}).commit()
    first_bad = project.git("rev-parse", "--short=7", "HEAD~1")
    log = write_failed_log(project, make_failing_step("AssertionError: wrong rate"))
    code, stopped = interrupt_after_three_runs(project, log)
    assert (code, stopped["stopped"], stopped["causes"][0]["kind"]) == (1, "interrupt", "unknown")
    result = project.cireplay("why", log, "--json", "--good=HEAD~4")
    cause = get_single_cause(result)
    assert (cause["kind"], cause["name"], cause["files"]) == ("commit", f"{first_bad} Change", ["check.py"])
    assert json.loads(result.out)["resumed"] >= 3


@pytest.mark.slow
def test_private_variable_on_workers_reaches_only_sealed_tests_and_no_report(project):
    check = """\
        import os, socket
        is_offline = [name for _, name in socket.if_nameindex() if name.startswith("tap")] == []
        assert os.environ.get("WIDGET_MODE") == "fast lane" and is_offline, "no WIDGET_MODE"
    """
    log = write_failed_log(
        project.write({"check.py": check}), make_failing_step("AssertionError: no WIDGET_MODE")
    )
    options = "--ci-why", "-p", "xdist.plugin", "-n2", "--ci-report=../why.json"
    result = project.pytest("--ci-replay", log, *options, env={"WIDGET_MODE": "fast lane"})
    report = (project.root.parent / "why.json").read_text()
    [cause] = json.loads(report)["causes"]
    assert (result.code, cause["kind"], cause["name"]) == (0, "env", "WIDGET_MODE"), result.text
    assert "fails because of an environment variable (WIDGET_MODE)." in result.out
    assert "fast lane" not in result.text + report


@pytest.mark.slow
def test_untracked_empty_directory_is_reported(project):
    project.write({"check.py": "import os\nassert os.path.isdir('logs'), 'no logs'\n"})
    log = write_failed_log(project, make_failing_step("AssertionError: no logs"))
    (project.root / "logs").mkdir()
    cause = get_single_cause(project.cireplay("why", log, "--json"))
    assert (cause["kind"], cause["name"]) == ("file", "logs/")


@pytest.mark.slow
def test_ci_variable_is_reported_for_failing_script(project, monkeypatch):
    monkeypatch.delitem(project.env, "CI", raising=False)
    project.write({"check.py": "import os\nassert 'CI' not in os.environ, 'on a runner'\n"})
    log = write_failed_log(project, make_failing_step("AssertionError: on a runner"))
    cause = get_single_cause(project.cireplay("why", log, "--json"))
    assert (cause["kind"], cause["name"]) == ("env", "CI")


def explain_after_fixed_release(project, index, cache, *, is_hold_expired):
    """Replay a workflow with a broken release, publish a fixed one, and return the causes."""
    index.add("dial", "1.0")
    check = "import importlib.metadata\nassert importlib.metadata.version('dial') != '1.0'\n"
    project.write({"check.py": check}).workflow("pip install dial", CHECK).commit()
    project.write({"README": "A bystander."}).commit()
    env = {"CIREPLAY_CACHE_DIR": str(cache), "PIP_INDEX_URL": index.url}
    assert project.run(env=env).cell["outcome"] == "failed"
    if is_hold_expired:
        expire_package_cutoffs(cache / VERSION_DIRECTORY)
    index.add("dial", "1.1")
    return json.loads(project.cireplay("why", "ci.yml", "--json", env=env).out)["causes"]


def test_expired_workflow_environment_is_rebuilt(project, index, tmp_path):
    assert explain_after_fixed_release(project, index, tmp_path / "cache", is_hold_expired=True) == []


@pytest.mark.slow
def test_release_between_installs_is_not_attributed_to_unrelated_commit(project, index, tmp_path):
    [cause] = explain_after_fixed_release(project, index, tmp_path / "cache", is_hold_expired=False)
    assert (cause["kind"], cause["name"]) == ("package", "dial 1.1 -> 1.0")


@pytest.mark.slow
def test_commit_that_changes_version_is_proven_after_reinstall(project, index):
    index.add("dial", "1.0")
    index.add("dial", "1.1")
    check = "import importlib.metadata\nassert importlib.metadata.version('dial') == '1.0'\n"
    project.write({"check.py": check, "needs.txt": "dial==1.0"})
    project.workflow("pip install -r needs.txt", CHECK).commit()
    project.write({"needs.txt": "dial==1.1"}).commit()
    cause = get_single_cause(project.cireplay("why", "ci.yml", "--json", env={"PIP_INDEX_URL": index.url}))
    assert (cause["kind"], cause["files"]) == ("commit", ["needs.txt"])
    reinstall_outcomes = [
        run["outcome"] for run in cause["runs"] if run["change"].endswith("installed again")
    ]
    assert reinstall_outcomes == ["failed", "passed"]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [(), ("-p", "xdist.plugin", "-n2", "--ci-jobs=1")])
def test_listener_on_host_network_is_not_reported_as_flaky(project, workers):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    check = f"""\
        import os, socket, time
        with socket.create_server(("127.0.0.1", {port})):
            time.sleep(0.3)
        assert "CI" not in os.environ, "on a runner"
    """
    log = write_failed_log(
        project.write({"check.py": check}), make_failing_step("AssertionError: on a runner")
    )
    options = "--ci-why", "--ci-network=host", "--ci-report=../why.json"
    project.pytest("--ci-replay", log, *options, *workers, env={"CI": None})
    [cause] = json.loads((project.root.parent / "why.json").read_text())["causes"]
    assert (cause["kind"], cause["name"]) == ("env", "CI")
    assert {run["outcome"] for run in cause["runs"]} == {"passed", "failed"}


@pytest.mark.slow
def test_workflow_search_restarts_when_journal_is_stale(project, tmp_path):
    project.write({"check.py": "raise KeyError(1)\n"}).workflow(CHECK).commit()

    def count_resumed_runs():
        cache = str(tmp_path / "cache")
        return interrupt_after_three_runs(project, "ci.yml", CIREPLAY_CACHE_DIR=cache)[1]["resumed"]

    assert count_resumed_runs() == 0
    assert count_resumed_runs() >= 3
    [journal] = tmp_path.glob("cache/*/bisections/*")
    os.utime(journal, (0, 0))
    assert count_resumed_runs() == 0


def test_api_returns_partial_result_when_budget_expires(project, monkeypatch):
    log = write_failed_log(
        project.write({"check.py": "import time\ntime.sleep(600)\n"}), make_failing_step("KeyError: 1")
    )
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("CIREPLAY_CACHE_DIR", project.env["CIREPLAY_CACHE_DIR"])
    document = api.why(log, budget=0.5)
    assert (document["stopped"], [cause["kind"] for cause in document["causes"]]) == ("budget", ["unknown"])


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--budget=soon", "--budget must be a number of seconds above 0, not 'soon'."),
        ("--good=yesterday", "'yesterday' is not a file, a commit of this repository, or a date"),
        ("--good=2030-01-01", "2030-01-01 is after the red job ran."),
        ("--good=../job.log", "../job.log is not the log of a passing job."),
    ],
)
def test_invalid_option_is_rejected_before_any_run(project, monkeypatch, capsys, option, message):
    log = write_failed_log(project.write({"check.py": ""}), make_failing_step("KeyError: 1"))
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("CIREPLAY_CACHE_DIR", project.env["CIREPLAY_CACHE_DIR"])
    assert main(["why", log, option]) == 4
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("before", "subject"),
    [(["echo 1 > value", CHECK], "Edit a step"), (["echo 0 > value"], "Add a step")],
    ids=["edited step", "added step"],
)
def test_workflow_only_commit_is_reported(project, before, subject):
    def commit_workflow(scripts, message, **files):
        steps = [{"uses": "actions/checkout@v4"}, *({"run": script} for script in scripts)]
        workflow = {"on": "push", "jobs": {"test": {"runs-on": "ubuntu-latest", "steps": steps}}}
        project.write({".github/workflows/ci.yml": workflow, **files}).commit()
        project.git("commit", "-q", "--amend", "-m", message)

    after = ["echo 0 > value", CHECK]
    commit_workflow(before, "Start", **{"check.py": "if open('value').read() < '1': raise KeyError('zero')"})
    commit_workflow(after, subject)
    project.write({"README": "unrelated"})
    log = write_failed_log(project, joblogs.format_run_step(after[0]), make_failing_step("KeyError: 'zero'"))
    cause = get_single_cause(project.cireplay("why", log, "--json"))
    assert (cause["kind"], cause["name"].partition(" ")[2]) == ("commit", subject)
