"""Removes or masks credentials in text: the login in a URL, and GitHub's tokens.

Text for display gets `***` instead. A URL that must still work has its login removed.
"""

import re
from collections.abc import Mapping
from typing import Any

MASK = "***"  # as the runner prints a secret

_SSH_USER_AND_HOST = r"git@[^/@\s]*(?![^/\s])"  # as in ssh://git@github.com/, which holds no secret
# A URL's "user:password@". A password may hold "@", so the login ends at the last one before the path.
_LOGIN = rf"(?!{_SSH_USER_AND_HOST})[^/\s]+@"
_ONLY_A_VARIABLE = r"(?:[^/@\s:]*:)?\$\{?\w+\}?@"  # such as "$TOKEN@" or "user:${TOKEN}@"
_ANY_LOGIN = re.compile(rf"(?<=://){_LOGIN}")
_WEB_LOGIN = re.compile(rf"(?:(?<=http://)|(?<=https://)){_LOGIN}")
_LITERAL_LOGIN = re.compile(rf"(?<=://)(?!{_ONLY_A_VARIABLE}){_LOGIN}")
_GITHUB_TOKEN = re.compile(r"\b(?:gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,})")


def redact(text: str) -> str:
    """Return the text with the logins in its URLs and GitHub's tokens masked."""
    return mask_tokens(_ANY_LOGIN.sub(f"{MASK}@", text))


def redact_data(value: Any) -> Any:
    """Return a copy of plain data in which every string is redacted."""
    if isinstance(value, Mapping):
        return {key: redact_data(item) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_data(item) for item in value]
    if isinstance(value, str):
        return redact(value)
    return value


def mask_tokens(text: str) -> str:
    """Return the text with GitHub's tokens masked."""
    return _GITHUB_TOKEN.sub(MASK, text)


def remove_logins(text: str) -> str:
    """Return the text with the login removed from each URL."""
    return _ANY_LOGIN.sub("", text)


def remove_web_logins(text: str) -> str:
    """Return the text with the login removed from each http and https URL. A postgres:// URL keeps it."""
    return _WEB_LOGIN.sub("", text)


def remove_literal_logins(text: str) -> str:
    """Return the text with the login removed from each URL, unless its password is a `$VARIABLE`."""
    return _LITERAL_LOGIN.sub("", text)
