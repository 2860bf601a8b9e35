"""Replays one cell: its first run, and every further run that its verdict needs."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_cireplay.diagnose.verdict import needs_whole_step
from pytest_cireplay.errors import CellError
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import Result
from pytest_cireplay.replay.fix_proof import FixProver
from pytest_cireplay.replay.runs import run_once
from pytest_cireplay.replay.undated import retry_at_commit_date
from pytest_cireplay.report.paths import rewrite_result_paths
from pytest_cireplay.run.context import Context


def replay_cell(plan: ReplayPlan, context: Context, *, narrowed: bool = False) -> Result:
    """Run `plan`, and the further runs that its verdict needs: the whole job, then a control run."""
    started = time.monotonic()
    prover = FixProver(plan, context)
    replay = partial(_run_and_confirm_pass, context=context, narrowed=narrowed, prover=prover)
    result = replay(plan)
    if context.interactive is None:
        result = retry_at_commit_date(result, plan, context.project, replay)
        result = prover.add_proof(result)
    return replace(_localize_paths(result, plan, context), seconds=time.monotonic() - started)


def _localize_paths(result: Result, plan: ReplayPlan, context: Context) -> Result:
    """Return `result` with paths relative to the current directory, or on a worker to the project."""
    if not result.output and not any(test.traceback for test in result.tests):
        return result
    project, cwd = context.project, Path.cwd().resolve()
    start = (
        cwd.relative_to(project.root).as_posix() if cwd.is_relative_to(project.root) else project.directory
    )
    try:
        return rewrite_result_paths(result, plan, context.get_snapshot(project).digests, start)
    except CellError, OSError:
        return result  # The tree cannot be listed, which the result says.


def _run_and_confirm_pass(plan: ReplayPlan, context: Context, narrowed: bool, prover: FixProver) -> Result:
    """Run `plan`, and then CI's whole job if its failed tests pass alone."""

    def run(plan: ReplayPlan) -> Result:
        result = run_once(plan, context, narrowed=narrowed)
        if context.interactive is None:
            prover.record_result(plan, result)
        return result

    result = run(plan)
    selection = plan.selection
    if not selection.from_ci or context.interactive == "shell" or not needs_whole_step(result):
        return result
    return run(replace(plan, selection=replace(selection, tests=(), from_ci=False)))
