"""Finds the line that states the cause of a failure in a step's output."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from pytest_cireplay.conventions import messages
from pytest_cireplay.model.ci import FailedTest

_TAIL_CHARACTERS = 2**18  # how many of the output's last characters are searched
_MAX_LINE_LENGTH = 1000  # the characters that are kept of a line

# A wrapper is a line that only says that something above it failed, such as "exit code 1".
# These are tools' wrappers. `messages.is_wrapper` knows the runner's.
_WRAPPER = (
    r"(?i)exit(?:ed)? (?:with )?(?:code|status):? -?\d|non-zero exit|\*\*\* \[|failed with code \d"
    r"|did not run successfully|failed (?:building|to build)|failed-wheel-build"
    r"|could not build wheels|metadata-generation-failed|encountered error while generating"
    r"|command errored out|legacy-install-failure|error compiling objects|InvocationError"
    r"|commands? failed|evaluation failed|pip's dependency resolver does not"
    r"|backend (?:subprocess exited|returned an error)|^error: *$|ResolutionImpossible: for help"
    r"|No matching distribution found|Ignored the following|CondaEnvException: Pip failed|/\d+ failed!$"
    r"|ChildFailedError|^\W*error: (?:command|process) .* failed|error: could not compile "
    r"|Unable to fetch some archives|A complete log of this run"
    r"|^\W*\d+ (?:failed|passed|errors?)\b.* in [\d.]+s|^nox > (?!Session .* aborted: )"
    r"|^[\w.-]+: FAIL\b|^FAILED \(|::\S+ FAILED"
)
# An error of a compiler or a linker.
_COMPILER = (
    r"\n[ \t]*(?=\S)([^\n]{1,300}?(?:"
    r"\.(?:c|cc|cpp|cxx|cu|cuh|h|hpp|f90|pyx)(?::\d+(?::\d+)?|\(\d+(?:,\d+)?\)) ?: (?:fatal )?error\b"
    r"|: undefined reference to |: (?:fatal )?error LNK\d|ld: cannot find ).*)"
)
_BUILD_FAILED = (
    r"(?i)error compiling|build stopped|error: command .{1,300} failed|failed (?:building|to build)|\*\*\* \["
)
# The start of an error line: an exception, or the message of a common tool or of the shell.
_ERROR_LINE = (
    r"(?:E +)?(?:\[?[\w.]{0,200}(?:Error|Exception|Interrupt|NotFound|Unsatisfiable)\w{0,20}\]?: *\S"
    r"|(?:ERROR|[Ee]rror|FATAL|fatal|critical|E)(?:\[\w+\]| libmamba)?:? +[^\d\s]|CMake Error"
    r"|\xd7 |\u2570\u2500\u25b6 |curl: \(\d+\)|no tests ran in |\++ Timeout \++$|\S.{0,100}\.\.\.Failed$"
    r"|FAIL Required test coverage|Coverage failure: |\d+ files? would be reformatted"
    r"|Found \d+ (?:errors?|known vulnerabilit)|[1-9]\d* errors?, \d+ warnings?|build finished with problems"
    r"|The lockfile at .{1,300} needs to be updated|nox > Session .{1,200} aborted: |npm (?:error|ERR!) \S"
    r"|Because .{1,400} (?:depends on|requires) |pyproject\.toml changed significantly|Command not found: "
    r"|\S{1,300}: (?:line )?\d+: .{1,300}(?:not found|No such file|Permission denied|unbound var|yntax error)"
    r"|\S{1,200}: (?:No module named |can't open file |cannot |command not found|error: |\*\*\* No rule)"
    r"|\S{1,200}: line \d+: +\d+ (?:Killed|Segmentation fault|Aborted|Illegal instruction|Bus error)"
    r"|.{0,200} is not recognized as |(?:Segmentation fault|Killed|Aborted)(?: \(core dumped\))?$)"
)
# A linter's last line, which only counts its findings.
_LINT_SUMMARY = r"Found \d+ errors?\b|\d+ errors?, \d+ warnings?|build finished with problems"
_LINTER = r"\S{1,300}:\d+:(?:\d+:?)? (?:[A-Z]{1,4}\d{2,4}\b|(?:- )?error\b|WARNING: |ERROR: |\S{1,50} ==> )"
# Any failure keyword. This is the final fallback.
_FAILURE_KEYWORD = (
    r"(?i)\b(?:error|fail(?:ed|ure|s)?|cannot|can't|could not|unable|not found|no such|denied|invalid"
    r"|missing|refus(?:ed|ing))\b"
)
_PASSED = r"\n=* ?\d+ passed(?:, \d+ (?!failed|error)[a-z ]{1,20}){0,8} in [\d.]+s"
# An exception that Python ignores in a finaliser or at exit. It follows the real error.
_IGNORED = re.compile(r"\nException ignored (?:in|on|while)\b.*(?:\nTraceback .*(?:\n[ \t].*)*)?(?:\n.*)?")
# The line prefixes of Docker's builder, torchrun, pytest and exception groups.
_LINE_LABEL = re.compile(r"#\d+ [\d.]+ |\[rank\d+\]: |INTERNALERROR> |    +\| (?=\w+Error: )")
_CRASH = r"(?:Fatal Python error|Windows fatal exception): .*"
_EXCEPTION = r"(?:\w+\.|<locals>\.)*[A-Z_a-z]\w*[a-z](?:: |:?$)"
_TRACEBACK_OR_TEST_TITLE = r" *Traceback \(most|_+ [^_\s].* _+$"


class _Line(NamedTuple):
    """A line of output, without its prefix and indentation."""

    text: str
    ends_traceback: bool  # it is the exception below a traceback's frames


def find_cause(output: str, tests: Sequence[FailedTest], annotations: Sequence[str]) -> str | None:
    """Return the line that best states why a step failed, or None if none does.

    `annotations` are the errors with which the runner or an action ended the step.
    """
    message = next((test.message for test in tests if test.message), None)
    if message and "crashed while running" not in message:
        return message.strip()[:_MAX_LINE_LENGTH]
    cause = (
        _find_crash(output)
        or message
        or next((line for line in reversed(annotations) if not _is_wrapper(line)), None)
        or _find_unittest_failure(output)
        or _find_compiler_error(output)
        or _find_cause_in_tail(output)
    )
    return cause.strip()[:_MAX_LINE_LENGTH] if cause else None


def extract_excerpt(output: str, cause: str) -> str | None:
    """Return the lines of `output` around `cause`, starting at its traceback if one is close above."""
    offset = _find_cause_offset(cause, output)
    if offset < 0:
        return None
    start = output.rfind("\n", 0, offset)
    before = output[max(start - 2**15, 0) : max(start, 0)].split("\n")[1:][-60:]
    after = output[start + 1 : start + 2**13].split("\n")[:12]
    first = -10  # Without a traceback or a test's title, the last ten lines before it are shown.
    for index, line in enumerate(before):
        if re.match(_TRACEBACK_OR_TEST_TITLE, line[:500]):
            first = index
    lines = [*before[first:], after[0]]
    lines += takewhile(lambda line: not line.startswith(("___", "===", "---", "##[")), after[1:])
    return "\n".join(line[:300].rstrip() for line in lines).strip("\n")


def _find_cause_offset(cause: str, output: str) -> int:
    """Return the offset of `cause` in `output`, preferring one in pytest's `E` lines, or -1."""
    text = cause.rpartition(". First error: ")[2].removesuffix("...")[:200]
    if text not in output:  # `_append_explanation` joined the cause from two lines.
        text = text.partition(": ")[0] + ":"
    explained = re.search(r"\nE +(?:AssertionError: )?" + re.escape(text), output)
    return explained.end() if explained else output.find(text)


