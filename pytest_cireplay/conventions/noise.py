"""Masks text that varies between equivalent runs, such as times, ids, hosts and temporary directories.

Each comparison has its own patterns, because each tolerates a different kind of error:

- `mask_message` decides verdicts, so it masks little. "assert 3 == 4" must not match "assert 3 == 5".
- `compute_signature` groups jobs in a triage, so it masks a lot. One cause should make one group.
- `mask_setting` is for scripts and variables, in which a path or a version is a real change.
- `mask_cell` deduplicates one replay's failures for display, so that each message is shown only once.
"""

import re

from pytest_cireplay.model.ci import Job

# Most replays need none of these patterns, so each is compiled only when it is used.
_FLAGS = re.VERBOSE | re.IGNORECASE
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"

_MESSAGE_NOISE = r"""
    (?<![\w.-])\d{4}([-/])[01]\d\1[0-3]\d(?:[T_](?=\d)|(?!\d))               # dates
      (?:\ ?[0-2]\d[:-][0-5]\d(?:[:-][0-6]\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?   # with their times
    | (?<![\w.])[0-3]?\d[./][0-3]?\d[./]20\d\d\b
    | \b(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ +)?(?:[0-3]?\d[\ /-])?    # dates in words
      (?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|oct(?:ober)?
         |(?:sep|nov|dec)(?:t?ember)?)[\ /-]+\d{1,4}\b(?:,?\ 20\d\d\b)?
    | \bdate(?:time)?\(20\d\d(?:,\ \d+){2,6}                                 # as `repr` writes them
    | (?<![\w.])(?<!py:)[0-2]?\d:[0-5]\d:[0-6]\d(?:[.,]\d+)?                  # times of day
      (?:\ ?[AP]M\b)?(?:\ (?:UTC\ )?20\d\d\b)?
    | (?:(?<=at\ )|(?<=\[))[0-2]\d:[0-5]\d\b
    | 0x[0-9a-f]+ | \b[0-9a-f]{8}(?:-?[0-9a-f]{4,})+\b                         # addresses and ids
    | (?:\b[a-z]:)?(?:[\\/]+[\w.@+~-]+){2,}[\\/]*                            # paths
    | (?<=worker\ ')gw\d+                                                    # xdist's workers
    | \b\d+\.\d{3,}(?:e[-+]?\d+)? | \b\d+\.\d+\ ?m?s\b                       # measurements
    | (?:(?<=:)|(?<=port[=\ ])|(?<=pid[=\ ])|(?<=process\ ))\d{4,}           # ports and process ids
    | \b\d{9,}\b                                                             # Unix times
    """

_CELL_NOISE = r"0x[0-9a-f]+|python3\.\d+t?|pytest-\d+"

_SETTING_NOISE = (
    rf"\b{_UUID}"
    r"""
    | \b\d{4}-\d\d-\d\d[T\ _]\d\d[:-]?\d\d(?:[:-]?\d\d)?(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?   # times
    | (?<![\d.a-z])\d{9,}(?:[-_]\d{1,2}\b)?(?![\da-z])                       # ids of runs, with the attempt
    | (?<!@)(?<!sha256:)\b[0-9a-f]{64}\b                                     # containers
    | \b(?:fv-az[\w-]+|runnervm\w+|pkrvm\w+|ip(?:-\d{1,3}){4}|i-0[0-9a-f]{16})\b          # runners' hosts
    | (?:(?<![\w.-])/tmp|/var/folders/\S+?/T|[\\/]_?temp)[\\/]+[^\s"':;\\/]+              # temporary files
    | (?<=[-_])[0-9a-f]{16,32}\b                                             # random names
    | \brefs/pull/\d+/\w+
    """
)
# The directories of setup-python, which only repeat the Python version.
_TOOL_CACHE = r"[^\s:;]*(?:hostedtoolcache|_tool)[\\/](?:windows[\\/])?(?:Python|PyPy)[\\/][^\s:;]*[:;]?"
_RUN_IDENTIFIER = r"""(?:\w+[_-])?(?:(?:run|job|build|workflow|request|container|instance|trace|session)
        [_-](?:id|number|attempt|url|uuid)|pr[_-]?num(?:ber)?|host_?name|runner[_-](?:name|tracking_id)
        |timestamp|(?:start|build)(?:ed)?[_-](?:time|at|date)|token|sha1?)
    | github_(?:ref\w*|head_ref|actor|env|path|output|state|step_summary) | actions_\w+ | host
    """

