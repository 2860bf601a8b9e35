"""Finds a cell's interpreter on the host: an installed one, else uv's, else conda-forge's."""

import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pytest_cireplay.errors import CellError
from pytest_cireplay.guest import GUEST_DIRECTORY
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.process import CommandResult
from pytest_cireplay.run.tools import conda
from pytest_cireplay.run.tools.interpreters import Interpreter, PythonRequest, parse_facts
from pytest_cireplay.run.variables import get_host_variables, select_user_variables
from pytest_cireplay.store.files import format_file_stamp, read_regular_file, remove_path, write_record
from pytest_cireplay.store.layout import CacheDirectory, compute_key

_FACTS_SCRIPT = GUEST_DIRECTORY / "facts.py"


def find_interpreter(
    version: str | None,
    context: Context,
    cell: str,
    *,
    loads_sqlite_extensions: bool = False,
    is_portable: bool = False,
) -> Interpreter:
    """Return exactly `version` if it is available, else another patch release of the same minor version."""
    request = PythonRequest.parse(version)
    request = replace(request, loads_sqlite_extensions=loads_sqlite_extensions, is_portable=is_portable)
    if is_portable and len(request.release) == 1:
        request = replace(request, release=sys.version_info[:2])
    try:
        return context.compute_once(
            ("interpreter", request), lambda: _find_or_download(request, context, cell)
        )
    except CellError:
        if not loads_sqlite_extensions:
            raise
        return find_interpreter(version, context, cell, is_portable=is_portable)


def _find_or_download(request: PythonRequest, context: Context, cell: str) -> Interpreter:
    errors: list[str] = []
    if request != request.minor:
        if interpreter := _find_installed(request, context):
            return interpreter
        # A patch release that could not be fetched is not tried again on every run.
        missing_record = context.cache / CacheDirectory.INTERPRETERS / f"missing-{request}"
        if context.refresh or not missing_record.exists():
            if interpreter := _download_interpreter(request, context, cell, errors):
                return interpreter
            write_record(missing_record, {})

    interpreter = _find_installed(request.minor, context) or _download_interpreter(
        request.minor, context, cell, errors
    )
    interpreter = interpreter or _find_installed(request.minor, context, is_distribution=True)
    if interpreter is None:
        raise CellError(
            f"Python {request} is not on this machine and could not be fetched. Install it, name an "
            "environment with --ci-python, or take another with --ci-set python=VERSION.",
            "\n".join(errors),
        )
    return interpreter


def _download_interpreter(
    request: PythonRequest, context: Context, cell: str, errors: list[str]
) -> Interpreter | None:
    """Return uv's build for `request`, or else conda-forge's. Append error messages to `errors`."""
    context.observer.report_progress(cell, f"fetching Python {request}")
    for fetch in (_install_with_uv, _install_from_conda):
        try:
            interpreter = inspect_interpreter(fetch(request, context, cell), context)
        except CellError as error:
            errors.append(str(error))
            continue
        if interpreter and request.matches(interpreter):
            return interpreter
    return None


def inspect_interpreter(executable: str, context: Context, *, refresh: bool = False) -> Interpreter | None:
    """Return the Interpreter for `executable`, or None if it is not a Python.

    The result is cached until the file changes, or `refresh` is set.
    """
    try:
        file_stamp = format_file_stamp(Path(executable).stat())
    except OSError:
        return None
    record = (
        context.cache
        / CacheDirectory.INTERPRETERS
        / f"{compute_key(executable, file_stamp, format_file_stamp(_FACTS_SCRIPT.stat()))}.json"
    )
    interpreter = parse_facts(read_regular_file(record))
    if interpreter is None or refresh:
        result = _run_command([executable, "-I", "-S", str(_FACTS_SCRIPT)], get_host_variables(), context)
        interpreter = parse_facts(result.output)
        # The target of a shim or a wrapper script can change while the file stays the same.
        if interpreter and Path(interpreter.executable).resolve() == Path(executable).resolve():
            write_record(record, vars(interpreter))
    return interpreter


def _find_installed(
    request: PythonRequest, context: Context, *, is_distribution: bool = False
) -> Interpreter | None:
    """Return an installed Python that matches `request`.

    `is_distribution` selects the Linux distribution's Python in /usr, which is otherwise skipped because it
    may lack venv and headers.
    """
    for path in _list_candidates(request, context):
        if _remove_if_damaged(path, context):
            continue
        interpreter = inspect_interpreter(str(path), context)
        if (
            interpreter is None
            or not request.matches(interpreter)
            or (interpreter.base_prefix == "/usr") != is_distribution
        ):
            continue
        if not request.is_portable or _is_portable(Path(interpreter.base_prefix), context):
            return interpreter
    return None


def _is_portable(prefix: Path, context: Context) -> bool:
    """Return whether the Python in `prefix` is uv's or conda-forge's build, which needs only glibc."""
    is_cached = prefix.parent in (
        context.cache / CacheDirectory.PYTHONS,
        context.cache / CacheDirectory.CONDA_PYTHONS,
    )
    return is_cached or prefix.parent.match("uv/python")


