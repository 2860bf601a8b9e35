"""Reads one job: splits its log into steps, and scans each step's output."""

import re
from collections import deque
from dataclasses import dataclass, field, replace
from datetime import datetime

from pytest_cireplay.dates import try_parse_date
from pytest_cireplay.model.ci import Step
from pytest_cireplay.sources.logs import step_context
from pytest_cireplay.sources.logs.blocks import TIMESTAMP, strip_timestamps
from pytest_cireplay.sources.logs.budget import Budget
from pytest_cireplay.sources.logs.conda import CondaParser
from pytest_cireplay.sources.logs.containers import parse_container
from pytest_cireplay.sources.logs.environments import Environment, Environments
from pytest_cireplay.sources.logs.headers import parse_inputs, parse_step, split_trailing_output
from pytest_cireplay.sources.logs.installers import InstallerParser
from pytest_cireplay.sources.logs.outcome import Segment
from pytest_cireplay.sources.logs.pip import PipParser
from pytest_cireplay.sources.logs.scanner import Follower, Rule, Scanner
from pytest_cireplay.sources.logs.seeds import SeedParser
from pytest_cireplay.sources.logs.sessions import SessionParser
from pytest_cireplay.sources.logs.setup import SetupParser
lazy from pytest_cireplay.conventions.messages import drop_test_output
lazy from pytest_cireplay.shell import ignores_test_failures
lazy from pytest_cireplay.sources.logs.cause import extract_excerpt, strip_interrupt
lazy from pytest_cireplay.sources.logs.failure import read_failure

_TAIL_CHARACTERS = 2**22  # how much of the end of a step's output is searched for the cause
_HEADER_CHARACTERS = 2**22
_OBJECT_SIZE = 200  # the budget cost of a segment or a session, in characters
_PASSED = r"=* ?\d+ passed(?:, \d+ (?!failed|error)[a-z ]+)* in [\d.]+s[ (\d:)=]*"
_OPENING = re.compile(r"##\[group\](?:Run | Inputs)")
_CLOSING = re.compile(r"##\[(?:endgroup\]|group\]Run |error\])")
_STAMPED = re.compile(rf"\n({TIMESTAMP})")
_LAST_STAMPED = re.compile(rf".*\n({TIMESTAMP})", re.DOTALL)
_LINE_START = re.compile(rf"\n(?:{TIMESTAMP} )?\Z", re.ASCII)


def search_line(pattern: re.Pattern[str], block: str, position: int) -> tuple[int, re.Match[str]] | None:
    """Find the next line after `position` that starts with `pattern`, ignoring any timestamp.

    Return (offset of the preceding newline, match), or None.
    """
    for found in pattern.finditer(block, position):
        if start := _LINE_START.search(block, max(found.start() - 40, position), found.start()):
            return start.start(), found
    return None


@dataclass
class _Header:
    """A group that may define a step. It can span several blocks."""

    title: str
    parts: list[str] = field(default_factory=list)
    size: int = 0


class _Tail:
    """The end of a step's output."""

    def __init__(self) -> None:
        self.blocks: deque[str] = deque()
        self._size = 0

    def add(self, block: str) -> None:
        self.blocks.append(block)
        self._size += len(block)
        while self._size - len(self.blocks[0]) > _TAIL_CHARACTERS:
            self._size -= len(self.blocks.popleft())

    def get_last_line(self) -> str:
        if not self.blocks:
            return ""
        return self.blocks[-1].rstrip().removesuffix("\n##[endgroup]").rpartition("\n")[2]


