"""The progress display shows what the cells are doing, and prompts for their confirmations."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor

from support.waiting import wait_until

from pytest_cireplay.report.progress import ProgressDisplay


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_terminal_display_is_erased_before_prompt(monkeypatch):
    screen = Terminal()
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(sys, "stdin", Terminal("yes\n"))
    monkeypatch.setenv("TERM", "xterm")
    display = ProgressDisplay(names={"id": "test (3.12)"})

    def run_cell():
        display.report_progress("id", "installing", 0.5)
        wait_until(lambda: "installing" in screen.getvalue(), "the work to be drawn")
        display.report_progress("id", None)
        return display.confirm("Go on?")

    with ThreadPoolExecutor() as pool:
        future = pool.submit(run_cell)
        display.wait_for(future)

    drawn, _, after = screen.getvalue().partition("\x1b[?25h")  # The cursor is shown again.
    assert future.result() is True
    assert "test (3.12)" in drawn
    assert "50%" in drawn
    assert after.endswith("Go on? [y/N] ")


def test_log_gets_one_line_per_20_percent_of_download(monkeypatch):
    log = io.StringIO()
    monkeypatch.setattr(sys, "stderr", log)
    display = ProgressDisplay()

    def run_cell():
        display.report_progress("id", "downloading", 0.1)
        wait_until(log.getvalue, "the first line")
        display.report_progress("id", "downloading", 0.15)
        display.print_message("half-way")
        wait_until(lambda: "half-way" in log.getvalue(), "the message")
        display.report_progress("id", "downloading", 0.5)
        wait_until(lambda: "50%" in log.getvalue(), "the last line")

    with ThreadPoolExecutor() as pool:
        display.wait_for(pool.submit(run_cell))

    assert log.getvalue().splitlines() == [
        "cireplay: id: downloading 10%",
        "cireplay: half-way",
        "cireplay: id: downloading 50%",
    ]
