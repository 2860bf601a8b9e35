"""Lists a package's releases on the user's indexes: the simple API as JSON (PEP 691) or HTML (PEP 503)."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import requests
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from pytest_cireplay.config.indexes import get_index_url, get_local_path
from pytest_cireplay.conventions.overrides import find_override
from pytest_cireplay.dates import parse_date
from pytest_cireplay.decoding import read_text
from pytest_cireplay.errors import CellError
from pytest_cireplay.model.bisect import JobIndexes, Release
from pytest_cireplay.model.settings import Indexes
from pytest_cireplay.requirements import allows_python

_PYPI = "https://pypi.org/simple"
_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
# PyTorch's index, like others on S3, answers 403 for a name that it lacks.
_NOT_FOUND_STATUS_CODES = (403, 404, 410)
_DEFAULT_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class _DistributionFile:
    """A wheel or sdist, as an index lists it."""

    name: str
    uploaded: str | None = None
    requires_python: str | None = None
    yanked: bool = False


class ReleaseLister:
    """Lists and caches each package's releases. `overrides` replace some of the job's indexes."""

    def __init__(self, indexes: Indexes, overrides: Sequence[tuple[str, str]]) -> None:
        self._indexes = indexes
        self._overrides = overrides
        self._cache: dict[object, list[Release]] = {}

    def get_releases(self, name: str, indexes: JobIndexes, python: str | None) -> list[Release]:
        """Return the releases of `name` on the user's indexes, and on `indexes` or their overrides."""
        key = name, indexes, python
        if key not in self._cache:
            extra, find_links = (
                self._apply_overrides(indexes.extra),
                self._apply_overrides(indexes.find_links),
            )
            local_indexes = JobIndexes(extra=extra, find_links=find_links)
            self._cache[key] = list_releases(name, self._indexes, local_indexes, python)
        return self._cache[key]

    def _apply_overrides(self, urls: Sequence[str]) -> tuple[str, ...]:
        replaced = (find_override(url, self._overrides) or url for url in urls)
        return tuple(url for url in replaced if url != "default")


def list_releases(name: str, indexes: Indexes, job: JobIndexes, python: str | None) -> list[Release]:
    """Return the package's releases in version order. Raises CellError if an index is down."""
    by_version: dict[Version, list[_DistributionFile]] = {}
    for file in _iter_files(name, indexes, job):
        version = _parse_file_version(file.name, name)
        if version:
            by_version.setdefault(version, []).append(file)
    return [_create_release(version, files, python) for version, files in sorted(by_version.items())]


def _iter_files(name: str, indexes: Indexes, job: JobIndexes) -> Iterator[_DistributionFile]:
    for link in (*indexes.find_links, *job.find_links):
        if "://" in link:
            yield from _read_index_page(link, link, indexes)
    if indexes.no_index:
        return
    extra = (*indexes.extra, *job.extra)
    # uv stops at the first index that has the package. Extra indexes are merged, as pip does.
    strategy = indexes.variables.get("UV_INDEX_STRATEGY", "first-index")
    first_wins = strategy == "first-index" and not extra
    for index in (*indexes.preferred, *extra, indexes.default or _PYPI):
        files = _read_index_page(f"{get_index_url(index).rstrip('/')}/{name}/", index, indexes)
        yield from files
        if files and first_wins:
            return


