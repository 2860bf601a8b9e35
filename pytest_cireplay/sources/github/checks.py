"""Lists a commit's failed statuses and check runs, which can report work that ran for another commit.

GitHub attributes a `workflow_run` run to the default branch's commit. It is linked to the pull request that
it tests only by a status or a check run that it posts there.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from pytest_cireplay.sources.github.client import Client, RequestRefusedError


@dataclass(frozen=True, kw_only=True)
class FailedCheck:
    """A status or a check run that makes a commit red."""

    name: str
    url: str
    run_id: str | None  # the workflow run that `url` links to, if it is in the same repository


def list_failed_checks(client: Client, commit: str) -> Iterator[FailedCheck]:
    """Yield the failed statuses and check runs of `commit`. A kind that the token cannot read is skipped."""
    with client.convert_response_errors():
        with suppress(RequestRefusedError):
            for status in client.iter_items(f"commits/{commit}/status", "statuses"):
                if status["state"] in ("failure", "error"):
                    yield _build_check(client, status["context"], status.get("target_url"))
        with suppress(RequestRefusedError):
            for check in client.iter_items(f"commits/{commit}/check-runs", "check_runs"):
                if check["conclusion"] in ("failure", "timed_out"):
                    yield _build_check(
                        client, check["name"], check.get("details_url") or check.get("html_url")
                    )


def _build_check(client: Client, name: str, url: str | None) -> FailedCheck:
    run = re.search(rf"/{re.escape(client.repository)}/actions/runs/(\d+)", url or "", re.IGNORECASE)
    return FailedCheck(name=str(name), url=url or "", run_id=run[1] if run else None)
