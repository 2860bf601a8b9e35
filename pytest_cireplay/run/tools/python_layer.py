"""Builds a cell's Python prefix, with pip, as an overlay layer that all cells and projects share."""

import sys
from datetime import UTC, datetime
from pathlib import Path

from pytest_cireplay.guest import GUEST_DIRECTORY
from pytest_cireplay.run.cell_directory import CONTROL
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.guest_files import compute_guest_digest
from pytest_cireplay.run.tools.interpreters import Interpreter
from pytest_cireplay.run.tools.programs import install_wheels, lock_tool_directory
from pytest_cireplay.run.variables import get_host_variables
from pytest_cireplay.store.files import make_directory, remove_path
from pytest_cireplay.store.layout import CacheDirectory, compute_key

_PREFIX_SCRIPT = GUEST_DIRECTORY / "prefix.py"
_PIP_LAUNCHER = """\
#!{prefix}/bin/python
import sys
from pip._internal.cli.main import main
sys.exit(main())
"""


def get_python_layer(
    python: Interpreter,
    prefix: str,
    requirements: list[str],
    date: datetime | None,
    context: Context,
    cell: str,
) -> Path | None:
    """Return a layer that has `python` at `prefix`, with `requirements` as of `date`.

    Return None if the index lacks them. The layer is built on the host, so no project can influence it.
    """
    day = f"{date or datetime.now(UTC):%Y-%m-%d}"
    interpreter = python.get_identity()
    key = compute_key(
        interpreter, prefix, requirements, day, context.indexes.cache_key, compute_guest_digest()
    )
    directory = context.cache / CacheDirectory.TOOLS / f"pip-{key}-host"
    with lock_tool_directory(directory, context, cell):
        if context.is_damaged(directory) or not context.is_complete(directory):
            remove_path(directory)
            date_options = [f"--exclude-newer={day}T00:00:00Z"] if date else []
            if not _build_prefix(
                python, prefix, directory / "layer", [*date_options, *requirements], context
            ):
                remove_path(directory)
                return None
            context.mark_complete(directory)
    return directory / "layer"


def _build_prefix(
    python: Interpreter, prefix: str, layer: Path, install_arguments: list[str], context: Context
) -> bool:
    """Create `prefix` in `layer`, and return whether that succeeded."""
    assert sys.platform == "linux"
    host_prefix = make_directory(layer / "root" / prefix.lstrip("/"))
    argv = [python.executable, "-I", "-S", str(_PREFIX_SCRIPT), "layer", str(host_prefix)]
    argv.append(f"{CONTROL}/site/sitecustomize.py")
    if context.processes.run(
        argv, env=get_host_variables(), cwd="/", deadline=context.create_deadline()
    ).code:
        return False
    site_packages = host_prefix / Path(python.stdlib).relative_to(python.base_prefix) / "site-packages"
    options = ["--python", python.executable, "--compile-bytecode", "--target", str(site_packages)]
    if install_wheels([*options, *install_arguments], context, UV_HTTP_RETRIES="0").code:
        return False
    for leftover in ("bin", ".lock"):
        remove_path(site_packages / leftover)
    for name in ("pip", "pip3", f"pip{python.release[0]}.{python.release[1]}"):
        launcher = host_prefix / "bin" / name
        launcher.write_text(_PIP_LAUNCHER.format(prefix=prefix))
        launcher.chmod(0o755)
    return True
