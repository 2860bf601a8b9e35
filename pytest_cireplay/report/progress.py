"""Displays progress on stderr, and asks the user for confirmations. All front ends use it."""

import re
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.table import Table
lazy from rich.text import Text

from pytest_cireplay.console import CONSOLE
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.report.messages import is_printing_details, stream_output
from pytest_cireplay.text import sanitize, to_one_line

_POLL_SECONDS = 0.1
# Tasks that finish within this time are not displayed.
_DISPLAY_DELAY_SECONDS = 0.7
_LOG_DELAY_SECONDS = 3.0


def ask_at_terminal(question: str) -> bool:
    """Ask `question` before any cell has started. Return False if there is no terminal."""
    return _has_terminal() and _ask_yes_no(f"cireplay: {question}")


class LineProgress:
    """Prints one line for each job that runs before the cells are known."""

    def __init__(self) -> None:
        self.can_ask = _has_terminal()
        self._reported_cells: set[str] = set()

    def report_progress(self, cell: str, doing: str | None, fraction: float | None = None) -> None:
        """Print the job's name, the first time that it reports anything."""
        if cell not in self._reported_cells:
            self._reported_cells.add(cell)
            _print_to_stderr(to_one_line(f"cireplay: running {cell} first, for its outputs"))

    def confirm(self, question: str) -> bool:
        """Ask the user `question`, and return whether the answer is yes."""
        return ask_at_terminal(sanitize(question))


@dataclass(frozen=True)
class _Task:
    """What one cell is doing now."""

    description: str
    fraction: float | None  # how much of it is done, if that is known
    started: float

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def is_same_task(self, description: str) -> bool:
        """Return whether `description` names this task. A download's description changes as it grows."""
        verbs = {self.description.partition(" ")[0], description.partition(" ")[0]}
        return self.description == description or verbs == {"downloading"}


class ProgressDisplay:
    """Displays what each cell is doing, and asks the user for the cells' confirmations.

    The main thread draws and prompts while it waits in `wait_for`. CONSOLE serializes other output.
    `before_output` is called before each print, and `names` maps cell ids to display names.
    """

    def __init__(
        self, before_output: Callable[[], None] = lambda: None, names: Mapping[str, str] | None = None
    ) -> None:
        self.can_ask = _has_terminal()
        self.stop = threading.Event()  # It is set when the replay is stopped.
        self._names = names or {}
        self._before_output = before_output
        self._tasks: dict[str, _Task] = {}
        self._logged: set[tuple[str, str, int]] = set()
        self._questions: SimpleQueue[tuple[str, Future[bool]]] = SimpleQueue()
        self._display: Live | None = None

    def print_message(self, line: str) -> None:
        """Print `line` permanently, above the progress display."""

        def print_line() -> None:
            self._before_output()
            _print_to_stderr(f"cireplay: {sanitize(line)}")

        CONSOLE.write(print_line)

    def report_progress(self, cell: str, doing: str | None, fraction: float | None = None) -> None:
        """Record that `cell` has started the task `doing`. None means that the cell has finished."""
        if doing is None:
            self._tasks.pop(cell, None)
            return
        task = self._tasks.get(cell)
        started = task.started if task and task.is_same_task(doing) else time.monotonic()
        self._tasks[cell] = _Task(doing, fraction, started)

    def confirm(self, question: str) -> bool:
        """Ask the user `question`, and return whether the answer is yes."""
        answer: Future[bool] = Future()
        self._questions.put((question, answer))
        while not wait([answer], _POLL_SECONDS).done:
            if self.stop.is_set():
                return False
        return answer.result()

    def stream_step_output(
        self, cells: Sequence[Cell], pytest_args: Sequence[str]
    ) -> AbstractContextManager[None]:
        """Return a context manager that prints step output if `pytest_args` contains `-s`."""
        if "-s" not in pytest_args:
            return nullcontext()
        return stream_output(self._names if len(cells) > 1 else {})

    def wait_for(self, future: Future[Any], *, show: bool = True) -> None:
        """Display progress and handle confirmation prompts until `future` is done."""
        show = show and not is_printing_details()
        started = time.monotonic()
        try:
            while not wait([future], _POLL_SECONDS).done:
                if not self._questions.empty():
                    self._ask_next_question()
                elif show and not sys.stderr.isatty():
                    CONSOLE.draw_display(self._log_tasks)
                elif show and time.monotonic() - started > _DISPLAY_DELAY_SECONDS:
                    CONSOLE.draw_display(self._draw_tasks, self._erase_tasks)
        finally:
            CONSOLE.erase_display()

    def _ask_next_question(self) -> None:
        question, answer = self._questions.get()
        answer.set_result(_ask_yes_no(sanitize(question), self._before_output))

    def _log_tasks(self) -> None:
        """Print a line for each long task, and at every 20% of progress. Used if stderr is not a terminal."""
        for cell, task in list(self._tasks.items()):
            if task.fraction is None and task.seconds <= _LOG_DELAY_SECONDS:
                continue
            # A download's size changes constantly, so log a line only when its number of digits changes.
            key = (cell, re.sub(r"\d", "0", task.description), int((task.fraction or 0) * 5))
            if key in self._logged:
                continue
            self._logged.add(key)
            percent = "" if task.fraction is None else f" {task.fraction:.0%}"
            self._before_output()
            _print_to_stderr(
                to_one_line(f"cireplay: {self._names.get(cell, cell)}: {task.description}{percent}")
            )

    def _draw_tasks(self) -> None:
        """Redraw the display, with one row for each active cell."""
        if self._display is None:
            self._before_output()
            self._display = Live(
                console=Console(stderr=True),
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._display.start()

        width = self._display.console.width
        tasks = dict(self._tasks)
        names = {cell: to_one_line(self._names.get(cell, cell), width // 2) for cell in tasks}
        description_width = max(width - max(map(len, names.values()), default=0) - 16, 10)
        table = Table.grid(padding=(0, 2))
        for cell, task in tasks.items():
            percent = "" if task.fraction is None else f"{task.fraction:.0%} "
            elapsed = Text(f"{percent}{task.seconds:.0f} s", "dim")
            table.add_row(
                Text(names[cell], "bold"), Text(to_one_line(task.description, description_width)), elapsed
            )
        self._display.update(table, refresh=True)

    def _erase_tasks(self) -> None:
        if self._display:
            self._display.stop()
            self._display = None


def _has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def _ask_yes_no(question: str, before_output: Callable[[], None] = lambda: None) -> bool:
    with CONSOLE.reserve():
        before_output()
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")


def _print_to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
