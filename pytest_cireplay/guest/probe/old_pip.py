"""Constrains pip before version 26, which has no `--uploaded-prior-to`, to CI's versions and date.

It patches pip's internals, which is safe only because those releases no longer change.
"""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from . import channel, index_overrides
from .pip_command import IS_BUILD, has_public_options

_JSON = "application/vnd.pypi.simple.v1+json"
_too_new: set[str] = set()  # the URLs of files that are used only if no older file is suitable


def adapt_finder(module: Any) -> None:
    """Patch pip's `PackageFinder` and `CandidateEvaluator` to prefer CI's versions and apply CI's date."""
    if has_public_options():
        return
    find, rank = module.PackageFinder.find_all_candidates, module.CandidateEvaluator._sort_key
    cached_candidates: dict[Any, list[Any]] = {}

    def find_as_in_ci(finder: Any, project_name: str) -> list[Any]:
        for urls in (finder.search_scope.index_urls, finder.search_scope.find_links):
            urls[:] = map(index_overrides.resolve_index, urls)
        if (finder, project_name) not in cached_candidates:
            cached_candidates[finder, project_name] = _filter_by_date(
                finder, project_name, find(finder, project_name)
            )
            if not cached_candidates[finder, project_name]:
                _report_refusals(finder, project_name)
        return cached_candidates[finder, project_name]

    def rank_as_in_ci(evaluator: Any, candidate: Any) -> tuple[int, bool, Any]:
        return _score_pin_match(candidate), candidate.link.url not in _too_new, rank(evaluator, candidate)

    module.PackageFinder.find_all_candidates = find_as_in_ci
    module.CandidateEvaluator._sort_key = rank_as_in_ci


def adapt_resolver(module: Any) -> None:
    """Have pip upgrade setuptools to CI's version, even if the installed one meets the requirement."""
    if has_public_options():
        return
    find = module.Factory.find_candidates

    def find_as_in_ci(factory: Any, *arguments: Any, **keywords: Any) -> Any:
        pin = channel.settings["pins"].get("setuptools")
        if pin and keywords.get("identifier") == "setuptools" and not IS_BUILD:
            installed = factory._installed_dists.get("setuptools")
            if installed and str(installed.version) != pin:
                keywords["prefers_installed"] = False
        return find(factory, *arguments, **keywords)

    module.Factory.find_candidates = find_as_in_ci


def _report_refusals(finder: Any, name: str) -> None:
    """Print each index that denies access. pip reports that only as a project without versions."""
    for index in finder.search_scope.index_urls:
        url = f"{index.rstrip('/')}/{channel.normalize_name(name)}/"
        if url.startswith("http"):
            with contextlib.suppress(OSError):  # pip has reported that the index does not answer.
                status = finder._link_collector.session.get(url).status_code
                if status in (401, 403):
                    print(f"HTTP error {status} while getting {url}", file=sys.stderr)


def _score_pin_match(candidate: Any) -> int:
    """Return 2 for CI's version, 1 for another build of it, such as one without `+cpu`, and else 0."""
    pin = None if IS_BUILD else channel.settings["pins"].get(channel.normalize_name(candidate.name))
    if pin is None:
        return 0
    if str(candidate.version) == pin:
        return 2
    return 1 if _get_public_version(candidate) == pin.partition("+")[0] else 0


def _filter_by_date(finder: Any, name: str, candidates: list[Any]) -> list[Any]:
    """Return the `candidates` that pip may use: CI's version, and files uploaded before CI's date."""
    for candidate in filter(_score_pin_match, candidates):
        candidate.link.yanked_reason = None  # It was not yanked when CI got it.
    hold = channel.settings["hold"]
    date = channel.settings["date"] or hold
    if not date or not candidates:
        return candidates
    times = _fetch_upload_times(finder, name, candidates)
    first_upload = _get_first_upload_times(candidates, times)
    allowed = []
    for candidate in candidates:
        # A file without an upload time, as in a find-links directory, gets the time of its version.
        uploaded = times.get(candidate.link.filename) or first_upload.get(_get_public_version(candidate), "")
        if uploaded < date or _score_pin_match(candidate):
            allowed.append(candidate)
        elif hold or (channel.settings["allows_newer_releases"] and not IS_BUILD):
            _too_new.add(candidate.link.url)
            allowed.append(candidate)
    if not (hold or first_upload or IS_BUILD or any(map(_score_pin_match, candidates))):
        why = "its index gives no upload times, so the date does not limit it"
        channel.report_difference("index", channel.normalize_name(name), None, None, why, "no-upload-times")
    return allowed


def _get_first_upload_times(candidates: list[Any], times: dict[str, str]) -> dict[str, str]:
    """Return for each version the time of its earliest file."""
    first_times: dict[str, str] = {}
    for candidate in candidates:
        if candidate.link.filename in times:
            version, uploaded = _get_public_version(candidate), times[candidate.link.filename]
            first_times[version] = min(uploaded, first_times.get(version, uploaded))
    return first_times


def _get_public_version(candidate: Any) -> str:
    return str(candidate.version).partition("+")[0]


def _fetch_upload_times(finder: Any, name: str, candidates: list[Any]) -> dict[str, str]:
    """Return each file's upload time in ISO format and UTC, by name. pip before 26.0 discards it."""
    links = [candidate.link for candidate in candidates]
    if hasattr(links[0], "upload_time"):
        return {link.filename: link.upload_time.isoformat() for link in links if link.upload_time}
    times: dict[str, str] = {}
    for index in finder.search_scope.index_urls:
        if not index.startswith("http"):
            continue
        url = f"{index.rstrip('/')}/{channel.normalize_name(name)}/"
        # Use another User-Agent: a mirror may answer an old pip with HTML, which has no upload times.
        headers = {"Accept": _JSON, "Cache-Control": "no-cache, no-store", "User-Agent": "pytest-cireplay"}
        response = finder._link_collector.session.get(url, headers=headers)
        if response.ok and response.headers.get("Content-Type", "").startswith(_JSON):
            files = response.json()["files"]
            times.update((file["filename"], file["upload-time"]) for file in files if file.get("upload-time"))
    return times