def _read_index_page(url: str, index: str, indexes: Indexes) -> list[_DistributionFile]:
    path = get_local_path(url)
    if path:
        return _read_local_index(path)
    try:
        response = requests.get(url, headers={"Accept": _ACCEPT}, **_build_request_options(index, indexes))
        if response.status_code in _NOT_FOUND_STATUS_CODES:
            return []
        response.raise_for_status()
        if "json" not in response.headers.get("Content-Type", ""):
            return _parse_html_files(response.text)
        return [_parse_json_file(entry) for entry in response.json()["files"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        reason = type(error).__name__
        if isinstance(error, requests.HTTPError) and error.response is not None:
            reason = f"HTTP {error.response.status_code}"
        raise CellError(f"{url} could not be read ({reason}). Check the network and that index.") from error


def _parse_json_file(entry: Mapping[str, Any]) -> _DistributionFile:
    return _DistributionFile(
        name=entry["filename"],
        uploaded=entry.get("upload-time"),
        requires_python=entry.get("requires-python"),
        yanked=bool(entry.get("yanked")),
    )


def _read_local_index(path: Path) -> list[_DistributionFile]:
    """Return the files that the page at `path` links to. For a directory, use index.html or its listing."""
    if path.is_file():
        return _parse_html_files(read_text(path))
    if not path.is_dir():
        return []
    return _read_local_index(path / "index.html") or [_DistributionFile(file.name) for file in path.iterdir()]


def _build_request_options(index: str, indexes: Indexes) -> dict[str, Any]:
    """Return the `requests` arguments that match how uv would query `index`."""
    url = get_index_url(index)
    timeout = indexes.variables.get("UV_HTTP_TIMEOUT", "")
    if not timeout.isdecimal():
        timeout = "0"
    return {
        "auth": _get_credentials(index, indexes.variables),
        "verify": _get_tls_verification(url, indexes),
        "cert": indexes.client_certificate,
        "proxies": _get_proxies(url, indexes.variables),
        "timeout": int(timeout) or _DEFAULT_TIMEOUT_SECONDS,
    }


def _get_credentials(index: str, variables: Mapping[str, str]) -> tuple[str, str] | None:
    """Return the user and password from UV_INDEX_NAME_*, for an `index` of the form NAME=URL.

    `requests` itself reads credentials from the URL and from .netrc.
    """
    name = index.removesuffix(get_index_url(index)).removesuffix("=")
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
    user = variables.get(f"{prefix}_USERNAME", "")
    password = variables.get(f"{prefix}_PASSWORD", "")
    if user or password:
        return user, password
    return None


def _get_tls_verification(url: str, indexes: Indexes) -> str | bool:
    """Return the CA bundle to verify the host of `url` with, or whether to verify it at all."""
    address = urlsplit(url)
    for host in indexes.insecure_hosts:
        if host.rpartition("://")[2].rstrip("/") in (address.hostname, f"{address.hostname}:{address.port}"):
            return False
    return indexes.certificate or True


def _get_proxies(url: str, variables: Mapping[str, str]) -> dict[str, str]:
    if requests.utils.should_bypass_proxies(url, no_proxy=variables.get("NO_PROXY")):
        return {}
    proxies = {}
    for scheme in ("http", "https", "all"):
        proxy = variables.get(f"{scheme.upper()}_PROXY")
        if proxy:
            proxies[scheme] = proxy
    return proxies


def _parse_html_files(page: str) -> list[_DistributionFile]:
    parser = _LinkParser()
    parser.feed(page)
    return parser.files


class _LinkParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.files: list[_DistributionFile] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        link = dict(attrs)
        href = link.get("href")
        if tag != "a" or not href:
            return
        path = re.split(r"[#?]", href)[0]
        file = _DistributionFile(
            name=unquote(path.rpartition("/")[2]),
            uploaded=link.get("data-upload-time"),
            requires_python=link.get("data-requires-python"),
            yanked="data-yanked" in link,
        )
        self.files.append(file)


def _parse_file_version(filename: str, name: str) -> Version | None:
    """Return the version of a wheel or sdist, or None if `filename` does not belong to package `name`."""
    try:
        if filename.endswith(".whl"):
            package, version, _, _ = parse_wheel_filename(filename)
        else:
            package, version = parse_sdist_filename(filename)
    except ValueError:
        return None
    return version if package == canonicalize_name(name) else None


def _create_release(version: Version, files: list[_DistributionFile], python: str | None) -> Release:
    dates = []
    for file in files:
        with suppress(ValueError):
            dates.append(parse_date(file.uploaded))
    # A mirror or a directory may hold a copy of a file that its index has yanked.
    unusable = {file.name for file in files if file.yanked or not allows_python(file.requires_python, python)}
    return Release(
        version=str(version),
        date=min(dates, default=None),
        usable=any(file.name not in unusable for file in files),
    )
