"""Writes a cell's system-wide pip and uv configuration, which a project or a step can override."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Mapping, NamedTuple, Sequence


class InstallerConfig(NamedTuple):
    """The package sources and caches, with every URL and path as the cell sees it."""

    index_url: str | None
    extra_indexes: Sequence[str]
    find_links: Sequence[str]
    no_index: bool
    insecure_hosts: Sequence[str]
    certificate: str | None
    cache_directory: str
    index_strategy: str | None = None  # uv's
    timeout: str | None = None
    retries: str | None = None

    @property
    def has_local_files(self) -> bool:
        """Whether local wheels, which no date limit applies to, are used in addition to an index."""
        return not self.no_index and bool(self.find_links or any(map(_is_local, self.extra_indexes)))


def write_installer_config(
    control: Path, config: InstallerConfig, date: str | None, *, has_lock: bool, project_has_date: bool
) -> None:
    """Write the XDG directory `control/xdg`, and its variants for the probe's retry loop.

    `date` is an ISO time in UTC. pip and `uv pip` get it from the probe, and other uv commands from uv.toml.
    """
    without_links = config._replace(find_links=())
    remote_indexes = [url for url in config.extra_indexes if not _is_local(url)]
    files = {
        "uv-for-tools.toml": _format_uv_config(config, date, has_lock=False),
        "xdg/uv/uv.toml": _format_uv_config(config, None if project_has_date else date, has_lock),
        "xdg/pip/pip.conf": _format_pip_config(config),
        "undated/uv/uv.toml": _format_uv_config(config, None, has_lock),
        "undated/pip/pip.conf": _format_pip_config(config),
        "without-local-files/uv/uv.toml": _format_uv_config(without_links, None, has_lock),
        # Unlike uv, pip does not apply a date to a local index.
        "without-local-files/pip/pip.conf": _format_pip_config(
            without_links._replace(extra_indexes=remote_indexes)
        ),
    }
    for name, text in files.items():
        (control / name).parent.mkdir(parents=True, exist_ok=True)
        (control / name).write_text(text, encoding="utf-8")


def _is_local(url: str) -> bool:
    return not url.startswith(("http:", "https:"))


def _format_pip_config(config: InstallerConfig) -> str:
    values = {
        "index-url": config.index_url,
        "extra-index-url": " ".join(config.extra_indexes),
        "find-links": " ".join(config.find_links),
        "no-index": "true" if config.no_index else None,
        "cert": config.certificate,
        "trusted-host": " ".join(config.insecure_hosts),
        "timeout": config.timeout,
        "retries": config.retries,
        "cache-dir": f"{config.cache_directory}/pip",
        "disable-pip-version-check": "true",
    }
    return "[global]\n" + "".join(f"{name} = {value}\n" for name, value in values.items() if value)


def _format_uv_config(config: InstallerConfig, date: str | None, has_lock: bool) -> str:
    """Return the text of uv.toml.

    With `has_lock`, the date and the indexes apply only to `uv pip`, because `uv sync --locked` fails if they
    differ from those in the lock file.
    """
    general_options = {
        "cache-dir": f"{config.cache_directory}/uv",
        "link-mode": "copy",  # Through a hard link, a test could change the download.
        "allow-insecure-host": config.insecure_hosts,
    }
    resolver_options = {
        "index-url": config.index_url,
        "extra-index-url": config.extra_indexes,
        "find-links": config.find_links,
        "no-index": config.no_index,
        "index-strategy": config.index_strategy,
        "exclude-newer": date and f"{date}Z",
    }
    return _format_toml(general_options) + ("[pip]\n" if has_lock else "") + _format_toml(resolver_options)


def _format_toml(values: Mapping[str, Any]) -> str:
    """Return a line of TOML for each value that is set. JSON writes these values as TOML does."""
    return "".join(
        f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in values.items() if value
    )
