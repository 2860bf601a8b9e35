"""Partially evaluates expressions before a run, and serialises the remainder for evaluation at run time."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_cireplay.expressions.functions import check_size
from pytest_cireplay.expressions.scope import STATUS_CALL, Scope
from pytest_cireplay.expressions.syntax import (
    Access,
    Call,
    Constant,
    Name,
    Node,
    add_braces,
    parse,
    split_template,
)
from pytest_cireplay.expressions.values import Assumed, Unknown, is_scalar, is_truthy, to_text

_RUN_TIME_CONTEXTS = ("steps", "env", "job")
_RUN_TIME_FUNCTIONS = ("success", "failure", "always", "cancelled", "hashfiles")
# The properties of `github` that are the same for every event.
_FIXED_PROPERTIES = ("workspace", "action_path", "job", "workflow", "server_url", "api_url")
_RUN_STATE = re.compile(r"(?<![\w.-])(?:(?:steps|env|job)[.\[)]|hashfiles\(|github\.sha\b)")
_OPERATORS = ("&&", "||", "==", "!=", "<", "<=", ">", ">=")


@dataclass(frozen=True)
class Deferrer:
    """Rewrites templates so that they depend only on run-time state: steps, variables and files."""

    scope: Scope
    prefix: str = ""  # prepended to the step ids inside a composite action
    # Maps a lower-case property path, such as ("inputs", "python"), to the expression that replaces it.
    aliases: Mapping[tuple[str, ...], str] = field(default_factory=dict)
    # Contexts whose assumed values are not substituted, because a log may show the real values.
    assumed_contexts: tuple[str, ...] = ()
    # Collects each expression that is deferred because of `assumed_contexts`, with its assumed text.
    assumptions: dict[str, str] = field(default_factory=dict)

    def resolve_assumptions(self) -> Deferrer:
        """Return a Deferrer that substitutes assumed values too."""
        return replace(self, assumed_contexts=())

    def defer_template(self, raw_value: Any) -> str:
        """Return the template `raw_value` with every known value substituted."""
        parts = split_template(to_text(raw_value))
        for index in range(1, len(parts), 2):
            source = self._format_node(parse(parts[index]))
            node = parse(source)
            if isinstance(node, Constant) and "${{" not in to_text(node.value):
                parts[index] = to_text(node.value)
            else:
                if self.assumed_contexts:
                    assumed = self.resolve_assumptions().defer_template(add_braces(parts[index]))
                    if assumed != add_braces(source):
                        self.assumptions[source] = assumed
                parts[index] = add_braces(source)
        text = "".join(parts)
        check_size(len(text))
        return text

    def defer_expression(self, raw_value: Any) -> str:
        """Return a single expression that evaluates to the text of the template `raw_value`."""
        parts = split_template(to_text(raw_value))
        pattern = ""
        for index, part in enumerate(parts):
            if index % 2:
                pattern += "{" + str(index // 2) + "}"
            else:
                pattern += part.replace("{", "{{").replace("}", "}}")
        arguments = [self._format_node(parse(part)) for part in parts[1::2]]
        if not arguments:
            return format_literal(parts[0])
        return f"format({format_literal(pattern)}, {', '.join(arguments)})"

    def defer_condition(self, raw_value: Any) -> str:
        """Return an `if` as one expression, with the `success()` that GitHub implies."""
        text = to_text(raw_value).strip()
        if not text:
            return "success()"
        parts = split_template(text)
        if len(parts) == 1:
            source = self._format_node(parse(text))
        elif len(parts) == 3 and not parts[0] + parts[2]:
            source = self._format_node(parse(parts[1]))
        else:
            source = self.defer_expression(text)
        if STATUS_CALL.search(text):
            return source
        return "success()" if source == "true" else f"success() && {source}"

    def _format_node(self, node: Node) -> str:
        """Return the text of an expression, with each part that is known written as a literal."""
        if not self._depends_on_run(node) and not self._is_assumed(node):
            value = self.scope.evaluate(node)
            if not isinstance(value, Unknown):
                return format_literal(value)
        match node:
            case Constant(value):
                return format_literal(value)
            case Name(name):
                return name
            case Access():
                return self._format_access(node)
            case Call("!", (operand,)):
                return f"!{self._format_node(operand)}"
        arguments = [self._format_node(argument) for argument in node.arguments]
        if node.name in _OPERATORS:
            return "(" + f" {node.name} ".join(arguments) + ")"
        return f"{node.name}({', '.join(arguments)})"

    def _format_access(self, node: Access) -> str:
        """Return the text of a chain of properties, with its alias or its step's prefix applied."""
        path = _get_property_path(node)
        if path in self.aliases:
            return self.aliases[path]
        keys = list(node.keys)
        if path[:1] == ("steps",) and len(path) > 1:
            keys[0] = Constant(self.prefix + path[1])
        text = node.target.name if isinstance(node.target, Name) else self._format_node(node.target)
        for key in keys:
            if key is None:
                text += ".*"
            elif isinstance(key, Constant) and to_text(key.value).replace("-", "_").isidentifier():
                text += f".{key.value}"
            else:
                text += f"[{self._format_node(key)}]"
        return text

    def _is_assumed(self, node: Node | None) -> bool:
        """Return whether `node` reads a value that is only assumed, and must stay deferred."""
        if not self.assumed_contexts:
            return False
        match node:
            case Name(name):
                return name in self.assumed_contexts
            case Access(target, keys):
                match _get_property_path(node):
                    case ("github", name, *_) if name in _FIXED_PROPERTIES:
                        return False
                    case ("runner", name):
                        return isinstance(self.scope.contexts["runner"].get(name), Assumed)
                return any(map(self._is_assumed, (target, *keys)))
            case Call(_, arguments):
                return any(map(self._is_assumed, arguments))
        return False

    def _depends_on_run(self, node: Node | None) -> bool:
        match node:
            case Name(name):
                return name in _RUN_TIME_CONTEXTS
            case Access(target, keys):
                path = _get_property_path(node)
                if path in self.aliases or path == ("github", "sha"):
                    return True
                return any(map(self._depends_on_run, (target, *keys)))
            case Call(name, arguments):
                return name in _RUN_TIME_FUNCTIONS or any(map(self._depends_on_run, arguments))
        return False


def is_always_false(condition: str | None) -> bool:
    """Return whether `condition`, as a Deferrer wrote it, is false in every run."""
    return condition is not None and _is_false(parse(condition))


def _is_false(node: Node) -> bool:
    match node:
        case Constant(value):
            return not is_truthy(value)
        case Call("&&", operands):
            return any(map(_is_false, operands))
        case Call("||", operands):
            return all(map(_is_false, operands))
    return False


def reads_run_state(source: str) -> bool:
    """Return whether the expression `source` reads a step's result, a variable, a file or the commit."""
    return _RUN_STATE.search(source) is not None


def _get_property_path(node: Access) -> tuple[str, ...]:
    """Return the context name and the leading constant keys of `node`, in lower case."""
    if not isinstance(node.target, Name):
        return ()
    path = [node.target.name]
    for key in node.keys:
        if not isinstance(key, Constant):
            break
        path.append(to_text(key.value).lower())
    return tuple(path)


def format_literal(value: Any) -> str:
    """Return an expression that evaluates to `value`."""
    if value is None:
        return "null"
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    if is_scalar(value):
        return to_text(value)
    return f"fromJSON({format_literal(json.dumps(value, default=lambda _unknown: None))})"
