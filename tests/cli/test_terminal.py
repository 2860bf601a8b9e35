"""What a terminal emulator shows while a shell, a debugger or a question shares it with the progress display."""

import os
import select
import subprocess
import sys
import time
from contextlib import contextmanager

import pyte
import pytest

termios = pytest.importorskip("termios")

TIMEOUT_SECONDS = 120
REDRAW_SECONDS = 1.5  # long enough for the progress display to appear, and to be redrawn several times


class Terminal:
    def __init__(self, descriptor, process):
        self.descriptor = descriptor
        self.process = process
        self.screen = pyte.Screen(120, 50)
        self._stream = pyte.ByteStream(self.screen)

    @property
    def lines(self):
        return [line.rstrip() for line in self.screen.display if line.strip()]

    @property
    def cursor_line(self):
        return self.screen.display[self.screen.cursor.y].rstrip()

    def send_keys(self, text):
        os.write(self.descriptor, text.encode())

    def read_output(self, seconds):
        deadline = time.monotonic() + seconds
        while select.select([self.descriptor], [], [], max(deadline - time.monotonic(), 0))[0]:
            try:
                self._stream.feed(os.read(self.descriptor, 65536))
            except OSError:  # The process has closed the terminal.
                return

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert time.monotonic() < deadline, "\n".join(self.lines)
            self.read_output(0.05)

    def wait_for_exit(self):
        self.wait_until(lambda: self.process.poll() is not None)
        self.read_output(0.1)
        return self.process.returncode

    def check_prompt(self, prompt, keys):
        """Type `keys` at `prompt`, and check that the screen keeps both, with a visible cursor."""
        self.wait_until(lambda: self.cursor_line.endswith(prompt))
        self.send_keys(keys)
        self.wait_until(lambda: keys in self.cursor_line)
        expected = self.lines
        self.read_output(REDRAW_SECONDS)
        assert self.lines == expected
        assert self.cursor_line.endswith(f"{prompt} {keys}")
        assert not self.screen.cursor.hidden
        self.send_keys("\r")


@contextmanager
def open_terminal(project, *arguments):
    controller, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (50, 120))
    env = {name: value for name, value in project.env.items() if name != "COLUMNS"} | {"TERM": "xterm"}
    login = "import os, sys; os.login_tty(0); os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    argv = [sys.executable, "-c", login, *arguments]
    with subprocess.Popen(argv, cwd=project.root, env=env, stdin=terminal) as process:
        os.close(terminal)
        try:
            yield Terminal(controller, process)
        finally:
            process.kill()
            os.close(controller)


def test_shell_keeps_its_prompt_and_follows_the_window_size(project, place):
    project.workflow("sleep 2")
    with open_terminal(project, "-m", "pytest_cireplay", "shell", "ci.yml", *place) as terminal:
        terminal.check_prompt("(test) $", "stty size")
        terminal.wait_until(lambda: "50 120" in terminal.lines and terminal.cursor_line.endswith("(test) $"))
        termios.tcsetwinsize(terminal.descriptor, (40, 100))
        terminal.send_keys(
            'until [ "$(stty size)" = "40 100" ]; do sleep 0.1; done; echo resized; sleep 600\r'
        )
        terminal.wait_until(lambda: "resized" in terminal.lines)
        terminal.send_keys("\x03")
        terminal.check_prompt("(test) $", "exit 0")
        assert terminal.wait_for_exit() == 0
        assert not any(line.startswith("test  ") for line in terminal.lines), "a progress row remains"


@pytest.mark.sandbox
@pytest.mark.parametrize(
    "command", [("pytest_cireplay", "run"), ("pytest", "-s", "--ci-replay")], ids=lambda c: c[0]
)
def test_debugger_keeps_its_prompt(project, command):
    project.write({"test_a.py": "def test_a():\n    value = 6\n    assert False"}).matrix()
    with open_terminal(project, "-m", *command, "matrix.json", "--pdb") as terminal:
        terminal.check_prompt("(Pdb)", "p value * 7")
        terminal.wait_until(lambda: "42" in terminal.lines)
        terminal.send_keys("c\r")
        assert terminal.wait_for_exit() == 1


@pytest.mark.sandbox
def test_streamed_output_is_not_mixed_with_progress(project):
    project.workflow("for number in 1 2 3; do echo line $number; sleep 0.7; done")
    with open_terminal(project, "-m", "pytest_cireplay", "run", "ci.yml", "-s") as terminal:
        assert terminal.wait_for_exit() == 0
        assert terminal.lines[:3] == ["line 1", "line 2", "line 3"]


DISPLAY_PROGRAM = """
import logging, threading
from concurrent.futures import ThreadPoolExecutor
from pytest_cireplay.report.messages import show_messages
from pytest_cireplay.report.progress import ProgressDisplay

class ObservedDisplay(ProgressDisplay):
    drawn = threading.Event()
    def _draw_tasks(self):
        super()._draw_tasks()
        self.drawn.set()

def run_cell():
    display.report_progress("cell", "installing")
    display.drawn.wait()
    logger.warning("before the question")
    display.drawn.clear()
    display.drawn.wait()
    threading.Timer(1, logger.warning, ["from another cell"]).start()
    return display.confirm("Download?")

display, logger = ObservedDisplay(), logging.getLogger("cireplay")
with show_messages(), ThreadPoolExecutor() as executor:
    future = executor.submit(run_cell)
    display.wait_for(future)
print("answer:", future.result())
"""


def test_messages_overwrite_neither_progress_nor_a_question(project):
    with open_terminal(project, "-c", DISPLAY_PROGRAM) as terminal:
        terminal.check_prompt("[y/N]", "yes")
        assert terminal.wait_for_exit() == 0
        assert terminal.lines == [
            "cireplay: before the question",
            "Download? [y/N] yes",
            "cireplay: from another cell",
            "answer: True",
        ]
