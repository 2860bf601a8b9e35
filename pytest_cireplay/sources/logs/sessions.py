"""Parses the pytest sessions in a step's output: their headers, failed tests and messages."""

import re
from collections.abc import Callable, Iterable

from pytest_cireplay import limits
from pytest_cireplay.model.ci import FailedTest
from pytest_cireplay.sources.logs.pytest_report import OutputPart, PytestSession, Section
from pytest_cireplay.sources.logs.scanner import Follower, Rule

_MESSAGE_CHARACTERS = 1000
_CRASH_CHARACTERS = 2**18
_MAX_NESTING = 8
_MAX_SESSIONS = 1000  # per step; past the limit, only sessions with failures accumulate
_COUNTS = r"(?:\d+ (?:failed|passed|skipped|deselected|xfailed|xpassed|warnings?|errors?)\b|no tests ran)"
_EXCEPTION = re.compile(r"assert |[A-Za-z_][\w.<>]*(?::(?: |$)|$)")
_SUMMARY = re.compile(
    r"(?:FAILED|ERROR|SUBFAIL(?:ED)? ?(?:\[.{0,200}?\] ?)?(?:\(.{0,200}?\))?) (?:\[[\d.]+s\] )?(\S.*)"
)
# The lines that end the source code at the top of a section.
_ENDS_LISTING = ("___", "_ ", "=", "-", "##[", "Traceback", "\u2015", "FAILED ")
_NODE_ID = re.compile(r"[^\s:\[]+(?: [^\s:\[]+){0,3}\.\w+::\S.*")
_STARTED_TEST = re.compile(r"\n([^\s:\[]{1,300}\.py::[^\s\[]{1,300}(?:\[.{0,500}?\](?= |\n|\Z))?)")
_OUTCOME = re.compile(r"\b(?:PASSED|FAILED|SKIPPED|XFAIL|XPASS|ERROR(?= +\[ *\d))\b|\n\[gw\d")
_FATAL = re.compile(r"Fatal Python error: .{1,300}")