class JobReader:
    """Reads one job's log block by block, and stores what `summarize_job` needs."""

    def __init__(self, source: str, name: str | None) -> None:
        self.source = source
        self.name = name  # from the file name or gh's line prefix
        self.started: datetime | None = None
        self.last_time: datetime | None = None
        self.setup = SetupParser()
        self.environments = Environments()
        self.pip = PipParser(self.environments)
        self.seeds = SeedParser()
        self.segments = [Segment()]
        self.post_steps = 0
        self.ended = False  # the log has reached the job's clean-up
        self.ends_with_pass = False  # the log's last line is a pytest summary without failures
        self.retained_characters = 0  # characters of headers and failures
        self._installers = InstallerParser(self.environments)
        self._sessions = SessionParser(lambda: self.environments.current)
        self._budget = Budget(source)
        self._header: _Header | None = None
        self._tail = _Tail()
        self._steps: dict[int, Step] = {}
        self._snapshot: Environment | None = None
        self._has_shells = False  # A step had a `shell:` line, so the log is not trimmed.
        parsers = (
            self.setup,
            self.environments,
            self.pip,
            CondaParser(self.environments),
            self._sessions,
            self._installers,
            self.seeds,
        )
        rules = self._list_own_rules() + [rule for parser in parsers for rule in parser.list_rules()]
        self._scanner = Scanner(rules, self._sessions.list_inline_rules() + self.seeds.list_inline_rules())

    def feed(self, block: str) -> None:
        """Read the next block of whole lines."""
        if not self.started:
            self.started = _parse_time(_STAMPED.search(block))
        self.last_time = _parse_time(_LAST_STAMPED.match(block[-1000:])) or self.last_time
        position = 0
        while position < len(block):
            if self._header is None:
                position = self._read_to_next_header(block, position)
            else:
                position = self._read_header(self._header, block, position)

    def close(self) -> None:
        """Finish the last step, as the log has ended."""
        if self._header is not None:
            self._end_header(self._header, closed=True)
        if not (self.ended or self.segments[-1].conclusion):
            self.pip.record_pending_downloads()
        self.ends_with_pass = bool(re.fullmatch(_PASSED, self._tail.get_last_line()[:300]))
        self._end_segment()

    def _list_own_rules(self) -> list[Rule]:
        return [
            (r"##\[error\]", self._on_error),
            (r"Error: (?:Process completed with exit code|The operation was canceled)", self._on_error),
            (r"##\[end-action [^\n]{0,300}outcome=failure;conclusion=success", self._on_tolerated),
            (r"A job completed hook has been configured", self._on_last_line),
            (r"Cache restored from key: ", self._on_cache_hit),
            (r"Cache hit for(?: restore-key)?: ", self._on_cache_hit),
            (r"Ran 0 tests in ", self._on_empty_unittest),
            (r"Post job cleanup\.", self._on_post),
            (r"Cleaning up orphan processes", self._on_last_line),
            (r"Stop and remove container", self._on_last_line),
            (r"\+\+* docker run ", self._enter_container),
            (r"Running command: ?(?:docker run |(?=\n)|\Z)", self._on_announced_command),
        ]

    def _read_to_next_header(self, block: str, position: int) -> int:
        """Scan the output up to the next header, and open that header.

        Return the position after its title.
        """
        opening = None
        if block.find("#", position) >= 0:  # This is much faster than the search.
            opening = search_line(_OPENING, block, position)
        if opening is None:
            self._scan_output(block[position:])
            return len(block)
        line_start, marker = opening
        self._scan_output(block[position:line_start])
        end = _find_line_end(block, marker.end())
        self._header = _Header(title=block[marker.start() : end].removeprefix("##[group]").rstrip())
        return end

    def _read_header(self, header: _Header, block: str, position: int) -> int:
        """Read the block's part of the open header, and return the position after it."""
        end, marker = search_line(_CLOSING, block, position) or (len(block), None)
        header.parts.append(block[position:end])
        header.size += end - position
        if marker or header.size > _HEADER_CHARACTERS:
            self._end_header(header, closed=marker is not None and marker[0] == "##[endgroup]")
        return end

    def _end_header(self, header: _Header, *, closed: bool) -> None:
        """Process a finished group: a workflow's inputs, a runner hook, a step, or a group that a script
        printed.
        """
        title, body = header.title, "".join(header.parts)
        self._header = None
        if title == " Inputs":
            self.setup.inputs = self.setup.inputs or parse_inputs(body)
            return
        if re.fullmatch(r"Run '[^']*[/\\][^']*'", title) and strip_timestamps(body).startswith("\nshell: "):
            # A runner hook. A JavaScript hook only runs the preceding step in its Kubernetes pod, so it
            # starts no segment.
            if not title.endswith(".js'"):
                self._begin_segment(None)
            return
        definition, output = (body, "") if self._has_shells else split_trailing_output(body)
        step = self._parse_step_cached(title, definition) if closed else None
        if step:
            self._has_shells = self._has_shells or step.shell is not None
            self._begin_segment(step)
            self._scan_output(output)
            return
        # Scripts print groups too. A group without a definition is a step only if it is empty or the log may
        # be trimmed.
        if not body.strip() or not self._has_shells:
            self._begin_segment(Step(title=title, script=title.removeprefix("Run ")))
        self._scan_output(body)

    def _parse_step_cached(self, title: str, body: str) -> Step | None:
        """Return the step that a group defines. A repeated step is parsed and stored only once."""
        key = hash((title, strip_timestamps(body)))
        if key not in self._steps and (step := parse_step(title, body)):
            self._count_retained(len(body))
            self._steps[key] = step
        return self._steps.get(key)

    def _scan_output(self, block: str) -> None:
        if not block:
            return
        block = strip_timestamps(block)
        self._tail.add(block)
        self._scanner.feed(block)
        self._installers.read_frozen(block)

    def _begin_segment(self, step: Step | None) -> None:
        """Start a segment for `step`, or for the runner's own output if it is None.

        The previous segment is dropped if it is empty.
        """
        self._end_segment()
        previous = self.segments[-1]
        if not (previous.step or previous.conclusion or previous.environment):
            self.segments.pop()
        self._count_retained(_OBJECT_SIZE)
        self.segments.append(Segment(step=step))
        self._tail = _Tail()
        for parser in (self.environments, self._installers):
            parser.begin_step(step or Step(title=""))
        if step:
            self.ended = False
            self.setup.record_step(step)
            if step.script and "docker" in step.script:
                self._enter_container(step.script)

    def _end_segment(self) -> None:
        """Record in the current segment what its output has shown."""
        segment = self.segments[-1]
        step = segment.step or Step(title="")
        self._scanner.end_step()
        self.pip.end_step()
        segment.installed = bool(self.environments.changed_in_step)
        self._record_tests(segment)
        if "setup-python" in (step.uses or "") and self.environments.has_set_up_python:
            segment.errors.clear()  # setup-python reports pip's stderr as errors.
        if segment.session or segment.conclusion or segment.installed or step.script:
            self._record_environment(segment)
        if segment.conclusion or segment.tests:
            self._record_failure(segment)

    def _record_tests(self, segment: Segment) -> None:
        if segment.errors:
            self._sessions.record_crash(self._tail.blocks)
        segment.sessions = self._sessions.end_step()
        for session in segment.sessions:
            if not segment.tests:  # Keep the first session that failed.
                segment.session = session
            segment.tests += session.list_failed_tests()
        self._count_retained(_OBJECT_SIZE * len(segment.sessions))
        self._count_retained(sum(len(test.id) + len(test.message or "") for test in segment.tests))

    def _record_environment(self, segment: Segment) -> None:
        """Store a snapshot of the environment in `segment`. Consecutive equal snapshots are shared."""
        snapshot = step_context.snapshot_environment(self.environments, segment.session, segment.step)
        if snapshot != self._snapshot:
            self._snapshot = snapshot
            self._count_retained(10 * len(snapshot.packages))
        segment.environment = self._snapshot

    def _record_failure(self, segment: Segment) -> None:
        """Record why `segment` failed. The modules that this needs are imported lazily."""
        output = "".join(self._tail.blocks)
        # The output after the step's last error comes from the runner.
        end = output.rfind("\n##[error]Process completed")
        output = output[:end] if end >= 0 else output.partition("\nPost job cleanup.")[0]
        if segment.cancelled:
            output = strip_interrupt(output)
        step, tests = segment.step, segment.tests
        if tests and segment.errors and step and ignores_test_failures(step.script or "", step.shell):
            segment.ignores_tests = True
            output, tests = drop_test_output(output), []
        segment.failure = read_failure(output, tests, segment.errors)
        segment.cause = segment.failure.cause
        segment.traceback = extract_excerpt(output, segment.cause) if segment.cause else None
        self._count_retained(len(segment.traceback or "") + sum(map(len, segment.failure.findings)))

    def _count_retained(self, characters: int) -> None:
        self.retained_characters += characters
        self._budget.count_retained(characters)

    def _on_error(self, line: str) -> None:
        self.segments[-1].record_error(line.removeprefix("##[error]").removeprefix("Error: "))

    def _on_cache_hit(self, line: str) -> None:
        segment = self.segments[-1]
        if segment.step and segment.step.uses:
            segment.step = replace(segment.step, restored_cache=line.partition(": ")[2].strip()[:200])

    def _on_empty_unittest(self, _: str) -> None:
        self.segments[-1].has_empty_unittest = True

    def _on_tolerated(self, _: str) -> None:
        self.segments[-1].tolerated = True

    def _on_post(self, line: str) -> None:
        self.post_steps += 1
        self._on_last_line(line)

    def _on_last_line(self, _: str) -> None:
        if not self.ended:
            self._begin_segment(None)
        self.ended = True

    def _on_announced_command(self, line: str) -> Follower:
        """Read the `docker run` that PyTorch's linux_job prints, on this line or the next."""
        self._enter_container(line)

        def follow(line: str) -> bool:
            self._enter_container(line)
            return False

        return follow

    def _enter_container(self, command: str) -> None:
        segment = self.segments[-1]
        container = parse_container(command, segment.step.env if segment.step else {})
        if container and container.may_test:
            segment.container = container
            self.environments.enter(f"<docker {container.image}>", separate=True)


def _find_line_end(block: str, position: int) -> int:
    end = block.find("\n", position)
    return len(block) if end < 0 else end


def _parse_time(timestamp: re.Match[str] | None) -> datetime | None:
    return try_parse_date(timestamp[1]) if timestamp else None
