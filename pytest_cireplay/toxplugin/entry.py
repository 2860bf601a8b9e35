"""Declares the options in every run of tox. The rest of the plugin is imported only with `--ci-replay`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from tox.plugin import impl
from tox.report import HandledError

from pytest_cireplay.config.options import list_option_declarations
lazy from pytest_cireplay.toxplugin.cells import add_cells

if TYPE_CHECKING:
    from tox.config.cli.parser import ToxParser
    from tox.config.sets import ConfigSet
    from tox.session.state import State

_TYPES = {"store": str, "append": list[str], "store_true": bool}

NEUTRAL_CONFIG = Path(__file__).with_name("neutral.ini")


@impl
def tox_add_option(parser: ToxParser) -> None:
    """Declare the `--ci-*` options."""
    text = "add an environment for each cell of a CI matrix, log, workflow or run; may repeat"
    replay: dict[str, object] = {"action": "append", "default": None, "metavar": "SOURCE", "help": text}
    for name, keywords in [("replay", replay), *list_option_declarations()]:
        if name == "jobs":
            continue  # That is run-parallel's -p.
        declared: dict[str, Any] = {**keywords, "of_type": _TYPES[str(keywords["action"])]}
        parser.add_argument(f"--ci-{name}", **declared)


@impl
def tox_add_core_config(core_conf: ConfigSet, state: State) -> None:
    """With `--ci-replay`, add an environment for each cell."""
    if not getattr(state.conf.options, "ci_replay", None):
        return
    if state.conf.options.config_file != NEUTRAL_CONFIG:
        raise HandledError(
            "--ci-replay must be on the command line of `tox` or `python -m tox`, or in TOX_CI_REPLAY, so "
            "that cireplay starts before tox reads the project's configuration. If it is, this environment "
            "lacks pytest_cireplay.start: reinstall pytest-cireplay."
        )
    add_cells(state)
