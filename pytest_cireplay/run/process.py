"""Runs commands on the host. No other module starts, times or stops them."""

import contextlib
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from pytest_cireplay.console import CONSOLE
from pytest_cireplay.decoding import decode_output
from pytest_cireplay.errors import Stopped
from pytest_cireplay.guest import GUEST_DIRECTORY
from pytest_cireplay.guest.reaper import MARK, kill_tree

_MAX_OUTPUT_BYTES = 256 * 1024
_MAX_LINE_BYTES = 4096
_POLL_SECONDS = 0.1
_NEW_GROUP_FLAG: int = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)  # Windows has no sessions.

# Receives each line of output. If it returns False, the command is stopped.
Watcher = Callable[[str], bool]


@dataclass(frozen=True, kw_only=True)
class CommandResult:
    """The exit status and output of a command."""

    code: int  # below 0: the signal that ended it
    output: str  # the end of stdout and stderr together
    timed_out: bool = False
    group: int | None = None  # its process group


class Deadline:
    """The time at which a cell's current phase must end: its timeout, or when the replay stops."""

    def __init__(self, stop: threading.Event, seconds: float | None) -> None:
        self.stop = stop
        self.seconds = seconds
        self.restart()

    def restart(self) -> None:
        """Restart the timeout, for the next phase."""
        self._end = None if self.seconds is None else time.monotonic() + self.seconds

    def get_earlier(self, other: Deadline) -> Deadline:
        """Return whichever of this deadline and `other` expires first."""
        return min(self, other, key=lambda deadline: deadline._end or math.inf)

    @property
    def passed(self) -> bool:
        """Return whether the timeout has expired."""
        return self._end is not None and time.monotonic() > self._end

    def check_stop(self) -> None:
        """Raise Stopped if the replay has been stopped."""
        if self.stop.is_set():
            raise Stopped("the replay was stopped")


class OutputCollector:
    """Reads a stream in a background thread and keeps only its tail, so that memory use is bounded."""

    def __init__(self, chunks: Iterable[bytes], watcher: Watcher | None) -> None:
        self._tail = bytearray()
        self.is_cancelled = False  # The watcher returned False.
        self.error: Exception | None = None
        self.thread = threading.Thread(target=self._collect_chunks, args=(chunks, watcher), daemon=True)
        self.thread.start()

    def _collect_chunks(self, chunks: Iterable[bytes], watcher: Watcher | None) -> None:
        try:
            partial_line = b""  # A read may end in the middle of a line, or of a character.
            for chunk in chunks:
                self._tail += chunk
                del self._tail[:-_MAX_OUTPUT_BYTES]
                if watcher:
                    pieces = (partial_line + chunk).split(b"\n")
                    *lines, partial_line = [piece[:_MAX_LINE_BYTES] for piece in pieces]
                    self._notify_watcher(lines, watcher)
            if watcher and partial_line:
                self._notify_watcher([partial_line], watcher)
        except Exception as error:  # The waiting thread handles the error.
            self.error = error

    def _notify_watcher(self, lines: Iterable[bytes], watcher: Watcher) -> None:
        for line in lines:
            if not watcher(decode_output(line).removesuffix("\r")):
                self.is_cancelled = True

    @property
    def text(self) -> str:
        """Return the end of the output so far."""
        return decode_output(bytes(self._tail)).replace("\r\n", "\n")

    def wait(self, thread: threading.Thread, deadline: Deadline) -> None:
        """Return when `thread` has finished, or when the command must be stopped."""
        while thread.is_alive() and not (self.is_cancelled or deadline.passed or deadline.stop.is_set()):
            thread.join(_POLL_SECONDS)


