"""Finds the programs that a job failed to start in CI, so that this machine's copies can be hidden."""

import re

from pytest_cireplay.model.ci import Job

_NAME = r"[A-Za-z0-9][\w.+-]*"
_NOT_FOUND = re.compile(
    rf"FileNotFoundError: \[Errno 2\] No such file or directory: '({_NAME})'"
    rf"|(?:^|: )({_NAME}): (?:command not found|not found)$"
    rf"|(?:make(?:\[\d+\])?|env|xargs): ['\u2018]?({_NAME})['\u2019]?: No such file or directory",
    re.MULTILINE,
)
# Every runner has these programs. A "not found" error for one of them refers to a data file of that name, or
# is caused by a cleared PATH.
_ALWAYS_INSTALLED = re.compile(
    r"(?:python|pip|perl)[\d.]*|(?:ba|da)?sh|git|g?cc|[gc]\+\+|make|curl|tar|gzip|apt(?:-get)?|dpkg.*|sudo|env"
    r"|cat|chmod|cp|cut|date|diff|dir|dirname|echo|false|file|find|grep|head|id|install|link|ln|ls|mkdir"
    r"|mktemp|mv|rm|script|sed|sleep|sort|tail|tee|test|touch|tr|true|uname|users|wc|which"
)


def find_missing_programs(job: Job) -> tuple[str, ...]:
    """Return the names of the programs that the failure of `job` reports as not found."""
    texts = [job.cause, job.traceback, *(test.message for test in job.failed_tests)]
    if job.failure:
        texts += job.failure.last_lines
    matches = _NOT_FOUND.findall("\n".join(filter(None, texts)))
    names = {"".join(groups) for groups in matches}
    return tuple(sorted(name for name in names if not _ALWAYS_INSTALLED.fullmatch(name)))