class SessionParser:
    """Parses the sessions of one step at a time.

    `environment` returns the key of the environment that commands currently run in.
    """

    def __init__(self, environment: Callable[[], str]) -> None:
        self._get_environment_key = environment
        self._finished_sessions: list[PytestSession] = []
        # A stack, because the tests of a pytest plugin print nested sessions.
        self._open_sessions: list[PytestSession] = []
        self._last_inner_session: PytestSession | None = None
        self._section: Section | None = None
        self._entry_count = 0

    def list_rules(self) -> list[Rule]:
        """Return the line-start patterns and their handlers."""
        return [
            (r"==* [A-Za-z\d]", self._on_banner),
            (r"\d\d* [dfpsxwe][a-z]{4,9}(?:,| in) ", self._on_counts),
            (r"no tests ran in ", self._on_counts),
            (r"Test session starts \(", self._on_sugar_header),
            (r"platform \w{1,20} -- Python ", self._on_platform),
            (r"rootdir: ", self._on_rootdir),
            (r"plugins: ", self._on_plugins),
            (r"run-last-failure: rerun ", self._on_rerun),
            (r"The following tests failed and then succeeded", self._on_flaky),
            (r"__* [^_\s]", self._on_title),
            (r"\u2015\u2015* ", self._on_title),
            (r"--* Captured ", self._on_captured),
            (r"E  ", self._on_explanation),
            (r"Traceback \(most recent call last\)", self._on_native_traceback),
            (r"FAILED \S", self._on_summary),
            (r"ERROR \S", self._on_summary),
            (r"SUBFAIL", self._on_summary),
            (r"\[gw\d+\] (?:\[[^\]\n]{1,20}\] )?(?:FAILED|ERROR) ", self._on_worker_progress),
        ]

    def list_inline_rules(self) -> list[Rule]:
        """Return the patterns that match anywhere in a line, and their handlers."""
        after = r"(?= +\[ *\d| *\n| *\Z| \()"
        return [(f"FAILED{after}", self._on_progress), (f"ERROR{after}", self._on_progress)]

    def record_crash(self, output: Iterable[str]) -> None:
        """Mark as failed the test that was running when the interpreter crashed, if `-v` output names it."""
        if not self._open_sessions or self._open_sessions[-1].part is not OutputPart.PROGRESS:
            return
        text = "".join(output)[-_CRASH_CHARACTERS:]
        fatal = _FATAL.search(text, max(text.rfind("Fatal Python error: "), 0))
        if fatal is None:
            return
        # stdout and stderr are interleaved, so the test's line may come after the crash's report.
        started = list(_STARTED_TEST.finditer(text))
        if started and not _OUTCOME.search(text, started[-1].end()):
            self._open_sessions[-1].crashed = FailedTest(id=started[-1][1], message=fatal[0].strip())

    def end_step(self) -> list[PytestSession]:
        """Return the sessions of the step that has ended, and reset the parser."""
        sessions = self._finished_sessions + self._open_sessions
        # If the outer session is still open, an inner session crashed, and the outer session's last lines
        # were attributed to it.
        if self._open_sessions and self._last_inner_session:
            sessions.append(self._last_inner_session)
        self._finished_sessions, self._open_sessions = [], []
        self._last_inner_session = self._section = None
        return sessions

    def _get_current_session(self) -> PytestSession:
        if not self._open_sessions:  # -q prints no header
            self._open_sessions.append(PytestSession(environment=self._get_environment_key()))
        return self._open_sessions[-1]

    def _reserve_entry(self) -> bool:
        """Count one more failed-test entry, and return whether it is within the limit."""
        self._entry_count += 1
        # a test may appear in the progress, a section and the summary
        return self._entry_count <= 3 * limits.LOG_FAILED_TESTS

    def _start_session(self) -> None:
        """Open a session. It is nested only if it starts within the FAILURES part of another session."""
        if self._open_sessions and (
            self._open_sessions[-1].part is not OutputPart.FAILURES or len(self._open_sessions) > _MAX_NESTING
        ):
            self._finish_session()
        self._open_sessions.append(PytestSession(environment=self._get_environment_key()))
        self._section = None

    def _finish_session(self) -> None:
        """Close the innermost session. Only an outermost session is added to the step's sessions."""
        session = self._get_current_session()
        self._open_sessions.pop()
        self._section = None
        if self._open_sessions:
            self._last_inner_session = session
            return
        self._last_inner_session = None
        if len(self._finished_sessions) >= _MAX_SESSIONS:
            previous = self._finished_sessions[-1]
            if not previous.summary and not previous.sections:
                self._finished_sessions.pop()
        self._finished_sessions.append(session)

    def _on_banner(self, line: str) -> None:
        title = line.strip("= ")
        if title == "test session starts":
            self._start_session()
        elif title in ("FAILURES", "ERRORS"):
            self._get_current_session().part = OutputPart.FAILURES
        elif title == "short test summary info":
            session = self._get_current_session()
            session.part = OutputPart.SUMMARY
            session.summary = {}  # Any earlier summary-like lines were a test's output.
            self._section = None
        elif self._open_sessions and title in (
            "PASSES",
            "XFAILURES",
            "XPASSES",
            "RERUNS",
            "warnings summary",
        ):
            self._open_sessions[-1].part = OutputPart.OTHER
            self._section = None
        else:
            self._on_counts(title)

    def _on_counts(self, line: str) -> None:
        if re.match(_COUNTS + r".* in [\d.]+(?:s| seconds)\b", line[:300]):
            self._get_current_session().is_empty = not re.search(r"passed|failed|error", line[:300])
            self._finish_session()

    def _on_sugar_header(self, line: str) -> None:
        self._start_session()
        if found := re.search(r"platform: (\w+), Python ([\w.+]+), pytest ([\w.]+)", line[:300]):
            session = self._get_current_session()
            session.platform, session.python, session.versions["pytest"] = found.groups()

    def _on_platform(self, line: str) -> None:
        session = self._get_current_session()
        platform, versions, *executable = line[:1000].split(" -- ")
        python, *packages = versions.removeprefix("Python ").split(", ")
        session.platform = platform.split()[1]
        if "[pypy" in python:
            session.python = "pypy" + ".".join(python.split(".")[:2])
        else:
            session.python = python.rstrip("+")
        session.executable = executable[0] if executable else None
        session.versions = _parse_versions(packages)

    def _on_rootdir(self, line: str) -> None:
        rest = line[:1000].removeprefix("rootdir: ")
        self._get_current_session().rootdir = re.split(r", (?:configfile|inifile|testpaths):", rest)[0]

    def _on_plugins(self, line: str) -> None:
        if self._open_sessions:
            self._open_sessions[-1].plugins = _parse_versions(
                line[:4000].removeprefix("plugins: ").split(", ")
            )

    def _on_rerun(self, _: str) -> None:
        """Discard the previous session's failures: in `pytest || pytest --lf`, the rerun decides."""
        if self._finished_sessions and len(self._open_sessions) == 1:
            earlier = self._finished_sessions[-1]
            earlier.summary, earlier.progress, earlier.sections = {}, {}, {}

    def _on_flaky(self, line: str) -> None:
        """Forget the tests that PyTorch's run_test.py has retried in a new process, with success."""
        for session in self._finished_sessions:
            for test in (*session.summary, *session.progress):
                if f"{test}'" in line:
                    session.discard_failure(test)

    def _on_title(self, line: str) -> Follower | None:
        rule_character = line[0]
        if not self._open_sessions or not line.endswith(rule_character):
            return None
        # pytest-instafail and pytest-sugar report each failure among the progress.
        if self._open_sessions[-1].part not in (OutputPart.PROGRESS, OutputPart.FAILURES):
            return None
        if not self._reserve_entry():
            self._section = None
            return None
        title = line.strip(rule_character)[1:-1][:_MESSAGE_CHARACTERS]
        title = re.sub(r"^ERROR (?:at \w+ of|collecting) |^\[doctest\] ", "", title)
        self._section = Section()
        self._open_sessions[-1].sections.setdefault(title, []).append(self._section)
        return _SectionReader(self._section).read_to_first_frame

    def _on_captured(self, _: str) -> None:
        self._section = None

    def _on_explanation(self, line: str) -> Follower | None:
        if not self._section:
            return None
        reader = _SectionReader(self._section)
        reader.read_explanation(line)
        return reader.read_explanation

    def _on_native_traceback(self, _: str) -> Follower | None:
        section = self._section
        if not section:
            return None

        def follow(line: str) -> bool:
            if not line.startswith(" ") and _EXCEPTION.match(line):
                section.message = line[:_MESSAGE_CHARACTERS]
            return line.startswith(" ") or not line

        return follow

    def _on_summary(self, line: str) -> None:
        found = _SUMMARY.match(line[: 4 * _MESSAGE_CHARACTERS])
        if not found:
            return
        test, message = _split_summary(found[1])
        if not self._is_test_id(test):
            return
        session = self._get_current_session()
        # Among the failures, such a line is a test's own output.
        if (
            session.part is not OutputPart.FAILURES
            and not session.summary.get(test)
            and self._reserve_entry()
        ):
            session.summary[test] = message[:_MESSAGE_CHARACTERS] if message else None

    def _is_test_id(self, word: str) -> bool:
        """Return whether the word after FAILED or ERROR is a test, or a file that could not be collected."""
        if _NODE_ID.fullmatch(word):
            return True
        if not re.fullmatch(r"[\w./\\-]+", word):
            return False
        if not self._open_sessions:
            return word.endswith(".py")
        return self._open_sessions[-1].part is OutputPart.SUMMARY

    def _on_worker_progress(self, line: str) -> None:
        self._record_progress(re.split(r" (?:FAILED|ERROR) ", line, maxsplit=1)[-1])

    def _on_progress(self, line: str) -> None:
        if "::" in line and len(line) < 2 * _MESSAGE_CHARACTERS:
            self._record_progress(re.split(r" (?:FAILED|ERROR)(?= +\[ *\d|$| \()", line, maxsplit=1)[0])

    def _record_progress(self, test: str) -> None:
        test = test[:_MESSAGE_CHARACTERS].partition(" <- ")[0].strip()
        name, bracket, _ = test.partition("[")
        if not _NODE_ID.fullmatch(test) or " " in name or (bracket and not test.endswith("]")):
            return
        session = self._get_current_session()
        if session.part is OutputPart.PROGRESS and test not in session.progress and self._reserve_entry():
            session.progress[test] = None


