"""The changes between two jobs."""

from dataclasses import dataclass

from pytest_cireplay.model.plan import Aspect


@dataclass(frozen=True, kw_only=True)
class Change:
    """One difference between two sides. `old` or `new` is None if that side has no value."""

    aspect: Aspect
    name: str | None = None
    old: str | None = None
    new: str | None = None
    mentioned: bool = False  # the failure's message or traceback mentions it


@dataclass(frozen=True, kw_only=True)
class Diff:
    """All changes between two sides, starting with those that the failure mentions."""

    changes: tuple[Change, ...] = ()
    failure: str | None = None  # the line that states why a side failed
    unknown: tuple[str, ...] = ()  # values known for only one side, and so not compared
