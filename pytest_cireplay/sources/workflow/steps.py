"""Evaluates a job's steps as the runner would, for a run in which every step succeeds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_cireplay.errors import SourceError
from pytest_cireplay.expressions.scope import Scope
from pytest_cireplay.expressions.values import (
    Assumed,
    OpenObject,
    Unknown,
    build_partial_object,
    is_truthy,
    lookup,
    to_text,
)
from pytest_cireplay.model.ci import Step
from pytest_cireplay.sources.workflow.composites import Composite, CompositeResolver
from pytest_cireplay.sources.workflow.evaluation import (
    check_condition,
    evaluate_declared_outputs,
    extend_github_context,
    stringify_known_values,
    stringify_values,
    to_mapping,
)
from pytest_cireplay.sources.workflow.file_commands import find_written_values
from pytest_cireplay.sources.workflow.interpreter import find_python_request
from pytest_cireplay.sources.workflow.walker import (
    StepKind,
    StepList,
    StepNode,
    StepWalker,
    get_action_steps,
    get_default_title,
    get_shell_template,
)


@dataclass(frozen=True, kw_only=True)
class StepContext:
    """The state that a list of steps inherits from its job, or from the step that uses its action."""

    scope: Scope
    env: Mapping[str, Any] = field(default_factory=dict)
    may_fail: bool = False


@dataclass(kw_only=True)
class StepEvaluator:
    """Evaluates one job's steps in order, and collects those that would run in `steps`."""

    walker: StepWalker
    env: dict[str, Any]  # the `env` context, which grows by writes to GITHUB_ENV
    # The container's variables. `env` overrides them: the runner passes these to `docker create`, and `env`
    # to each `docker exec`.
    container_env: Mapping[str, Any]
    steps: list[Step] = field(default_factory=list)

    @property
    def composites(self) -> CompositeResolver:
        """Return the job's CompositeResolver, which also tracks the job's checkouts."""
        return self.walker.composites

    @property
    def project(self) -> str:
        """Return the directory of the project's checkout on the runner."""
        workspace, checkout = self.composites.workspace, self.composites.checkout
        separator = "/" if workspace.startswith("/") else "\\"
        return workspace if checkout in (None, ".") else f"{workspace}{separator}{checkout}"

    def read_project_file(self, name: str) -> str | None:
        """Return the text of the project file `name`, a path relative to the workspace, or None."""
        return self.composites.project.read(self._get_project_path(name))

    def evaluate_steps(self, steps: StepList, context: StepContext) -> dict[str, Any]:
        """Append each step whose `if` is true to `self.steps`. Return the `steps` expression context."""
        step_results: dict[str, Any] = {}
        for node in self.walker.walk(steps):
            # GROUP and WAIT nodes have nothing to evaluate. Inside a `parallel` group they are invalid, so
            # they are passed on to `_add_step`, which raises SourceError.
            if node.kind is not StepKind.COMMAND and not node.parent.group_id:
                continue
            spec = node.spec
            scope = context.scope.extend(steps=step_results, env={**self.env, **context.env})
            step_env = stringify_values(scope.isolate().evaluate_mapping(spec.get("env")))
            scope = scope.extend(env={**self.env, **context.env, **step_env})
            outcome, outputs = "skipped", {}
            if check_condition(spec.get("if"), scope):
                outcome, outputs = "success", self._add_step(node, scope, context, step_env)
            if "id" in spec:
                step_results[to_text(spec["id"])] = {
                    "outcome": outcome,
                    "conclusion": outcome,
                    "outputs": outputs,
                }
        return step_results

    def _add_step(
        self, node: StepNode, scope: Scope, context: StepContext, step_env: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Add a step that runs, or the steps of its composite action, and return its outputs."""
        spec = node.spec
        may_fail = _may_fail(spec, scope) or context.may_fail
        step = Step(
            title=scope.isolate().evaluate_text(spec.get("name")),
            env=stringify_known_values({**self.container_env, **scope.contexts["env"]}),
            may_fail=may_fail,
        )
        outputs_name = f"steps.{to_text(spec.get('id'))}.outputs"
        if "run" in spec:
            return build_partial_object(outputs_name, self._add_script(step, node, scope))
        if "uses" not in spec:
            name = step.title or next(iter(spec), "")
            raise SourceError(f"the step {name!r} has neither `run` nor `uses`")
        action = self.walker.find_composite(node)
        if action is None:
            step = self._add_action(replace(step, uses=node.uses), spec, scope)
            return self._assume_action_outputs(step, outputs_name)
        inner_context = StepContext(scope=scope, env={**context.env, **step_env}, may_fail=may_fail)
        return self._add_composite(action, node, inner_context)

    def _add_action(self, step: Step, spec: Mapping[str, Any], scope: Scope) -> Step:
        """Add `step`, which uses an action, with its title and evaluated inputs. Return the added step."""
        inputs = {}
        for key, value in to_mapping(spec.get("with"), scope).items():
            if key == "ref" and "github." in str(value):
                continue  # This is the event's ref, and the `github` context has only a placeholder for it.
            # An isolated scope records no warnings. Only inputs about Python affect the listed cells.
            input_scope = scope if "python" in key else scope.isolate()
            inputs[key.lower()] = input_scope.evaluate_text(value)
        step = replace(step, title=step.title or f"Run {step.uses}", inputs=inputs)
        self.steps.append(step)
        if (step.uses or "").lower().startswith("actions/checkout@"):
            self.composites.record_checkout(inputs)
        return step

    def _add_script(self, step: Step, node: StepNode, scope: Scope) -> dict[str, str]:
        """Add `step`, which runs a script, and return the outputs whose values are statically known."""
        # Evaluated only to record the uncertain values of `env` in `scope`. Only scripts get that warning.
        scope.evaluate_mapping(node.spec.get("env"))
        script = scope.evaluate_text(node.spec["run"]).rstrip("\n")
        shell = get_shell_template(scope.evaluate_text(node.get_run_setting("shell")))
        directory = self._get_project_path(scope.evaluate_text(node.get_run_setting("working-directory")))
        self.steps.append(
            replace(
                step,
                title=step.title or get_default_title(script),
                script=script,
                shell=shell,
                working_directory=None if directory == "." else directory,
                background=node.is_background(scope),
            )
        )
        script_env = {
            "GITHUB_WORKSPACE": self.composites.workspace,
            "RUNNER_TEMP": scope.contexts["runner"]["temp"],
            **step.env,
        }
        for key, value in find_written_values(script, "GITHUB_ENV", script_env).items():
            self.env[key] = Unknown(f"env.{key}") if value is None else value
        outputs = find_written_values(script, "GITHUB_OUTPUT", script_env)
        return {key: value for key, value in outputs.items() if value is not None}

    def _add_composite(self, composite: Composite, node: StepNode, context: StepContext) -> dict[str, Any]:
        """Add the steps of the composite action that `node` uses, and return its outputs."""
        action, outer_scope = composite.document, context.scope
        passed_inputs = outer_scope.isolate().evaluate_mapping(node.spec.get("with"))
        inputs = {}
        for name, spec in to_mapping(action.get("inputs"), outer_scope).items():
            if name.lower() not in map(str.lower, passed_inputs):
                inputs[name] = outer_scope.isolate().evaluate_value(
                    lookup(to_mapping(spec, outer_scope), "default")
                )
        scope = extend_github_context(outer_scope, action_path=composite.path).extend(
            inputs=stringify_values(inputs | passed_inputs)
        )
        step_results = self.evaluate_steps(get_action_steps(composite, node), replace(context, scope=scope))
        return evaluate_declared_outputs(
            action.get("outputs"), scope.isolate().extend(steps=step_results, env=self.env)
        )

    def _assume_action_outputs(self, step: Step, name: str) -> OpenObject:
        """Return an action's assumed outputs: a cache miss, and the Python version that `step` requests."""
        known: dict[str, Any] = {"cache-hit": ""}  # This is certain, as a replay restores no cache.
        # `find_python_request` skips a step that leaves PATH unchanged, but its outputs are set too.
        path_step = replace(step, inputs={**step.inputs, "update-environment": "true"})
        request = find_python_request([path_step], (), self.read_project_file)
        if request and request.version:
            known["python-version"] = Assumed(f"{name}.python-version", request.version)
            known["python-path"] = Assumed(f"{name}.python-path", "python")
        return build_partial_object(name, known)

    def _get_project_path(self, path: str) -> str:
        """Convert `path` from relative to the workspace to relative to the project's checkout."""
        return self.composites.get_relative_path(path, self.composites.checkout or ".")


def _may_fail(step: Mapping[str, Any], scope: Scope) -> bool:
    """Return whether `continue-on-error` is true for `step`. An unknown value counts as false."""
    value = scope.evaluate_value(step.get("continue-on-error"))
    return is_truthy(value) and value != "false" and not isinstance(value, Unknown)