class _SectionReader:
    """Reads a section's file and message. Each of its methods is a Follower."""

    def __init__(self, section: Section) -> None:
        self._section = section
        self._has_started = False
        self._has_exception = False

    def read_to_first_frame(self, line: str) -> bool:
        """Read the top of a section. Its first frame is in the test's file."""
        if frame := re.match(r'([^\s:]+\.py):\d+:|  File ".+\.py", line', line[:500]):
            self._section.file = frame[1].replace("\\", "/") if frame[1] else None
            return False
        if line.startswith("E  "):
            return self.read_explanation(line)
        if line.startswith(("[XPASS(strict)]", "worker '")):
            self._section.message = line[:_MESSAGE_CHARACTERS]
        return not line.startswith(_ENDS_LISTING)

    def read_explanation(self, line: str) -> bool:
        """Read a run of `E` lines. A later run replaces it: the last exception of a chain is the failure."""
        if line != "E" and not line.startswith("E "):
            return False
        if text := line[1:].strip()[:_MESSAGE_CHARACTERS]:
            self._record_message(text)
        return True

    def _record_message(self, text: str) -> None:
        section = self._section
        if self._has_exception:
            if section.message and re.fullmatch(r"[\w.]+:", section.message):
                section.message += f" {text}"  # numpy's assertions start with an empty line.
            return
        # A SyntaxError shows the file and the line first.
        self._has_exception = bool(_EXCEPTION.match(text)) and (not self._has_started or ": " in text)
        if self._has_exception or not self._has_started:
            section.message = text
        self._has_started = True


def _parse_versions(entries: list[str]) -> dict[str, str]:
    """Return the version of each name, from entries such as "pytest-8.3.5"."""
    versions = {}
    for entry in entries:
        if found := re.fullmatch(r"([\w.-]+?)-(\d[\w.+!]*)", entry.strip()[:200]):
            versions[found[1]] = found[2]
    return versions


def _split_summary(text: str) -> tuple[str, str | None]:
    """Split a summary line into (node id, message). " - " may also occur in the id's parameters or the
    message.
    """
    test, _, message = text.partition(" - ")
    if "[" not in test.partition("::")[2]:
        return test, message or None
    ends = [found.end() for found in re.finditer(r"\](?:@\S+)?(?= - |$)", text)][:50]
    balanced = (end for end in ends if text.count("[", 0, end) == text.count("]", 0, end))
    end = next(balanced, ends[0] if ends else len(test))
    return text[:end], text[end + 3 :] or None
