"""Evaluates the expressions of a step whose values are known only at run time."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pytest_cireplay.expressions.scope import Scope
from pytest_cireplay.expressions.syntax import parse, split_template
from pytest_cireplay.expressions.values import Unknown, build_partial_object, is_truthy, to_text
from pytest_cireplay.model.plan import Difference, PlannedStep, ReplayPlan
from pytest_cireplay.run.steps.state import JobState
from pytest_cireplay.store.files import is_file_inside

_ASSUMED_CONTEXTS = ("github", "vars", "secrets", "runner")
_UNKNOWN_VALUE_REASON = "only CI's run gives its value. Pass the run's log too"


class Evaluator:
    """Evaluates one step against the state of its job. `workspace` is the host path of GITHUB_WORKSPACE."""

    def __init__(self, plan: ReplayPlan, state: JobState, workspace: Path, *, has_failed: bool) -> None:
        job = plan.cell.ci
        self._env = {**job.env, **state.env} if job else dict(state.env)
        contexts = {
            **_build_runner_contexts(plan, has_failed=has_failed),
            "steps": {**_describe_omitted_steps(plan), **state.steps},
            "env": self._env,
            "hashfiles": partial(_hash_files, workspace),
        }
        self._scope = Scope(contexts, succeeded=not has_failed, failed=has_failed)
        self._logged_values = plan.logged_values
        self.differences: list[Difference] = []

    def should_run(self, step: PlannedStep) -> bool:
        """Return whether the `if` of `step` is true.

        If that is unknown, follow CI's log, or else assume true.
        """
        if step.condition is None:
            return self._scope.succeeded
        scope = self._build_step_scope(step).isolate()
        if step.ran_in_ci is not None and step.open_condition:
            scope = scope.extend(**{name: build_partial_object(name, {}) for name in _ASSUMED_CONTEXTS})
        value = scope.evaluate(parse(step.condition))
        if isinstance(value, Unknown):
            return self._scope.succeeded and step.ran_in_ci is not False
        return is_truthy(value)

    def evaluate_step(self, step: PlannedStep) -> PlannedStep:
        """Return the step with every expression replaced by its value."""
        if not step.has_expressions:
            return step
        env = {name: self._render_template(value, self._scope) for name, value in step.env.items()}
        scope = self._scope.extend(env={**self._env, **env})
        return replace(
            step,
            env=env,
            script=step.script and self._render_template(step.script, scope),
            shell=step.shell and self._render_template(step.shell, scope),
            inputs={name: self._render_template(value, scope) for name, value in step.inputs.items()},
            working_directory=step.working_directory and self._render_template(step.working_directory, scope),
            timeout_minutes=self._render_template(step.timeout_minutes or "", scope),
            may_fail=step.may_fail
            or self._render_template(step.continue_on_error or "", scope).lower() == "true",
            has_expressions=False,
        )

    def _build_step_scope(self, step: PlannedStep) -> Scope:
        """Return the scope with the step's own variables in its `env`."""
        env = dict(self._env)
        if step.has_expressions:
            env |= {name: self._scope.evaluate_text(value) for name, value in step.env.items()}
        return self._scope.extend(env=env)

    def _render_template(self, template: str, scope: Scope) -> str:
        """Substitute each expression in `template`. An unknown value is empty, and adds a Difference."""
        parts = split_template(template)
        for index in range(1, len(parts), 2):  # Every second part is an expression.
            value = scope.evaluate(parse(parts[index]))
            if isinstance(value, Unknown) and parts[index].strip() in self._logged_values:
                parts[index] = self._logged_values[parts[index].strip()]
            elif isinstance(value, Unknown):
                name = "${{ " + value.name + " }}"
                self.differences.append(
                    Difference(aspect="step", name=name, local="empty", why=_UNKNOWN_VALUE_REASON)
                )
                parts[index] = ""
            else:
                parts[index] = to_text(value)
        return "".join(parts)


def _describe_omitted_steps(plan: ReplayPlan) -> dict[str, Any]:
    """Return the `steps` entries of the steps that do not run here. Every cache misses."""
    return {
        step_id: {
            "outcome": "success",
            "conclusion": "success",
            "outputs": build_partial_object(f"steps.{step_id}.outputs", {"cache-hit": ""}),
        }
        for step_id in plan.omissions.step_ids
    }


def _build_runner_contexts(plan: ReplayPlan, *, has_failed: bool) -> dict[str, Any]:
    """Return the contexts that are only partly known in a replay."""
    github = {}
    for name, value in plan.variables.items():
        if name.startswith("GITHUB_"):
            github[name.removeprefix("GITHUB_").lower()] = value
    services = plan.cell.ci.service_settings if plan.cell.ci else ()
    known: dict[str, dict[str, Any]] = {
        "github": github,
        "runner": {"tool_cache": plan.variables.get("RUNNER_TOOL_CACHE"), "name": "runner"},
        "job": {
            "status": "failure" if has_failed else "success",
            "services": {service.name: {"ports": dict(service.ports)} for service in services},
        },
        # Their known values were substituted when the workflow was read.
        "needs": {},
        "inputs": {},
        "matrix": {},
        "strategy": {},
    }
    return {name: build_partial_object(name, values) for name, values in known.items()}


def _hash_files(workspace: Path, arguments: Sequence[Any]) -> str:
    """Return what the runner's `hashFiles` does: the SHA-256 of the SHA-256 of each file that matches."""
    patterns = [line.strip() for argument in arguments for line in to_text(argument).splitlines()]
    matched: dict[Path, None] = {}  # an ordered set
    for pattern in patterns:
        for path in _match_paths(workspace, pattern.removeprefix("!")):
            if pattern.startswith("!"):
                matched.pop(path, None)
            else:
                matched[path] = None
    files = [path for path in matched if is_file_inside(path, workspace)]
    if not files:
        return ""
    digests = b"".join(hashlib.sha256(path.read_bytes()).digest() for path in files)
    return hashlib.sha256(digests).hexdigest()


def _match_paths(workspace: Path, pattern: str) -> list[Path]:
    """Return the paths in `workspace` that match `pattern`, each followed by its descendants."""
    pattern = re.sub(r"\*\*(?=[^/])", "**/*", pattern.removeprefix("./"))
    if not pattern or pattern.startswith("/") or ".." in pattern.split("/"):
        return []
    paths = []
    for path in sorted(workspace.glob(pattern)):
        paths += [path, *sorted(path.rglob("*"))]
    return paths