def strip_interrupt(output: str) -> str:
    """Return a cancelled step's output up to the interrupt with which the runner stopped it."""
    interrupt = output.find("\nKeyboardInterrupt", max(len(output) - _TAIL_CHARACTERS, 0))
    return output[:interrupt] if interrupt >= 0 else output


def _is_wrapper(line: str) -> bool:
    """Return whether `line` only reports that an earlier command failed."""
    return bool(re.search(_WRAPPER, line[:_MAX_LINE_LENGTH])) or messages.is_wrapper(
        messages.extract_message(line)
    )


def _find_crash(output: str) -> str | None:
    if "atal " not in output:  # "Fatal " or "fatal ". This is much faster than the search.
        return None
    found = re.search(_CRASH, output)
    return found[0] if found else None


def _find_unittest_failure(output: str) -> str | None:
    found = re.search(r"\n={70}\n(?:ERROR|FAIL): ", output)
    if not found:
        return None
    report = re.split(r"\n={70}\n|\n-{70}\nRan ", output[found.end() : found.end() + _TAIL_CHARACTERS])[0]
    exceptions = [line.text for line in _iter_significant_lines(report) if line.ends_traceback]
    return exceptions[-1] if exceptions else None


def _find_compiler_error(output: str) -> str | None:
    """Return the first compiler error of a failed build. Later errors are usually its consequences."""
    if not re.search(_BUILD_FAILED, output[-(2**14) :]):
        return None
    for hint in re.finditer(r": (?:fatal error|error|undefined reference to|cannot find)[ :]", output):
        start = output.rfind("\n", max(hint.start() - 300, 0), hint.start())
        if start >= 0 and (found := re.match(_COMPILER, output[start : start + _MAX_LINE_LENGTH])):
            return found[1]
    return None


