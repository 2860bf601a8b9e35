"""Wraps the real uv, to limit it to CI's versions and date.

Usage: python -m _cireplay_probe.uv_command REAL_UV ARGUMENT...
"""

from __future__ import annotations

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from functools import lru_cache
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

_OPTIONS_WITH_VALUES = (
    "--color",
    "--directory",
    "--project",
    "--cache-dir",
    "--config-file",
    "--allow-insecure-host",
)
_RESOLVING = (("pip", "install"), ("pip", "sync"), ("pip", "compile"))
_CHANGING = (("pip", "install"), ("pip", "uninstall"), ("pip", "sync"), ("sync",), ("add",), ("remove",))
_RESOLVED_PACKAGE = re.compile(r"^(?: \+ )?([\w.-]+)==(\S+)(?!\S| \(from )", re.MULTILINE)
_BUILD_REQUIREMENTS = re.compile(r"(?ms)^\[build-system\].*?^requires *= *(\[.*?\]) *(?:#[^\n]*)?$")
_ACCESS_DENIED = re.compile(r"An index.*\b40[13] .*")
_DATES_BY_PACKAGE = (0, 10)  # From this version, `--exclude-newer-package NAME=false` works.


def adapt_package(module: Any) -> None:
    """Make `uv.find_uv_bin`, which tox-uv and nox call, return the path of a wrapper."""
    find = getattr(module, "find_uv_bin", None)
    if find is not None:
        module.find_uv_bin = lambda: _get_temporary_wrapper(find())


def wrap_installed_uv() -> None:
    """Replace the uv executable that pip has just installed with a wrapper."""
    program = os.path.join(sysconfig.get_path("scripts"), "uv")
    is_in_cell = program.startswith(channel.settings["root"])  # An export can see the user's own uv.
    if is_in_cell and os.path.isfile(program) and not _is_wrapper(program):
        os.replace(program, f"{program}-real")
        _write_wrapper(program, f"{program}-real")


def main(uv: str, arguments: list[str]) -> int:
    """Run one command of uv's, and return its exit code."""
    words = _list_positional_arguments(arguments)
    if channel.settings["installs_nothing"] and _changes_packages(words):
        print("uv: nothing is installed under --ci-python", file=sys.stderr)
        return 0
    if words[:2] == ["python", "install"] and _has_pythons(uv, words[2:]):
        return 0
    if _changes_packages(words):
        os.environ.setdefault(build_reads.VARIABLE, "1")
    if tuple(words[:2]) not in _RESOLVING:
        os.execv(uv, [uv, *arguments])
    arguments = index_overrides.apply_overrides(arguments)
    installer = _Uv(uv, list(map(index_overrides.resolve_requirement, arguments)), command=words[1])
    code, error = run_with_retries(installer, installer.get_limits())
    if code and "not found in the package registry" in " ".join(error.split()):
        installer.print_access_errors(error)
    return code


