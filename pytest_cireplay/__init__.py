"""Replays the cells of a GitHub Actions matrix locally.

PYTEST_DONT_REWRITE: the startup hook imports this package before pytest does, which pytest would warn about.
"""
