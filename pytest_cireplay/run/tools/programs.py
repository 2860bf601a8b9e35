"""Finds or fetches the programs that a sandbox needs, and those that a cell is given."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
lazy from importlib.metadata import version

lazy from packaging.specifiers import InvalidSpecifier, SpecifierSet

from pytest_cireplay.config.indexes import get_index_url
from pytest_cireplay.errors import CellError
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.process import CommandResult
from pytest_cireplay.run.tools import conda
from pytest_cireplay.run.variables import get_host_variables, select_user_variables
from pytest_cireplay.store.files import remove_path
from pytest_cireplay.store.layout import CacheDirectory, compute_key

_MIN_BUBBLEWRAP_VERSION = (0, 5)  # the first with --clearenv
# An older uv does not read the system's settings, which hold CI's date and the user's indexes.
_MIN_UV_DATE = datetime(2024, 11, 1, tzinfo=UTC)


def get_bubblewrap(context: Context, cell: str) -> str:
    """Return the path of bubblewrap."""

    def find() -> str:
        path = shutil.which("bwrap")
        if path and _query_version(path) >= _MIN_BUBBLEWRAP_VERSION:
            return path
        try:
            return str(_install_from_conda("bubblewrap", context, cell) / "bin" / "bwrap")
        except CellError as error:
            reason = f"bubblewrap could not be fetched ({error}). Install it, or use --ci-backend docker."
            raise CellError(reason, str(error)) from error

    return context.compute_once("bubblewrap", find)


def get_slirp4netns(context: Context, cell: str) -> str | None:
    """Return the path of slirp4netns, or None if it is unavailable or cannot create its TAP device."""

    def find() -> str | None:
        if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
            return None
        if path := shutil.which("slirp4netns"):
            return path
        try:
            return str(_install_from_conda("slirp4netns", context, cell) / "bin" / "slirp4netns")
        except CellError:
            return None

    return context.compute_once("slirp4netns", find)


def get_conda_program(program: str, context: Context, cell: str, arch: str | None) -> str:
    """Return the path of conda-forge's `program`, relative to the tools directory."""
    name = f"program-{program}-{arch or 'host'}"
    conda.install_package(program, context.cache / CacheDirectory.TOOLS / name, context, cell, arch=arch)
    return f"{name}/bin/{program}"


def get_bundled_uv(context: Context, cell: str, arch: str | None) -> str:
    """Return the path of cireplay's uv release, relative to the tools directory. `arch` is a container's."""
    if arch:
        return get_matching_uv(f"=={version('uv')}", None, context, cell, arch)
    directory = context.cache / CacheDirectory.TOOLS / f"uv-{version('uv')}-host"
    with lock_tool_directory(directory, context, cell):
        program = directory / "bin" / "uv"
        if (
            context.is_damaged(directory)
            or not program.is_file()
            or _get_file_size(program) != _get_file_size(Path(context.uv))
        ):
            remove_path(directory)
            program.parent.mkdir(parents=True)
            shutil.copy(context.uv, program)
            context.mark_complete(directory)
    return f"{directory.name}/bin/uv"


def get_matching_uv(
    specifier: str, date: datetime | None, context: Context, cell: str, arch: str | None
) -> str:
    """Return the path of the newest uv that matches `specifier` and was released by `date`."""
    try:
        SpecifierSet(specifier)
    except InvalidSpecifier:
        raise CellError(f"{specifier!r} is not a valid version specifier for uv.") from None
    day = f"{max(date, _MIN_UV_DATE):%Y-%m-%d}T00:00:00Z" if date else None
    is_exact = specifier.startswith("==") and not specifier.endswith("*")
    today = None if day or is_exact else f"{datetime.now(UTC):%Y-%m-%d}"  # A range admits new releases.
    directory = (
        context.cache / CacheDirectory.TOOLS / f"uv-{compute_key(specifier, day or today)}-{arch or 'host'}"
    )
    with lock_tool_directory(directory, context, cell):
        if context.is_damaged(directory) or not (directory / "bin" / "uv").is_file():
            remove_path(directory)
            context.observer.report_progress(cell, "fetching uv")
            arguments = ["--python", sys.executable, "--target", str(directory), f"uv{specifier}"]
            if arch:
                arguments.append(f"--python-platform={arch}-unknown-linux-musl")
            if day:
                arguments.append(f"--exclude-newer={day}")
            result = install_wheels(arguments, context)
            if result.code or not (directory / "bin" / "uv").is_file():
                remove_path(directory)
                raise CellError(f"uv{specifier} could not be fetched.", result.output)
            context.mark_complete(directory)
    return f"{directory.name}/bin/uv"


@contextmanager
def lock_tool_directory(directory: Path, context: Context, cell: str) -> Iterator[None]:
    """Lock `directory` against other threads and processes, and then mark it as recently used."""
    with context.get_mutex(directory), context.lock_entry(directory, cell):
        yield
        if directory.exists():
            directory.touch()


def install_wheels(arguments: list[str], context: Context, **variables: str) -> CommandResult:
    """Run `uv pip install` on this machine, with the user's default index. It builds nothing."""
    indexes = context.indexes
    env = {**get_host_variables(), **select_user_variables(["HOME"]), **indexes.variables, **variables}
    if indexes.default:
        env["UV_DEFAULT_INDEX"] = get_index_url(indexes.default)
    if indexes.certificate:
        env["SSL_CERT_FILE"] = indexes.certificate
    argv = [context.uv, "pip", "install", "--no-config", "--no-cache", "--only-binary=:all:", *arguments]
    return context.processes.run(argv, env=env, cwd=str(context.cache), deadline=context.create_deadline())


def _install_from_conda(name: str, context: Context, cell: str) -> Path:
    context.observer.report_progress(cell, f"fetching {name}")
    return conda.install_package(
        name, context.cache / CacheDirectory.TOOLS / f"program-{name}-host", context, cell
    )


def _query_version(program: str) -> tuple[int, ...]:
    stdout = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    return tuple(map(int, re.findall(r"\d+", stdout)))


def _get_file_size(path: Path) -> int:
    return path.stat().st_size
