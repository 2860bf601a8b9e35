"""Runs `cireplay why` from a request to an Explanation, within its budget."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_cireplay.errors import Stopped, UsageError
from pytest_cireplay.experiments.engine.journal import Journal
from pytest_cireplay.experiments.engine.runner import (
    Host,
    Run,
    Runner,
    create_local_host,
    may_conflict,
    start_search,
)
from pytest_cireplay.experiments.replay_command import format_replay_command
from pytest_cireplay.experiments.why.failed_cells import create_failed_cell, plan_failed_cells
from pytest_cireplay.experiments.why.failures import explain_failures
from pytest_cireplay.experiments.why.user_machine import describe_user_machine
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.project import Project
from pytest_cireplay.model.result import Verdict
from pytest_cireplay.model.why import Explanation, StopReason
from pytest_cireplay.replay.request import Request
from pytest_cireplay.replay.undated import plan_at_commit_date
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.package_cutoff import CUTOFF_EXPIRY_SECONDS

_DEFAULT_BUDGET = 600.0


@dataclass(frozen=True, kw_only=True)
class WhyRequest:
    """The arguments of `cireplay why`."""

    request: Request
    cwd: Path
    good: str | None = None
    budget: float = _DEFAULT_BUDGET


def parse_budget(value: object, option: str) -> float:
    """Return the budget in seconds from `value`, the value of `option`. None gives the default."""
    if value is None:
        return _DEFAULT_BUDGET
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < threading.TIMEOUT_MAX:
        raise UsageError(f"{option} must be a number of seconds above 0, not {value!r}.")
    return seconds


def find_causes(
    why_request: WhyRequest,
    context: Context,
    *,
    host: Host | None = None,
    report_progress: Callable[[str], None] = lambda line: None,
    wait_for: Callable[[Future[Any]], object] = lambda future: wait([future]),
) -> Explanation:
    """Return the causes found when the search ends, the budget expires or the user presses Ctrl-C.

    The search runs in its own thread, so that `wait_for` can show its progress in this one.
    """
    budget_timer = threading.Timer(why_request.budget, context.stop.set)
    with start_search(lambda: _run_search(why_request, context, host, report_progress), context) as search:
        try:
            budget_timer.start()
            wait_for(search)
        except KeyboardInterrupt:
            context.stop.set()
            explanation = search.result()
            if explanation.stopped:
                return replace(explanation, stopped=StopReason.INTERRUPT)
        finally:
            budget_timer.cancel()
    return search.result()


def _run_search(
    why_request: WhyRequest, context: Context, host: Host | None, report_progress: Callable[[str], None]
) -> Explanation:
    request = why_request.request
    host = host or create_local_host(request, context)
    plans = plan_failed_cells(request, host.machine, report_progress)
    if not plans:
        return Explanation(causes=())
    if request.settings.jobs in (None, 1) and any(map(may_conflict, plans)):
        host = replace(host, concurrency=1)  # A conflict between runs would look like flakiness.
    journal = _open_journal(plans, context, report_progress)
    user_machine = describe_user_machine(context, journal.get_start_time(), is_cell_host=host.is_local)
    with closing(Runner(host, plans, context, journal, report_progress)) as runner:
        plans = [_apply_commit_date(plan, runner, request.project) for plan in plans]
        cells = [
            create_failed_cell(
                plan, request, context, host.machine, user_machine, why_request.good, report_progress
            )
            for plan in plans
        ]
        found_causes, is_stopped = explain_failures(cells, runner)
    if not is_stopped:
        journal.discard()
    causes = []
    for cause in found_causes:
        command = format_replay_command(cause.reproducing_plan, request, why_request.cwd.resolve())
        causes.append(replace(cause, command=command))
    return Explanation(
        causes=tuple(causes),
        stopped=StopReason.BUDGET if is_stopped else None,
        runs=len(journal.new_results),
        resumed=journal.resumed_count,
    )


def _open_journal(
    plans: Sequence[ReplayPlan], context: Context, report_progress: Callable[[str], None]
) -> Journal:
    """Return the journal, emptied if new releases may have changed what a run installs."""
    journal = Journal(context, "why", plans)
    if journal.get_idle_seconds() > CUTOFF_EXPIRY_SECONDS and any(plan.as_of is None for plan in plans):
        report_progress(
            "starting again: the last search is over an hour old, and the job may now get newer releases"
        )
        journal.discard()
    return journal


def _apply_commit_date(plan: ReplayPlan, runner: Runner, project: Project) -> ReplayPlan:
    """Return the plan of an undated log as of its commit's date, if only that reproduces the failure."""
    if not plan.is_undated:
        return plan
    with suppress(Stopped):  # The search then stops immediately, and reports that.
        [current_result] = runner.run([Run(plan=plan, label="the job as it is")])
        dated = plan_at_commit_date(current_result, plan, project)
        if dated:
            [dated_result] = runner.run(
                [Run(plan=dated, label="the job with the packages of its commit's day")]
            )
            if dated_result.verdict == Verdict.REPRODUCED:
                return dated
    return plan
