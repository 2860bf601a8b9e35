"""Decides whether a failure in CI and a local failure are the same."""

import re

from pytest_cireplay.conventions.messages import extract_message
from pytest_cireplay.conventions.noise import mask_message
from pytest_cireplay.model.ci import Failure

# The start of "module.SomeError: text". The group is the type, without its module.
EXCEPTION_PREFIX = re.compile(r"(?:[\w<>]+\.)*([A-Z]\w*)(?::\s*|$)")
# The start of a message that is certainly an exception's, judging by the name of its type.
EXCEPTION_NAME = re.compile(r"[\w.]*(?:Error|Exception)\b")

_LONG_WORD = re.compile(r"[\w-]{20,}", re.ASCII)
# The last part of a path, unless it may be random.
_FILE_NAME = re.compile(r"[\\/](?!tmp)([A-Za-z_-]+\.[a-z]{1,5})(?![\w\\/.-])")
# Problems whose wording varies between shells, tools or releases. The group captures the subject.
_KNOWN_PROBLEMS = {
    "missing": (
        r"([\w.-]+): (?:command )?not found$|[Cc]ommand not found: ([\w.-]+)"
        r"|Failed to spawn: `([\w.-]+)`"
    ),
    "coverage": r"Required test coverage of (\d+)|is less than fail-under=(\d+)",
    "unresolved": r"(?:No matching distribution found for|satisfies the requirement) ([\w.-]+)",
    "unsatisfiable": r"\bBecause (\S+ .{10,50})",
    "no tests": r"^(no tests ran) in ",
    "stale lock": r"The lockfile at `([^`]+)` needs to be updated",
}
_ERROR_COUNT = re.compile(r"Found \d+ errors?")
_NO_TESTS_EXIT_CODE = 5
_ELLIPSIS = "..."


def is_same_failure(ci_failure: Failure, local_failure: Failure) -> bool | None:
    """Return whether two failures of one step are the same, or None if their output is inconclusive."""
    if ci_failure.findings and local_failure.findings:
        return _has_same_findings(ci_failure, local_failure)
    if ci_failure.cause and local_failure.cause:
        if problem := _parse_known_problem(ci_failure.cause):
            return problem == _parse_known_problem(local_failure.cause)
        return is_same_error(ci_failure.cause, local_failure.cause)
    if ci_failure.cause or local_failure.cause or ci_failure.exit_code not in (None, local_failure.exit_code):
        return None
    has_same_ending = list(map(mask_message, ci_failure.last_lines)) == list(
        map(mask_message, local_failure.last_lines)
    )
    if has_same_ending or ci_failure.exit_code == _NO_TESTS_EXIT_CODE:
        return True
    return None


def is_same_error(ci_message: str | None, local_message: str | None) -> bool:
    """Return whether two messages have the same exception and first line, ignoring machine-specific text.

    If `ci_message` is unknown, any message matches it.
    """
    if not ci_message:
        return True
    local_message = local_message or ""
    ci_type, ci_text = _split_exception(ci_message)
    local_type, local_text = _split_exception(local_message)
    if ci_type is None and _is_truncated_in_type(ci_text, local_type, local_message):
        return True
    if ci_type != local_type:
        return False

    local_text = _substitute_random_words(local_text, ci_text)
    ci_start = mask_message(ci_text.partition(_ELLIPSIS)[0])
    local_start = mask_message(local_text.partition(_ELLIPSIS)[0])
    shorter, longer = sorted((ci_start, local_start), key=len)
    if _ELLIPSIS in ci_text or _ELLIPSIS in local_text:
        # The message is truncated. If that happened inside a path or number, ignore the last word.
        return longer.startswith(re.sub(r"\S*[\d/\\#]\S*$", "", shorter))
    if _have_different_file_names(ci_text, local_text):
        return False
    # Python appends this suggestion when printing.
    if longer == shorter or longer.startswith(f"{shorter}. Did you"):
        return True
    # The log reader joins an empty first line to the next one.
    return not shorter and (ci_message.endswith(":") or "\n" in local_message.strip())


def get_test_module(test_id: str) -> str:
    """Return the file path in `test_id`."""
    return test_id.partition("::")[0]


def _has_same_findings(ci_failure: Failure, local_failure: Failure) -> bool:
    """Return whether a linter or a type checker failed in the same way."""
    # A step may only print its findings, and then fail for another reason.
    if EXCEPTION_NAME.match(ci_failure.cause or "") or EXCEPTION_NAME.match(local_failure.cause or ""):
        return bool(ci_failure.cause) and is_same_error(ci_failure.cause, local_failure.cause)
    if ci_failure.findings == local_failure.findings:
        return True
    # A pasted log may be abridged. The tool's error count then shows whether the rest can match.
    has_same_count = (
        _ERROR_COUNT.match(ci_failure.cause or "") is not None and ci_failure.cause == local_failure.cause
    )
    return has_same_count and set(ci_failure.findings) < set(local_failure.findings)


def _parse_known_problem(cause: str) -> tuple[str, str] | None:
    """Return the kind of problem that a message states, and its subject, such as ("missing", "make")."""
    for kind, pattern in _KNOWN_PROBLEMS.items():
        if match := re.search(pattern, extract_message(cause)):
            subject = next(filter(None, match.groups()))
            return kind, subject.lower().replace("_", "-")
    return None


def _split_exception(message: str) -> tuple[str | None, str]:
    """Return the type of the exception in a message's first line, if it has one, and the rest of it."""
    line = extract_message(message.strip().partition("\n")[0])
    if match := EXCEPTION_PREFIX.match(line):
        return match[1], line[match.end() :]
    if line.startswith("assert"):
        return "AssertionError", line
    return None, line


def _is_truncated_in_type(ci_text: str, local_type: str | None, local_message: str) -> bool:
    """Return whether `ci_text` is the local message truncated in its type, as in "urllib.error.HTT..."."""
    if not ci_text.endswith(_ELLIPSIS):
        return False
    type_prefix = ci_text.removesuffix(_ELLIPSIS).rpartition(".")[2]
    if (local_type or "").startswith(type_prefix):
        return True
    is_truncated_in_module = re.fullmatch(r"[a-z_.]*", ci_text) is not None
    return is_truncated_in_module and local_message.startswith(ci_text.rstrip("."))


def _have_different_file_names(ci_text: str, local_text: str) -> bool:
    """Return whether two messages name different files, which masking their paths would hide."""
    ci_names, local_names = _FILE_NAME.findall(ci_text), _FILE_NAME.findall(local_text)
    return len(ci_names) == len(local_names) and ci_names != local_names


def _substitute_random_words(local_text: str, ci_text: str) -> str:
    """Return `local_text` with its random words, such as session keys, replaced by those in `ci_text`."""
    ci_words = iter(_LONG_WORD.findall(ci_text))

    def replace_word(match: re.Match[str]) -> str:
        local_word, ci_word = match[0], next(ci_words, "")
        return ci_word if _are_random_tokens(local_word, ci_word) else local_word

    return _LONG_WORD.sub(replace_word, local_text)


def _are_random_tokens(first: str, second: str) -> bool:
    """Return whether two words are random tokens of the same kind.

    Two real names rarely have the same length, embedded digits, and almost no characters in common.
    """
    if len(first) != len(second):
        return False
    inner_numbers = re.findall(r"[A-Za-z]\d+[A-Za-z]", f"{first} {second}")
    equal_character_count = sum(a == b for a, b in zip(first, second, strict=True))
    return len(inner_numbers) > 1 and equal_character_count < len(first) / 4
