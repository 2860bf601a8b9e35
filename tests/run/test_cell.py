"""Crashes, signals and corruption end in a result or a clean stop, and affect no user file or later run."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
from support.machines import simulate_missing_sandbox
from support.programs import make_path_without_sandbox_programs
from support.waiting import is_alive, read_until, wait_until

SEGFAULT = "crashed with SIGSEGV (Segmentation fault)"
PASSING_TEST = "def test_a(): pass"
# It starts a daemon and hangs, unless the file `go` exists.
HANGING_STEP = "[ -f go ] || { setsid sleep 600 & touch hanging; sleep 600; }"


@pytest.fixture(autouse=True)
def check_project_unchanged(project, monkeypatch):
    """Asserts that no run of the test modifies the project's files."""
    run = project._run

    def run_and_check(*arguments, **options):
        before = project.contents()
        outcome = run(*arguments, **options)
        assert project.contents() == before
        return outcome

    monkeypatch.setattr(project, "_run", run_and_check)


def stop_replay(project, process, signal_number, *, in_container=False):
    """Send `signal_number` to a replay, and assert that its processes exit and nothing stays mounted."""
    before = project.contents()
    started = psutil.Process(process.pid).children(recursive=True)
    if not in_container:  # There, the engine starts the processes.
        assert started
    process.send_signal(signal_number)
    output, _ = process.communicate(timeout=60)
    wait_until(lambda: not any(map(is_alive, started)), "the replay's processes to end", 20)
    assert process.returncode == (-signal_number if signal_number == signal.SIGKILL else 2), output
    assert project.env["CIREPLAY_CACHE_DIR"] not in str(psutil.disk_partitions(all=True))
    assert project.contents() == before


def start_hanging(project, *arguments, env=None):
    """Start a replay, and wait for its step to hang."""
    process = project.start(*arguments, source="ci.yml", env=env)
    cache = project.cache
    pattern = "cells/*/state/root/home/runner/work/*/*/hanging"
    markers = wait_until(lambda: list(cache.glob(pattern)), "the step to hang")
    markers[0].unlink()
    return process


def test_crash_is_reported_with_its_traceback(project):
    crashes = [
        (
            "import ctypes\ndef test_a(): ctypes.string_at(0)",
            f"{SEGFAULT} in test_a.py::test_a",
            "line 2 in test_a",
        ),
        ("import ctypes\nctypes.string_at(0)", f"{SEGFAULT} in test_a.py", "line 2 in <module>"),
        (
            "import os\ndef test_a(): os._exit(3)",
            "the tests ended in test_a.py::test_a with exit code 3",
            "test_a.py",
        ),
    ]
    for test, reason, expected_output in crashes:
        result = project.write({"test_a.py": test}).matrix().replay()
        assert (result.code, result.cell["outcome"], result.cell["reason"]) == (1, "failed", reason)
        assert expected_output in result.cell["output"]


def test_crash_on_import_under_xdist_fails(project):
    project.write(
        {
            "test_a.py": "import ctypes\nctypes.string_at(0)",
            "pyproject.toml": '[tool.cireplay]\ninstall = ["pytest-xdist"]',
        }
    )
    assert project.matrix().replay("--", "-n", "1", "--max-worker-restart=0").cell["outcome"] == "failed"


def test_pytest_startup_error_is_reported(project):
    result = project.write({"test_a.py": PASSING_TEST}).matrix().replay("--", "--cov=widget")
    assert "unrecognized arguments: --cov=widget" in result.cell["reason"]
    assert result.differences("step") == []
    assert (
        "No module named 'absent'" in project.write({"conftest.py": "import absent"}).replay().cell["reason"]
    )


@pytest.mark.slow
def test_hang_and_failed_install_affect_only_their_cells(project):
    project.write({"test_a.py": PASSING_TEST})
    project.matrix({"build_name": "broken", "installation": "pip install six==0.0.0"}, {"build_name": "fine"})
    assert project.replay().outcomes == {"broken": "error", "fine": "passed"}
    project.write({"test_a.py": "import time\ndef test_a(): time.sleep(600)"})
    hung = project.replay("--ci-cell=fine", "--ci-timeout=5").cell
    assert (hung["outcome"], hung["reason"]) == ("failed", "timed out after 5 s in test_a.py::test_a")
    assert "line 2 in test_a" in hung["output"]


