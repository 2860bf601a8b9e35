"""Evaluates expressions for a successful run, and records the values that are known only at run time."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_cireplay.expressions.functions import FUNCTIONS, check_size
from pytest_cireplay.expressions.syntax import (
    Access,
    Call,
    Constant,
    ExpressionError,
    Name,
    Node,
    add_braces,
    parse,
    split_template,
)
from pytest_cireplay.expressions.values import (
    Assumed,
    Unknown,
    is_scalar,
    is_truthy,
    lookup,
    to_number,
    to_text,
)
from pytest_cireplay.text import format_suggestion

_CONTEXTS = (
    "github",
    "env",
    "vars",
    "job",
    "steps",
    "runner",
    "secrets",
    "strategy",
    "matrix",
    "needs",
    "inputs",
    "jobs",
)
STATUS_CALL = re.compile(r"\b(?:success|always|failure|cancelled)\s*\(", re.IGNORECASE)


@dataclass(frozen=True)
class Scope:
    """Evaluates expressions against `contexts`, and records the values that are known only at run time."""

    contexts: Mapping[str, Any]
    # The Unknown and Assumed values that expressions have read, by name.
    uncertain: dict[str, Unknown | Assumed] = field(default_factory=dict)
    succeeded: bool = True  # false for a job that needs a skipped one, and after a failed step
    failed: bool = False  # a step has failed

    def extend(self, **contexts: Any) -> Scope:
        """Return a scope with these contexts added or replaced. It shares this one's `uncertain`."""
        return replace(self, contexts={**self.contexts, **contexts})

    def isolate(self) -> Scope:
        """Return a scope with the same contexts, whose uncertain values are not recorded in this one."""
        return replace(self, uncertain={})

    def evaluate_value(self, raw_value: Any) -> Any:
        """Return the YAML value `raw_value` with its expressions evaluated.

        A string that consists of a single expression evaluates to that expression's value, of any type.
        """
        if isinstance(raw_value, Mapping):
            return {key: self.evaluate_value(item) for key, item in raw_value.items()}
        if isinstance(raw_value, list):
            return [self.evaluate_value(item) for item in raw_value]
        if not isinstance(raw_value, str):
            return raw_value
        parts = split_template(raw_value)
        if len(parts) == 3 and not (parts[0] + parts[2]).strip():
            return self.evaluate(parse(parts[1]))
        text, unknown = self._interpolate(parts)
        return unknown or text

    def evaluate_text(self, raw_value: Any) -> str:
        """Return a YAML value as text. An expression that cannot be known stays as it was written."""
        return self._interpolate(split_template(to_text(raw_value)))[0]

    def evaluate_mapping(self, raw_value: Any) -> dict[str, Any]:
        """Return a mapping such as `env`, evaluated. It may be written as one expression."""
        value = self.evaluate_value(raw_value)
        if not isinstance(value, Mapping):
            return {}
        return {to_text(key): item for key, item in value.items()}

    def evaluate_condition(self, condition: Any) -> bool:
        """Return whether the `if` condition lets its job or step run. An unknown result counts as true."""
        if condition is None or condition == "":
            return self.succeeded
        if not isinstance(condition, str):
            return self.succeeded and is_truthy(condition)
        if not self.succeeded and not STATUS_CALL.search(condition):
            return False
        value = self.evaluate_value(condition if "${{" in condition else "${{" + condition + "}}")
        return isinstance(value, Unknown) or is_truthy(value)

    def _interpolate(self, parts: list[str]) -> tuple[str, Unknown | None]:
        """Return the text of a split template, and the last value in it that is unknown."""
        texts = list(parts)
        unknown = None
        size = 0
        for index in range(1, len(parts), 2):
            value = self.evaluate(parse(parts[index]))
            if isinstance(value, Unknown):
                unknown = value
                texts[index] = add_braces(parts[index])
            else:
                texts[index] = to_text(value)
            size += len(texts[index])
            check_size(size)
        return "".join(texts), unknown

    def evaluate(self, node: Node) -> Any:
        """Return the value of a parsed expression."""
        match node:
            case Constant(value):
                return value
            case Name(name) if name not in _CONTEXTS:
                raise ExpressionError(
                    f"an expression names {name!r}, which is not a context."
                    f"{format_suggestion(name, _CONTEXTS)}"
                )
            case Name(name):
                return self._record(self.contexts.get(name))
            case Access():
                return self._evaluate_access(node)
            case Call("&&" | "||"):
                return self._evaluate_logical(node)
            case Call("case"):
                return self._evaluate_case(node)
            case _:
                return self._evaluate_call(node)

    def _record(self, value: Any) -> Any:
        """Record `value` if it is Unknown or Assumed, and return the value to evaluate with."""
        if isinstance(value, Unknown | Assumed):
            self.uncertain[value.name] = value
        return value.value if isinstance(value, Assumed) else value

    def _evaluate_access(self, node: Access) -> Any:
        """Return the value of `a.b[c]`. With a wildcard, return the list of all matching values."""
        values = [self.evaluate(node.target)]
        after_wildcard = False
        for key_node in node.keys:
            key = None if key_node is None else self.evaluate(key_node)
            if unknown := _find_unknown([*values, key]):
                return unknown
            if key_node is None:
                after_wildcard = True
                values = [self._record(child) for parent in values for child in _list_children(parent)]
                continue
            values = [self._record(_get_child(parent, key)) for parent in values]
            if after_wildcard:
                values = [child for child in values if child is not None]
        if after_wildcard:
            return _find_unknown(values) or values
        return values[0]

    def _evaluate_logical(self, node: Call) -> Any:
        """Return the value of `&&` or `||`.

        An unknown operand is ignored if a later operand short-circuits, so `unknown || 'default'` is the
        default.
        """
        short_circuit_on = node.name == "||"
        unknown = value = None
        for argument in node.arguments:
            value = self.evaluate(argument)
            if isinstance(value, Unknown):
                unknown = unknown or value
            elif is_truthy(value) == short_circuit_on:
                return value
        return unknown or value

    def _evaluate_case(self, node: Call) -> Any:
        if len(node.arguments) < 3 or len(node.arguments) % 2 == 0:
            raise ExpressionError("case() takes pairs of a condition and a value, then a default")
        for condition, result in zip(node.arguments[:-1:2], node.arguments[1::2], strict=True):
            is_true = self.evaluate(condition)
            if not isinstance(is_true, bool | Unknown) and not self.uncertain:
                raise ExpressionError("a condition of case() is neither true nor false")
            if is_true is True:
                return self.evaluate(result)
        return self.evaluate(node.arguments[-1])

    def _evaluate_call(self, node: Call) -> Any:
        statuses = {"success": self.succeeded, "always": True, "failure": self.failed, "cancelled": False}
        if node.name in statuses:
            return statuses[node.name]
        arguments = [self.evaluate(argument) for argument in node.arguments]
        if node.name == "hashfiles":
            return self._record(self.contexts["hashfiles"](arguments))
        if node.name not in FUNCTIONS:
            raise ExpressionError(f"an expression calls {node.name}(), which GitHub does not have")
        function, min_count, max_count = FUNCTIONS[node.name]
        if not min_count <= len(arguments) <= max_count:
            raise ExpressionError(f"an expression gives {node.name}() the wrong number of arguments")
        return _find_unknown(arguments) or function(*arguments)


def _find_unknown(values: list[Any]) -> Unknown | None:
    return next((value for value in values if isinstance(value, Unknown)), None)


def _list_children(parent: Any) -> list[Any]:
    if isinstance(parent, Mapping):
        return list(parent.values())
    return parent if isinstance(parent, list) else []


def _get_child(parent: Any, key: Any) -> Any:
    if isinstance(parent, Mapping) and is_scalar(key):
        return lookup(parent, to_text(key))
    if isinstance(parent, list) and 0 <= (index := to_number(key)) < len(parent):
        return parent[int(index)]
    return None
