"""Decides which failed GitHub requests are retried, and after what delay."""

import json
import logging
from typing import Any

from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import HTTPError, MaxRetryError

_LOG = logging.getLogger("cireplay")

MAX_ATTEMPTS = 4
BACKOFF_SECONDS = 0.5
# GitHub's recommended delay for a secondary rate limit without Retry-After. Longer delays are not retried.
MAX_WAIT_SECONDS = 60


def create_retry_policy() -> Retry:
    """Return the policy for all requests. When it gives up, the caller gets the last response."""
    return _GitHubRetry(
        total=MAX_ATTEMPTS - 1,
        other=0,  # A retry does not fix an untrusted certificate.
        backoff_factor=BACKOFF_SECONDS,
        status_forcelist=(403, 429, 500, 502, 503, 504),
        raise_on_status=False,
    )


def get_error_message(response: BaseHTTPResponse) -> str:
    """Return the reason that GitHub gives in an error response."""
    response.decode_content = True
    try:
        return str(json.loads(response.data)["message"])
    except ValueError, KeyError, TypeError, HTTPError:
        return response.reason or ""


def is_rate_limit(response: BaseHTTPResponse) -> bool:
    """Return whether a response reports a rate limit. GitHub also uses 403 for insufficient permissions."""
    if response.status != 403:
        return response.status == 429
    is_exhausted = response.headers.get("x-ratelimit-remaining") == "0"
    return (
        is_exhausted
        or "retry-after" in response.headers
        or "rate limit" in get_error_message(response).lower()
    )


class _GitHubRetry(Retry):
    """Retries as urllib3 does, but waits for a rate limit only if the requested delay is short."""

    def get_retry_after(self, response: BaseHTTPResponse) -> float | None:
        """Return the seconds that GitHub asks for, or None for the usual back-off."""
        retry_after = response.headers.get("retry-after", "")
        if retry_after.isdecimal():
            return float(retry_after)
        if response.status >= 500:
            return None
        if response.headers.get("x-ratelimit-remaining") == "0":
            return float("inf")  # The hourly limit.
        rate_limit_count = sum(earlier.status in (403, 429) for earlier in self.history)
        return MAX_WAIT_SECONDS * max(rate_limit_count, 1)

    def increment(self, *arguments: Any, **keywords: Any) -> _GitHubRetry:
        """Count a failed attempt. Stop retrying if the delay is too long, or if a 403 is not a rate limit."""
        next_retry = super().increment(*arguments, **keywords)
        response = keywords.get("response")
        if response is None:
            return next_retry
        delay = next_retry.get_retry_after(response) or 0
        if delay > MAX_WAIT_SECONDS or (response.status == 403 and not is_rate_limit(response)):
            raise MaxRetryError(keywords["_pool"], "")
        if delay:
            _LOG.info("GitHub's rate limit was reached: waiting %d s, as it asks", delay)
        return next_retry
