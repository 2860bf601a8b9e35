"""Parses YAML with GitHub's scalar types, and enforces the size limits.

The data is built from PyYAML's events, because PyYAML's loaders use YAML 1.1 types, recurse without a limit,
and cannot measure a document with its aliases expanded.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from pytest_cireplay import limits
from pytest_cireplay.conventions.values import KeyPath
from pytest_cireplay.errors import NestedTooDeeply, SourceError
from pytest_cireplay.expressions.values import normalize_number
from pytest_cireplay.text import to_one_line

_KEYWORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_DECIMAL = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_RADIX = re.compile(r"0x[0-9a-fA-F]{1,16}|0o[0-7]{1,22}")
_ENDS_IN_ZERO = re.compile(r"[0-9]+\.[0-9]*0")
_TYPED_TAGS = tuple(f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null"))


@dataclass(frozen=True, kw_only=True)
class LostZero:
    """An unquoted number whose trailing zero GitHub drops: `3.10` becomes 3.1, and `13.0` becomes 13."""

    path: KeyPath  # such as ("jobs", "test", "strategy", "matrix", "python", 1)
    line: int
    written: str
    value: int | float


@dataclass(frozen=True, kw_only=True)
class Yaml:
    """One document, as plain data whose keys are always strings."""

    data: Any
    lost_zeros: tuple[LostZero, ...] = ()


def load_yaml(text: str, source: str, *, numbers_as_written: bool) -> Yaml:
    """Return the one document in the text, typed by YAML 1.2: `on` is a string, and `3.10` is 3.1.

    With `numbers_as_written`, for files that only cireplay reads, all numbers but plain integers stay strings
    and the merge key `<<` works. Raises SourceError.
    """
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        events = yaml.parse(text.removeprefix("\ufeff"), Loader=loader)
        return _Builder(events, source, numbers_as_written).build_document()
    except yaml.MarkedYAMLError as error:
        raise _convert_syntax_error(error, text, source) from error
    except (yaml.YAMLError, ValueError) as error:
        raise SourceError(f"{source} is not valid YAML: {to_one_line(str(error))}.") from error


def _convert_syntax_error(error: yaml.MarkedYAMLError, text: str, source: str) -> SourceError:
    """Convert PyYAML's `error` to a SourceError with the line at which the problem begins."""
    if "nesting" in (error.problem or ""):  # libyaml's lookahead hit its own nesting limit.
        return NestedTooDeeply(source, limits.NESTING)
    mark = error.problem_mark
    # An unclosed bracket or quote is noticed only at the end of the text.
    if mark and error.context_mark and not text[mark.index :].strip():
        mark = error.context_mark
    location = f"{source}, line {mark.line + 1}, column {mark.column + 1}" if mark else source
    problem = ", ".join(filter(None, (error.context, error.problem)))
    if mark and text.startswith("\t", mark.index):
        problem = "it is indented with a tab, where YAML needs spaces"
    return SourceError(f"{location}: the YAML is broken or cut off: {problem}.")


class _Builder:
    """Builds the data of one document, and counts how large and how deep it is with its aliases expanded."""

    def __init__(self, events: Iterator[Any], source: str, numbers_as_written: bool) -> None:
        self._events = events
        self._source = source
        self._numbers_as_written = numbers_as_written
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # (value, node count, depth)
        self._node_count = 0
        self._max_depth = 0
        self._lost_zeros: list[LostZero] = []

    def build_document(self) -> Yaml:
        data = None
        for event in self._events:
            if not isinstance(event, yaml.NodeEvent):
                continue
            root = self._build_node(event, ())
            if root is None:  # An empty document, as after a closing `---`, does no harm.
                continue
            if data is not None:
                raise self._build_error(event, "a second YAML document starts here. Put each in its own file")
            data = root
        return Yaml(data=data, lost_zeros=tuple(self._lost_zeros))

    def _build_node(self, event: Any, path: KeyPath) -> Any:
        """Return the value that starts with `event`, and consume the rest of its events."""
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._build_error(
                    event, f"the alias *{event.anchor} names no anchor that ends before it"
                )
            value, nodes, depth = self._anchors[event.anchor]
            self._count_nodes(nodes, len(path) + depth)
            return value
        nodes_before, previous_max_depth = self._node_count, self._max_depth
        self._max_depth = 0
        if isinstance(event, yaml.ScalarEvent):
            self._count_nodes(1 + len(event.value) // 64, len(path))
            value = self._build_scalar(event, path)
        else:
            self._count_nodes(1, len(path))
            value = (
                self._build_mapping(path)
                if isinstance(event, yaml.MappingStartEvent)
                else self._build_sequence(path)
            )
        if event.anchor:
            self._anchors[event.anchor] = (
                value,
                self._node_count - nodes_before,
                self._max_depth - len(path),
            )
        self._max_depth = max(self._max_depth, previous_max_depth)
        return value

    def _count_nodes(self, nodes: int, depth: int) -> None:
        self._node_count += nodes
        self._max_depth = max(self._max_depth, depth)
        if depth > limits.NESTING:
            raise NestedTooDeeply(self._source, limits.NESTING)
        if self._node_count > limits.YAML_NODES:
            raise SourceError(
                f"{self._source} holds over {limits.YAML_NODES:,} values, the limit with aliases expanded."
            )

    def _build_sequence(self, path: KeyPath) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._build_node(event, (*path, len(items))))
        return items

    def _build_mapping(self, path: KeyPath) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            typed = self._build_node(event, (*path, ""))
            key = event.value if isinstance(event, yaml.ScalarEvent) else typed
            if not isinstance(key, str):
                raise self._build_error(event, "a key must be text. Quote a value that starts with a brace")
            if key in mapping:
                raise self._build_error(event, f"the key {to_one_line(key, 60)!r} is given twice. Remove one")
            mapping[key] = self._build_node(next(self._events), (*path, key))
        if self._numbers_as_written and "<<" in mapping:
            return _apply_merge_key(mapping)
        return mapping

    def _build_scalar(self, event: Any, path: KeyPath) -> Any:
        text: str = event.value
        if event.tag not in _TYPED_TAGS and (event.style or event.tag):
            return text
        if text in _KEYWORDS:
            return _KEYWORDS[text]
        if _PLAIN_INTEGER.fullmatch(text):
            return int(text)
        if self._numbers_as_written:
            return text
        if _RADIX.fullmatch(text):
            return int(text, 0)
        if not _DECIMAL.fullmatch(text) or not math.isfinite(float(text)):
            return text
        value = normalize_number(float(text))
        if _ENDS_IN_ZERO.fullmatch(text):
            self._lost_zeros.append(
                LostZero(path=path, line=event.start_mark.line + 1, written=text, value=value)
            )
        return value

    def _build_error(self, event: Any, problem: str) -> SourceError:
        return SourceError(f"{self._source}, line {event.start_mark.line + 1}: {problem}.")


def _apply_merge_key(mapping: dict[str, Any]) -> dict[str, Any]:
    """Return `mapping` with its merge key `<<` replaced by the entries that it refers to."""
    bases = mapping["<<"] if isinstance(mapping["<<"], list) else [mapping["<<"]]
    if not all(isinstance(base, dict) for base in bases):
        return mapping
    merged: dict[str, Any] = {}
    for base in bases:
        for key, value in base.items():
            merged.setdefault(key, value)
    return merged | {key: value for key, value in mapping.items() if key != "<<"}