@pytest.mark.parametrize(
    "where",
    [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("sandbox", "docker")] + ["unconfined"],
)
def test_no_process_survives_signal(request, project, tmp_path, image, where):
    options = ["--ci-run-steps"]
    if where == "docker":
        options = ["--ci-backend=docker", f"--ci-image=*={image}", "--ci-network=none"]
        client = request.getfixturevalue("client")
        filters = {"label": f"pytest-cireplay={project.cache}"}
    if where == "unconfined":
        project.env |= simulate_missing_sandbox(tmp_path / "bin")
    project.workflow("true", HANGING_STEP)
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        process = start_hanging(project, *options)
        if where == "docker":
            assert len(client.containers(filters=filters)) == 1
        stop_replay(project, process, signal_number, in_container=where == "docker")
        if where == "docker":
            wait_until(lambda: not client.containers(all=True, filters=filters), "the container to go", 20)
    assert project.write({"go": ""}).run(*options).cell["outcome"] == "passed"


@pytest.mark.slow
def test_kill_as_unprivileged_user_leaves_no_process_or_root_owned_file(ordinary_project, place):
    project = ordinary_project.workflow(f"mkdir -p made/in; {HANGING_STEP}")
    cache = project.cache
    stop_replay(
        project, start_hanging(project, *place), signal.SIGKILL, in_container="--ci-backend=docker" in place
    )
    [made] = cache.glob("cells/*/state/root/home/runner/work/*/*/made/in")
    wait_until(lambda: made.stat().st_uid == cache.stat().st_uid, "the files to be handed back", 20)


def test_kill_during_install_does_not_affect_next_run(project, index):
    index.add("cireplay-slow", "1.0")
    requested, release = threading.Event(), threading.Event()
    index.before_answer = lambda path: "/files/" in path and (requested.set(), release.wait(60))
    project.workflow(f"pip install cireplay-slow -i {index.url}", "python -c 'import cireplay_slow'")
    options = (f"--ci-index={index.url}={index.url}", "--ci-run-steps")
    process = project.start(*options, source="ci.yml")
    assert requested.wait(120)
    stop_replay(project, process, signal.SIGKILL)
    release.set()
    assert project.run(*options).cell["outcome"] == "passed"


@pytest.mark.docker
def test_lost_engine_connection_is_a_cell_error(project, image, tmp_path):
    """The replay reaches the engine through a relay, and the test ends the relay."""
    relay_script = """
import asyncio, sys
async def pump(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()
async def relay(reader, writer):
    theirs = await asyncio.open_unix_connection(sys.argv[2])
    await asyncio.gather(pump(reader, theirs[1]), pump(theirs[0], writer))
async def main():
    await (await asyncio.start_unix_server(relay, sys.argv[1])).serve_forever()
asyncio.run(main())
"""
    real = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock").removeprefix("unix://")
    socket = tmp_path.parent / f"relay-{os.getpid()}"
    with subprocess.Popen([sys.executable, "-c", relay_script, socket, real]) as relay:
        wait_until(socket.exists, "the relay")
        options = ["--ci-backend=docker", f"--ci-image=*={image}", "--ci-network=none"]
        try:
            process = start_hanging(
                project.workflow(HANGING_STEP), *options, env={"DOCKER_HOST": f"unix://{socket}"}
            )
        finally:
            relay.kill()
    output, _ = process.communicate(timeout=120)
    [cell] = project.cells().values()
    assert (process.returncode, cell["outcome"]) == (1, "error"), output
    assert "engine" in cell["reason"]


