"""Applies the test selection to each pytest of the job, and reports its results. Supports pytest 6 to 9."""

from __future__ import annotations

import os
import sys
from typing import Any

from . import channel, conditions
from .selection import Selection

_NO_TESTS = 5
_CAPTURED_LIMIT = 5000
_SEEDS = {
    "randomly-seed": ("randomly_seed", int),
    "random-order-seed": ("random_order_seed", str),
    "hypothesis-seed": ("hypothesis_seed", str),
}
_OPTIONS = {"-k": "keyword", "-m": "markexpr"}


def adapt_config(module: Any) -> None:
    """Add the probe's plugin to every pytest run, and the user's options to the job's own runs."""
    prepare = module._prepareconfig

    def prepare_with_probe(args: Any = None, plugins: Any = None, *more: Any, **keywords: Any) -> Any:
        is_outermost = not channel.is_inside_tests()
        is_worker = "PYTEST_XDIST_WORKER" in os.environ and not _Probe.is_running
        if not (is_outermost or is_worker):
            return prepare(args, plugins, *more, **keywords)
        if is_outermost:
            conditions.apply_conditions()
            if os.path.exists(channel.settings["exchange"] + "/launch-wanted"):
                from .launch import offer_checkpoint

                offer_checkpoint()
        selection = Selection()
        if "-s" in selection.options and hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(line_buffering=True)  # The user is watching the other end of the pipe.
        if "workers" in channel.settings["seeds"]:  # `-n auto` then gives as many as CI had.
            os.environ.setdefault("PYTEST_XDIST_AUTO_NUM_WORKERS", channel.settings["seeds"]["workers"])
        if is_outermost and selection.options and not isinstance(args, (str, os.PathLike)):
            args = _insert_options(sys.argv[1:] if args is None else list(args), selection.options)
        return prepare(args, [*(plugins or ()), _Probe(selection, is_outermost)], *more, **keywords)

    module._prepareconfig = prepare_with_probe


def _insert_options(arguments: list[str], options: list[str]) -> list[str]:
    """Return pytest's arguments with the user's options after the job's own, and before any `--`."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return [*arguments[:end], *options, *arguments[end:]]


class _Probe:
    """The plugin that every pytest of the job loads. It registers this module's other plugins as needed."""

    is_running = False  # in this process

    def __init__(self, selection: Selection, is_outermost: bool) -> None:
        self._selection = selection
        self._is_outermost = is_outermost

    def pytest_cmdline_main(self, config: Any) -> None:
        """Give each plugin the seed that it chose in CI. This runs before any of them is configured."""
        for name, (option, seed_type) in _SEEDS.items():
            if self._is_outermost and name in channel.settings["seeds"] and hasattr(config.option, option):
                setattr(config.option, option, seed_type(channel.settings["seeds"][name]))
        if channel.settings["conditions"]["in_order"] and hasattr(config.option, "numprocesses"):
            config.option.numprocesses, config.option.dist, config.option.tx = 0, "no", []
        if self._is_outermost and channel.settings["limits_workers"]:
            _limit_workers(config.option)

    def pytest_configure(self, config: Any) -> None:
        _Probe.is_running = True
        is_job_worker = getattr(config, "workerinput", {}).get("cireplay")
        if not (self._is_outermost or is_job_worker) or config.option.collectonly or config.option.help:
            return
        self._narrow_by_expressions(config.option)
        plugins = config.pluginmanager
        if self._selection.names:
            selector = _Selector(self._selection, config)
            is_before_pytest_7 = sys.modules["_pytest"].__version__.startswith(("4.", "5.", "6."))
            plugins.register(selector, "cireplay-selector")
            plugins.register(
                _OldIgnorer(selector) if is_before_pytest_7 else _Ignorer(selector), "cireplay-ignorer"
            )
        if self._is_outermost:
            plugins.register(_Recorder(self._selection), "cireplay-recorder")
            if plugins.hasplugin("xdist"):
                plugins.register(_Workers(), "cireplay-workers")

    def _narrow_by_expressions(self, option: Any) -> None:
        """Combine the user's -k and -m with CI's. pytest uses only the last, which could add tests."""
        if channel.settings["conditions"]["beyond_commands"]:
            option.keyword = option.markexpr = ""
        for flag, expression in self._selection.expressions.items():
            ci_expression = getattr(option, _OPTIONS[flag])
            setattr(
                option,
                _OPTIONS[flag],
                f"({ci_expression}) and ({expression})" if ci_expression else expression,
            )

    def pytest_unconfigure(self) -> None:
        _Probe.is_running = False


