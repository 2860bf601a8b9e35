"""Lets Poetry use a PyPI mirror that serves only the simple API, as most mirrors do."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def adapt_repository(module: Any) -> None:
    """Make Poetry fall back to the simple API when PyPI's JSON API does not find a package."""
    repository = module.PyPiRepository
    find_links, get_release_info = repository.find_links_for_package, repository._get_release_info

    def find_links_with_fallback(pypi: Any, package: Any) -> Any:
        return find_links(pypi, package) or _simple_repository(pypi).find_links_for_package(package)

    def get_release_info_with_fallback(pypi: Any, *release: Any) -> Any:
        try:
            return get_release_info(pypi, *release)
        except Exception as error:
            if not type(error).__name__.startswith("PackageNotFound"):  # Its name varies by release.
                raise
            return _simple_repository(pypi)._get_release_info(*release)

    repository.find_links_for_package = find_links_with_fallback
    repository._get_release_info = get_release_info_with_fallback


def _simple_repository(pypi: Any) -> Any:
    legacy = import_module("poetry.repositories.legacy_repository")
    return legacy.LegacyRepository("pypi-simple", f"{pypi._base_url}simple")