def _iter_significant_lines(output: str) -> Iterator[_Line]:
    """Yield the lines, except blank ones, a traceback's frames, the shell's trace and the runner's marks."""
    traceback_indent = None
    for line in output.split("\n"):
        line = line[:_MAX_LINE_LENGTH].removeprefix("##[error]").rstrip()
        if label := _LINE_LABEL.match(line):
            line = line[label.end() :]
        text = line.lstrip()
        indent = len(line) - len(text)
        if text.startswith("Traceback (most recent call last)"):
            traceback_indent = indent
            continue
        is_frame = traceback_indent is not None and indent > traceback_indent
        if is_frame or not text or text.startswith(("+ ", "++ ", "##[")):
            continue
        # stdout and stderr are interleaved, so the line after the frames need not be the exception.
        ends_traceback = traceback_indent is not None and bool(re.match(_EXCEPTION, text))
        if ends_traceback:
            traceback_indent = None
        yield _Line(text, ends_traceback)


def _drop_passed_test_output(output: str) -> str:
    """Drop the output up to the last passing pytest summary, since errors logged there are not the cause.

    A coverage failure just above that summary is preserved.
    """
    summary_offsets = [found.start() for found in re.finditer(_PASSED, output)]
    if not summary_offsets:
        return output
    start = summary_offsets[-1]
    coverage = output.find("\nFAIL Required test coverage", max(start - 2**14, 0))
    if coverage >= 0:
        start = min(start, coverage)
    return output[start:]


def _find_cause_in_tail(output: str) -> str | None:
    """Return the last error line near the end of `output`, or else the result of a weaker heuristic."""
    output = _drop_passed_test_output(_IGNORED.sub("", output[-_TAIL_CHARACTERS:]))
    lines = list(_iter_significant_lines(output))
    for index in reversed(range(len(lines))):
        text, ends_traceback = lines[index]
        if (ends_traceback or re.match(_ERROR_LINE, text)) and not _is_wrapper(text):
            return _append_explanation(lines, index)
    return (
        _find_lint_error(lines)
        or _find_annotation(output)
        or _find_specific_wrapper(lines)
        or _find_failure_keyword_line(lines)
    )


def _append_explanation(lines: Sequence[_Line], index: int) -> str:
    """Return the error line at `index`, joined with the line that explains it, if there is one."""
    text = lines[index].text
    if re.match(_LINT_SUMMARY, text) and (lint_error := _find_lint_error(lines[:index])):
        return f"{text.rstrip('.')}. First error: {lint_error}"
    text = re.sub(r"^(?:E +|\u2570\u2500\u25b6 |\xd7 |\| )", "", text)
    if index + 1 == len(lines):
        return text
    next_line = lines[index + 1].text
    if next_line.startswith("cause: "):  # as uv explains an error
        return f"{text}: {next_line.removeprefix('cause: ')}"
    if text.endswith((":", ",")) and not next_line.startswith("---"):
        return f"{text} {next_line}"
    return text


def _find_lint_error(lines: Sequence[_Line]) -> str | None:
    return next((line.text for line in lines if re.match(_LINTER, line.text)), None)


def _find_annotation(output: str) -> str | None:
    annotations = re.findall(r"\n##\[error\] ?(\S.*)", output)
    return next((text for text in annotations if not _is_wrapper(text)), None)


def _find_specific_wrapper(lines: Sequence[_Line]) -> str | None:
    """Return the last wrapper that names something: a command that the project's code ran, or a package."""
    for text, ends_traceback in reversed(lines):
        if ends_traceback and "docker exec" not in text:
            return text
        if "No matching distribution" in text and (ends_traceback or re.match(_ERROR_LINE, text)):
            return text
    return None


def _find_failure_keyword_line(lines: Sequence[_Line]) -> str | None:
    """Return the last of the final three lines that contains a failure keyword."""
    for line in reversed(lines[-3:]):
        if re.search(_FAILURE_KEYWORD, line.text) and not _is_wrapper(line.text):
            return line.text
    return None
