"""Fetches interpreters and programs from conda-forge, for this machine or for a container."""

import errno
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_cireplay.errors import CellError
from pytest_cireplay.isolation import get_python_command
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.tools.interpreters import PythonRequest
from pytest_cireplay.run.variables import get_host_variables
from pytest_cireplay.store.files import remove_path
from pytest_cireplay.store.layout import CacheDirectory
from pytest_cireplay.text import to_one_line


def list_installed_pythons(context: Context) -> Iterator[Path]:
    """Yield the prefixes of the cached conda-forge Pythons for the host."""
    prefixes = sorted((context.cache / CacheDirectory.CONDA_PYTHONS).glob("*"))
    return filter(context.is_complete, prefixes)


def install_package(
    spec: str,
    prefix: Path,
    context: Context,
    cell: str,
    *,
    arch: str | None = None,
    seen_at: str | None = None,
    post_install: Sequence[str] = (),
) -> Path:
    """Install the package `spec` into `prefix`, unless it is installed, and return `prefix`.

    With `arch`, the package is for a Linux container, in which `prefix` has the path `seen_at`.
    The command `post_install` runs before other processes can see the prefix as complete.
    Raises OSError if the disk is full, and CellError on any other failure.
    """
    with context.get_mutex(prefix), context.lock_entry(prefix, cell):
        if context.is_complete(prefix) and not context.is_damaged(prefix):
            prefix.touch()
            return prefix
        remove_path(prefix)
        job = {
            "spec": spec,
            "prefix": str(prefix),
            "cache": str(context.cache / CacheDirectory.CONDA),
            "seen_at": seen_at,
        }
        if arch:
            job["platform"] = "linux-64" if arch == "x86_64" else f"linux-{arch}"
        env = {**os.environ, **context.indexes.variables}
        if context.indexes.certificate:
            env["SSL_CERT_FILE"] = context.indexes.certificate
        # A subprocess can be stopped, and keeps py-rattler's threads out of this process.
        argv = [*get_python_command(), "-m", "pytest_cireplay.run.tools.rattler_job", json.dumps(job)]
        result = context.processes.run(
            argv, env=env, cwd=str(context.cache), deadline=context.create_deadline()
        )
        if "installed" not in result.output.splitlines():  # py-rattler can crash at exit after it succeeds.
            remove_path(prefix)
            # Callers would treat a CellError as a missing package.
            if f"(os error {errno.ENOSPC})" in result.output:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(context.cache))
            raise CellError(f"conda-forge: {to_one_line(result.output, 600)}")
        if post_install:
            context.processes.run(
                post_install, env=get_host_variables(), cwd=prefix.anchor, deadline=context.create_deadline()
            )
        context.mark_complete(prefix)
    return prefix


def format_python_spec(request: PythonRequest) -> str:
    """Return conda's specification of a Python. Raises CellError unless it is CPython."""
    if request.implementation != "cpython":
        raise CellError(f"conda-forge: it has no {request.implementation}")
    version = f"=={request.number}" if len(request.release) == 3 else f"{request.number}.*"
    if request.release[:2] < (3, 13):
        return f"python {version} *_cpython"
    return f"python {version} *_{request.abi_tag}"
