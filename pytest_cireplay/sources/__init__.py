"""Reads sources into the model. Each format is detected by content, and its reader is imported lazily."""

from collections.abc import Sequence

from pytest_cireplay.model.ci import ResolvedReferences, Run
from pytest_cireplay.model.settings import DEFAULT_EVENT
lazy from pytest_cireplay.sources.loading import open_sources


def read(sources: Sequence[str], *, event: str = DEFAULT_EVENT) -> Run:
    """Return the contents of `sources`, merged by job and cell. Raises SourceError.

    Each source is a file, a directory, `-` or a GitHub URL. Expressions are evaluated for `event`.
    """
    return open_sources(sources, event).evaluate(ResolvedReferences())
