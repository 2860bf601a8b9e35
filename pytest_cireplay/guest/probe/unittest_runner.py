"""Applies the test selection to unittest's text runner, and reports results with pytest-style ids."""

from __future__ import annotations

import os
import re
import sys
import traceback
from typing import Any, Iterator

from . import channel, conditions
from .selection import Selection

_NO_TESTS = 5
# The methods of a result, and the outcome that each reports.
_OUTCOMES = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
    "addUnexpectedSuccess": "failed",
}


def adapt_main(module: Any) -> None:
    """Patch unittest's `TextTestRunner`, and `TestProgram`, which turns the result into an exit code."""
    runner, program = sys.modules["unittest.runner"].TextTestRunner, module.TestProgram
    run, run_tests, parse = runner.run, program.runTests, program.parseArgs

    def parse_with_probe(self: Any, *arguments: Any, **keywords: Any) -> None:
        if not channel.is_inside_tests():
            conditions.apply_conditions()
        parse(self, *arguments, **keywords)

    def run_with_probe(self: Any, suite: Any) -> Any:
        if channel.is_inside_tests():
            return run(self, suite)
        selection = Selection()
        if selection.names or "-k" in selection.expressions:
            suite = sys.modules["unittest.suite"].TestSuite(_iterate_selected_tests(suite, selection))
        self.failfast = self.failfast or "-x" in selection.options
        make_result = self._makeResult
        self._makeResult = lambda: _add_event_reporting(make_result())
        channel.begin_session()
        try:
            return run(self, suite)
        finally:
            channel.end_session()

    def run_tests_with_probe(self: Any) -> None:
        try:
            run_tests(self)
        except SystemExit as stop:
            # The selected tests may belong to a later command, so the job must continue.
            if stop.code == _NO_TESTS and not channel.is_inside_tests() and Selection().narrows:
                raise SystemExit(0) from None
            raise

    runner.run, program.runTests = run_with_probe, run_tests_with_probe
    program.parseArgs = parse_with_probe


def _iterate_selected_tests(suite: Any, selection: Selection) -> Iterator[Any]:
    """Yield the selected tests of `suite`, which may contain nested suites or be a single test."""
    if hasattr(suite, "__iter__"):
        for test in suite:
            yield from _iterate_selected_tests(test, selection)
    elif _is_selected(suite, selection):
        yield suite


def _is_selected(test: Any, selection: Selection) -> bool:
    file, name = _get_location(test)
    if not name:  # It represents a module that could not be imported.
        return bool(selection.get_selected_names(file))
    keyword = selection.expressions.get("-k", "")
    return _matches(keyword, f"{os.path.basename(file)}::{name}") and selection.selects_test(file, name)


def _matches(expression: str, name: str) -> bool:
    """Return whether `name` matches the -k `expression`. `eval` sees only booleans and operators."""
    words = []
    for word in re.findall(r"[()]|[^\s()]+", expression):
        is_operator = word in ("and", "or", "not", "(", ")")
        words.append(word if is_operator else str(word.lower() in name.lower()))
    return bool(eval(" ".join(words) or "True", {"__builtins__": {}}))


def _get_location(test: Any) -> tuple[str, str]:
    """Return the file of `test` and its name in that file. The name is "" for a failed module import."""
    test_class = type(test)
    method = getattr(test, "_testMethodName", None)
    if test_class.__module__ == "unittest.loader":
        path = str(method).replace(".", "/") + ".py"
        candidates = (os.path.join(directory, path) for directory in sys.path)
        return next(filter(os.path.exists, candidates), path), ""
    file = getattr(sys.modules.get(test_class.__module__), "__file__", None) or ""
    if method is None or test_class.__module__ == "doctest":
        return file, str(test.id())
    return file, f"{test_class.__qualname__}::{method}"


def _get_test_id(test: Any) -> str:
    """Return the test's id as pytest would write it, or unittest's own for a test outside the tree."""
    file, name = _get_location(test)
    path = os.path.relpath(os.path.realpath(file), os.path.realpath(channel.settings["checkout"]))
    if not file or path.startswith(".."):
        return str(test.id())
    path = path.replace(os.sep, "/")
    return f"{path}::{name}" if name else path


def _add_event_reporting(result: Any) -> Any:
    """Return unittest's result object, with each of its methods also sending an event."""

    def record_on(method: str, record: Any) -> None:
        original = getattr(result, method)

        def record_and_call(test: Any, *details: Any) -> Any:
            record(test, *details)
            return original(test, *details)

        setattr(result, method, record_and_call)

    for method, outcome in _OUTCOMES.items():
        record_on(method, lambda test, detail=None, outcome=outcome: _report(test, outcome, detail))
    record_on("addSubTest", lambda test, _, error: _report(test, "failed", error) if error else None)
    record_on("startTest", lambda test: channel.emit("start", id=_get_test_id(test)))
    record_on("stopTest", lambda test: channel.emit("idle"))
    return result


def _report(test: Any, outcome: str, detail: Any) -> None:
    message = detail if isinstance(detail, str) else None
    text = None
    if isinstance(detail, tuple) and outcome == "failed":
        message = channel.truncate_middle("".join(traceback.format_exception_only(*detail[:2])).strip())
        text = channel.truncate_middle("".join(traceback.format_exception(*detail)))
    channel.emit(
        "report",
        id=_get_test_id(test),
        phase="call",
        outcome=outcome,
        message=message,
        traceback=text,
        seconds=0,
    )