def _remove_if_damaged(executable: Path, context: Context) -> bool:
    """Remove a cached Python and return True if it is damaged. Otherwise mark it as recently used."""
    for directory in executable.parents:
        if directory.parent in (
            context.cache / CacheDirectory.PYTHONS,
            context.cache / CacheDirectory.CONDA_PYTHONS,
        ):
            if context.is_damaged(directory.resolve()):
                remove_path(directory.resolve())
                return True
            directory.touch()
    return False


def _list_candidates(request: PythonRequest, context: Context) -> Iterator[Path]:
    """Yield the executables that may match `request`: those on PATH, then those of version managers."""
    if len(request.release) == 1 and request.implementation == "cpython":
        yield Path(sys.executable).resolve()
    # Shims are skipped: an inactive one fails, and their target directories are searched below.
    on_path = [Path(directory) for directory in os.get_exec_path() if Path(directory).name != "shims"]
    prefixes = [Path(sys.base_prefix), *_list_managed_prefixes(context)]
    if sys.platform == "win32":
        name = f"{request.command}.exe" if request.free_threaded else "python.exe"
        directories = [*(directory for directory in on_path if directory.name != "WindowsApps"), *prefixes]
    else:
        name = request.command
        directories = [*on_path, *(prefix / "bin" for prefix in prefixes)]
    executables = [directory / name for directory in directories if os.access(directory / name, os.X_OK)]
    for executable in dict.fromkeys(map(_get_base_interpreter, executables)):
        # An activated .venv puts a directory of the working tree on PATH, and a commit can replace its files.
        is_in_tree = executable.parent.resolve().is_relative_to(context.project.root)
        if not is_in_tree or any(map(executable.is_relative_to, prefixes)):
            yield executable


def _get_base_interpreter(executable: Path) -> Path:
    """Return the base interpreter if `executable` is in a virtual environment, which may be deleted."""
    if (executable.parent.parent / "pyvenv.cfg").exists():
        return executable.resolve()
    return executable


def _list_managed_prefixes(context: Context) -> Iterator[Path]:
    """Yield the prefixes of the Pythons that pyenv, uv, asdf, mise, conda or cireplay has installed."""
    home, environ = Path.home(), os.environ
    data = Path(environ.get("XDG_DATA_HOME") or home / ".local" / "share")
    pyenv = Path(environ.get("PYENV_ROOT") or home / ".pyenv")
    parents = [
        pyenv / "versions",
        pyenv / "pyenv-win" / "versions",
        Path(environ.get("UV_PYTHON_INSTALL_DIR") or data / "uv" / "python"),
        home / ".asdf" / "installs" / "python",
        data / "mise" / "installs" / "python",
        home / "AppData" / "Roaming" / "uv" / "python",
        home / "AppData" / "Local" / "Programs" / "Python",
        context.cache / CacheDirectory.PYTHONS,
    ]
    for parent in parents:
        if os.access(parent, os.R_OK):  # After `su`, a variable may name another user's directory.
            yield from sorted(parent.glob("[!.]*"), reverse=True)
    for line in read_regular_file(home / ".conda" / "environments.txt").splitlines():
        if line:
            yield Path(line)
    yield from conda.list_installed_pythons(context)


def _install_with_uv(request: PythonRequest, context: Context, cell: str) -> str:
    """Install `request` into the cache with uv, and return its executable."""
    env = {
        **get_host_variables(),
        **select_user_variables(
            ["HOME", "UV_PYTHON_*", "UV_PYPY_INSTALL_MIRROR", "UV_CONFIG_FILE", "UV_NO_CONFIG"]
        ),
        **context.indexes.variables,
        "UV_PYTHON_INSTALL_DIR": str(context.cache / CacheDirectory.PYTHONS),
        "UV_NO_CACHE": "1",
        "UV_HTTP_RETRIES": "0",  # conda-forge is the fallback.
    }
    if context.indexes.certificate:
        env["SSL_CERT_FILE"] = context.indexes.certificate
    name = f"{request.implementation}-{request.number}"
    if request.free_threaded:
        name += "+freethreaded"
    result = _run_command([context.uv, "python", "install", "--no-bin", "--no-registry", name], env, context)
    interpreter = _find_installed(request, context) if result.code == 0 else None
    if interpreter is None:
        raise CellError(f"uv: {result.output.strip()}")
    context.mark_complete(Path(interpreter.base_prefix))
    return interpreter.executable


def _install_from_conda(request: PythonRequest, context: Context, cell: str) -> str:
    """Install conda-forge's build for `request` into the cache, and return its executable."""
    prefix = context.cache / CacheDirectory.CONDA_PYTHONS / f"python-{request}"
    executable = str(prefix / "python.exe" if sys.platform == "win32" else prefix / "bin" / "python")
    # The package's bytecode is stale once installed, and a sandbox mounts the prefix read-only.
    arguments = ["-q", "-x", "/(test|site-packages|idlelib)/", str(prefix / "lib")]
    compile_command = [executable, "-I", "-m", "compileall", *arguments]
    conda.install_package(
        conda.format_python_spec(request), prefix, context, cell, post_install=compile_command
    )
    return executable


def _run_command(argv: list[str], env: dict[str, str], context: Context) -> CommandResult:
    context.cache.mkdir(parents=True, exist_ok=True)
    # uv reads the uv.toml of every parent directory, and the cache may be inside the working tree.
    return context.processes.run(argv, env=env, cwd=context.cache.anchor, deadline=context.create_deadline())
