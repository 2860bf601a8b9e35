"""Defines the user's settings: options, `[tool.cireplay]`, and their configuration of pip and uv."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from pytest_cireplay.model.plan import Backend, Selection, System

DEFAULT_EVENT = "pull_request"


@dataclass(frozen=True, kw_only=True)
class Indexes:
    """The package indexes and network settings of the user's installers. URLs may contain credentials."""

    default: str | None = None
    extra: tuple[str, ...] = ()  # pip's extra indexes: the highest version on any index is used
    # Uv's indexes, optionally "name=url": the first that has a package is used.
    preferred: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    certificate: str | None = None
    client_certificate: str | None = None
    insecure_hosts: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)  # proxies, timeouts and credentials, for uv

    @property
    def cache_key(self) -> tuple[object, ...]:
        """Return the fields that determine which packages are found."""
        return (self.default, self.extra, self.preferred, self.find_links, self.no_index)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The user's validated and merged settings. Most fields are named after their option or key."""

    # These are both options and keys of `[tool.cireplay]`: see `config/options.py`.
    backend: Backend | Literal["auto"] = "auto"
    system: System = System.AUTO
    cell: tuple[str, ...] = ()
    failed: bool = False
    jobs: int | None = None
    anyway: bool = False
    share_gpu: bool = False
    strict: bool = False
    image: tuple[tuple[str, str], ...] = ()  # a glob and its replacement
    index: tuple[tuple[str, str], ...] = ()
    as_of: datetime | Literal["now"] | None = None
    refresh: bool = False
    checkout: bool = False
    python: str | None = None
    run_steps: bool = False
    network: str | None = None
    timeout: float | None = None
    report: tuple[str, ...] = ()
    event: str = DEFAULT_EVENT
    skip_step: tuple[str, ...] = ()
    set: tuple[tuple[str, str], ...] = ()
    repository: tuple[tuple[str, str], ...] = ()  # "owner/name", and a directory

    # These are keys of `[tool.cireplay]`, but not options.
    tests: tuple[str, ...] = ()
    install: tuple[str, ...] = ()
    project: str | Literal[False] | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    pass_env: tuple[str, ...] = ()

    # These are derived from the rest of the command line, and from other tools' settings.
    selection: Selection = field(default_factory=Selection)
    indexes: Indexes = field(default_factory=Indexes)
    local_indexes: tuple[str, ...] = ()  # approved directories outside the tree that its uv settings name
    unapproved: Mapping[str, object] = field(default_factory=dict)  # the tree's settings that are ignored
