"""Reads the JSON lines that the probe writes while a step runs, as `probe/channel.py` sends them."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from pytest_cireplay.model.plan import Aspect, Difference, DifferenceReason
from pytest_cireplay.model.result import InnerTest, Outcome
from pytest_cireplay.run.checkpoints.checkpoint import BuildReads

_ERROR_LINE = re.compile(
    r"^(?:E +)?((?:\w+\.)*\w*(?:Error|Exception|Exit|Interrupt)\b(?::.*)?|ERROR: .*)$", re.MULTILINE
)


@dataclass(frozen=True, kw_only=True)
class Environment:
    """The Python and packages that a test runner had."""

    python: str
    executable: str
    packages: Mapping[str, str]
    dependency_info: Mapping[str, Any]


@dataclass(kw_only=True)
class Events:
    """What the test runners of one step did."""

    tests: dict[str, InnerTest] = field(default_factory=dict)
    sessions: dict[int, Environment] = field(default_factory=dict)  # by process id
    # The unfinished sessions, each with its current test or module.
    open_sessions: dict[int, str | None] = field(default_factory=dict)
    worker_died: bool = False
    environment: Environment | None = None  # of the first session with a failure, else of the last
    differences: list[Difference] = field(default_factory=list)
    build: BuildReads = field(default_factory=BuildReads)
    has_launched: bool = False  # a pytest has reached the point of the launch checkpoint
    commands_after_launch: int = 0  # commands and project file reads by tox or nox after the launch
    # The coverage commands that ran after the launch, as shell code.
    coverage_commands: list[str] = field(default_factory=list)
    skipped_coverage_limit: bool = False  # only some tests ran, so the job's `fail_under` was not applied

    @property
    def has_session(self) -> bool:
        """Return whether the step started a test runner."""
        return bool(self.sessions)

    @property
    def unfinished_test(self) -> str | None:
        """Return the test or module that was running when the step ended."""
        return next(filter(None, self.open_sessions.values()), None)

    @property
    def has_failure(self) -> bool:
        """Return whether a test failed."""
        return any(test.failed for test in self.tests.values())


def parse_events(text: str) -> Events:
    """Return the Events that the JSON lines in `text` describe."""
    events = Events()
    failing: list[Environment] = []
    for line in text.split("\n"):
        try:
            event = json.loads(line)
            _apply_event(events, event)
            if event.get("outcome") == "failed":
                failing.append(events.sessions[event["session"]])
        except ValueError, KeyError, TypeError, AttributeError:
            continue  # The interpreter died in the middle of a line.
    if failing:
        events.environment = failing[0]
    return events


def find_error_line(output: str) -> str | None:
    """Return the last line that names an exception, or else the last line."""
    candidates: list[str] = _ERROR_LINE.findall(output) or output.strip().splitlines()
    return candidates[-1].strip() if candidates else None


def _apply_event(events: Events, event: dict[str, Any]) -> None:
    """Add `event` to `events`. A test that has failed stays failed."""
    match event["event"]:
        case "hello":
            events.sessions[event["session"]] = events.environment = _parse_environment(event)
            events.open_sessions[event["session"]] = None
        case "environment":
            events.environment = _parse_environment(event)
        case "collecting" | "start":
            events.open_sessions[event["session"]] = str(event["id"])
        case "idle":
            events.open_sessions[event["session"]] = None
        case "build":
            _record_build_event(events.build, event["use"], str(event["name"]))
        case "launch":
            events.has_launched = True
        case "command" if events.has_launched:
            events.commands_after_launch += 1
        case "coverage-command" if events.has_launched:
            events.coverage_commands.append(str(event["script"]))
        case "coverage-limit":
            events.skipped_coverage_limit = True
        case "worker-died":
            events.worker_died = True
        case "finish":
            del events.open_sessions[event["session"]]
        case "difference" if event["aspect"] in get_args(Aspect):
            values = {name: event[name] and str(event[name]) for name in ("name", "ci", "local")}
            reason = DifferenceReason(event.get("reason", DifferenceReason.OTHER))
            events.differences.append(
                Difference(aspect=event["aspect"], why=str(event["why"]), reason=reason, **values)
            )
        case "report" if event["outcome"] in ("passed", "failed", "skipped"):
            test = _parse_test_report(event)
            previous = events.tests.get(test.id)
            if previous is None or not previous.failed:
                events.tests[test.id] = test


def _record_build_event(build: BuildReads, use: str, name: str) -> None:
    match use:
        case "copied":
            build.copied.append(name)
        case "packed":
            build.packed.append(name)
        case "used":
            build.used.append(name)
        case "backend":
            build.has_backend = True
        case "runner":
            build.has_runner = True
        case "runner-command":
            build.has_runner_commands = build.is_opaque = True
        case _:
            build.is_opaque = True


def _parse_environment(event: dict[str, Any]) -> Environment:
    packages = {str(name): str(version) for name, version in sorted(event["packages"].items())}
    return Environment(
        python=str(event["python"]),
        executable=str(event["executable"]),
        packages=packages,
        dependency_info=dict(event["dependency_info"]),
    )


def _parse_test_report(event: dict[str, Any]) -> InnerTest:
    """Return the test that a `report` event is about."""
    traceback = str(event["traceback"]) if event["traceback"] else None
    message = None
    if event["message"]:
        message = str(event["message"])
    elif traceback:
        message = find_error_line(traceback)
    test = InnerTest(
        id=str(event["id"]),
        outcome=Outcome(event["outcome"]),
        message=message,
        seconds=float(event["seconds"]),
    )
    if test.outcome != Outcome.FAILED:
        return test
    # xdist gives the phase "???" to the test during which a worker died.
    outcome = Outcome.FAILED if event["phase"] in ("call", "???") else Outcome.ERROR
    return replace(test, outcome=outcome, traceback=traceback)
