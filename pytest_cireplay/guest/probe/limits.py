"""Runs pip or uv with CI's versions and date, and relaxes only the limits that make it fail.

Dry runs find the limits to relax. The error output only serves to forbid newer releases if a build fails.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from functools import partial
from typing import Callable, Dict, NamedTuple, Optional, Sequence

from . import channel

# As a date limit, this excludes exactly the files that have no upload time.
FAR_FUTURE = "3000-01-01T00:00:00"

# These patterns filter the installer's stderr. uv starts some errors with `\xd7`.
_ERROR_START = re.compile(r"\s*(?:error:|ERROR:|\xd7)")
_UPLOAD_TIME_WARNING = re.compile(r"warning: \S+ is missing an upload date")
# A newer release must not hide a build that fails as it did in CI.
_BUILD_FAILURE = re.compile(
    r"subprocess-exited-with-error|BackendUnavailable|The build backend returned an error"
)
_COLOR = re.compile(r"\x1b\[[\d;]*m")


class Limits(NamedTuple):
    """The restrictions on one run of an installer."""

    pins: dict[str, str]  # versions by canonical name, passed as constraints
    date: str | None  # only files uploaded before this ISO time in UTC are used
    undated: frozenset[str] = frozenset()  # the packages that are exempt from CI's date
    hides_local_files: bool = False  # the user's local wheels are not used, since no date limits them


Solution = Dict[str, str]  # the version of each package that would be installed from an index
Resolver = Callable[[Limits], Optional[Solution]]


class Installer:
    """One command of pip or uv. A subclass translates Limits into that installer's public options."""

    dates_builds_separately = False  # isolated builds keep the date limit even if the command drops it

    def __init__(self, program: list[str], arguments: list[str]) -> None:
        self.program = program
        self.arguments = arguments
        self.has_build_failure = False  # in the first attempt
        self._solutions: dict[str, Solution | None] = {}

    def build_command(
        self, arguments: list[str], limits: Limits, constraints: str
    ) -> tuple[list[str], dict[str, str]]:
        """Return the argv and the environment that apply `limits`. The file `constraints` has the pins."""
        raise NotImplementedError

    def run_dry(self, limits: Limits, options: Sequence[str]) -> Solution | None:
        """Resolve the command with more `options`, and install nothing. Return None if that fails."""
        raise NotImplementedError

    def supports_package_dates(self) -> bool:
        """Return whether single packages can be exempt from the date."""
        return False

    def find_dated_versions(self, solution: Solution, date: str) -> Solution:
        """Return the newest version at `date` of each package in `solution` that has upload times."""
        return {}

    def get_build_options(self) -> list[str]:
        """Return the options that add the project's build requirements to a dry run, if it omits them."""
        return []

    def resolve(self, limits: Limits, options: Sequence[str] = ()) -> Solution | None:
        """Return the cached result of `run_dry`."""
        key = repr((sorted(limits.pins.items()), limits[1:], list(options)))
        if key not in self._solutions:
            self._solutions[key] = self.run_dry(limits, options)
        return self._solutions[key]

    def run(self, arguments: list[str], limits: Limits, *, capture: bool = False) -> tuple[int, str]:
        """Run the installer with `arguments` and `limits`. Return the exit code and the unprinted output.

        With `capture` that is all of the output, and otherwise only the error message.
        """
        with tempfile.TemporaryDirectory() as directory:
            constraints = os.path.join(directory, "constraints.txt")
            with open(constraints, "w", encoding="utf-8") as file:
                file.writelines(f"{name}=={version}\n" for name, version in limits.pins.items())
            argv, env = self.build_command(arguments, limits, constraints)
            if not capture:
                return _run_deferring_error(argv, env)
            process = subprocess.run(
                argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
            )
            return process.returncode, _COLOR.sub("", process.stdout + process.stderr)