class ProcessRunner:
    """Starts each command in a new process group. None outlives this process, even after a SIGKILL."""

    def __init__(self) -> None:
        self.is_attached = False  # a command has the terminal, so Ctrl-C is for it
        self._lock = threading.Lock()
        self._reaper: subprocess.Popen[bytes] | None = None

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: str,
        deadline: Deadline,
        watcher: Watcher | None = None,
        cleanup: contextlib.ExitStack | None = None,
        descriptors: Sequence[int] = (),
    ) -> CommandResult:
        """Run `argv`. Its background processes are killed when it exits, or by `cleanup` if given."""
        deadline.check_stop()
        self._start_reaper()
        marker = os.urandom(8).hex()
        try:
            process = subprocess.Popen(
                argv,
                env={**env, MARK: marker},
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                pass_fds=descriptors,
                creationflags=_NEW_GROUP_FLAG,
            )
        except (OSError, ValueError) as error:
            return CommandResult(code=127, output=f"{argv[0]}: cannot be run: {error}")
        with contextlib.ExitStack() as local_cleanup:
            self._send_to_reaper(f"+{process.pid} {marker}")
            (cleanup or local_cleanup).callback(self._terminate, process, marker)
            output = OutputCollector(_read_chunks(process), watcher)
            waiter = threading.Thread(target=process.wait, daemon=True)
            waiter.start()
            output.wait(waiter, deadline)
            timed_out = waiter.is_alive() and deadline.passed
            if timed_out:
                _request_stack_dump(process.pid)
            if waiter.is_alive():
                kill_tree(process.pid, marker)
            waiter.join()
        output.thread.join(0.5)  # A background process may hold the pipe open.
        deadline.check_stop()
        return CommandResult(
            code=process.returncode, output=output.text, timed_out=timed_out, group=process.pid
        )

    def attach(
        self, argv: Sequence[str], *, env: Mapping[str, str] | None = None, cwd: str | None = None
    ) -> CommandResult:
        """Run a command at the user's terminal."""
        self.is_attached = True
        try:
            with CONSOLE.reserve():
                return CommandResult(code=subprocess.call(argv, env=env, cwd=cwd), output="")
        except OSError as error:
            return CommandResult(code=127, output=f"{argv[0]}: cannot be run: {error}")
        finally:
            self.is_attached = False

    def attach_with_pty(self, argv: Sequence[str], descriptors: Sequence[int]) -> CommandResult:
        """Run `argv` in a new pseudoterminal, from which it cannot inject input into the user's shell."""
        self.is_attached = True
        try:
            descriptor_list = ",".join(map(str, descriptors))
            start = [sys.executable, "-I", "-S", str(GUEST_DIRECTORY / "terminal.py"), descriptor_list, *argv]
            with CONSOLE.reserve():
                return CommandResult(code=subprocess.call(start, pass_fds=descriptors), output="")
        finally:
            self.is_attached = False

    def close(self) -> None:
        """End the reaper, which first kills whatever is still running."""
        if self._reaper:
            self._reaper.communicate()

    def _terminate(self, process: subprocess.Popen[bytes], marker: str) -> None:
        # Windows finds a process tree only while its root is alive.
        if sys.platform != "win32" or process.poll() is None:
            kill_tree(process.pid, marker)
        self._send_to_reaper(f"-{process.pid}")

    def _start_reaper(self) -> None:
        """Start the process that kills the commands if this process is killed, unless it is running."""
        with self._lock:
            if self._reaper is None:
                self._reaper = subprocess.Popen(
                    [sys.executable, "-I", "-S", str(GUEST_DIRECTORY / "reaper.py")],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    bufsize=0,
                    start_new_session=True,
                    creationflags=_NEW_GROUP_FLAG,
                )

    def _send_to_reaper(self, line: str) -> None:
        with self._lock, contextlib.suppress(OSError):
            if self._reaper and self._reaper.stdin:
                self._reaper.stdin.write(f"{line}\n".encode())


def is_group_alive(group: int) -> bool:
    """Return whether a command has left a process of its group running."""
    if sys.platform == "win32":
        return False
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True


def _request_stack_dump(group: int) -> None:
    """Signal the probe to print the stacks of a hung command, and wait for it to do so."""
    if sys.platform == "win32":
        return
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGUSR1)
    time.sleep(0.3)  # The dump continues even if the signal terminates a wrapper, such as tox.


def _read_chunks(process: subprocess.Popen[bytes]) -> Iterable[bytes]:
    if process.stdout:
        with process.stdout as pipe:
            yield from iter(lambda: os.read(pipe.fileno(), 1 << 16), b"")