@pytest.mark.sandbox
def test_concurrent_replays_share_cold_cache_without_blocking(project, index, tmp_path):
    index.add("cireplay-a", "1.0")
    barrier = threading.Barrier(2, timeout=60)
    index.before_answer = lambda path: barrier.wait()
    project.workflow(
        f"""python -c 'import urllib.request as r; r.urlopen("{index.url}/cireplay-a")'"""
    ).commit()
    env = {"CIREPLAY_CACHE_DIR": str(tmp_path / "cold")}
    processes = [project.start("--ci-network=host", source="ci.yml", env=env) for _ in range(2)]
    outputs = [process.communicate(timeout=200)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs


def test_full_disk_is_reported_and_next_run_works(project, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("needs permission to mount a small file system")
    try:
        env = {"CIREPLAY_CACHE_DIR": str(disk)}
        project.write({"test_a.py": PASSING_TEST}).matrix()
        for path in (project.env["PATH"], make_path_without_sandbox_programs(tmp_path / "bin")):
            full = project.replay(env=env | {"PATH": path})
            assert (full.code, full.cell["outcome"]) == (1, "error")
            assert "No space left" in full.cell["reason"]
            assert "CIREPLAY_CACHE_DIR moves the cache" in full.cell["reason"]
        subprocess.run(["mount", "-o", "remount,size=400m", disk], check=True)
        assert project.replay(env=env).cell["outcome"] == "passed"
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_slow_or_unreachable_index_is_a_cell_error(project, index):
    release = threading.Event()
    index.before_answer = lambda path: release.wait(60)
    project.write({"test_a.py": PASSING_TEST}).matrix(
        {"installation": f"pip install cireplay-slow -i {index.url}"}
    )
    override = f"--ci-index={index.url}={index.url}"
    slow = project.replay(override, "--ci-timeout=5").cell
    assert (slow["outcome"], "timed out after 5 s" in slow["reason"]) == ("error", True), slow["reason"]
    release.set()
    index.close()
    down = project.replay(override, env={"PIP_RETRIES": "1"}).cell
    assert down["outcome"] == "error"
    assert down["reason"].startswith(f"an index did not answer ({index.url}")


def test_memory_is_bounded_when_test_prints_one_gigabyte(project):
    test = "import os\ndef test_a():\n    for _ in range(1024): os.write(1, b'x' * 2**20)\n    os.abort()"
    process = project.write({"test_a.py": test}).matrix().start("--", "-s")
    watched, peak = psutil.Process(process.pid), 0
    reader = threading.Thread(target=process.communicate)
    reader.start()
    while reader.is_alive() and is_alive(watched):
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(peak, watched.memory_info().rss)
        time.sleep(0.02)
    reader.join()
    assert 0 < peak < 200 * 2**20
    assert project.report.stat().st_size < 2**20
    assert [cell["outcome"] for cell in project.cells().values()] == ["failed"]


@pytest.mark.parametrize("where", [pytest.param("sandbox", marks=pytest.mark.sandbox), "unconfined"])
def test_daemon_is_killed_and_deleted_copy_does_not_affect_next_run(project, tmp_path, where):
    if where == "unconfined":
        project.env |= simulate_missing_sandbox(tmp_path / "bin")
    seconds = f"600.{os.getpid()}"
    step = f'cat data; setsid sleep {seconds} & sleep 0.1; kill -0 $!; rm -rf "$PWD"'
    project.write({"data": ""}).workflow("true", step)
    assert [project.run("--ci-run-steps").cell["outcome"] for _ in range(2)] == ["passed", "passed"]
    assert ["sleep", seconds] not in [each.info["cmdline"] for each in psutil.process_iter(["cmdline"])]


@pytest.mark.parametrize("workers", [[], ["-n1"]], ids=["here", "on a worker"])
def test_terminal_shows_progress_and_prompts_for_large_download(project, index, workers):
    wheel = index.add("cireplay-huge", "1.0")
    index.sizes[wheel.name] = 3 * 10**9
    progress_seen = threading.Event()
    index.before_answer = lambda path: "huge" in path and progress_seen.wait(60)
    index.stall_downloads = threading.Event()
    project.write({"test_a.py": PASSING_TEST, "requirements.txt": "cireplay-huge"}).matrix()
    env = {"PIP_EXTRA_INDEX_URL": index.url}
    with project.run_in_terminal("run", "matrix.json", *workers, env=env) as (terminal, process):
        read_until(terminal, b"running Install the requirements")
        progress_seen.set()
        assert b"a download of 3.0 GB" in read_until(terminal, b"[y/N]")
        terminal.write(b"n\n")
        read_until(terminal, b"declined")
        assert process.wait(60) == 1
    index.stall_downloads.set()
