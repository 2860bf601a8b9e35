"""Parses GitHub's expression language, and finds the `${{ }}` in a string."""

import re
from dataclasses import dataclass
from functools import lru_cache

from pytest_cireplay import limits
from pytest_cireplay.errors import SourceError
from pytest_cireplay.expressions.values import to_number
from pytest_cireplay.text import to_one_line


class ExpressionError(SourceError):
    """An expression that GitHub would reject too. The caller adds the file and the job to the message."""


@dataclass(frozen=True)
class Constant:
    """A literal: a string, a number, a boolean or null."""

    value: object


@dataclass(frozen=True)
class Name:
    """The name of a context, in lower case."""

    name: str


@dataclass(frozen=True)
class Access:
    """A chain of properties and indexes, such as `a.b[c].*`. A key of None is the wildcard."""

    target: Node
    keys: tuple[Node | None, ...]


@dataclass(frozen=True)
class Call:
    """A function, by its name in lower case, or an operator."""

    name: str
    arguments: tuple[Node, ...]


Node = Constant | Name | Access | Call

_TOKEN = re.compile(
    r"""\s*(
        '(?:[^']|'')*'
      | [-+]Infinity\b
      | [-+]?(?:0[xo][0-9a-fA-F]+|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
      | [A-Za-z_][\w-]*
      | [=!<>]= | && | \|\| | [<>!()\[\].,*]
    )""",
    re.VERBOSE,
)
_KEYWORDS = {"true": True, "false": False, "null": None, "NaN": float("nan"), "Infinity": float("inf")}
# From the lowest precedence to the highest.
_BINARY_OPERATORS = (("||",), ("&&",), ("==", "!="), ("<", "<=", ">", ">="))
_QUOTE_OR_END = re.compile(r"'|\}\}")
_MAX_LENGTH = 21_000  # GitHub's own limit


def split_template(text: str) -> list[str]:
    """Return the parts of a text: literal text at the even indexes, and expressions at the odd ones."""
    parts = []
    position = 0
    while (start := text.find("${{", position)) >= 0:
        end = _find_closing_braces(text, start)
        parts += [text[position:start], text[start + len("${{") : end].strip()]
        position = end + len("}}")
    return [*parts, text[position:]]


def _find_closing_braces(text: str, start: int) -> int:
    """Return the offset of the `}}` that closes the expression at `start`, skipping string literals."""
    quoted = False
    for mark in _QUOTE_OR_END.finditer(text, start):
        if mark[0] == "'":
            quoted = not quoted
        elif not quoted:
            return mark.start()
    raise ExpressionError(f"the expression {to_one_line(text[start:], 60)} is not closed with }}}}")


def add_braces(expression: str) -> str:
    """Return `expression` wrapped in `${{ }}`."""
    return "${{ " + expression + " }}"


@lru_cache(maxsize=1024)
def parse(expression: str) -> Node:
    """Return the syntax tree of an expression without its braces. Raises ExpressionError."""
    return _Parser(expression).parse_expression()


class _Parser:
    """Parses one expression by recursive descent, with a method for each rule of the grammar."""

    def __init__(self, expression: str) -> None:
        self._expression = expression.strip()
        self._depth = 0
        self._remaining = self._tokenize()[::-1]  # The next token is the last.

    def parse_expression(self) -> Node:
        node = self._parse_binary()
        if self._remaining:
            raise self._build_token_error(self._remaining[-1])
        return node

    def _tokenize(self) -> list[str]:
        if len(self._expression) > _MAX_LENGTH:
            raise self._build_error(f"is longer than {_MAX_LENGTH} characters")
        tokens = []
        position = 0
        while position < len(self._expression):
            match = _TOKEN.match(self._expression, position)
            if not match:
                raise self._build_token_error(self._expression[position:].lstrip()[0])
            tokens.append(match[1])
            position = match.end()
        return tokens

    def _parse_binary(self, precedence: int = 0) -> Node:
        if precedence == len(_BINARY_OPERATORS):
            return self._parse_unary()
        depth = self._depth
        node = self._parse_binary(precedence + 1)
        while operator := self._accept(*_BINARY_OPERATORS[precedence]):
            right = self._parse_binary(precedence + 1)
            if operator in ("&&", "||") and isinstance(node, Call) and node.name == operator:
                node = Call(operator, (*node.arguments, right))  # flat, as long chains are common
            else:
                self._descend()
                node = Call(operator, (node, right))
        self._depth = depth
        return node

    def _parse_unary(self) -> Node:
        self._descend()
        node = Call("!", (self._parse_unary(),)) if self._accept("!") else self._parse_access()
        self._depth -= 1
        return node

    def _parse_access(self) -> Node:
        target = self._parse_operand()
        keys: list[Node | None] = []
        while opening := self._accept(".", "["):
            if self._accept("*"):
                keys.append(None)
            elif opening == ".":
                keys.append(Constant(self._parse_identifier()))
            else:
                keys.append(self._parse_binary())
            if opening == "[":
                self._expect("]")
        return Access(target, tuple(keys)) if keys else target

    def _parse_operand(self) -> Node:
        if self._accept("("):
            node = self._parse_binary()
            self._expect(")")
            return node
        token = self._peek()
        if token.startswith("'"):
            return Constant(self._remaining.pop()[1:-1].replace("''", "'"))
        if re.match(r"[-+]|\.?\d", token):
            return Constant(to_number(self._remaining.pop()))
        word = self._parse_identifier()
        if word in _KEYWORDS:
            return Constant(_KEYWORDS[word])
        if self._accept("("):
            return Call(word.lower(), self._parse_arguments())
        return Name(word.lower())

    def _parse_arguments(self) -> tuple[Node, ...]:
        arguments: list[Node] = []
        while not self._accept(")"):
            if arguments:
                self._expect(",")
            arguments.append(self._parse_binary())
        return tuple(arguments)

    def _parse_identifier(self) -> str:
        if not re.match("[A-Za-z_]", self._peek()):
            raise self._build_token_error(self._peek())
        return self._remaining.pop()

    def _peek(self) -> str:
        """Return the next token without consuming it, or "" at the end."""
        return self._remaining[-1] if self._remaining else ""

    def _accept(self, *tokens: str) -> str | None:
        """Consume and return the next token if it is one of `tokens`."""
        return self._remaining.pop() if self._peek() in tokens else None

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            raise self._build_token_error(self._peek())

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > limits.NESTING:
            raise self._build_error(f"is nested more than {limits.NESTING} deep")

    def _build_token_error(self, token: str) -> ExpressionError:
        if not token:
            return self._build_error("ends too early")
        hint = " (strings take single quotes)" if token == '"' else ""
        return self._build_error(f"has an unexpected {to_one_line(token, 30)!r}{hint}")

    def _build_error(self, problem: str) -> ExpressionError:
        return ExpressionError(f"the expression `{to_one_line(self._expression, 80)}` {problem}")
