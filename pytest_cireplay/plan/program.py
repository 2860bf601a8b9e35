"""Builds a job's Program: the steps of its workflow, with the values that only CI's log shows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import takewhile

from pytest_cireplay.conventions.references import split_uses
from pytest_cireplay.conventions.step_matching import could_print, is_folded, match_steps
from pytest_cireplay.credentials import MASK
from pytest_cireplay.expressions.deferring import is_always_false, reads_run_state
from pytest_cireplay.expressions.scope import STATUS_CALL
from pytest_cireplay.model.ci import Job, Step
from pytest_cireplay.model.plan import PlannedStep
from pytest_cireplay.plan import actions
from pytest_cireplay.plan.bindings import Bindings, bind_values
from pytest_cireplay.plan.composites import is_composite


@dataclass(frozen=True, kw_only=True)
class Program:
    """The steps that a replay of a job may run."""

    job: Job  # the workflow's job, or else the log's
    steps: tuple[PlannedStep, ...]
    # The values from the log, for the expressions that are evaluated at run time.
    logged_values: Mapping[str, str] = field(default_factory=dict)
    lacks_failed_step: bool = False  # an edit has removed or replaced the step that failed in CI


@dataclass(frozen=True, kw_only=True)
class _Evidence:
    """A log, aligned with the steps of the workflow that CI ran."""

    log: Job
    reference: Job  # the job at CI's commit, or else in the tree under test
    is_ci_revision: bool
    logged_indexes: Mapping[int, int]  # maps a step's index in `reference` to its index in `log`
    duplicate_indexes: Mapping[int, int]  # like `logged_indexes`, for steps identical to a matched one

    def has_run(self, index: int) -> bool | None:
        """Return whether the condition of the step at `index` of `reference` held in CI, if that is known."""
        steps = self.reference.deferred_steps
        # If CI did not reach the step, use another step with the same condition, provided that the condition
        # depends only on the event.
        condition = steps[index].open_condition
        is_shared = condition is not None and not reads_run_state(condition)
        similar_indexes = [
            i for i, step in enumerate(steps) if is_shared and step.open_condition == condition
        ]
        for candidate in (index, *similar_indexes):
            if candidate in self.logged_indexes or candidate in self.duplicate_indexes:
                return True
            # A ":" step is never in a log.
            if self._was_reached(candidate) and steps[candidate].script != ":":
                return False
        return None

    def _was_reached(self, index: int) -> bool:
        """Return whether the log would show the step at `index` of `reference`, had it run."""
        if not any(actions.get_action_name(step) == "actions/checkout" for step in self.log.steps):
            return False  # It may be an excerpt.
        failed_index = next((i for i, step in enumerate(self.log.steps) if step.failed), len(self.log.steps))
        reached = [i for i, logged_index in self.logged_indexes.items() if logged_index <= failed_index]
        return self.log.conclusion == "success" or index < max(reached, default=0)


def get_defining_job(job: Job) -> Job:
    """Return the job whose steps run: its definition in the tree's workflow, or else `job` itself."""
    defining = job.definition.ci if job.definition else None
    if defining is None or defining.uses:
        return job
    return replace(defining, repository=job.repository, commit=job.commit, runner_image=job.runner_image)


def build_program(job: Job) -> Program:
    """Return the workflow's steps, combined with the log of `job` if it has one. The steps must be known."""
    defining = get_defining_job(job)
    reference = job.ci_definition.ci if job.ci_definition else None
    if job.evidence != "log":
        return _build_without_log(defining, reference)

    evidence = _align_log(job, reference, defining)
    reference = evidence.reference
    matched = [
        (reference.deferred_steps[i], job.steps[logged]) for i, logged in evidence.logged_indexes.items()
    ]
    bindings = bind_values(defining, reference, matched, commits=(job.commit, *job.parents[:1]))

    steps: list[PlannedStep] = []
    reference_indexes = _match_revisions(reference, defining)
    for index, workflow_step in enumerate(defining.deferred_steps):
        steps += _apply_evidence(workflow_step, reference_indexes.get(index), evidence, bindings)
    failed_indexes = {i for i, logged in evidence.logged_indexes.items() if job.steps[logged].failed}
    return Program(
        job=replace(defining, env=bindings.substitute_job_env(defining)),
        steps=tuple(
            step for step in steps if not is_always_false(step.condition) or depends_on_variable(step)
        ),
        logged_values=bindings.logged,
        lacks_failed_step=bool(failed_indexes) and failed_indexes.isdisjoint(reference_indexes.values()),
    )


