"""Decides whether a cell that now passes is `Fixed`, which means that CI's job is expected to pass.

That requires three things: the whole job passes, the failure occurs without the user's change, and repeated
runs of both sides rule out chance. The sides are the tree without the change and the tree with it.
"""

import re
from dataclasses import dataclass, replace

from pytest_cireplay.model.ci import Job
from pytest_cireplay.model.plan import DifferenceReason, ReplayPlan, Selection
from pytest_cireplay.model.project import Project
from pytest_cireplay.model.result import Outcome, Result, Verdict
from pytest_cireplay.project import find_local_commit, has_commit, has_edits, is_ancestor, query_git
from pytest_cireplay.replay.observations import Observations, Tally
from pytest_cireplay.replay.runs import run_once
from pytest_cireplay.replay.setup_control import build_control_plan
from pytest_cireplay.report.wording import format_name_list
from pytest_cireplay.run.context import Context
from pytest_cireplay.text import to_one_line

_REPEAT_COUNT = 5  # after the first run of each side
_MIN_REPEAT_COUNT = 2
_REPEAT_SECONDS = 30
_DEFAULT_ADVICE = "Look at the Differences, and run it a few times: the test may be flaky."
# These options of pytest change what it prints or when it stops, but not whether all tests pass.
_NEUTRAL_OPTION = re.compile(
    r"-[xsvql]+|-r\w+|--(?:tb|color|durations|maxfail|capture)=\w+|--(?:exitfirst|showlocals|verbose|quiet)"
)


@dataclass(frozen=True, kw_only=True)
class _Baseline:
    """The tree without the user's change."""

    plan: ReplayPlan
    commit: str
    description: str


