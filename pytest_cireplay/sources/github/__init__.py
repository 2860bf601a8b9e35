"""Reads the URL of a run, a job or a pull request, through GitHub's REST API."""

lazy from pytest_cireplay.sources.github.jobs import read_url

__all__ = ["is_url", "read_url"]


def is_url(source: str) -> bool:
    """Return whether `source` has the form of a URL."""
    return source.strip().lower().startswith(("https://", "http://", "github.com/", "www.github.com/"))
