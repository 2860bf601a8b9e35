"""Parses a package from the formats that installers print."""

import re

from pytest_cireplay.model.ci import Package
from pytest_cireplay.requirements import normalize_name

_NAME = r"[A-Za-z0-9][\w.-]{0,99}"
_VERSION = r"\d[\w.!+]{0,99}"

_NAME_VERSION = re.compile(rf"({_NAME})-({_VERSION})")
_WHEEL = re.compile(rf"([A-Za-z0-9][\w.]*)-({_VERSION})-.*\.whl")
_SDIST = re.compile(rf"({_NAME})-({_VERSION})\.(?:tar\.gz|zip)")
_FROZEN = re.compile(rf"({_NAME})(?:===?({_VERSION}))?(?: \(from (\S+)\)| @ (\S+))?")


def split_name_version(word: str) -> Package | None:
    """Return the package in a word such as `typing_extensions-4.14.0`, or None."""
    found = _NAME_VERSION.fullmatch(word)
    return Package(name=normalize_name(found[1]), version=found[2]) if found else None


def parse_distribution_file(location: str) -> Package | None:
    """Return the package in a wheel or an sdist, from its path or URL, or None for any other file."""
    file_name = location.replace("\\", "/").replace("%2B", "+").rpartition("/")[2][:300]
    found = _WHEEL.fullmatch(file_name) or _SDIST.fullmatch(file_name)
    return Package(name=normalize_name(found[1]), version=found[2]) if found else None


def parse_frozen_requirement(text: str) -> Package | None:
    """Return the package in `name==1.0`, `name @ URL` or `name==1.0 (from URL)`, if it shows a version."""
    found = _FROZEN.fullmatch(text.strip())
    if not found:
        return None
    name, version, uv_location, pip_location = found.groups()
    location = uv_location or pip_location or ""
    if not version:
        file = parse_distribution_file(location.partition("#")[0])
        if file is None:
            return None
        version = file.version
    return build_package(normalize_name(name), version, location)


def build_package(name: str, version: str, location: str) -> Package:
    """Return a package that was installed from `location`: a URL, a path, or "" for an index."""
    if location.startswith("git+"):
        return Package(name=name, version=version, origin="git", url=location)
    if location.startswith(("http:", "https:")):
        return Package(name=name, version=version, origin="url", url=location)
    if location:
        return Package(name=name, version=version, origin="artifact" if ".whl" in location else "local")
    return Package(name=name, version=version)
