"""Stores the output of one pytest session, and derives the failed tests and their messages."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto

from pytest_cireplay.model.ci import FailedTest

_MAX_COMPARED_SECTIONS = 100


class OutputPart(Enum):
    """The part of pytest's output that a session has reached."""

    PROGRESS = auto()
    FAILURES = auto()
    SUMMARY = auto()
    OTHER = auto()


@dataclass(kw_only=True)
class Section:
    """One failure's part of pytest's report."""

    message: str | None = None
    file: str | None = None  # the file of the first traceback frame


@dataclass(kw_only=True)
class PytestSession:
    """One run of pytest. A failed test may show in its progress, in a section, and in its summary."""

    environment: str  # the key of the environment that the session ran in
    platform: str | None = None
    python: str | None = None
    executable: str | None = None
    rootdir: str | None = None
    versions: dict[str, str] = field(default_factory=dict)  # the versions of pytest and its dependencies
    plugins: dict[str, str] = field(default_factory=dict)
    part: OutputPart = OutputPart.PROGRESS
    summary: dict[str, str | None] = field(default_factory=dict)  # each test's message, possibly truncated
    progress: dict[str, None] = field(default_factory=dict)  # the tests that `-v` shows failing, in order
    sections: dict[str, list[Section]] = field(default_factory=dict)  # by title
    crashed: FailedTest | None = None
    is_empty: bool = False  # its last line counts no test that passed or failed

    def list_failed_tests(self) -> list[FailedTest]:
        """Return the failed tests, each with the most complete message that was printed for it."""
        tests = self._list_reported_tests() or self._list_section_tests()
        if self.crashed:
            tests.append(self.crashed)
        return tests

    def discard_failure(self, test: str) -> None:
        """Forget the failure of `test`, because it passed on a retry."""
        self.summary.pop(test, None)
        self.progress.pop(test, None)
        self.sections.pop(_get_section_title(test), None)

    def _list_reported_tests(self) -> list[FailedTest]:
        tests = []
        unclaimed = {title: sections[::-1] for title, sections in self.sections.items()}
        for test in self.summary | self.progress:
            section = _pop_section(unclaimed.get(_get_section_title(test), []), test)
            message = _choose_message(self.summary.get(test), section.message if section else None)
            tests.append(FailedTest(id=test, message=message))
        return tests

    def _list_section_tests(self) -> list[FailedTest]:
        """Return the tests that only their sections name, as with -rN or -rs and no -v."""
        tests = []
        for title, sections in self.sections.items():
            for section in sections:
                if test := _build_node_id(title, section.file):
                    tests.append(FailedTest(id=test, message=section.message))
        return tests


def _choose_message(in_summary: str | None, in_section: str | None) -> str | None:
    """Return `in_section` if `in_summary` is missing or is a truncated form of it, else `in_summary`."""
    if not in_section:
        return in_summary
    if not in_summary:
        return in_section
    is_truncated = in_summary.endswith(("...", ":"))
    # A test that fails and then errors in its teardown has two sections, and this may be the other one.
    is_same_message = in_summary.removesuffix("...") in in_section
    return in_section if is_truncated and is_same_message else in_summary


def _get_section_title(test: str) -> str:
    """Return the title that pytest gives to the section of this test."""
    path, _, name = test.partition("::")
    if not name:
        return path
    name, bracket, parameters = name.partition("[")
    return name.replace("::", ".") + bracket + parameters


def _pop_section(sections: list[Section], test: str) -> Section | None:
    """Remove and return the test's section. `sections` share one title, and are in reverse order."""
    file = test.partition("::")[0]
    for index in reversed(range(len(sections))[-_MAX_COMPARED_SECTIONS:]):
        if sections[index].file == file:
            return sections.pop(index)
    return sections.pop() if sections else None


def _build_node_id(title: str, file: str | None) -> str | None:
    """Return the node id for a section's `title` and the `file` of its first frame, or None if unknown."""
    if re.fullmatch(r"\S+\.py", title):
        return title
    name, bracket, parameters = title.partition("[")
    if file and re.search(r"(?:^|/)(?:test[^/]*|[^/]*_tests?)\.py$", file) and re.fullmatch(r"[\w.]+", name):
        return f"{file}::{name.replace('.', '::')}{bracket}{parameters}"
    return None
