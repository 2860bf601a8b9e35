"""Lists every step of a job that may run, with run-time expressions left unevaluated."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_cireplay.expressions.deferring import Deferrer, format_literal, is_always_false
from pytest_cireplay.expressions.scope import Scope
from pytest_cireplay.expressions.values import lookup, to_text
from pytest_cireplay.model.ci import Step
from pytest_cireplay.sources.workflow.composites import Composite, CompositeResolver
from pytest_cireplay.sources.workflow.evaluation import extend_github_context, to_mapping
from pytest_cireplay.sources.workflow.walker import (
    StepKind,
    StepList,
    StepNode,
    StepWalker,
    get_action_steps,
    get_default_title,
    get_shell_template,
)

_ASSUMED_CONTEXTS = ("github", "vars", "secrets", "needs")
_MUTABLE_REFERENCE = re.compile(r"\bhashfiles\(|\benv[.\[]")
_Aliases = dict[tuple[str, ...], str]


@dataclass(frozen=True, kw_only=True)
class _DeferralContext:
    """What a list of steps inherits from its job, or from the step that uses its composite action."""

    deferrer: Deferrer
    walker: StepWalker
    env: Mapping[str, str] = field(default_factory=dict)
    condition: str | None = None
    open_condition: str | None = None
    continue_on_error: str | None = None


@dataclass(frozen=True, kw_only=True)
class DeferredJob:
    """The parts of a job that are evaluated at run time. They are copied into the fields of the Job."""

    steps: tuple[Step, ...]
    outputs: Mapping[str, str]
    open_env: Mapping[str, str]
    assumptions: Mapping[str, str]


def create_deferrer(scope: Scope, *, is_called: bool) -> Deferrer:
    """Return the Deferrer of a job. Unless its workflow `is_called`, `inputs` count as assumed values."""
    return Deferrer(scope, assumed_contexts=(*_ASSUMED_CONTEXTS, *(() if is_called else ("inputs",))))


def defer_job(
    steps: StepList, outputs: Any, env: Mapping[str, Any], deferrer: Deferrer, composites: CompositeResolver
) -> DeferredJob:
    """Convert `steps`, `outputs` and the unevaluated `env` to templates. Composite actions are inlined."""
    aliases: _Aliases = {}
    deferrer = replace(deferrer, aliases=aliases)
    # Actions that a successful run never reaches may be malformed.
    context = _DeferralContext(deferrer=deferrer, walker=StepWalker(composites, skips_malformed=True))
    return DeferredJob(
        steps=tuple(_defer_steps(steps, context, aliases)),  # must come first, because it fills `aliases`
        outputs=_defer_templates(outputs, deferrer.resolve_assumptions()),
        open_env={name: text for name, text in _defer_templates(env, deferrer).items() if "${{" in text},
        assumptions=deferrer.assumptions,
    )


def _defer_steps(steps: StepList, context: _DeferralContext, aliases: _Aliases) -> Iterator[Step]:
    """Yield `steps` as templates, and add the outputs of their composite actions to `aliases`.

    The steps of a `parallel` group run sequentially, after a no-op step that has the group's id.
    """
    for node in context.walker.walk(steps):
        spec, group_id = node.spec, node.parent.group_id
        if node.kind is StepKind.GROUP:
            yield Step(title="Start a parallel group", id=node.group_id, script=":", shell="sh {0}")
            continue
        if node.kind is StepKind.WAIT:
            yield _build_wait_step(spec, context)
            continue
        resolved_condition = _defer_condition(
            spec, context.deferrer.resolve_assumptions(), context.condition, group_id
        )
        open_condition = _defer_condition(
            spec, context.deferrer, context.open_condition or context.condition, group_id
        )
        if is_always_false(open_condition):
            continue
        step = replace(
            _defer_step(node, context, resolved_condition),
            open_condition=open_condition if open_condition != resolved_condition else None,
        )
        action = context.walker.find_composite(node)
        if action is None:
            yield step
        else:
            yield from _defer_composite(action, node, step, context, aliases)


def _defer_condition(
    spec: Mapping[str, Any], deferrer: Deferrer, outer_condition: str | None, group_id: str
) -> str:
    """Return the step's `if`, combined with `outer_condition`, the `if` of the enclosing composite action."""
    condition = deferrer.defer_condition(spec.get("if"))
    if is_always_false(condition) or is_always_false(outer_condition):
        return "false"
    if group_id:  # A failed step does not stop the other steps of its group.
        condition = condition.replace("success()", f"steps.{group_id}.outcome == 'success'")
    if outer_condition is None:
        return condition
    return (
        outer_condition
        if condition == "success()" and outer_condition.startswith("success()")
        else f"{outer_condition} && {condition}"
    )


def _build_wait_step(spec: Mapping[str, Any], context: _DeferralContext) -> Step:
    """Return a step that waits for background steps, or cancels them."""
    targets = spec.get("wait") or spec.get("cancel") or "*"
    if not isinstance(targets, list):
        targets = [targets]
    ids = tuple(to_text(target).lower() for target in targets)
    return Step(
        title=context.deferrer.defer_template(spec.get("name")),
        waits_for=ids,
        cancels="cancel" in spec,
        continue_on_error=context.deferrer.defer_template(spec.get("continue-on-error")),
    )


