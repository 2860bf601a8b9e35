"""Cells distributed over real workers on loopback."""

import json
import signal
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import psutil
import pytest
from support import logs
from support.machines import CUDA, H100, XDIST, Machines, create_fake_nvidia_smi, posix_only
from support.project import PYTHON
from support.waiting import find_free_port, is_alive, wait_until
from support.wheels import make_wheel

pytestmark = posix_only

EXISTING = ("--ci-python", sys.executable)
HOST_NETWORK = "--ci-network=host"
PASSING = {"test_it.py": "def test_it(): pass"}


@pytest.fixture
def machines(project, tmp_path):
    started = Machines(project, tmp_path / "machines")
    yield started
    started.close()


def list_worker_names(result):
    return [cell["worker"] and cell["worker"].split()[0] for cell in result.cells.values()]


def list_outcomes(cells):
    return [cell["outcome"] for cell in cells.values()]


@pytest.mark.slow
def test_local_workers_give_one_report_and_exit_code(project):
    project.write({"test_it.py": "def test_good(): pass\ndef test_bad(): assert 1 == 2"})
    project.matrix({"n": 1}, {"n": 2}, {"os": "macos-14"})
    result = project.replay(*XDIST, *EXISTING, "-n", "2", "--junitxml", "junit.xml")
    assert (result.code, list_outcomes(result.cells)) == (1, ["failed", "failed", "skipped"]), result.text
    assert list_worker_names(result) == ["gw0", "gw1", None]
    assert "assert 1 == 2" in result.out
    assert "On gw1: " in result.out
    assert '<property name="worker" value="gw1"' in (project.root / "junit.xml").read_text()
    rerun = project.replay(*XDIST, *EXISTING, "-n", "1", "--lf", "-k", "good")
    assert (rerun.code, list_outcomes(rerun.cells)) == (0, ["passed", "passed"]), rerun.text


def make_blocking_test(index):
    """Return the files of a test that blocks until `index` responds to its request."""
    return {"test_it.py": f"import requests\ndef test_it(): requests.get({index.url!r})"}


def test_local_workers_run_cells_concurrently(project, index):
    barrier = threading.Barrier(2, timeout=60)
    index.before_answer = lambda path: barrier.wait()
    project.write(make_blocking_test(index)).matrix({"n": 1}, {"n": 2})
    result = project.replay(*XDIST, *EXISTING, HOST_NETWORK, "-n2")
    assert (result.code, list_worker_names(result)) == (0, ["gw0", "gw1"]), result.text


def test_each_cell_goes_to_a_worker_that_can_run_it(project, machines, tmp_path):
    older = "Tesla V100, 535.104.05, 7.0, 16384 MiB"
    specs = [
        machines.socket("older", **create_fake_nvidia_smi(tmp_path / "older", older)),
        machines.ssh("newer", **create_fake_nvidia_smi(tmp_path / "newer", H100)),
    ]
    cells = [CUDA | {"gpu_arch_version": "13.0"}, CUDA, {"n": 1}, {"os": "windows-2022"}]
    source = json.dumps({"include": [{"python": PYTHON, **cell} for cell in cells]})
    project.write(PASSING)
    options = [part for spec in specs for part in ("--tx", spec)]
    result = project.cireplay(
        "run", "-", "--python", sys.executable, "-n1", *options, "--report", project.report, stdin=source
    )
    assert (result.code, list_outcomes(result.cells)) == (0, ["passed", "passed", "passed", "skipped"]), (
        result.text
    )
    assert list_worker_names(result) == ["newer", "older", "gw0", None]
    assert "worker newer (ssh=box): linux" in result.out


