"""Lists the releases between a good and a bad version, and formats a constraint that excludes the bad one."""

from collections.abc import Sequence
from datetime import UTC, datetime

from packaging.version import InvalidVersion, Version

from pytest_cireplay.experiments.packages.side import is_direct_url
from pytest_cireplay.model.bisect import Release
from pytest_cireplay.model.ci import Package

# Packages published before a CPython release have no wheels for it.
PYTHON_RELEASE_DATES = {
    "3.8": datetime(2019, 10, 14, tzinfo=UTC),
    "3.9": datetime(2020, 10, 5, tzinfo=UTC),
    "3.10": datetime(2021, 10, 4, tzinfo=UTC),
    "3.11": datetime(2022, 10, 24, tzinfo=UTC),
    "3.12": datetime(2023, 10, 2, tzinfo=UTC),
    "3.13": datetime(2024, 10, 7, tzinfo=UTC),
    "3.14": datetime(2025, 10, 7, tzinfo=UTC),
}


def list_releases_between(
    old: Package, new: Package, index_releases: Sequence[Release], until: datetime | None
) -> list[Release]:
    """Return the final releases between `old` and `new` that were published by `until`.

    They are sorted by version starting from `old`, not by date, because a backport may follow the bad
    release.
    """
    start, end = _parse_version(old.version), _parse_version(new.version)
    if start is None or end is None:
        return []
    low, high = sorted((Version(start.public), Version(end.public)))
    releases_by_version: dict[Version, Release] = {}
    for release in index_releases:
        version = _parse_version(release.version)
        if version is None or version.is_prerelease or not _was_available(release, until):
            continue
        public = Version(version.public)
        # 2.1.0+cpu and 2.1.0 are one release: take the build that the bad side has.
        if low < public < high and (public not in releases_by_version or version.local == end.local):
            releases_by_version[public] = release
    return [releases_by_version[version] for version in sorted(releases_by_version, reverse=end < start)]


def find_release(package: Package, index_releases: Sequence[Release]) -> Release:
    """Return the Release of `package`, with its date if `index_releases` has one."""
    version = _parse_version(package.version)
    if version and not is_direct_url(package):
        for release in index_releases:
            if _parse_version(release.version) == version:
                return Release(version=package.version, date=release.date)
    return Release(version=package.version)


def format_constraint(name: str, good: str, next_version: str) -> str:
    """Return the requirement for `name` that allows version `good` and excludes `next_version`."""
    last_good, first_excluded = _parse_version(good), _parse_version(next_version)
    if last_good is None or first_excluded is None or last_good.public == first_excluded.public:
        return f"{name}=={good}"
    if first_excluded < last_good:
        return f"{name}>={last_good.public}"
    if last_good.is_prerelease:  # `<2.0` would also exclude a good 2.0rc1.
        return f"{name}<={last_good.public}"
    return f"{name}<{first_excluded.public}"


def _was_available(release: Release, until: datetime | None) -> bool:
    is_too_new = until is not None and release.date is not None and release.date > until
    return release.usable and not is_too_new


def _parse_version(version: str) -> Version | None:
    try:
        return Version(version)
    except InvalidVersion:
        return None
