"""The plugin that every pytest run loads. It declares the options; `session.py` runs a replay."""

import pytest

from pytest_cireplay.config.options import SESSION_PLUGIN, list_option_declarations


def declare_options(parser: pytest.Parser) -> None:
    """Declare the `--ci-*` options."""
    group = parser.getgroup("cireplay", "replaying CI")
    help_text = "replay the cells of a matrix, a log, a workflow or a GitHub URL; may repeat"
    group.addoption("--ci-replay", action="append", metavar="SOURCE", help=help_text)
    for name, keywords in list_option_declarations():
        # Without `dest`, pytest compares it with that of every other option.
        group.addoption(f"--ci-{name}", dest=f"ci_{name.replace('-', '_')}", **keywords)
    group.addoption("--ci-why", action="store_true", help="find the cause of each failure by experiment")
    group.addoption("--ci-good", metavar="LOG|DATE|COMMIT", help="for --ci-why: when the job last passed")
    group.addoption("--ci-budget", metavar="SECONDS", help="for --ci-why: how long to look (default: 600)")


def check_why_options(config: pytest.Config) -> None:
    """Raise a UsageError if an option that depends on `--ci-why` is given without it."""
    if not config.option.ci_why and (config.option.ci_good or config.option.ci_budget):
        raise pytest.UsageError("--ci-good and --ci-budget require --ci-why.")


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    """Declare the options, unless a replay session has declared them."""
    if not pluginmanager.has_plugin(SESSION_PLUGIN):
        declare_options(parser)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Reject a replay that the startup hook did not intercept, before any conftest.py is imported."""
    option = early_config.known_args_namespace
    if (option.ci_replay or option.ci_why) and not early_config.pluginmanager.has_plugin(SESSION_PLUGIN):
        raise pytest.UsageError(
            "--ci-replay must be on the command line of `pytest` or `python -m pytest`, so that cireplay "
            "starts before pytest reads the project's configuration. If it is, this environment lacks "
            "pytest_cireplay.start: reinstall pytest-cireplay. In place of pytest.main(), call "
            "pytest_cireplay.api.replay()."
        )


def pytest_configure(config: pytest.Config) -> None:
    """Check the options."""
    check_why_options(config)
