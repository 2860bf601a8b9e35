"""Runs the cells of a request in the terminal, and prints their results."""

import argparse
import os
import shutil
import sys
from collections.abc import Iterable
from contextlib import ExitStack

from pytest_cireplay.cli import lastfailed
from pytest_cireplay.cli.replaying import parse_invocation
from pytest_cireplay.config.inner_options import opens_debugger, require_one_cell_to_debug
from pytest_cireplay.conventions.jobnames import get_display_names
from pytest_cireplay.errors import Stopped, UsageError
from pytest_cireplay.model.result import Result
from pytest_cireplay.replay import pool
from pytest_cireplay.replay.planning import plan_cells
from pytest_cireplay.replay.request import Request, create_context, detect_machine, is_narrowed
from pytest_cireplay.replay.summary import compute_exit_code, format_summary, write_reports
from pytest_cireplay.report import files, terminal
from pytest_cireplay.report.lines import Line, View, render_lines
from pytest_cireplay.report.progress import ProgressDisplay
lazy from pytest_cireplay.report.junit import render_junit


class TerminalReplay:
    """Replays one request, with a progress display and a summary. `--watch` calls it repeatedly."""

    def __init__(self, request: Request, args: argparse.Namespace) -> None:
        self.request = request
        self._args = args
        self._names = get_display_names(request.run.cells)
        self._opens_debugger = opens_debugger(request.settings.selection.args)
        if self._opens_debugger:
            require_one_cell_to_debug(len(request.cells), "--cell")
        self._machine = detect_machine(request)

    def replay(self) -> tuple[int, list[Result]]:
        """Replay the cells on the tree as it is now. Return the exit code and the results."""
        args, request = self._args, self.request
        results, was_interrupted = self._run_cells()
        lastfailed.update_failed_ids(results)
        notes, all_written = write_reports(request, results)
        if args.junitxml:
            files.write_output_file(args.junitxml, render_junit(results))
        if len(results) < len(request.cells):
            how = "Interrupted" if was_interrupted else "Stopped"
            notes.append(f"{how}: {len(results)} of {len(request.cells)} cells had finished.")
        view = View(
            names=self._names,
            width=shutil.get_terminal_size().columns,
            wraps=sys.stdout.isatty(),
            verbose=args.verbose > args.quiet,
            tracebacks=args.tb not in ("line", "no"),
        )
        invocation = None if args.watch else parse_invocation(args)
        self.print_lines(format_summary(request, results, view, invocation=invocation, notes=notes))
        if was_interrupted:
            return Stopped.exit_code, results
        if not all_written:
            return UsageError.exit_code, results
        return compute_exit_code(results), results

    def print_lines(self, lines: Iterable[Line]) -> None:
        """Print lines, in colour where pytest would."""
        coloured = self._args.color == "yes" or (self._args.color == "auto" and _supports_color())
        print(render_lines(lines, coloured=coloured), end="", flush=True)

    def _run_cells(self) -> tuple[list[Result], bool]:
        """Return the results, in the cells' order, and whether Ctrl-C cut them short."""
        args, request, settings = self._args, self.request, self.request.settings
        plans = plan_cells(request, self._machine)
        board = ProgressDisplay(names=self._names)
        context = create_context(
            request,
            observer=board,
            stop=board.stop,
            interactive="tests" if self._opens_debugger else None,
            outputs=[args.junitxml] if args.junitxml else [],
        )
        jobs = settings.jobs or self._machine.cores
        results: list[Result] = []
        with ExitStack() as stack:
            stack.enter_context(board.stream_step_output(request.cells, settings.selection.args))
            running = pool.run_in_pool(plans, context, jobs, narrowed=is_narrowed(settings))
            futures = stack.enter_context(running).values()
            try:
                for future in futures:
                    board.wait_for(future, show=not args.quiet)
                    results.append(future.result())
                    self._list_tests(results[-1])
                    if args.maxfail and sum(result.failed for result in results) >= args.maxfail:
                        break
            except KeyboardInterrupt:
                print()  # The terminal has echoed ^C.
                finished = [future for future in futures if future.done() and not future.exception()]
                return [future.result() for future in finished], True
        return results, False

    def _list_tests(self, result: Result) -> None:
        """Print the cell's outcome and its tests, if the user asked for them with `-v`."""
        if self._args.verbose > self._args.quiet:
            outcome = (result.outcome.upper(), terminal.OUTCOME_COLOURS[result.outcome])
            self.print_lines(
                [[(f"{self._names[result.cell.id]} ", ""), outcome], *terminal.iter_test_lines(result)]
            )


def _supports_color() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR"):
        return True
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
