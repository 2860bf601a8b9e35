"""Retries a pasted log that has no date with the packages of its commit's day."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from pytest_cireplay.model.plan import Difference, ReplayPlan
from pytest_cireplay.model.project import Project
from pytest_cireplay.model.result import Result, Verdict
from pytest_cireplay.project import has_commit, query_git

_MISMATCH_VERDICTS = (Verdict.DIFFERENT, Verdict.NOT_REPRODUCED, Verdict.INCONCLUSIVE)


def retry_at_commit_date(
    today: Result, plan: ReplayPlan, project: Project, replay: Callable[[ReplayPlan], Result]
) -> Result:
    """Return `today`, unless the failure comes back only with the packages of the commit's day.

    Today's packages are tried first, since a scheduled job may have run long after its commit.
    """
    dated = plan_at_commit_date(today, plan, project)
    if dated is None:
        return today
    dated_result = replay(dated)
    return dated_result if dated_result.verdict == Verdict.REPRODUCED else today


def plan_at_commit_date(today: Result, plan: ReplayPlan, project: Project) -> ReplayPlan | None:
    """Return `plan` with the packages of its commit's day, or None if `today` gives no reason to try them."""
    job = plan.cell.ci
    if not (job and plan.is_undated and project.commit) or today.verdict not in _MISMATCH_VERDICTS:
        return None
    commit = job.commit if job.commit and has_commit(project, job.commit) else project.commit
    date = get_commit_time(project, commit) + timedelta(days=1)
    if date > datetime.now(UTC):
        return None
    why = (
        f"the log has no date. With today's packages it is {today.verdict}, so these are of the commit's day"
    )
    dated = Difference(aspect="package", name="date", local=f"{date:%Y-%m-%d}", why=why)
    return replace(
        plan,
        as_of=date,
        differences=(*plan.differences, dated),
        conditions=replace(plan.conditions, directory="dated"),
    )


def get_commit_time(project: Project, commit: str) -> datetime:
    """Return when a commit that the checkout has was made, in UTC."""
    seconds = query_git(project.root, "log", "-1", "--format=%ct", commit) or "0"
    return datetime.fromtimestamp(int(seconds), UTC)