def depends_on_variable(step: PlannedStep) -> bool:
    """Return whether `step` is skipped only because a repository variable is assumed to be empty."""
    return (
        is_always_false(step.condition) and step.ran_in_ci is None and "vars." in (step.open_condition or "")
    )


def _align_log(log: Job, ci_definition: Job | None, defining: Job) -> _Evidence:
    """Return the log aligned with CI's revision of the workflow, or with the tree's if that fits better."""
    reference = ci_definition or defining
    pairs = match_steps(reference.deferred_steps, log.steps)
    if log.parents and reference.deferred_steps != defining.deferred_steps:
        # CI ran a merge with the base branch. The tree has the base's steps too if the user has merged it
        # since.
        merged_pairs = match_steps(defining.deferred_steps, log.steps)
        if len(merged_pairs) > len(pairs):
            reference, pairs = defining, merged_pairs
    logged_indexes = {index: logged_index for logged_index, index in pairs.items()}
    return _Evidence(
        log=log,
        reference=reference,
        is_ci_revision=reference is ci_definition,
        logged_indexes=logged_indexes,
        duplicate_indexes=dict(_find_duplicate_steps(reference.deferred_steps, logged_indexes)),
    )


def _find_duplicate_steps(
    steps: Sequence[Step], logged_indexes: Mapping[int, int]
) -> Iterator[tuple[int, int]]:
    """Yield each conditional step that a log cannot distinguish from a matched one, with its log index."""
    for index, logged_index in logged_indexes.items():
        matched = steps[index]
        for other in takewhile(lambda other: other not in logged_indexes, range(index + 1, len(steps))):
            duplicate = steps[other]
            is_identical = (duplicate.script, duplicate.env) == (
                matched.script,
                matched.env,
            ) and duplicate.script is not None
            is_less_likely = is_always_false(duplicate.condition) and not is_always_false(matched.condition)
            if is_identical and matched.condition and not is_less_likely:
                yield other, logged_index


def merge_call_inputs(job: Job) -> Mapping[str, str]:
    """Return the logged inputs of a reusable workflow, updated with the edits in the tree's workflow."""
    defining = job.definition.ci if job.definition else None
    if defining is None or not defining.uses or job.evidence != "log":
        return job.inputs
    reference = (job.ci_definition.ci if job.ci_definition else None) or defining
    if not reference.uses:
        return job.inputs
    [call], [reference_call] = defining.deferred_steps, reference.deferred_steps
    bindings = bind_values(
        defining, reference, [(reference_call, Step(title="", inputs=job.inputs))], commits=()
    )
    removed = reference_call.inputs.keys() - call.inputs.keys()
    inputs = {name: value for name, value in job.inputs.items() if name not in removed}
    for name, template in call.inputs.items():
        if job.ci_definition is None or template != reference_call.inputs.get(name):
            inputs[name] = bindings.substitute(template)
    return inputs


def convert_step(step: Step) -> PlannedStep:
    """Return a PlannedStep with the fields of `step`."""
    return PlannedStep(**{each.name: getattr(step, each.name) for each in fields(Step)})


def convert_logged_step(step: Step) -> PlannedStep:
    """Return a PlannedStep for a step from a log."""
    has_passed = not (step.failed or step.may_fail)
    return replace(convert_step(step), from_log=True, ran_in_ci=True, passed_in_ci=has_passed)


def _build_without_log(defining: Job, reference: Job | None) -> Program:
    """Return the workflow's steps with the titles from `reference`, as results are compared by title."""
    bindings = Bindings(assumed=defining.assumptions)
    reference_indexes = _match_revisions(reference, defining) if reference else {}
    steps = []
    for index, workflow_step in enumerate(defining.deferred_steps):
        step = bindings.substitute_step(convert_step(workflow_step))
        if reference and index in reference_indexes:
            title = reference.deferred_steps[reference_indexes[index]].title
            step = replace(step, title=bindings.substitute(title))
        if not is_always_false(step.condition):
            steps.append(step)
    return Program(job=defining, steps=tuple(steps))


def _match_revisions(reference: Job, defining: Job) -> dict[int, int]:
    """Map the indexes of the steps of `defining` to those of `reference`."""
    if reference.deferred_steps == defining.deferred_steps:
        return {index: index for index in range(len(defining.deferred_steps))}
    old, new = reference.deferred_steps, defining.deferred_steps
    pairs = match_steps(old, new)
    for index, step in enumerate(new):  # A step may also have moved.
        if index not in pairs:
            unmatched_indexes = [i for i in range(len(old)) if i not in pairs.values()]
            if found := match_steps([old[i] for i in unmatched_indexes], [step]):
                pairs[index] = unmatched_indexes[found[0]]
    return pairs


