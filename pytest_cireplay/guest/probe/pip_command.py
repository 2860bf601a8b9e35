"""Constrains pip 26 and later to CI's versions and date, by running it again with its public options."""

from __future__ import annotations

import atexit
import json
import os
import re
import subprocess
import sys
import tempfile
from typing import Any, Sequence

from . import build_reads, channel, index_overrides
from .limits import (
    FAR_FUTURE,
    Installer,
    Limits,
    Solution,
    get_config_directory,
    get_initial_limits,
    insert_options,
    run_with_retries,
)

_IN_PIP = "CIREPLAY_IN_PIP"
_HAS_LIMITS = "CIREPLAY_PIP_HAS_LIMITS"  # set for the pip that `_Pip` starts
_DATE_OPTION = "--uploaded-prior-to"
_PIP_SCRIPT = re.compile(r"(?:^|[/\\])(?:pip[\d.]*(?:\.exe|\.pyz)?|pip[/\\]__main__\.py|__pip-runner__\.py)$")
_RESOLVING_COMMANDS = ("install", "wheel", "download")
_OTHER_COMMANDS = ("uninstall", "show", "index", "cache", "config", "hash", "help", "lock", "search")
_OUTPUT_OPTION = re.compile(r"-[wd]|--(?:wheel-dir|dest[\w-]*)(?:=|$)")
_CONFIGURED_INDEX = re.compile(r"(?m)^(?:global|install)\.((?:extra-)?index-url|find-links)='(.*)'$")
_ACCESS_DENIED = re.compile(r"Could not fetch URL (\S+): (40[13]) ")

# Pins do not apply to an isolated build, whose package versions CI's log does not show.
IS_BUILD = _IN_PIP in os.environ or "build-env" in sys.prefix


def has_public_options() -> bool:
    """Return whether the imported pip has `--uploaded-prior-to`, and its command line can be repeated."""
    major_version = int(sys.modules["pip"].__version__.partition(".")[0])
    return major_version >= 26 and hasattr(sys, "orig_argv")


def adapt_command(_module: Any) -> None:
    """Intercept `pip install`, `pip wheel` and `pip download` before pip parses its command line."""
    command = next((word for word in sys.argv[1:] if word in _RESOLVING_COMMANDS + _OTHER_COMMANDS), None)
    if channel.settings["installs_nothing"] and command in ("install", "uninstall"):
        print("pip: nothing is installed under --ci-python")
        raise SystemExit(0)
    if "piptools" in sys.modules and channel.settings["date"]:  # It resolves with pip as a library.
        os.environ.setdefault("PIP_UPLOADED_PRIOR_TO", channel.settings["date"] + "Z")
    # With --python, pip only starts itself again in that interpreter.
    has_python_option = any(re.match("--python(=|$)", word) for word in sys.argv)
    if (
        command not in _RESOLVING_COMMANDS
        or has_python_option
        and "_PIP_RUNNING_IN_SUBPROCESS" not in os.environ
    ):
        return
    if not os.environ.pop(_HAS_LIMITS, None):
        program = _get_program()
        if command == "install" and not IS_BUILD:
            sys.argv[1:] = map(index_overrides.resolve_requirement, sys.argv[1:])
        if has_public_options() and program:
            raise SystemExit(_run_with_limits(program, command))
    if not IS_BUILD:
        os.environ[_IN_PIP] = "1"
    if command == "install" and not IS_BUILD:
        from .uv_command import wrap_installed_uv

        os.environ[build_reads.VARIABLE] = "1"
        atexit.register(wrap_installed_uv)


def _get_program() -> list[str] | None:
    """Return this process's command line up to pip's arguments, or None if it uses pip as a library."""
    command_line: list[str] = getattr(sys, "orig_argv", [])
    start = len(command_line) - len(sys.argv) + 1
    if not _PIP_SCRIPT.search(sys.argv[0]) or command_line[start:] != sys.argv[1:]:
        return None
    return [sys.executable, *command_line[1:start]]


def _run_with_limits(program: list[str], command: str) -> int:
    if channel.settings["indexes"] and not IS_BUILD:
        _override_configured_indexes(program)
    arguments = index_overrides.apply_overrides(sys.argv[1:])
    if IS_BUILD and _DATE_OPTION in arguments:  # The outer pip has passed its date on.
        position = arguments.index(_DATE_OPTION)
        if arguments[position + 1][:19] in (channel.settings["date"], channel.settings["hold"], FAR_FUTURE):
            del arguments[position : position + 2]
    has_own_date = "PIP_UPLOADED_PRIOR_TO" in os.environ or _DATE_OPTION in " ".join(arguments)
    pip = _Pip(program, arguments, command)
    limits = get_initial_limits(has_pins=not IS_BUILD, has_date=not has_own_date)
    code, error = run_with_retries(pip, limits, reports=not IS_BUILD)
    if code and "(from versions: none)" in error:
        pip.print_access_errors()
    return code