def test_working_tree_is_sent_and_only_changes_are_resent(project, machines):
    test = """
        import os, pathlib, subprocess

        def test_tree():
            files = sorted(path.as_posix() for path in pathlib.Path().rglob("*.txt"))
            seen = {name: pathlib.Path(name).read_text() for name in files}
            version = subprocess.check_output(["git", "describe", "--dirty"], text=True).strip()
            raise ValueError(f"{seen} {version} {os.access('tool', os.X_OK)} {os.readlink('link')}")
    """
    project.write({"test_tree.py": test, "old.txt": "an old secret", "tool": "", "inner/é.txt": "sub"})
    (project.root / "tool").chmod(0o755)
    (project.root / "link").symlink_to("tool")
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        project.git("-C", "inner", *arguments)
    project.matrix().commit()
    old = project.git("rev-parse", "HEAD:old.txt")
    project.git("tag", "-am", "Release", "v1.2")
    project.git("rm", "-q", "old.txt")
    project.write({"kept.txt": "1", "gone.txt": "2", ".gitignore": "ignored.txt", "ignored.txt": "no"})
    commit = project.commit()
    project.git("remote", "add", "origin", "https://me:hunter2@example.org/widget")
    project.write({"kept.txt": "edited"})
    before, spec = project.contents(), machines.socket("far")

    def replay_on_worker():
        result = project.replay(*XDIST, *EXISTING, "--tx", spec)
        assert result.cell["tests"], result.text
        return result.cell["tests"][0]["message"]

    files = {"gone.txt": "2", "inner/é.txt": "sub", "kept.txt": "edited"}
    assert replay_on_worker() == f"ValueError: {files} v1.2-1-g{commit[:7]}-dirty True tool"
    assert project.contents() == before
    [mirror] = machines.cache("far").glob("received/*/tree")
    assert subprocess.run(["git", "-C", mirror, "cat-file", "-e", old]).returncode != 0
    assert not any(b"hunter2" in file.read_bytes() for file in mirror.rglob("*") if file.is_file())
    [pack] = mirror.glob(".git/objects/pack/*.pack")
    (first_pack := machines.directory / "first.pack").hardlink_to(pack)
    stamps = {
        file: file.lstat().st_ctime_ns
        for file in mirror.rglob("*")
        if file.is_file() and file.suffix != ".pack"
    }
    (project.root / "gone.txt").unlink()
    project.write({"kept.txt": "again"})
    assert "{'inner/é.txt': 'sub', 'kept.txt': 'again'}" in replay_on_worker()
    changed = [file.name for file in stamps if file.exists() and file.lstat().st_ctime_ns != stamps[file]]
    assert (changed, pack.samefile(first_pack)) == (["kept.txt"], True)


def make_workflow(script, checkout="actions/checkout@v4"):
    steps = [{"uses": checkout} if isinstance(checkout, str) else checkout, {"run": script}]
    return {"ci.yml": {"on": "push", "jobs": {"test": {"runs-on": "ubuntu-latest", "steps": steps}}}}


@pytest.mark.parametrize(
    ("depth", "script", "has_first"),
    [
        (2, 'test "$(git show HEAD~:a.txt) $(git rev-list --count HEAD)" = "second 2"', False),
        (0, 'test "$(git show origin/start:a.txt) $(git rev-list --count HEAD)" = "first 3"', True),
    ],
)
def test_worker_receives_only_history_of_ci_checkout(project, machines, depth, script, has_first):
    project.write(make_workflow(script, {"uses": "actions/checkout@v4", "with": {"fetch-depth": depth}}))
    commits = [project.write({"a.txt": text}).commit() for text in ("first", "second", "third")]
    project.git("branch", "start", commits[0])
    result = project.replay(*XDIST, *EXISTING, "--tx", machines.socket("far"), source="ci.yml")
    assert result.cell["outcome"] == "passed", result.text
    [mirror] = machines.cache("far").glob("received/*/tree")
    first = project.git("rev-parse", "start:a.txt")
    assert (subprocess.run(["git", "-C", mirror, "cat-file", "-e", first]).returncode == 0) == has_first


def test_worker_detects_untracked_files_and_mode_changes(project, machines):
    files = make_workflow("cat notes.txt; test -e executable.txt") | {"tool": "x"}
    files["ci.yml"]["jobs"]["test"]["steps"].insert(1, {"run": "test ! -x tool || touch executable.txt"})
    project.write(files).commit()
    project.write({"notes.txt": "new"})
    options = (*XDIST, *EXISTING, "--tx", machines.socket("far"))
    result = project.replay(*options, source="ci.yml")
    assert result.cell["outcome"] == "failed", result.text
    assert [difference["name"] for difference in result.differences("commit")] == ["notes.txt"]
    (project.root / "tool").chmod(0o755)
    assert project.replay(*options, source="ci.yml").cell["outcome"] == "passed"


def test_worker_proves_fix_at_ci_commit(project, machines):
    commit = project.write({"check.py": "raise SystemExit(1)"}).commit()
    project.write({"check.py": "pass"}).commit()
    log = logs.build_job_log(logs.Step("python check.py", failed=True), python=PYTHON, commit=commit)
    (project.root.parent / "red.log").write_text(log)
    result = project.replay(*XDIST, "--tx", machines.socket("far"), source="../red.log")
    assert (result.cell["verdict"], result.cell["fixed"]) == ("not-reproduced", True), result.text