# Only the last component of a path distinguishes failures. For an installed library, the path below
# site-packages is kept.
_ABSOLUTE_DIRECTORIES = r"(?<![\w.:/>-])(?:[A-Za-z]:|~|\.\.?)?(?:/+[^\s/'\"`:,;()\[\]]+)+/+"
_LIBRARY_DIRECTORY = r"(?<![^\s'\"`(\[=])[^\s'\"`(\[=]*/(?:site|dist)-packages/"
# Each pattern and its replacement, in the order in which they are applied.
_SIGNATURE_REPLACEMENTS = (
    (r"\b\d{4}-\d\d-\d\d(?:[T _]\d\d[:_-]\d\d[:_-]\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?)?", "<time>"),
    (r"(?<![\w:])\d{1,2}:\d\d:\d\d(?:[.,]\d+)?\b", "<time>"),
    (r"\b\d+(?:\.\d+)? ?(?:ms|s|secs?|seconds?|m|mins?|minutes?|h|hours?)\b", "<time>"),
    (r"\b\d+(?:\.\d+)? ?(?:[kKMGT]i?B|bytes)\b", "<size>"),
    (rf"(?i)(?<![0-9a-z]){_UUID}", "<id>"),
    (r"\b0x[0-9a-fA-F]{6,}\b", "<id>"),
    (r"(?<![0-9A-Za-z])(?:(?=[a-f]*\d)[0-9a-f]{7,}|[a-f]{12,})(?![0-9A-Za-z])", "<id>"),  # hashes
    (r"\b(tmp|pip-(?:[a-z]+-){1,2})[a-z0-9_]{8}\b", r"\1<id>"),  # temporary directories
    (r"(?i)\b(pid|process|thread|port|rank|gw|worker|line|column)([ =:#]{0,2})\d+\b", r"\1\2<n>"),
    (r"\b(localhost|\d{1,3}(?:\.\d{1,3}){3})(:|', )\d{2,5}\b", r"\1\2<n>"),  # ports
    (r"\b(?:10|127|172|192)(?:\.\d{1,3}){3}\b", "<address>"),
    (r"(?<![\w.])\d+\.\d{4,}(?:e[+-]?\d+)?\b", "<n>"),  # measurements
    (r"(\.[A-Za-z]\w*)(?::\d+){1,2}\b", r"\1"),  # file.c:12:5
    (r"(\.[A-Za-z]\w*)\(\d+(?:,\d+)?\)", r"\1"),  # file.c(12,5)
    (r"(https?://[^\s?]{1,500})\?\S+", r"\1"),  # query strings
    ('[\u2018\u2019`"]', "'"),  # Each compiler has its own quotes.
)


def mask_message(text: str) -> str:
    """Return a failure's text on one line, with `#` for its times, addresses, paths and measurements."""
    return " ".join(re.sub(_MESSAGE_NOISE, "#", text, flags=_FLAGS).split())


def mask_cell(message: str) -> str:
    """Return `message` without the parts that differ between the cells of one replay."""
    return re.sub(_CELL_NOISE, "", message)


def mask_setting(text: str, job: Job) -> str:
    """Return `text`, a script, input or variable of `job`, with its run-specific values masked."""
    for run_value in (job.commit, *job.parents, job.workspace):
        if run_value:
            text = text.replace(run_value, "#")
    return re.sub(_SETTING_NOISE, "#", re.sub(_TOOL_CACHE, "", text), flags=_FLAGS)


def is_run_identifier(name: str) -> bool:
    """Return whether the variable or input `name` only identifies the run, as `RUN_ID` does."""
    return re.fullmatch(_RUN_IDENTIFIER, name, _FLAGS) is not None


def compute_signature(message: str) -> str:
    """Return a message without its directories, hashes, ids, times and line numbers."""
    text = shorten_library_paths(message).replace("\\\\", "/").replace("\\", "/")
    text = re.sub(_ABSOLUTE_DIRECTORIES, "", text)
    for pattern, replacement in _SIGNATURE_REPLACEMENTS:
        text = re.sub(pattern, replacement, text)
    return text.rstrip(". ")


def shorten_library_paths(message: str) -> str:
    """Return a message in which each path into an installed package starts at that package."""
    if "-packages" not in message:
        return message
    with_slashes = re.sub(r"(?<=[\w:])\\+(?=\w)", "/", message)
    return re.sub(_LIBRARY_DIRECTORY, "", with_slashes)