class _Uv(Installer):
    """A `uv pip install`, `uv pip sync` or `uv pip compile`."""

    def __init__(self, uv: str, arguments: list[str], command: str) -> None:
        super().__init__([uv], arguments)
        self._command = command
        self._dry_run_arguments = [word for word in arguments if not re.fullmatch("-q+|--quiet", word)]
        if command != "compile":
            self._dry_run_arguments = insert_options(self._dry_run_arguments, ["--dry-run"])

    def supports_package_dates(self) -> bool:
        output = subprocess.run([*self.program, "--version"], capture_output=True, text=True).stdout
        return tuple(map(int, re.findall(r"\d+", output)[:2])) >= _DATES_BY_PACKAGE

    def get_limits(self) -> Limits:
        """Return the limits for the first attempt."""
        # The lowest versions depend on the requirements, which the user may have edited, so use no pins.
        is_lowest = "lowest" in " ".join([*self.arguments, os.environ.get("UV_RESOLUTION", "")])
        has_own_date = (
            channel.settings["project_has_date"]
            or "UV_EXCLUDE_NEWER" in os.environ
            or any(re.match("--exclude-newer(=|$)", word) for word in self.arguments)
        )
        limits = get_initial_limits(has_pins=not is_lowest, has_date=not has_own_date)
        if limits.date and not channel.settings["date"]:
            # Any date makes uv ignore the files without an upload time, which the first install could use.
            undated = limits._replace(date=None)
            if self._command != "install" or self.resolve(limits._replace(date=FAR_FUTURE)) != self.resolve(
                undated
            ):
                return undated
        return limits

    def build_command(
        self, arguments: list[str], limits: Limits, constraints: str
    ) -> tuple[list[str], dict[str, str]]:
        env, options = dict(os.environ), []
        if channel.settings["date"]:
            env["XDG_CONFIG_DIRS"] = get_config_directory(limits)
        if limits.date:
            env["UV_EXCLUDE_NEWER"] = f"{limits.date}Z"
            options += [f"--exclude-newer-package={name}=false" for name in sorted(limits.undated)]
        if limits.pins:
            options += ["-c", constraints, *_get_env_constraint_options(arguments)]
        return [*self.program, *insert_options(arguments, options)], env

    def run_dry(self, limits: Limits, options: Sequence[str]) -> Solution | None:
        with tempfile.TemporaryDirectory() as directory:
            arguments = _redirect_output_file(self._dry_run_arguments, os.path.join(directory, "output.txt"))
            code, output = self.run(insert_options(arguments, options), limits, capture=True)
        return None if code else dict(_RESOLVED_PACKAGE.findall(output))

    def get_build_options(self) -> list[str]:
        if self._command != "install":
            return []
        try:
            with open(f"{channel.settings['project_directory']}/pyproject.toml", encoding="utf-8") as file:
                requirements = ast.literal_eval(_BUILD_REQUIREMENTS.findall(file.read())[0])
        except (OSError, IndexError, SyntaxError, ValueError):
            requirements = ["setuptools"]
        return [*requirements, "--reinstall"]

    def print_access_errors(self, error: str) -> None:
        """Print each index that denies access, unless `error` has it. Only one index strategy reports it."""
        if not _ACCESS_DENIED.search(error):
            os.environ["UV_INDEX_STRATEGY"] = "first-index"
            _, output = self.run(self._dry_run_arguments, Limits({}, None), capture=True)
            sys.stderr.writelines(f"{line}\n" for line in _ACCESS_DENIED.findall(output))


def _redirect_output_file(arguments: list[str], copy: str) -> list[str]:
    """Return `arguments` with the output file of `uv pip compile` replaced by a copy, at the path `copy`."""
    redirected = []
    for previous, word in zip(["", *arguments], arguments):
        attached = re.fullmatch(r"(-o|--output-file=)(.+)", word)
        if attached or previous in ("-o", "--output-file"):
            option, path = attached.groups() if attached else ("", word)
            if os.path.isfile(path):  # uv prefers the versions that it lists.
                shutil.copyfile(path, copy)
            word = option + copy
        redirected.append(word)
    return redirected


def _list_positional_arguments(arguments: list[str]) -> list[str]:
    """Return the subcommand and its operands, without uv's own options and their values."""
    pairs = zip(["", *arguments], arguments)
    return [word for before, word in pairs if not word.startswith("-") and before not in _OPTIONS_WITH_VALUES]


def _changes_packages(words: list[str]) -> bool:
    """Return whether the command `words` changes an environment's packages."""
    return tuple(words[:2]) in _CHANGING or tuple(words[:1]) in _CHANGING


def _has_pythons(uv: str, versions: list[str]) -> bool:
    """Return whether the cell already has `versions`, so that uv need not download them."""
    searches = [[uv, "python", "find", version] for version in versions] or [[uv, "python", "find"]]
    return all(subprocess.run(search, capture_output=True).returncode == 0 for search in searches)


def _get_env_constraint_options(arguments: list[str]) -> list[str]:
    """Return UV_CONSTRAINT as `-c` options, since uv ignores the variable once the pins are passed."""
    if any(argument == "-c" or argument.startswith("--constraint") for argument in arguments):
        return []
    options = []
    for file in os.environ.get("UV_CONSTRAINT", "").split():
        options += ["-c", file]
    return options


def _is_wrapper(program: str) -> bool:
    with open(program, "rb") as file:
        return file.read(2) == b"#!"


@lru_cache(maxsize=None)  # tox-uv allows only the path that it got first.
def _get_temporary_wrapper(uv: str) -> str:
    """Return the path of a wrapper for `uv`. Create one in the exchange directory, unless `uv` is one."""
    if _is_wrapper(uv):
        return uv
    wrapper = os.path.join(tempfile.mkdtemp(dir=channel.settings["exchange"]), "uv")
    _write_wrapper(wrapper, uv)
    return wrapper


def _write_wrapper(wrapper: str, uv: str) -> None:
    front_script = shlex.quote(channel.settings["uv_front"])
    with open(wrapper, "w", encoding="utf-8") as file:
        file.write(f'#!/bin/sh\nexec {front_script} {shlex.quote(uv)} "$@"\n')
    os.chmod(wrapper, 0o755)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