def get_initial_limits(*, has_pins: bool, has_date: bool) -> Limits:
    """Return the cell's limits, without those that do not apply to the command."""
    settings = channel.settings
    pins = settings["pins"] if has_pins and "CIREPLAY_NO_PINS" not in os.environ else {}
    if "CIREPLAY_NO_DATE" in os.environ:
        return Limits(pins, None)
    date = (settings["date"] or settings["hold"]) if has_date else None
    return Limits(pins, date, hides_local_files=settings["hides_local_files"])


def get_config_directory(limits: Limits) -> str:
    """Return the XDG directory whose installer configuration suits `limits`. It sets no date."""
    name = "without-local-files" if limits.hides_local_files else "undated"
    return os.path.join(channel.settings["control"], name)


def insert_options(arguments: list[str], options: Sequence[str]) -> list[str]:
    """Return `arguments` with `options` after its own options, and before any `--`."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return [*arguments[:end], *options, *arguments[end:]]


def run_with_retries(installer: Installer, initial: Limits, *, reports: bool = True) -> tuple[int, str]:
    """Run the command, and relax `initial` after each failure. Return the last exit code and error."""
    limits = initial
    code, error = installer.run(installer.arguments, limits)
    installer.has_build_failure = _BUILD_FAILURE.search(error) is not None
    while code and (limits.pins or limits.date):
        relaxed = _relax_limits(installer, limits)
        if relaxed == limits:
            break
        limits = relaxed
        code, error = installer.run(installer.arguments, limits)
    sys.stderr.write(error)
    if code == 0 and reports:
        _report_relaxations(initial, limits)
    return code, error


def _report_relaxations(initial: Limits, final: Limits) -> None:
    for name, version in initial.pins.items():
        if final.pins.get(name) != version:
            channel.emit("pin-released", requirement=f"{name}=={version}")
    if channel.settings["date"]:
        why = "the date does not limit it, as its index has no upload times or only a later release will do"
        for name in sorted(final.undated - final.pins.keys()):
            channel.report_difference("index", name, None, None, why, "no-upload-times")


def _relax_limits(installer: Installer, limits: Limits) -> Limits:
    """Return the limits for the next attempt after a failure, or `limits` if a retry cannot help."""
    unpinned = limits._replace(pins={})
    solution = installer.resolve(limits)
    if solution is None:
        # If no limit causes the failure, a last attempt prints the error without the added constraints.
        return _find_limits(installer, limits) or unpinned._replace(hides_local_files=False)

    # The command resolves, so a build failed. Retry only if the date excluded a build requirement, or a pin
    # selected an sdist.
    build_options = installer.get_build_options()
    if build_options and limits.date:
        relaxed = _find_limits(installer, unpinned, build_options)
        if relaxed and relaxed != unpinned:
            return relaxed._replace(pins=limits.pins)
    only_wheels = [f"--only-binary={name}" for name in limits.pins if name in solution]
    return _find_limits(installer, limits, only_wheels) or limits


def _find_limits(installer: Installer, limits: Limits, options: Sequence[str] = ()) -> Limits | None:
    """Return the largest subset of `limits` with which the command resolves, or None if none is allowed."""

    def resolve(candidate: Limits) -> Solution | None:
        return installer.resolve(candidate, options)

    if resolve(limits) is not None:
        return limits
    unpinned = limits._replace(pins={}, hides_local_files=False)
    undated = limits._replace(date=None, hides_local_files=False)
    for relaxed in (unpinned, undated, undated._replace(pins={})):
        if resolve(relaxed) is not None:
            break
    else:
        return None
    is_date_relaxed = relaxed.date != limits.date
    relaxed = _restore_pins(resolve, relaxed, limits.pins)
    if relaxed.date != limits.date:
        relaxed = relaxed._replace(undated=limits.undated.union(resolve(relaxed) or ()))
        if installer.supports_package_dates():
            relaxed = _restore_date(resolve, relaxed, limits)
        elif limits.date:  # The date cannot vary by package, so pins replace it.
            solution = resolve(relaxed) or {}
            unpinned_versions = {name: solution[name] for name in solution.keys() - relaxed.pins.keys()}
            versions = installer.find_dated_versions(unpinned_versions, limits.date)
            relaxed = _restore(resolve, relaxed, sorted(versions), partial(_add_pins, versions))
    if is_date_relaxed and not _may_lift_date(installer, resolve, relaxed):
        return None
    without_local_files = relaxed._replace(hides_local_files=limits.hides_local_files)
    return relaxed if resolve(without_local_files) is None else without_local_files


def _add_pins(versions: dict[str, str], limits: Limits, names: list[str]) -> Limits:
    return limits._replace(pins={**limits.pins, **{name: versions[name] for name in names}})


def _restore_pins(resolve: Resolver, limits: Limits, pins: dict[str, str]) -> Limits:
    """Return `limits` with as many of `pins` as resolve. A pin takes precedence over the date."""

    add_pins = partial(_add_pins, pins)
    solution = resolve(limits) or {}
    unmet = [name for name in pins if solution.get(name, pins[name]) != pins[name]]
    limits = _restore(resolve, limits, [name for name in pins if name not in unmet], add_pins)
    limits = _restore(resolve, limits, unmet, add_pins)
    for name in sorted(pins.keys() - limits.pins.keys()):
        undated = add_pins(limits, [name])._replace(date=None)
        other_build = limits._replace(pins={**limits.pins, name: pins[name].partition("+")[0]})
        for candidate in (undated, other_build):
            if resolve(candidate) is not None:
                limits = candidate
                break
    return limits


def _restore_date(resolve: Resolver, limits: Limits, initial: Limits) -> Limits:
    """Return `limits` with the date of `initial` and the fewest exemptions, if exemptions suffice."""

    def remove_exemptions(current: Limits, names: list[str]) -> Limits:
        return current._replace(undated=current.undated.difference(names))

    dated = limits._replace(date=initial.date)
    if resolve(dated) is None:
        return limits
    return _restore(resolve, dated, sorted(dated.undated - initial.undated), remove_exemptions)


def _restore(
    resolve: Resolver, limits: Limits, names: list[str], restrict: Callable[[Limits, list[str]], Limits]
) -> Limits:
    """Apply `restrict` to as many `names` as possible while the command resolves, using binary search."""
    candidate = restrict(limits, names)
    if resolve(candidate) is not None:
        return candidate
    if len(names) <= 1:
        return limits
    middle = len(names) // 2
    limits = _restore(resolve, limits, names[:middle], restrict)
    return _restore(resolve, limits, names[middle:], restrict)


def _may_lift_date(installer: Installer, resolve: Resolver, relaxed: Limits) -> bool:
    """Return whether the date may be relaxed as in `relaxed`. Newer releases could hide CI's failure."""
    settings = channel.settings
    if not settings["date"] or resolve(relaxed._replace(date=FAR_FUTURE, undated=frozenset())) is None:
        return True  # It is not CI's date, or an index has no upload times.
    if relaxed.date is None and not installer.dates_builds_separately:
        return False
    allows_newer_releases = settings["allows_newer_releases"] and not installer.has_build_failure
    return bool(allows_newer_releases or relaxed.undated <= relaxed.pins.keys())


def _run_deferring_error(argv: list[str], env: dict[str, str]) -> tuple[int, str]:
    """Stream the progress output. Return the exit code and the error output, which a retry discards."""
    error = ""
    with subprocess.Popen(argv, env=env, stderr=subprocess.PIPE, errors="replace") as process:
        for line in process.stderr or ():
            plain = _COLOR.sub("", line)
            if error or _ERROR_START.match(plain):
                error += plain
            elif not _UPLOAD_TIME_WARNING.match(plain):
                print(line, end="", file=sys.stderr, flush=True)
    return process.returncode, error
