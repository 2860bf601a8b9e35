"""A command's output is collected completely, however the pipe splits it and however the command ends."""

import contextlib
import sys
import threading
import tracemalloc

import pytest

from pytest_cireplay.run.process import Deadline, OutputCollector, ProcessRunner

# uv writes each word of such a line on its own.
OUTPUT = "Resolved 2 packages\r\nDownloading torch (2.8GiB)\n\n + café==1.0".encode()


def collect_output(chunks, watcher):
    output = OutputCollector(chunks, watcher)
    output.thread.join()
    assert output.error is None
    return output


@pytest.mark.parametrize("size", [1, 2, 7, 30, len(OUTPUT)])
def test_watcher_receives_complete_lines_for_any_chunk_size(size):
    lines = []
    chunks = [OUTPUT[start : start + size] for start in range(0, len(OUTPUT), size)]
    output = collect_output(chunks, lambda line: lines.append(line) or True)
    assert lines == ["Resolved 2 packages", "Downloading torch (2.8GiB)", "", " + café==1.0"]
    assert not output.is_cancelled


def test_watcher_that_stops_command_receives_remaining_output():
    lines = []
    output = collect_output([b"stop\nafter\n"], lambda line: lines.append(line) or line != "stop")
    assert output.is_cancelled
    assert lines == ["stop", "after"]


def test_very_long_line_uses_bounded_memory_and_hides_no_later_line():
    lines = []
    chunks = [*[b"x" * 2**16] * 1000, b"\nnext\n"]
    tracemalloc.start()
    try:
        collect_output(chunks, lambda line: lines.append(line[:4]) or True)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert lines == ["xxxx", "next"]
    assert peak < 2**22


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGUSR1")
def test_hung_command_under_wrapper_has_time_to_dump_stack(tmp_path):
    hanging = (
        "import signal, time; "
        "signal.signal(signal.SIGUSR1, lambda *_: (time.sleep(0.02), print('here', flush=True))); "
        "print('ready', flush=True); time.sleep(600)"
    )
    deadline = Deadline(threading.Event(), None)

    def time_out(line):
        deadline.seconds = 0
        deadline.restart()
        return True

    argv = ["/bin/sh", "-c", '"$@"; true', "sh", sys.executable, "-c", hanging]
    with contextlib.closing(ProcessRunner()) as processes:
        result = processes.run(argv, env={}, cwd=str(tmp_path), deadline=deadline, watcher=time_out)
    assert (result.timed_out, result.output) == (True, "ready\nhere\n")
