"""Starts every git process on the host, with no configuration or program that the working tree controls.

The user's own configuration can lead into the tree: `include.path` or `core.hooksPath` may name a tracked
file, and a filter such as `python -m tool` imports from the working directory. So git runs no hook, filter
or driver, whoever defined it.
"""

import functools
import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from pytest_cireplay.errors import CellError

# A hook or `git bisect run` exports some of these, which would redirect every call.
_REMOVED_VARIABLES = frozenset(
    {
        "GIT_DIR",
        "GIT_COMMON_DIR",
        "GIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_OBJECT_DIRECTORY",
        "GIT_ALTERNATE_OBJECT_DIRECTORIES",
        "GIT_EXTERNAL_DIFF",
    }
)
_FIXED_SETTINGS = {
    "safe.bareRepository": "explicit",
    "core.fsmonitor": "",
    "core.hooksPath": os.devnull,
    "log.showSignature": "false",
    "submodule.recurse": "false",
    "fetch.recurseSubmodules": "false",
    "diff.ignoreSubmodules": "dirty",
    "gc.auto": "0",
    "maintenance.auto": "false",
}
_PROGRAM_KEYS = (
    r"^(filter\..*\.(clean|smudge|process|required)|diff\.(external|.*\.(command|textconv))"
    r"|merge\..*\.driver|tar\..*\.command|hook\..*\.event|gpg\.(.*\.)?program)$"
)
# By the last component of the key. Any other program is disabled by an empty value.
_PROGRAM_REPLACEMENTS = {"required": "false", "textconv": "cat", "driver": "git merge-file %A %O %B"}
# These start none of the programs in `_PROGRAM_KEYS`, which saves a process to list them.
_INERT_COMMANDS = frozenset(
    {"config", "rev-parse", "symbolic-ref", "show-ref", "merge-base", "ls-tree", "check-attr", "pack-objects"}
)
_TRANSPORT_COMMANDS = frozenset({"clone", "fetch", "ls-remote"})


def run_git(
    directory: Path,
    *arguments: str,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    inherit_env: bool = True,
    timeout: float | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """Run git in the repository at `directory/.git`, or at `GIT_DIR` of `env`, and capture its output.

    git never searches for a repository: any tracked directory can have the layout and the `config` of one.
    Raises OSError if git is not installed, and TimeoutExpired after `timeout` seconds.
    """
    directory = directory.absolute()
    command_name = _get_command_name(arguments)
    variables = {**_build_environment(directory, command_name, inherit_env=inherit_env), **(env or {})}
    argv = [_find_executable(variables["PATH"]), "--no-optional-locks", "--no-pager", "-C", str(directory)]
    for key, value in _FIXED_SETTINGS.items():
        argv += ["-c", f"{key}={value}"]
    if command_name not in _INERT_COMMANDS:
        query = [*argv, "config", "-z", "--name-only", "--get-regexp", _PROGRAM_KEYS]
        listing = subprocess.run(query, input=b"", capture_output=True, env=variables, timeout=timeout)
        for index, key in enumerate(split_entries(os.fsdecode(listing.stdout))):
            value = _PROGRAM_REPLACEMENTS.get(key.rpartition(".")[2], "")
            if "=" in key:  # `-c` would split the key there.
                variables[f"CIREPLAY_GIT_VALUE_{index}"] = value
                argv.append(f"--config-env={key}=CIREPLAY_GIT_VALUE_{index}")
            else:
                argv += ["-c", f"{key}={value}"]
    argv += arguments
    return subprocess.run(argv, input=stdin, capture_output=True, env=variables, timeout=timeout)


def check_git(directory: Path, *arguments: str, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    """Return git's stdout without its final newlines. Raises CellError if git fails."""
    completed = run_git(directory, *arguments, stdin=os.fsencode(stdin), env=env)
    if completed.returncode:
        stderr = os.fsdecode(completed.stderr).strip()
        cause = stderr.rpartition("\n")[2].removeprefix("fatal: ").rstrip(".")
        raise CellError(
            f"git {_get_command_name(arguments)} failed in {directory}: {cause}. "
            "Check that `git status` works in the project.",
            stderr,
        )
    return os.fsdecode(completed.stdout).rstrip("\n")


def join_entries(entries: Iterable[str]) -> str:
    """Return the stdin of a command that reads `entries` with `-z`."""
    return "".join(f"{entry}\0" for entry in entries)


def split_entries(output: str) -> list[str]:
    """Return the entries that a command printed with `-z`."""
    return output.split("\0")[:-1]


def quote_alternates(*directories: Path) -> str:
    """Return `directories` as a value for GIT_ALTERNATE_OBJECT_DIRECTORIES."""
    escaped = [path.as_posix().replace("\\", "\\\\").replace('"', '\\"') for path in directories]
    return os.pathsep.join(f'"{path}"' for path in escaped)


def _get_command_name(arguments: tuple[str, ...]) -> str:
    """Return the subcommand, which follows git's own options."""
    for previous, argument in zip(("", *arguments), arguments, strict=False):
        if previous != "-c" and not argument.startswith("-"):
            return argument
    return ""


def _build_environment(directory: Path, command_name: str, *, inherit_env: bool) -> dict[str, str]:
    inherited = os.environ if inherit_env else {}
    variables = {name: value for name, value in inherited.items() if name not in _REMOVED_VARIABLES}
    # git resolves a relative entry of PATH in the working tree.
    variables["PATH"] = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
    variables["GIT_CEILING_DIRECTORIES"] = str(directory.parent)
    variables["GIT_TERMINAL_PROMPT"] = "0"
    if not (directory / ".git").exists():
        variables["GIT_DIR"] = str(directory / ".git")  # git before 2.38 ignores safe.bareRepository.
    if command_name not in _TRANSPORT_COMMANDS:  # A partial clone would fetch missing objects.
        variables |= {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
    return variables


@functools.cache
def _find_executable(search_path: str) -> str:
    """Return git's absolute path. For a bare name, Windows searches the working directory first."""
    for directory in search_path.split(os.pathsep):
        if executable := shutil.which(Path(directory, "git")):
            return executable
    raise FileNotFoundError(2, "git is not installed")
