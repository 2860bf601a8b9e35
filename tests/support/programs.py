"""Fetches the sandbox's programs and crane once for all test runs of this checkout, on a machine that lacks them."""

import contextlib
import shutil
from pathlib import Path

from pytest_cireplay.config.indexes import read_indexes
from pytest_cireplay.errors import CellError
from pytest_cireplay.machine.sandbox import find_sandbox_problem
from pytest_cireplay.model.project import Project
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.tools import conda

_CACHE = Path(__file__).parents[2] / ".pytest_cache" / "programs"
PROGRAMS_DIRECTORY = _CACHE / "bin"
_PACKAGES = {"bwrap": "bubblewrap", "slirp4netns": "slirp4netns", "crane": "crane"}


def fetch_sandbox_programs():
    """Link each missing program into PROGRAMS_DIRECTORY. A failed download is left for the tests to report."""
    missing = [name for name in _PACKAGES if not (shutil.which(name) or (PROGRAMS_DIRECTORY / name).exists())]
    if missing and find_sandbox_problem():
        missing = [name for name in missing if name == "crane"]
    if not missing:
        return
    PROGRAMS_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with Context(Project(root=_CACHE), read_indexes()) as context:
        context.cache = _CACHE
        for name in missing:
            with contextlib.suppress(CellError, FileExistsError):  # Another xdist worker may link it first.
                prefix = conda.install_package(_PACKAGES[name], _CACHE / name, context, "tests")
                (PROGRAMS_DIRECTORY / name).symlink_to(prefix / "bin" / name)


def make_path_without_sandbox_programs(directory):
    """Fill `directory` with links to the other programs that a replay needs, and return it as a PATH."""
    directory.mkdir()
    for name in ("git", "unshare", "nsenter", "true"):
        (directory / name).symlink_to(shutil.which(name))
    return str(directory)