def _defer_step(node: StepNode, context: _DeferralContext, condition: str) -> Step:
    spec, deferrer = node.spec, context.deferrer
    step = Step(
        title=deferrer.defer_template(spec.get("name")),
        id=deferrer.prefix + to_text(spec["id"]).lower() if "id" in spec else None,
        condition=None if condition == "success()" else condition,
        continue_on_error=context.continue_on_error or deferrer.defer_template(spec.get("continue-on-error")),
        timeout_minutes=deferrer.defer_template(spec.get("timeout-minutes")),
        env={**context.env, **_defer_templates(spec.get("env"), deferrer)},
    )
    if "run" not in spec:
        inputs = {name.lower(): text for name, text in _defer_templates(spec.get("with"), deferrer).items()}
        return replace(step, title=step.title or f"Run {node.uses}", uses=node.uses, inputs=inputs)
    script = deferrer.defer_template(spec["run"]).rstrip("\n")
    return replace(
        step,
        title=step.title or get_default_title(script),
        script=script,
        shell=get_shell_template(
            deferrer.resolve_assumptions().defer_template(node.get_run_setting("shell"))
        ),
        working_directory=deferrer.defer_template(node.get_run_setting("working-directory")) or ".",
        background=node.is_background(deferrer.scope),
    )


def _defer_composite(
    composite: Composite, node: StepNode, step: Step, context: _DeferralContext, outer_aliases: _Aliases
) -> Iterator[Step]:
    """Yield the steps of a composite action, with the id of `node` as a prefix, and alias its outputs."""
    action, outer_deferrer = composite.document, context.deferrer
    name = to_text(node.spec.get("id")).lower() or f"{node.parent.group_id}{node.index}"
    known_inputs, aliases = _split_inputs(action, node.spec.get("with"), outer_deferrer.resolve_assumptions())
    scope = extend_github_context(outer_deferrer.scope, action_path=composite.path).extend(
        inputs=known_inputs
    )
    prefix = f"{outer_deferrer.prefix}{name}/"
    deferrer = replace(
        outer_deferrer, scope=scope, prefix=prefix, aliases=aliases, assumed_contexts=_ASSUMED_CONTEXTS
    )
    if step.open_condition is None and _MUTABLE_REFERENCE.search(step.condition or ""):
        # The runner evaluates the condition only once, and the action's steps may change its value. A marker
        # step therefore records the result.
        marker_id = f"{prefix}#start"
        yield replace(step, id=marker_id, uses=None, inputs={}, script=":", shell="sh {0}")
        step = replace(step, condition=f"steps[{format_literal(marker_id)}].outcome == 'success'")
    inner_context = _DeferralContext(
        deferrer=deferrer,
        walker=context.walker,
        env={**step.env, "GITHUB_ACTION_PATH": composite.path},
        condition=step.condition,
        open_condition=step.open_condition,
        continue_on_error=step.continue_on_error,
    )
    inner_ids = []
    for index, inner_step in enumerate(
        _defer_steps(get_action_steps(composite, node), inner_context, aliases)
    ):
        if step.id and step.continue_on_error:  # A later step may read the action's `outcome`.
            inner_step = replace(inner_step, id=inner_step.id or f"{prefix}#{index}")
            inner_ids.append(inner_step.id)
        yield inner_step
    if inner_ids:
        has_failed = " || ".join(
            f"steps[{format_literal(step_id)}].outcome == 'failure'" for step_id in inner_ids
        )
        outer_aliases["steps", name, "outcome"] = f"(({has_failed}) && 'failure' || 'success')"
    for key, spec in to_mapping(action.get("outputs"), scope).items():
        value = to_mapping(spec, scope).get("value")
        outer_aliases["steps", name, "outputs", key.lower()] = (
            deferrer.resolve_assumptions().defer_expression(value)
        )


def _split_inputs(
    action: Mapping[str, Any], passed: Any, deferrer: Deferrer
) -> tuple[dict[str, str], _Aliases]:
    """Return the action's inputs that are known, and an alias for each that is known only at run time."""
    scope = deferrer.scope
    declared = to_mapping(action.get("inputs"), scope)
    raw_inputs = {key: lookup(to_mapping(spec, scope), "default") for key, spec in declared.items()}
    raw_inputs |= to_mapping(passed, scope)
    known = {}
    aliases: _Aliases = {}
    for key, value in raw_inputs.items():
        text = deferrer.defer_template(value)
        if "${{" in text:
            aliases["inputs", key.lower()] = deferrer.defer_expression(value)
        else:
            known[key.lower()] = text
    return known, aliases


def _defer_templates(spec: Any, deferrer: Deferrer) -> dict[str, str]:
    return {name: deferrer.defer_template(value) for name, value in to_mapping(spec, deferrer.scope).items()}
