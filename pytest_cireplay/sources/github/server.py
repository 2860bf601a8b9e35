"""Resolves a host to its API URL and token. Tokens are looked up by the same rules as in gh."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from pytest_cireplay.decoding import decode_output
from pytest_cireplay.errors import SourceError, UsageError
from pytest_cireplay.text import to_one_line

PUBLIC = "github.com"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_CLOUD_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")
_ENTERPRISE_VARIABLES = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")


class UnknownHostError(SourceError):
    """The host is not configured as a GitHub server, so no request is sent to it."""


@dataclass(frozen=True, kw_only=True)
class Server:
    """A GitHub server, and the user's token for it."""

    host: str  # the host of the web interface
    api: str
    token: str = field(default="", repr=False)
    token_origin: str = ""

    @property
    def login_advice(self) -> str:
        """Return a sentence that says how to give a token for this host."""
        login = "gh auth login" if self.host == PUBLIC else f"gh auth login --hostname {self.host}"
        return f"Set {' or '.join(_get_token_variables(self.host))}, or run `{login}`."


def find_server(host: str) -> Server:
    """Return the Server for `host`, which comes from a URL or a git remote.

    The URL may be untrusted, and its author must not receive a token. `host` must therefore be github.com, be
    named by GITHUB_API_URL or GH_HOST, or be a host that gh is logged in to.
    """
    host = host.lower()
    if host in (f"www.{PUBLIC}", f"ssh.{PUBLIC}"):
        host = PUBLIC
    configured = _get_configured_api_url(host)
    api = configured or _get_default_api_url(host)
    is_configured = bool(configured) or host in (PUBLIC, os.environ.get("GH_HOST", "").lower())
    if is_configured:
        for name in _get_token_variables(host):
            if token := os.environ.get(name, "").strip():
                return Server(host=host, api=api, token=_validate_token(token, name), token_origin=name)
    origin = "`gh auth token`"
    token = _read_gh_token(urlsplit(api).netloc.removeprefix("api."))
    if not token and not is_configured:
        raise UnknownHostError(
            f"{to_one_line(host)} is not github.com. If it is your GitHub Enterprise, run "
            f"`gh auth login --hostname {to_one_line(host)}`, or set GITHUB_API_URL={to_one_line(api)}."
        )
    return Server(host=host, api=api, token=_validate_token(token, origin), token_origin=origin)


def _is_cloud(host: str) -> bool:
    return host == PUBLIC or host.endswith(".ghe.com")


def _get_token_variables(host: str) -> tuple[str, ...]:
    return _CLOUD_VARIABLES if _is_cloud(host) else _ENTERPRISE_VARIABLES


def _get_default_api_url(host: str) -> str:
    return f"https://api.{host}" if _is_cloud(host) else f"https://{host}/api/v3"


def _get_configured_api_url(host: str) -> str | None:
    """Return GITHUB_API_URL if it belongs to `host`. A loopback URL is a proxy, and serves any host."""
    api = os.environ.get("GITHUB_API_URL", "").strip().rstrip("/")
    if not api:
        return None
    try:
        scheme, api_host = urlsplit(api).scheme, urlsplit(api).hostname
    except ValueError:
        scheme, api_host = "", None
    if api_host in _LOOPBACK and scheme in ("http", "https"):
        return api
    if scheme != "https" or not api_host:
        raise UsageError(
            f"GITHUB_API_URL is {to_one_line(api)!r}. Set it to an https URL, like https://HOST/api/v3."
        )
    return api if api_host in (host, f"api.{host}") else None


def _validate_token(token: str, origin: str) -> str:
    if not re.fullmatch(r"[!-~]*", token):
        raise UsageError(f"{origin} holds a space or another character that no token has. Set it again.")
    return token


def _read_gh_token(host: str) -> str:
    """Return the token that gh keeps for the host, or an empty string."""
    gh = shutil.which("gh")
    if not gh or not re.fullmatch(r"\w[\w.:-]*", host):
        return ""
    # gh would answer with one of these variables for any host.
    hidden = (*_CLOUD_VARIABLES, *_ENTERPRISE_VARIABLES)
    try:
        result = subprocess.run(
            [gh, "auth", "token", "--hostname", host],
            env={name: value for name, value in os.environ.items() if name not in hidden},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=20,
        )
    except OSError, subprocess.TimeoutExpired:
        return ""
    return decode_output(result.stdout).strip() if result.returncode == 0 else ""