def _override_configured_indexes(program: list[str]) -> None:
    """Apply the user's index overrides to pip's configuration files, by variables that take precedence."""
    listing = subprocess.run([*program, "config", "list"], capture_output=True, text=True).stdout
    for name, urls in dict(_CONFIGURED_INDEX.findall(listing)).items():  # `install` is listed after `global`.
        variable = "PIP_" + name.upper().replace("-", "_")
        configured = urls.replace("\\n", " ").split()
        if variable not in os.environ:
            overridden = list(map(index_overrides.resolve_index, configured))
            if overridden != configured:
                os.environ[variable] = " ".join(overridden)


class _Pip(Installer):
    """A `pip install`, `pip wheel` or `pip download`."""

    # A build's requirements are installed by another pip, which has its own retry loop.
    dates_builds_separately = not IS_BUILD

    def __init__(self, program: list[str], arguments: list[str], command: str) -> None:
        super().__init__(program, arguments)
        self._dry_run_arguments = insert_options(_convert_to_install(arguments, command), ["--dry-run"])

    def build_command(
        self, arguments: list[str], limits: Limits, constraints: str
    ) -> tuple[list[str], dict[str, str]]:
        options = ["--constraint", constraints] if limits.pins else []
        if limits.date:
            options.append(f"{_DATE_OPTION}={limits.date}+00:00")
        env = {**os.environ, _HAS_LIMITS: "1"}
        if channel.settings["hides_local_files"]:
            env["XDG_CONFIG_DIRS"] = get_config_directory(limits)
            if env.get("PIP_CONFIG_FILE", "").startswith(channel.settings["control"]):
                env["PIP_CONFIG_FILE"] = os.path.join(get_config_directory(limits), "pip", "pip.conf")
        return [*self.program, *insert_options(arguments, options)], env

    def run_dry(self, limits: Limits, options: Sequence[str]) -> Solution | None:
        code, report = self._run_dry_into_file("--report", limits, options)
        if code:
            return None
        packages = [entry["metadata"] for entry in json.loads(report)["install"] if not entry["is_direct"]]
        return {channel.normalize_name(package["name"]): package["version"] for package in packages}

    def find_dated_versions(self, solution: Solution, date: str) -> Solution:
        # The command's own indexes may lack upload times, so only the default index is used, if it has them.
        if not (solution and channel.settings["date"] and self._resolve_each(["pip"], FAR_FUTURE)):
            return {}
        exact = [f"{name}==={version}" for name, version in sorted(solution.items())]
        available = self._resolve_each(exact, FAR_FUTURE)
        return self._resolve_each([f"{name}<={version}" for name, version in available.items()], date)

    def _resolve_each(self, requirements: list[str], date: str) -> Solution:
        """Return the version at `date` for each of `requirements` that the default index can satisfy."""
        if not requirements:
            return {}
        pip = _Pip(self.program, ["install", "--no-deps", "--ignore-installed", *requirements], "install")
        solution = pip.run_dry(Limits({}, date, hides_local_files=True), ())
        if solution is not None or len(requirements) == 1:
            return solution or {}
        middle = len(requirements) // 2
        return {
            **self._resolve_each(requirements[:middle], date),
            **self._resolve_each(requirements[middle:], date),
        }

    def print_access_errors(self) -> None:
        """Print each index that denies access. pip shows the HTTP status only in its `--log` file."""
        _, log = self._run_dry_into_file("--log", Limits({}, None), ())
        for url, status in dict(_ACCESS_DENIED.findall(log)).items():
            print(f"HTTP error {status} while getting {url}", file=sys.stderr)

    def _run_dry_into_file(self, file_option: str, limits: Limits, options: Sequence[str]) -> tuple[int, str]:
        """Return the exit code of a dry run, and the text of the file that `file_option` makes it write."""
        with tempfile.TemporaryDirectory() as directory:
            path = os.path.join(directory, "output")
            arguments = insert_options(self._dry_run_arguments, [*options, "--no-input", file_option, path])
            code, _ = self.run(arguments, limits, capture=True)
            with open(path, "a+", encoding="utf-8", errors="replace") as file:
                file.seek(0)
                return code, file.read()


def _convert_to_install(arguments: list[str], command: str) -> list[str]:
    """Convert the `arguments` of `command` to those of `pip install`, which alone has `--dry-run`."""
    if command == "install":
        return arguments
    converted = []
    for previous, word in zip(["", *arguments], arguments):
        is_value = _OUTPUT_OPTION.fullmatch(previous) and not previous.endswith("=")
        if not (is_value or _OUTPUT_OPTION.match(word)):
            converted.append(word)
    converted[converted.index(command)] = "install"
    return insert_options(converted, ["--ignore-installed"])
