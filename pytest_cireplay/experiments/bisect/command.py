"""Runs `cireplay bisect` from two sides to a BisectResult."""

import json
import shlex
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from pytest_cireplay.experiments.bisect.request import SideRequest
from pytest_cireplay.experiments.bisect.search import find_cause
from pytest_cireplay.experiments.engine.journal import Journal
from pytest_cireplay.experiments.engine.runner import Runner, create_local_host
from pytest_cireplay.experiments.replay_command import format_run_command
from pytest_cireplay.model.bisect import BisectResult, ChangeKind
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import Outcome
from pytest_cireplay.project import has_edits
from pytest_cireplay.replay.request import is_narrowed
from pytest_cireplay.run.context import Context


def bisect_sides(
    good: SideRequest,
    bad: SideRequest,
    context: Context,
    *,
    repeat: int,
    report_progress: Callable[[str], None],
) -> BisectResult:
    """Return the cause of the bad side's failure. `report_progress` receives each progress message.

    Raises Stopped or CellError. The journal then holds the finished runs, so the same call resumes from them.
    """
    plans = (bad.plan, good.plan)
    journal = Journal(context, plans)
    host = create_local_host(bad.request, context, narrowed=is_narrowed(bad.request.settings))
    with closing(Runner(host, plans, context, journal, report_progress, serial_name="bisect")) as runner:
        bisect_result = find_cause(good, bad, runner, repeat=repeat)
    journal.discard()
    if bisect_result.cause is ChangeKind.CODE:
        bisect_result = _add_git_bisect_command(bisect_result, good, bad.plan)
    test_runs = [result for result in journal.new_results if result.tests and result.outcome != Outcome.ERROR]
    return replace(bisect_result, runs=len(test_runs), resumed=journal.resumed_count)


def _add_git_bisect_command(result: BisectResult, good: SideRequest, bad: ReplayPlan) -> BisectResult:
    project = good.request.project
    good_commit = good.plan.commit or good.find_commit()
    bad_commit = bad.commit or project.commit
    if good_commit is None or bad_commit is None or good_commit == bad_commit:
        return replace(
            result,
            message=f"{result.message} It is among the edits that `git diff HEAD` shows.",
        )
    message = result.message
    if bad.commit is None and has_edits(project):
        message = f"{message} It may also be among the uncommitted edits: stash them first."
    replay_command = _format_replay_command(good)
    command = f"git bisect start {bad_commit[:12]} {good_commit[:12]} && git bisect run {replay_command}"
    return replace(result, message=message, command=command)


def _format_replay_command(good: SideRequest) -> str:
    """Return the shell command that replays the working tree with the good side's packages."""
    project, selection = good.request.project, good.request.settings.selection
    directory = project.directory
    sources = [str(Path(name).resolve()) if Path(name).exists() else name for name in good.sources]
    tests = [str(project.root / test) for test in selection.tests]
    command = format_run_command(good.request, good.cell, [*(sources or ["-"]), *tests], (), selection.args)
    if good.sources and directory == ".":
        return command
    if not good.sources:
        matrix = json.dumps({"python": [good.cell.python]})
        command = f"echo {shlex.quote(matrix)} | {command}"
    if directory != ".":  # git bisect runs only in the repository root.
        command = f"cd {shlex.quote(directory)} && {command}"
    return shlex.join(["sh", "-c", command])
