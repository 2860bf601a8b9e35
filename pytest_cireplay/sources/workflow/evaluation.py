"""Evaluates the parts that jobs, steps and actions have in common: mappings, conditions and outputs."""

from collections.abc import Mapping
from typing import Any

from pytest_cireplay.expressions.scope import Scope
from pytest_cireplay.expressions.values import OpenObject, Unknown, to_text


def to_mapping(written: Any, scope: Scope) -> dict[str, Any]:
    """Return `written` as a dict with unevaluated values. If it is an expression string, evaluate it."""
    if isinstance(written, Mapping):
        return {to_text(key): value for key, value in written.items()}
    if isinstance(written, str) and "${{" in written:
        return scope.evaluate_mapping(written)
    return {}


def stringify_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the mapping with each value as text. An unknown one stays Unknown."""
    return {key: value if isinstance(value, Unknown) else to_text(value) for key, value in values.items()}


def stringify_known_values(values: Mapping[str, Any]) -> dict[str, str]:
    """Return the mapping with each value as text, and without the unknown ones."""
    return {key: to_text(value) for key, value in values.items() if not isinstance(value, Unknown)}


def check_condition(condition: Any, scope: Scope) -> bool:
    """Return whether the `if` expression `condition` is true, and record its uncertain values in `scope`."""
    trial = scope.isolate()
    result = trial.evaluate_condition(condition)
    copy_uncertain_values(trial, scope)
    return result


def copy_uncertain_values(trial: Scope, scope: Scope) -> None:
    """Copy the uncertain values of `trial` to `scope`, except those of `github`, which need no warning."""
    for name, value in trial.uncertain.items():
        if not name.startswith("github."):
            scope.uncertain[name] = value


def evaluate_declared_outputs(outputs: Any, scope: Scope) -> dict[str, Any]:
    """Return the outputs of an action or a reusable workflow, each of which is declared with a `value`."""
    values = {}
    for name, spec in to_mapping(outputs, scope).items():
        values[name] = scope.evaluate_value(to_mapping(spec, scope).get("value"))
    return stringify_values(values)


def extend_github_context(scope: Scope, **properties: str) -> Scope:
    """Return the scope with these properties added to its `github` context."""
    github = scope.contexts["github"]
    return scope.extend(github=OpenObject({**github, **properties}, github.other))
