"""A client for GitHub's REST API, with pagination, redirects and error messages."""

import io
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import IO, Any
from urllib.parse import urlencode, urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter

from pytest_cireplay import limits
from pytest_cireplay.credentials import MASK
from pytest_cireplay.errors import SourceError
from pytest_cireplay.sources.github.retry import (
    MAX_ATTEMPTS,
    create_retry_policy,
    get_error_message,
    is_rate_limit,
)
from pytest_cireplay.sources.github.server import Server
from pytest_cireplay.text import to_one_line

_LOG = logging.getLogger("cireplay")

_PAGE_SIZE = 30  # GitHub times out on larger pages of a large run's jobs, with 502.
_MAX_PAGES = 300
_MAX_REDIRECTS = 5
_TIMEOUT = (10, 60)
_API_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_TRY_LATER = "Try again later, or download the log and pass the file."


class LogUnavailableError(SourceError):
    """GitHub has the job, but not its log."""


class RequestRefusedError(SourceError):
    """The resource does not exist, or the token lacks permission to read it."""


class Client:
    """Queries one repository. Paths are relative to it, and error messages begin with `subject`."""

    def __init__(self, server: Server, repository: str, subject: str | None = None) -> None:
        self.server = server
        self.repository = repository
        self.subject = subject or f"{server.host}/{repository}"
        self._api_host = urlsplit(server.api).hostname
        self._session = requests.Session()
        self._session.headers["User-Agent"] = "pytest-cireplay"
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=create_retry_policy()))

    def get(self, path: str = "") -> Any:
        """Return the JSON document at that path."""
        return self._fetch_page(self._build_url(path))[0]

    def iter_items(self, path: str, key: str, **query: str) -> Iterator[dict[str, Any]]:
        """Yield the list under `key`. A page is fetched only once it is reached."""
        url = f"{self._build_url(path)}?{urlencode({**query, 'per_page': _PAGE_SIZE})}"
        for _ in range(_MAX_PAGES):
            document, next_url = self._fetch_page(url)
            yield from document[key]
            if not next_url:
                return
            url = urljoin(url, next_url)
            if not self._is_api(url):
                raise self.build_error(
                    f"{self._api_host} links to a next page on another server. Check GITHUB_API_URL."
                )
        raise self.build_error(f"GitHub lists more than {_MAX_PAGES} pages. Pass the URL of one job.")

    def download(self, path: str, file: IO[bytes]) -> None:
        """Download `path` into `file`. Raises LogUnavailableError for an expired or deleted log."""
        self._fetch(self._build_url(path), file)

    @contextmanager
    def convert_response_errors(self) -> Iterator[None]:
        """Convert the errors that a malformed API response causes to SourceError."""
        try:
            yield
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise self.build_error(
                f"{self._api_host} did not return a valid GitHub API response. Check GITHUB_API_URL."
            ) from error

    def build_error(self, problem: str, kind: type[SourceError] = SourceError) -> SourceError:
        """Return an error of type `kind` whose message is `problem`, prefixed with `subject`."""
        return kind(f"{self.subject}: {problem}")

    def _build_url(self, path: str) -> str:
        return f"{self.server.api}/repos/{self.repository}/{path}".rstrip("/")

    def _fetch_page(self, url: str) -> tuple[Any, str | None]:
        """Return the JSON document at the URL, and the URL of the next page if there is one."""
        body = io.BytesIO()
        response = self._fetch(url, body)
        with self.convert_response_errors():
            return json.loads(body.getvalue()), response.links.get("next", {}).get("url")

    def _fetch(self, url: str, file: IO[bytes]) -> requests.Response:
        """Write the body at the URL into the file, and return the closed response."""
        # urllib3 retries only until the headers arrive, and a long download may be interrupted later.
        for _ in range(MAX_ATTEMPTS):
            with self._open(url) as response:
                if self._copy_body(response, file):
                    return response
        raise self.build_error(f"the download was interrupted {MAX_ATTEMPTS} times in a row. {_TRY_LATER}")

    def _copy_body(self, response: requests.Response, file: IO[bytes]) -> bool:
        """Replace the content of `file` with the response body, and return whether it was complete."""
        file.seek(0)
        file.truncate()
        try:
            for chunk in response.iter_content(2**16):
                file.write(chunk)
                if file.tell() > limits.LOG_BYTES:
                    raise self.build_error(f"a log is larger than {limits.LOG_BYTES // 2**30} GiB.")
        except requests.RequestException:
            return False
        return True

    def _open(self, url: str) -> requests.Response:
        """Return the response for `url` after following redirects.

        They are followed manually, because requests would send the token to log storage on the API's host.
        """
        _LOG.debug("GET %s", url)
        is_log, at_api = url.endswith("/logs"), True
        for _ in range(_MAX_REDIRECTS):
            response = self._request(url, at_api=at_api)
            if response.status_code == 200:
                return response
            with response:
                if not response.is_redirect:
                    raise self._build_status_error(response, is_log=is_log, at_api=at_api)
                url = urljoin(url, response.headers["Location"])
                to_storage = is_log and response.status_code != 301  # 301 is a renamed repository.
                at_api = at_api and not to_storage and self._is_api(url)
        raise self.build_error(f"{self._api_host} returned too many redirects. Check GITHUB_API_URL.")

    def _request(self, url: str, *, at_api: bool) -> requests.Response:
        """Send one request. The token is included only if `at_api` is true."""

        def authorise(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if at_api and self.server.token:
                request.headers["Authorization"] = f"Bearer {self.server.token}"
            return request

        try:
            return self._session.get(
                url,
                headers=_API_HEADERS if at_api else {},
                auth=authorise,  # This also disables .netrc.
                allow_redirects=False,
                stream=True,
                timeout=_TIMEOUT,
            )
        except requests.exceptions.SSLError:
            problem = (
                "the server's certificate is not trusted. Set REQUESTS_CA_BUNDLE to your organisation's."
            )
        except requests.RequestException as error:
            # The error's own text may hold the signed link to a log.
            host = self._api_host if at_api else "the log storage"
            problem = f"the connection to {host} failed ({type(error).__name__}). {_TRY_LATER}"
        raise self.build_error(problem)

    def _is_api(self, url: str) -> bool:
        return url.lower().startswith(self.server.api.lower() + "/")

    def _build_status_error(self, response: requests.Response, *, is_log: bool, at_api: bool) -> SourceError:
        """Return the error that says what a status other than 200 means, and what to do about it."""
        status, token = response.status_code, self.server.token
        if is_log and status == 410:
            return LogUnavailableError("the log has expired (GitHub keeps logs for 90 days by default)")
        if is_log and status == 404 and (token or not at_api):
            return LogUnavailableError(
                "GitHub has no log of it: it has expired or was deleted, or the job never started"
            )
        if status >= 500 or not at_api:
            host = self._api_host if at_api else "the log storage"
            times = f", {MAX_ATTEMPTS} times in a row" if status >= 500 else ""
            return self.build_error(f"{host} answered {status}{times}. {_TRY_LATER}")
        if is_rate_limit(response.raw):
            return self._build_rate_limit_error(response)
        if is_log and not token:
            problem = "no token was found, and GitHub gives logs only to a user with one."
            return self.build_error(f"{problem} {self.server.login_advice}")
        reason = get_error_message(response.raw)
        if token:
            reason = reason.replace(token, MASK)
        problem = f"{self._api_host} answered {status} ({to_one_line(reason)})."
        return self.build_error(f"{problem} {self._get_status_hint(status)}", RequestRefusedError)

    def _get_status_hint(self, status: int) -> str:
        if not self.server.token:
            return f"If it is private: no token was found. {self.server.login_advice}"
        token = f"token from {self.server.token_origin}"
        advice = {
            401: f"The {token} is wrong or has expired: renew it.",
            403: f"The {token} needs read access to this repository's Actions.",
            404: f"Check the URL, and that the {token} can read this repository.",
        }
        return advice.get(status, "Check the URL.")

    def _build_rate_limit_error(self, response: requests.Response) -> SourceError:
        retry_after = response.headers.get("retry-after", "")[:10]
        reset = response.headers.get("x-ratelimit-reset", "")[:10]
        retry_time = "in a few minutes"
        if retry_after.isdecimal():
            retry_time = f"in {retry_after} seconds"
        elif reset.isdecimal() and response.headers.get("x-ratelimit-remaining") == "0":
            retry_time = f"after {datetime.fromtimestamp(int(reset), UTC):%H:%M} UTC"
        token_hint = "" if self.server.token else f" A token raises the limit. {self.server.login_advice}"
        return self.build_error(f"GitHub's rate limit is used up. Try again {retry_time}.{token_hint}")