def _apply_evidence(
    workflow_step: Step, index: int | None, evidence: _Evidence, bindings: Bindings
) -> Iterator[PlannedStep]:
    """Yield the steps to run for `workflow_step`.

    `index` is its index in `evidence.reference`, or None if the step is new.
    """
    step = bindings.substitute_step(convert_step(workflow_step))
    if index is None:
        yield step
        return
    original = evidence.reference.deferred_steps[index]
    logged_index = evidence.logged_indexes.get(index, evidence.duplicate_indexes.get(index))
    has_same_condition = (workflow_step.condition, workflow_step.open_condition) == (
        original.condition,
        original.open_condition,
    )
    if has_same_condition and (has_run := evidence.has_run(index)) is not None:
        step = _apply_logged_condition(step, has_run=has_run)
    if logged_index is None:
        yield step
        return

    logged = evidence.log.steps[logged_index]
    is_unedited = workflow_step == original and (
        evidence.is_ci_revision or could_print(workflow_step, logged)
    )
    if is_unedited and evidence.log.parents and _was_changed_by_merge(step, logged):
        step = replace(step, script=logged.script)
    if logged.failed and step.id is None and workflow_step.continue_on_error == original.continue_on_error:
        step = replace(step, continue_on_error=None)  # A partial log shows this as the failure to replay.
    step = replace(
        step,
        title=logged.title,
        workflow_title=step.title,
        failed=logged.failed,
        passed_in_ci=is_unedited and not (logged.failed or logged.may_fail),
        restored_cache=logged.restored_cache,
        exported_env=_find_exported_env(logged_index, evidence),
    )
    unmatched = _list_unmatched_steps(logged_index, evidence) if index in evidence.logged_indexes else []
    if actions.get_provision(step):
        yield step  # Any unmatched steps are the action's own, which the Provision replaces.
    elif unmatched and _is_unfetched_action(original, evidence.reference):
        yield from unmatched  # The action is composite, and only the log has its steps.
    else:
        yield step
        if evidence.is_ci_revision:
            yield from unmatched  # These steps came from the pull request's base branch.


def _apply_logged_condition(step: PlannedStep, *, has_run: bool) -> PlannedStep:
    """Return `step` with the unknown parts of its condition decided by `has_run`, and not by assumptions."""
    condition = step.open_condition
    if condition is None:
        return replace(step, ran_in_ci=has_run)
    has_status_call = STATUS_CALL.search(condition.replace("success()", ""))
    if not (reads_run_state(condition) or has_status_call):
        condition = None if has_run else "false"
    return replace(step, condition=condition, ran_in_ci=has_run)


def _was_changed_by_merge(step: Step, logged: Step) -> bool:
    """Return whether the logged script differs from that of `step`, as after a merge with the base branch."""
    has_gaps = "${{" in (step.script or "") or MASK in (logged.script or "") or is_folded(logged)
    return logged.shell is not None and not has_gaps and not could_print(step, logged)


def _list_unmatched_steps(logged_index: int, evidence: _Evidence) -> list[PlannedStep]:
    """Return the logged steps after `logged_index` that the workflow lacks, up to the job's failure."""
    matched = set(evidence.logged_indexes.values())
    steps = evidence.log.steps
    unmatched = []
    for index in range(logged_index + 1, len(steps)):
        if index in matched or any(step.failed and step.script for step in steps[:index]):
            break
        if not is_composite(steps[index], evidence.reference):
            unmatched.append(convert_logged_step(steps[index]))
    return unmatched


def _is_unfetched_action(step: Step, job: Job) -> bool:
    parts = split_uses(step.uses or "")
    return parts is not None and parts[0] in job.unfetched_references


def _find_exported_env(logged_index: int, evidence: _Evidence) -> dict[str, str]:
    """Return the variables that the log shows after the step at `logged_index`, and that no step declares."""
    steps: Sequence[Step] = evidence.log.steps[logged_index : logged_index + 2]
    if len(steps) < 2:
        return {}
    reference = evidence.reference
    declared = {*reference.env, *reference.env_templates}
    for step in reference.deferred_steps:
        declared.update(step.env)
    before, after = steps[0].env, steps[1].env
    return {
        name: value for name, value in after.items() if name not in declared and before.get(name) != value
    }
