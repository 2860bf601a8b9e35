"""Reads the user's pip and uv settings, from files and variables, into an Indexes value.

A cell cannot see those files. The project's own settings are not included, since the cell's installers read
them.
"""

import os
import sys
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any
lazy from urllib.parse import unquote, urlsplit

from pytest_cireplay.config.installer_files import read_pip_settings, read_uv_settings
from pytest_cireplay.config.tomlfile import read_toml
from pytest_cireplay.model.settings import Indexes

PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")

# uv's settings that only say how to reach an index. They are passed on as they are.
_UV_TRANSPORT = (
    "concurrent-downloads",
    "http-retries",
    "http-timeout",
    "index-strategy",
    "native-tls",
    "offline",
    "system-certs",
)


def read_indexes() -> Indexes:
    """Return the indexes of the user's installers. uv's settings override pip's, and lists are combined."""
    pip, uv, environ = read_pip_settings(), read_uv_settings(), os.environ
    uv_default, uv_preferred, uv_flat = _classify_index_tables(uv)
    default = (
        environ.get("UV_DEFAULT_INDEX")
        or environ.get("UV_INDEX_URL")
        or uv_default
        or uv.get("index-url")
        or pip.get("index-url")
    )
    return Indexes(
        default=_to_url(default) if default else None,
        extra=_list_existing_urls(pip.get("extra-index-url", "").split()),
        preferred=_list_existing_urls(
            environ.get("UV_INDEX", "").split(),
            environ.get("UV_EXTRA_INDEX_URL", "").split(),
            uv_preferred,
            uv.get("extra-index-url", ()),
        ),
        find_links=_list_existing_urls(
            environ.get("UV_FIND_LINKS", "").split(","),
            uv.get("find-links", ()),
            uv_flat,
            pip.get("find-links", "").split(),
        ),
        no_index=bool(uv.get("no-index")) or pip.get("no-index", "").lower() in ("1", "true", "yes", "on"),
        certificate=_find_first_file(
            pip.get("cert"),
            environ.get("SSL_CERT_FILE"),
            environ.get("REQUESTS_CA_BUNDLE"),
            environ.get("CURL_CA_BUNDLE"),
        ),
        client_certificate=_find_first_file(environ.get("SSL_CLIENT_CERT"), pip.get("client-cert")),
        insecure_hosts=(
            *environ.get("UV_INSECURE_HOST", "").split(),
            *uv.get("allow-insecure-host", ()),
            *pip.get("trusted-host", "").split(),
        ),
        variables=_build_transport_variables(pip, uv) | _get_login_variables(),
    )


def _classify_index_tables(uv: Mapping[str, Any]) -> tuple[str | None, list[str], list[str]]:
    """Sort uv's `[[index]]` tables into the default index, the other indexes, and flat lists of files."""
    default = None
    preferred, flat = [], []
    for table in uv.get("index", ()):
        if "url" not in table or table.get("explicit"):
            continue
        location = f"{table['name']}={table['url']}" if "name" in table else str(table["url"])
        is_flat = table.get("format") == "flat"
        if is_flat:
            flat.append(table["url"])
        if table.get("default") and default is None:
            default = location
        elif not is_flat:
            preferred.append(location)
    return default, preferred, flat


def list_local_indexes(directory: Path, root: Path) -> tuple[str, ...]:
    """Return the directories outside the tree that the project's own uv settings name as indexes."""
    uv = read_toml(directory / "uv.toml")
    if not uv:
        uv = read_toml(directory / "pyproject.toml").get("tool", {}).get("uv", {})
    locations = []
    for table in (uv, uv.get("pip", {})):
        locations += [*table.get("find-links", ()), *table.get("extra-index-url", ()), table.get("index-url")]
        locations += [index.get("url") for index in table.get("index", ())]
    outside = []
    for location in locations:
        if not isinstance(location, str):
            continue
        path = get_local_path(location) if "://" in location else directory / location
        if path and path.exists() and not path.resolve().is_relative_to(root):
            outside.append(str(path.resolve()))
    return tuple(outside)


def is_loopback(url: str) -> bool:
    """Return whether the host of `url` is a loopback address."""
    host = urlsplit(url).hostname or ""
    return host in ("localhost", "::1", "0.0.0.0") or host.startswith("127.") or host.endswith(".localhost")


def get_index_url(index: str) -> str:
    """Return the URL of an index that may be written as uv's "name=url"."""
    name, _, url = index.partition("=")
    is_named = bool(url) and set(name).isdisjoint(":/\\")
    return url if is_named else index


def _build_transport_variables(pip: Mapping[str, str], uv: Mapping[str, Any]) -> dict[str, str]:
    """Return the settings that say how to reach an index, as uv's variables."""
    variables = {}
    if timeout := pip.get("timeout") or pip.get("default-timeout"):
        variables["UV_HTTP_TIMEOUT"] = timeout.partition(".")[0]
    if retries := pip.get("retries"):
        variables["UV_HTTP_RETRIES"] = retries
    for name in PROXY_VARIABLES:
        if proxy := _get_proxy_setting(name, pip, uv):
            variables[name] = proxy
    for key in _UV_TRANSPORT:
        name = "UV_" + key.upper().replace("-", "_")
        if value := os.environ.get(name) or uv.get(key):
            variables[name] = "1" if value is True else str(value)
    return variables


def _get_proxy_setting(name: str, pip: Mapping[str, str], uv: Mapping[str, Any]) -> str | None:
    """Return the value for a variable such as HTTPS_PROXY: uv's setting, else pip's, else the user's own."""
    if from_uv := uv.get(name.lower().replace("_", "-")):
        return ",".join(from_uv) if isinstance(from_uv, list) else str(from_uv)
    if name.startswith("HTTP") and pip.get("proxy"):
        return pip["proxy"]
    return os.environ.get(name) or os.environ.get(name.lower())


def _get_login_variables() -> dict[str, str]:
    variables = {}
    for name, value in os.environ.items():
        if name == "NETRC" or (name.startswith("UV_INDEX_") and name.endswith(("_USERNAME", "_PASSWORD"))):
            variables[name] = value
    return variables


def _list_existing_urls(*lists: Iterable[str]) -> tuple[str, ...]:
    """Return each location once, as a URL. Like pip, and unlike uv, skip a missing directory."""
    urls = []
    for location in chain(*lists):
        if not location:
            continue
        url = _to_url(location)
        path = get_local_path(get_index_url(url))
        if url not in urls and (path is None or path.exists()):
            urls.append(url)
    return tuple(urls)


def _to_url(location: str) -> str:
    """Return a URL for a location that may be a relative path, since installers run in another directory."""
    url = get_index_url(location)
    if "://" in url:
        return location
    return location.removesuffix(url) + Path(url).expanduser().resolve().as_uri()


def get_local_path(url: str) -> Path | None:
    """Return the path behind a file: URL, or None for any other URL."""
    if not url.startswith("file:"):
        return None
    path = unquote(urlsplit(url).path)
    return Path(path.removeprefix("/") if sys.platform == "win32" else path)


def _find_first_file(*names: str | None) -> str | None:
    for name in filter(None, names):
        path = Path(name).expanduser()
        if path.is_file():
            return str(path.resolve())
    return None
