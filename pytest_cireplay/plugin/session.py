"""Runs the outer pytest of a replay, with none of the project's configuration, plugins or conftest files."""

import argparse
import gc
import os
from collections.abc import Sequence
from pathlib import Path
lazy from importlib.metadata import entry_points

import pytest

from pytest_cireplay.config.options import SESSION_PLUGIN
from pytest_cireplay.config.state import get_state_directory
from pytest_cireplay.isolation import is_installed_from_tree
from pytest_cireplay.plugin import entry
from pytest_cireplay.report.files import validate_output_path
lazy from pytest_cireplay.plugin.arguments import convert_to_usage_errors
lazy from pytest_cireplay.plugin.cells import register_plugins
lazy from pytest_cireplay.plugin.why import Explainer

# These configure the project's tests, and may name its modules.
_IGNORED_VARIABLES = ("PYTEST_ADDOPTS", "PYTEST_PLUGINS")
_GC_THRESHOLD = 100_000  # Imports allocate many objects and little garbage.


def run_pytest(
    arguments: Sequence[str], inner_arguments: Sequence[str], plugins: Sequence[object] = ()
) -> int:
    """Run pytest with `arguments` and return its exit code. `inner_arguments` go to each cell's pytest."""
    neutral_arguments = [
        *("-c", str(Path(__file__).with_name("empty.ini")), "--rootdir=."),
        *("--noconftest", "--disable-plugin-autoload", "--capture=no", "--assert=plain"),
    ]
    gc.set_threshold(_GC_THRESHOLD)
    session = _ReplaySession(arguments, inner_arguments)
    return int(pytest.main([*arguments, *neutral_arguments], plugins=[session, *plugins]))


class _ReplaySession:
    """The plugin that completes the neutral configuration, and registers the plugin that runs the cells."""

    __name__ = SESSION_PLUGIN  # pluggy registers it under this name.

    def __init__(self, arguments: Sequence[str], inner_arguments: Sequence[str]) -> None:
        self._arguments = list(arguments)
        self._inner_arguments = list(inner_arguments)
        self._hidden_variables = {
            name: os.environ.pop(name) for name in _IGNORED_VARIABLES if name in os.environ
        }

    def pytest_addoption(self, parser: pytest.Parser) -> None:
        entry.declare_options(parser)

    @pytest.hookimpl(tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config, parser: pytest.Parser) -> None:
        os.environ.update(self._hidden_variables)  # `pass-env` may name them.
        early_config.known_args_namespace.cov_source = []  # With `-p pytest_cov`, it would read .coveragerc.
        self._load_plugins_for_unknown_options(early_config, parser)
        self._user_options = parser.parse_known_args(self._arguments)
        if early_config.pluginmanager.has_plugin("cacheprovider"):
            cache_directory = get_state_directory(".pytest_cache")
            parser.addini("cache_dir", "Cache directory path", default=str(cache_directory))

    def _load_plugins_for_unknown_options(self, config: pytest.Config, parser: pytest.Parser) -> None:
        """Load installed plugins, xdist first, while the command line has an undeclared option.

        They miss `pytest_load_initial_conftests`, in which plugins such as pytest-env read the project.
        """
        manager = config.pluginmanager
        for is_xdist in (True, False):
            if not parser.parse_known_and_unknown_args(self._arguments)[1]:
                return
            for plugin in entry_points(group="pytest11"):
                if (plugin.name == "xdist") != is_xdist or manager.is_blocked(plugin.name):
                    continue
                if not is_installed_from_tree(plugin) and not manager.is_registered(module := plugin.load()):
                    manager.register(module, plugin.name)

    def pytest_configure(self, config: pytest.Config) -> None:
        option = config.option
        config._inipath = None  # The header would name empty.ini.
        if option.help:
            return
        entry.check_why_options(config)
        if option.ci_why and not option.ci_replay:
            raise pytest.UsageError("--ci-why needs the red job: add --ci-replay SOURCE.")
        if not option.ci_replay:
            raise pytest.UsageError("--ci-replay must be on the command line, not in PYTEST_ADDOPTS.")
        if junit_path := getattr(option, "xmlpath", None):
            with convert_to_usage_errors():
                validate_output_path(Path(junit_path), option.ci_replay)
        option.ci_inner = _get_inner_arguments(self._user_options, self._inner_arguments)
        if getattr(option, "numprocesses", None):  # With -n, xdist has replaced the values of --tx.
            option.tx += self._user_options.tx
        if option.ci_why and not option.collectonly:
            config.pluginmanager.register(Explainer(config), "cireplay-why")
        else:
            register_plugins(config)

    def pytest_unconfigure(self) -> None:
        gc.freeze()  # Skips the garbage collections of pytest and Python at exit.


def _get_inner_arguments(user_options: argparse.Namespace, inner_arguments: list[str]) -> list[str]:
    """Return `inner_arguments` with the user's `-s` and `-c`, which the neutral arguments override."""
    forwarded = ["-s"] if user_options.capture == "no" else []
    if user_options.inifilename not in (None, os.devnull):
        forwarded += ["-c", user_options.inifilename]
    return [*forwarded, *inner_arguments]