class FixProver:
    """Records each run of a failed job, and proves a fix by further runs."""

    def __init__(self, plan: ReplayPlan, context: Context) -> None:
        self._plan = plan
        self._context = context

    def record_result(self, plan: ReplayPlan, result: Result) -> None:
        """Record a run that the user requested. A later run may contradict it, or need it as a baseline."""
        job = plan.cell.ci
        if job is None or _has_user_selection(plan.selection) or plan.omissions.other_gap:
            return
        if result.verdict in (Verdict.REPRODUCED, Verdict.NOT_REPRODUCED):
            observations = Observations(plan, self._context, result)
            observations.add_result(plan, result)
            if result.verdict == Verdict.REPRODUCED and not find_local_commit(job, self._context.project):
                observations.save_failing_plan(plan)

    def add_proof(self, result: Result) -> Result:
        """Return the result with `fixed`, and with a sentence that says what is proven."""
        plan, job = self._plan, self._plan.cell.ci
        if job is None:
            return result
        if result.verdict != Verdict.NOT_REPRODUCED:
            return _add_later_failure_message(result, plan)
        if gap := _describe_gap(plan):
            return replace(result, proof=f"Not proven: {gap}")

        observations = Observations(plan, self._context, result)
        baseline = self._find_baseline(job, observations)
        if isinstance(baseline, str):
            return replace(result, proof=f"Not proven: {baseline}")
        project = self._context.project
        if not plan.commit and has_edits(project):
            return self._compare_sides(result, baseline, observations)
        if not plan.commit and project.commit != baseline.commit:
            if is_ancestor(project.root, "HEAD", baseline.commit):
                why = f"your checkout is behind {baseline.description} ({baseline.commit[:7]})"
                return replace(result, proof=f"Not proven: {why}. Check out the branch that CI tested.")
            return self._compare_sides(result, baseline, observations)
        # A step may depend on the existence of an untracked file, such as `__init__.py`, without reading it.
        untracked = [] if plan.commit else sorted(self._context.get_snapshot(project).untracked)
        if untracked and not _format_untracked_files(result):
            result = self._compare_sides(result, baseline, observations)
            if result.fixed:
                why = f"it fails at {baseline.commit[:7]}, and passes only with files that git does not track"
                proof = f"Not proven: {why} ({format_name_list(untracked)}). Commit those that CI needs."
                return replace(result, fixed=False, proof=proof)
            return result
        return self._deny_fix(result, baseline, observations)

    def _find_baseline(self, job: Job, observations: Observations) -> _Baseline | str:
        """Return the tree in which the failure must occur, or a message that says why there is none."""
        plan, project = self._plan, self._context.project
        if not project.git:
            return "this directory is not a git checkout, so nothing shows that it failed here before."
        earlier = None if find_local_commit(job, project) else observations.load_failing_plan()
        if earlier and earlier.commit:
            return _Baseline(plan=earlier, commit=earlier.commit, description="the tree of an earlier run")
        if job.commit is None:
            return (
                "the source does not show CI's commit, and no earlier run has failed here. "
                "Replay it once without your change."
            )
        commit = _choose_baseline_commit(job, project, is_checked_out=plan.commit is not None)
        description = "CI's commit" if commit == job.commit else "the pull request's head"
        return _Baseline(plan=build_control_plan(plan, commit), commit=commit, description=description)

    def _compare_sides(self, result: Result, baseline: _Baseline, observations: Observations) -> Result:
        """Repeat CI's failed tests on both sides. If that is inconclusive, repeat the whole failed step."""
        selections = [self._plan.failed_tests, ()] if self._plan.failed_tests else [()]
        for tests in selections:
            before, after = _narrow_plan(baseline.plan, tests), _narrow_plan(self._plan, tests)
            unexpected_before, unexpected_after = self._repeat_sides(before, after, observations)
            failures, passes = observations.get_tally(before), observations.get_tally(after)
            if observations.find_flaky_tally():
                # A failure in the user's tree counts, although its first run passed.
                reported = unexpected_after if unexpected_after and passes.is_flaky else result
                return self._deny_fix(reported, baseline, observations)
            if failures.failure_count and passes.pass_count and not (unexpected_before or unexpected_after):
                return _declare_fix(result, baseline, failures, passes, "tests" if tests else "step")
        if unexpected_after:
            proof = "Not proven: it passed once, and not when repeated."
            return replace(unexpected_after, fixed=False, proof=proof)
        if unexpected_before and not failures.pass_count:
            why = f"CI's failure did not occur at {baseline.commit[:7]} either: {unexpected_before.reason}"
            return replace(result, proof=f"Not proven: {why}")
        return self._deny_fix(result, baseline, observations, has_changes=True)

    def _repeat_sides(
        self, before: ReplayPlan, after: ReplayPlan, observations: Observations
    ) -> tuple[Result | None, Result | None]:
        """Alternate between `before` and `after` until each has run often enough.

        Return the unexpected result of each plan, or None for a plan that had none.
        """
        while not observations.find_flaky_tally():
            failures, passes = observations.get_tally(before), observations.get_tally(after)
            is_quick = _REPEAT_COUNT * (failures.seconds + passes.seconds) < _REPEAT_SECONDS
            repeat_count = min(failures.run_count, passes.run_count) - 1
            has_enough = repeat_count >= (_REPEAT_COUNT if is_quick else _MIN_REPEAT_COUNT)
            if has_enough or failures.pass_count or passes.failure_count:
                break
            plan = after if failures.run_count > passes.run_count else before
            result = run_once(plan, self._context)
            observations.add_result(plan, result)
            if plan is before and result.verdict != Verdict.REPRODUCED:
                return result, None
            if plan is after and result.verdict != Verdict.NOT_REPRODUCED:
                return None, result
        return None, None

    def _deny_fix(
        self, result: Result, baseline: _Baseline, observations: Observations, *, has_changes: bool = False
    ) -> Result:
        """Return `result` with `fixed=False`, because the job is flaky or passes without the change."""
        if flaky := observations.find_flaky_tally():
            proof = (
                f"Not proven: it is flaky. The same tree failed {flaky.failure_count} of "
                f"{flaky.run_count} runs here, so only a rate can prove a fix."
            )
        else:
            advice = _format_advice(result, baseline.commit)
            too = " too" if has_changes else ""
            location = f"{baseline.description}{too} ({baseline.commit[:7]})"
            proof = f"Not proven: it passes here at {location}. {advice}"
        return replace(result, fixed=False, proof=proof)


