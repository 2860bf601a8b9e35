"""Parses the URL of a GitHub run, job or pull request."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from pytest_cireplay.errors import SourceError
from pytest_cireplay.text import to_one_line

REPOSITORY = r"[\w-][\w.-]*/(?!\.\.?(?:/|$))[\w.-]+"
_COMMIT = r"[0-9a-f]{7,64}"
_PATH = re.compile(
    rf"""/(?P<repository>{REPOSITORY})/(?:
        actions/runs/(?P<run>\d+)(?:/attempts/(?P<attempt>\d+))?(?:/jobs?/(?P<job>\d+))?(?:/workflow|/usage)?
      | runs/(?P<check>\d+)
      | pull/(?P<pull>\d+)(?:/(?:commits|files|changes)/(?P<commit>{_COMMIT})|/[\w/.-]*)?
    )/?""",
    re.VERBOSE | re.ASCII,
)


@dataclass(frozen=True, kw_only=True)
class Address:
    """A run, one attempt of it, a job, or a pull request."""

    display_url: str  # the URL, safe to print
    host: str
    repository: str
    run: str | None
    attempt: str | None
    job: str | None
    pull: str | None
    commit: str | None  # a specific commit of the pull request; None means its head


def parse_address(url: str) -> Address:
    """Return what the URL points to. Raises SourceError if that is no run, job or pull request."""
    url = url.strip()
    try:
        parts = urlsplit(url if "://" in url else f"https://{url}")
    except ValueError:
        parts = urlsplit("")
    match = _PATH.fullmatch(parts.path)
    if not match or not parts.hostname:
        raise SourceError(
            f"{to_one_line(url.partition('?')[0])} is not the URL of a run, a job or a pull request. "
            "Pass one like https://github.com/OWNER/REPO/actions/runs/123, "
            "or download the file and pass that."
        )
    return Address(
        display_url=to_one_line(url, 2000),
        host=parts.hostname,
        repository=match["repository"],
        run=match["run"],
        attempt=match["attempt"],
        job=match["job"] or match["check"] or _get_query_parameter(parts.query, "check_run_id", "[0-9]+"),
        pull=match["pull"],
        commit=match["commit"] or _get_query_parameter(parts.query, "sha", _COMMIT),
    )


def _get_query_parameter(query: str, name: str, pattern: str) -> str | None:
    """Return the first value of a query's parameter that fits the pattern."""
    return next((value for value in parse_qs(query).get(name, ()) if re.fullmatch(pattern, value)), None)