def test_a_worker_installs_with_its_own_settings_and_from_its_copy_of_the_tree(project, machines, index):
    index.add("only-there", "1.0")
    make_wheel(project.root / "wheels", "widget", "2.0")
    config = '[tool.cireplay]\ninstall = ["only-there"]\nproject = "wheels/*.whl"\npass-env = ["MY_*"]'
    test = "import os\ndef test_it(): assert os.environ['MY_TOKEN'] == 'worker'"
    project.write({"pyproject.toml": config, "test_it.py": test}).matrix()
    spec = machines.socket("far", PIP_EXTRA_INDEX_URL=index.url, MY_TOKEN="worker")
    controller_env = {
        "MY_TOKEN": "controller",
        "PIP_INDEX_URL": f"http://127.0.0.1:{find_free_port()}/simple",
    }
    project.env["XDG_DATA_HOME"] = str(machines.directory / "data")
    assert project.cireplay("trust").code == 0
    result = project.replay(*XDIST, "--tx", spec, env=controller_env)
    assert (result.code, result.cell["packages"].get("only-there")) == (0, "1.0"), result.text
    assert result.cell["packages"]["widget"] == "2.0"


def test_ci_python_may_be_on_one_worker_only(project, machines):
    specs = [machines.socket(name) for name in ("without", "with")]
    (machines.directory / "with" / "torch-env").symlink_to(sys.prefix)
    project.write(PASSING).matrix({"n": 1}, {"n": 2})
    result = project.replay(*XDIST, "--ci-python=torch-env", *(f"--tx={spec}" for spec in specs))
    assert (result.code, list_worker_names(result)) == (0, ["with", "with"]), result.text


@pytest.fixture
def wait_for_test(project, index):
    """Block the first cell in its test.

    Return a function that waits for that test and returns its process.
    """
    ended = threading.Event()
    index.before_answer = lambda path: len(index.requests) > 1 or ended.wait(100)
    project.write(make_blocking_test(index))

    def get_test_process():
        wait_until(lambda: index.requests, "the test to begin")
        server = ("127.0.0.1", urlsplit(index.url).port)
        return psutil.Process(
            next(connection.pid for connection in psutil.net_connections() if connection.raddr == server)
        )

    yield get_test_process
    ended.set()


def test_dead_worker_reports_errors_for_running_and_queued_cells(project, machines, tmp_path, wait_for_test):
    project.matrix(CUDA | {"n": 1}, CUDA | {"n": 2})
    spec = machines.socket("gpu", **create_fake_nvidia_smi(tmp_path / "bin", H100))
    replay = project.start(*XDIST, *EXISTING, HOST_NETWORK, "--tx", spec, "--tx=popen")
    test = wait_for_test()
    machines.servers["gpu"].kill()
    output, _ = replay.communicate(timeout=60)
    running, queued = project.cells().values()
    assert (replay.returncode, running["outcome"], queued["outcome"]) == (1, "error", "error"), output
    assert "died, or its connection broke while it ran this cell" in running["reason"]
    assert "it did not run: worker gpu" in queued["reason"]
    wait_until(lambda: not is_alive(test), "the test to end")


def test_killed_worker_is_restarted(project, wait_for_test):
    project.matrix({"n": 1}, {"n": 2})
    replay = project.start(*XDIST, *EXISTING, HOST_NETWORK, "-n1")
    next(parent for parent in wait_for_test().parents() if parent.ppid() == replay.pid).kill()
    output, _ = replay.communicate(timeout=60)
    assert (replay.returncode, list_outcomes(project.cells())) == (1, ["error", "passed"]), output


@pytest.mark.parametrize(("signal_name", "code"), [("SIGTERM", 2), ("SIGKILL", -9)])
def test_worker_cell_terminates_with_controller(project, machines, wait_for_test, signal_name, code):
    project.matrix()
    replay = project.start(*XDIST, *EXISTING, HOST_NETWORK, "--tx", machines.socket("far"))
    test = wait_for_test()
    replay.send_signal(getattr(signal, signal_name))
    output, _ = replay.communicate(timeout=60)
    assert replay.returncode == code, output
    wait_until(lambda: not is_alive(test), "the test to end", 20)


@pytest.mark.parametrize(
    ("scenario", "expected_message"),
    [
        ("down", "could not be started"),
        ("bare", "cannot load pytest-cireplay"),
        ("older", "has pytest-cireplay 0.0.1"),
        ("twice", "serves one worker at a time"),
        ("mistyped", "could not be started"),
    ],
)
def test_unusable_worker_is_usage_error(project, machines, tmp_path, scenario, expected_message):
    (record := tmp_path / "site" / "pytest_cireplay-0.0.1.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: pytest-cireplay\nVersion: 0.0.1\n")
    spec = {
        "down": f"socket=127.0.0.1:{find_free_port()}",
        "bare": f"popen//python={sys.executable} -S",
        "older": f"popen//python={machines.python('older', PYTHONPATH=str(record.parent))}",
        "twice": f"2*socket=127.0.0.1:{find_free_port()}",
        "mistyped": "shh=box",
    }[scenario]
    result = project.write(PASSING).matrix().replay(*XDIST, *EXISTING, "--tx", spec)
    assert result.code == 4, result.text
    assert expected_message in result.err