def _declare_fix(result: Result, baseline: _Baseline, failures: Tally, passes: Tally, subject: str) -> Result:
    proof = (
        f"Fixed: fails at {baseline.commit[:7]}, passes with your changes. The whole job passed, and CI's "
        f"failed {subject} failed {failures.failure_count} of {failures.run_count} runs there "
        f"and passed {passes.pass_count} of {passes.run_count} here."
    )
    if untracked := _format_untracked_files(result):
        proof += f" It also read {untracked}, which CI gets only if you commit it."
    return replace(result, fixed=True, proof=proof)


def _describe_gap(plan: ReplayPlan) -> str | None:
    """Return why a pass of `plan` would not show that CI's whole job passes, or None if it would."""
    if _has_user_selection(plan.selection):
        return "the whole job did not run. Only the tests that you selected ran, and they pass."
    if plan.omissions.omitted_later_steps:
        titles = ", ".join(
            f"`{to_one_line(title.removeprefix('Run '), 50)}`" for title in plan.omissions.omitted_later_steps
        )
        return f"the step that failed in CI passes, but {titles} did not run here."
    if plan.omissions.other_gap:
        return f"what ran here passes, but {plan.omissions.other_gap}."
    return None


def _has_user_selection(selection: Selection) -> bool:
    return selection.has_user_paths or not all(map(_NEUTRAL_OPTION.fullmatch, selection.args))


def _add_later_failure_message(result: Result, plan: ReplayPlan) -> Result:
    """Return `result`, with a `proof` message if CI's failed step passed and a later step failed."""
    titles = [step.title for step in plan.steps]
    failed_indexes = [index for index, step in enumerate(plan.steps) if step.failed]
    if result.outcome != Outcome.FAILED or result.failed_step not in titles or not failed_indexes:
        return result
    step_index = titles.index(result.failed_step)
    if step_index <= failed_indexes[0] or plan.selection.excludes_tests:
        return result
    later = plan.steps[step_index]
    name = to_one_line((later.workflow_title or later.title).removeprefix("Run "), 80)
    return replace(
        result, proof=f"CI's failed step passes now, but the job fails at the later step `{name}`."
    )


def _narrow_plan(plan: ReplayPlan, tests: tuple[str, ...]) -> ReplayPlan:
    """Return the plan up to the step that failed in CI, with only `tests` if there are any."""
    last_indexes = [
        index for index, step in enumerate(plan.steps) if step.failed or (step.runs_tests and step.ran_in_ci)
    ]
    has_failed_step = any(step.failed for step in plan.steps)
    steps = plan.steps[: last_indexes[-1] + 1] if has_failed_step else plan.steps
    return replace(plan, steps=steps, selection=Selection(tests=tests, from_ci=bool(tests)))


def _choose_baseline_commit(job: Job, project: Project, *, is_checked_out: bool) -> str:
    """Return CI's commit, or the pull request's head if the tree lacks the base that CI merged it with."""
    commit = job.commit or ""
    if len(job.parents) != 2 or is_checked_out or project.commit == commit:
        return commit
    head, base = job.parents
    if not has_commit(project, head):
        return commit
    has_base = has_commit(project, base) and is_ancestor(project.root, base, "HEAD")
    if has_base and not is_ancestor(project.root, base, head):
        return commit  # The user has merged the base since, so the tree is like CI's merge.
    return query_git(project.root, "rev-parse", head) or head


def _format_advice(result: Result, commit: str) -> str:
    """Return what to try next, for a pass that proves no fix."""
    job = result.cell.ci
    if untracked := _format_untracked_files(result):
        return f"It read {untracked}, which git does not track and CI lacked. Commit it."
    if job and job.parents and commit != job.commit:
        base = job.parents[1][:7]
        return f"CI tested its merge with {base}: merge that, or pass --ci-checkout. {_DEFAULT_ADVICE}"
    return _DEFAULT_ADVICE


def _format_untracked_files(result: Result) -> str:
    return ", ".join(
        found.name or "" for found in result.differences if found.reason == DifferenceReason.UNTRACKED_FILE
    )
