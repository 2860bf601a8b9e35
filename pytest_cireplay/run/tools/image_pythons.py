"""Finds a Python in an image, or supplies one from conda-forge."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

from pytest_cireplay.errors import CellError
from pytest_cireplay.run.cell_directory import CONTROL, TOOL_CACHE, TOOLS
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.process import CommandResult
from pytest_cireplay.run.tools import conda
from pytest_cireplay.run.tools.interpreters import Interpreter, PythonRequest, parse_facts
from pytest_cireplay.store.layout import CacheDirectory

type RunInCell = Callable[[Sequence[str]], CommandResult]


def find_in_image(version: str | None, run: RunInCell, *, is_system: bool) -> Interpreter | None:
    """Return the image's Python with the same minor version as `version`, or None.

    A Linux distribution's Python lacks venv, pip and headers, so it is returned only with `is_system`.
    """
    request = PythonRequest.parse(version)
    names = ["python", "python3", request.command, "/opt/conda/bin/python"]
    if len(request.release) > 1:  # manylinux images have their Pythons in /opt/python.
        python_tag = request.abi_tag.removesuffix("t")
        names.insert(0, f"/opt/python/{python_tag}-{request.abi_tag}/bin/python")
    for name in dict.fromkeys(names):
        interpreter = _inspect_interpreter(name, run)
        if (
            not interpreter
            or not request.minor.matches(interpreter)
            or interpreter.executable.startswith(TOOL_CACHE)
        ):
            continue
        if is_system or interpreter.base_prefix != "/usr":
            # manylinux's interpreters contain only its build tools.
            is_default = not name.startswith("/opt/python/")
            return replace(interpreter, is_in_image=True, is_image_default=is_default)
    return None


def fetch_for_container(
    version: str | None, arch: str, run: RunInCell, context: Context, cell: str
) -> Interpreter:
    """Return conda-forge's Python of `version`, or else of its minor version. Raises CellError."""
    request = PythonRequest.parse(version)
    if len(request.release) == 1:
        request = replace(request, release=sys.version_info[:2])
    context.observer.report_progress(cell, f"supplying Python {request} to the image")
    errors = []
    for candidate in dict.fromkeys([request, request.minor]):
        name = f"python-{candidate}-{arch}"
        prefix, seen_at = context.cache / CacheDirectory.TOOLS / name, f"{TOOLS}/{name}"
        try:
            conda.install_package(
                conda.format_python_spec(candidate), prefix, context, cell, arch=arch, seen_at=seen_at
            )
        except CellError as error:
            errors.append(str(error))
            continue
        if interpreter := _inspect_interpreter(f"{seen_at}/bin/python", run):
            return interpreter
        errors.append(f"conda-forge's Python {candidate} does not run in this image, as it needs glibc")
    reason = f"the image has no Python {request}, and none could be supplied. Use --ci-image for another."
    raise CellError(reason, "\n".join(errors))


def _inspect_interpreter(executable: str, run: RunInCell) -> Interpreter | None:
    return parse_facts(run([executable, "-I", f"{CONTROL}/inside/facts.py"]).output)