def _limit_workers(option: Any) -> None:
    """Limit xdist's workers to the core count, since each worker would import everything for a few tests."""
    cores, workers = max(os.cpu_count() or 1, 2), getattr(option, "tx", [])
    if len(workers) > cores and set(workers) == {"popen"}:
        why = "you named tests, so no more start than this machine has cores"
        channel.report_difference("step", "xdist's workers", str(len(workers)), str(cores), why)
        option.numprocesses, option.tx = cores, workers[:cores]


class _Selector:
    """Deselects the tests of CI's command that the user did not select, and preserves CI's order."""

    def __init__(self, selection: Selection, config: Any) -> None:
        self._selection = selection
        if channel.settings["beyond_commands"] or channel.settings["conditions"]["beyond_commands"]:
            config.args[:] = selection.list_files()
        else:
            # pytest collects a file that it is given, whatever `pytest_ignore_collect` says.
            config.args[:] = [argument for argument in config.args if self._may_contain_tests(argument)]

    def _may_contain_tests(self, argument: Any) -> bool:
        path = str(argument).partition("::")[0]
        return not os.path.isfile(path) or bool(self._selection.get_selected_names(path))

    def ignores(self, path: str) -> bool | None:
        """Return True for a path with no selected test. None leaves the choice to pytest's other hooks."""
        if os.path.isdir(path):
            is_selected = self._selection.may_contain_tests(path)
        else:
            is_selected = os.path.basename(path) == "__init__.py" or bool(
                self._selection.get_selected_names(path)
            )
        return None if is_selected else True

    def pytest_collection_modifyitems(self, config: Any, items: list[Any]) -> None:
        selected: list[Any] = []
        deselected: list[Any] = []
        for item in items:
            if self._selection.selects_test(*_get_location(item)):
                selected.append(item)
            else:
                deselected.append(item)
        items[:] = selected
        config.hook.pytest_deselected(items=deselected)

    def pytest_collection_finish(self, session: Any) -> None:
        """Put the tests in the order that an experiment asks for, after any plugin has shuffled them."""
        if channel.settings["conditions"]["in_order"]:
            session.items.sort(key=lambda item: self._selection.get_position(*_get_location(item)))


def _get_location(item: Any) -> tuple[str, str]:
    """Return the file of the test `item`, and its node id without the file."""
    return str(getattr(item, "path", None) or item.fspath), item.nodeid.partition("::")[2]


class _Ignorer:
    """Prevents pytest from collecting the files that contain no selected test."""

    def __init__(self, selector: _Selector) -> None:
        self._selector = selector

    def pytest_ignore_collect(self, collection_path: Any) -> bool | None:
        return self._selector.ignores(str(collection_path))


class _OldIgnorer:
    """Like `_Ignorer`, for pytest before 7, where the hook's parameter is named `path`."""

    def __init__(self, selector: _Selector) -> None:
        self._selector = selector

    def pytest_ignore_collect(self, path: Any) -> bool | None:
        return self._selector.ignores(str(path))


class _Recorder:
    """Sends an event for each test as it starts and ends."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        channel.begin_session()

    def pytest_collectstart(self, collector: Any) -> None:
        if collector.nodeid.endswith(".py"):
            channel.emit("collecting", id=collector.nodeid)

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._report(report, "collect")

    def pytest_collection_finish(self) -> None:
        channel.emit("idle")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        channel.emit("start", id=nodeid)

    def pytest_runtest_logfinish(self) -> None:
        channel.emit("idle")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self._report(report, report.when)

    def pytest_sessionfinish(self, session: Any) -> None:
        # The selected tests may belong to a later command, so the job must continue.
        if self._selection.narrows and session.exitstatus == _NO_TESTS:
            session.exitstatus = 0

    def pytest_unconfigure(self) -> None:
        channel.end_session()

    def _report(self, report: Any, phase: str) -> None:
        message = traceback = None
        if report.failed:
            message = getattr(getattr(report.longrepr, "reprcrash", None), "message", None)
            traceback = channel.truncate_middle(report.longreprtext)
            for title, text in report.sections:
                traceback += "\n" + f" {title} ".center(70, "-") + "\n" + text[-_CAPTURED_LIMIT:]
        elif hasattr(report, "wasxfail"):
            message = ("xfailed: " if report.skipped else "xpassed: ") + report.wasxfail
        elif isinstance(report.longrepr, tuple):
            message = str(report.longrepr[2])
        channel.emit(
            "report",
            id=report.nodeid,
            phase=phase,
            outcome=report.outcome,
            message=message and channel.truncate_middle(message),
            traceback=traceback,
            seconds=getattr(report, "duration", 0.0),
        )


class _Workers:
    """Marks xdist's workers as those of the job's own pytest, and reports one that dies."""

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["cireplay"] = True

    def pytest_testnodedown(self, error: object) -> None:
        if error:
            channel.emit("worker-died")
