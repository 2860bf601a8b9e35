"""Builds the pytest options that `cireplay run` and the plugin forward to the pytest in each cell."""

from collections.abc import Sequence

from pytest_cireplay.errors import UsageError


def build_inner_flags(
    *, maxfail: int | None, verbosity: int, tb: str, pdb: bool, stream: bool = False
) -> list[str]:
    """Return the flags that give a cell's pytest the user's `-x`, `-s`, `-vv`, `--tb` and `--pdb`."""
    flags = []
    if maxfail == 1:  # Any other number counts failed cells, and not failed tests.
        flags.append("-x")
    if stream:
        flags.append("-s")
    if verbosity > 1:
        flags.append("-vv")
    if tb not in ("auto", "no"):  # With "no" we hide the tracebacks, but reports still need them.
        flags.append(f"--tb={tb}")
    if pdb:
        flags.append("--pdb")
    return flags


def opens_debugger(pytest_args: Sequence[str]) -> bool:
    """Return whether `pytest_args` may start pdb, which needs the terminal."""
    return "--pdb" in pytest_args or "--trace" in pytest_args


def require_one_cell_to_debug(cell_count: int, cell_option: str) -> None:
    """Raise a UsageError if several cells would share the terminal. `cell_option` is how to select one."""
    if cell_count > 1:
        raise UsageError(f"--pdb needs the terminal for one cell. Select one with {cell_option}.")
