"""Infers the environment, Python version, test command and directory of a step."""

import re
from collections.abc import Mapping, Sequence

from pytest_cireplay.model.ci import Package, Step
from pytest_cireplay.requirements import normalize_name
from pytest_cireplay.sources.logs.environments import (
    BASE,
    UNRELATED,
    Environment,
    Environments,
    get_environment_key,
)
from pytest_cireplay.sources.logs.pytest_report import PytestSession
lazy from pytest_cireplay.shell import find_test_commands

# Plugins whose distribution name does not start with "pytest-".
_UNPREFIXED = (
    r"anyio|hypothesis|faker|typeguard|jaxtyping|respx|syrupy|time-machine|requests-mock|pyfakefs|nbval"
    r"|nbmake|flaky|langsmith|dash|zarr|hydra-core|schemathesis|inline-snapshot|logfire|ddtrace|allure-pytest"
)
# Well-known plugins whose name does start with "pytest-", for a log that does not show their installation.
_PREFIXED = (
    r"cov|xdist|mock|asyncio|timeout|benchmark|django|rerunfailures|randomly|random-order|sugar|html|metadata"
    r"|instafail|forked|env|subtests|httpx|httpserver|qt|mpl|json-report|order|repeat|split|socket|testmon"
    r"|doctestplus|remotedata|arraydiff|aiohttp|trio|flask|bdd|check|codspeed|regressions|datadir|xvfb"
    r"|error-for-skips|github-actions-annotate-failures|freezer|recording|playwright|base-url|dependency"
    r"|cases|lazy-fixtures?|dotenv|retry|flakefinder"
)
_MAY_TEST = r"(?i)test|\b(?:tox|nox|make|coverage|check|hatch|just|invoke|poe)\b"


def snapshot_environment(
    environments: Environments, session: PytestSession | None, step: Step | None
) -> Environment:
    """Return a copy of the environment that `session` ran in, or that `step` used if `session` is None."""
    key = _get_session_key(environments, session) if session else _get_step_key(environments)
    environment = environments[key]
    python = environment.python or _infer_inherited_python(environments, key, step)
    snapshot = Environment(packages=dict(environment.packages), python=python)
    if session is None:
        return snapshot
    for name, version in (session.versions | _get_plugin_versions(session, snapshot.packages)).items():
        snapshot.confirm(Package(name=normalize_name(name), version=version))
    if session.python:
        is_free_threaded = re.search(r"\dt(?:\.exe)?$|freethreaded", session.executable or "")
        snapshot.record_python(session.python + ("t" if is_free_threaded else ""))
    return snapshot


def _get_step_key(environments: Environments) -> str:
    """Return the key of the step's environment if it is certain, or else of the last changed environment."""
    current = environments[environments.current]
    if current.is_separate or current.is_managed or (current.packages and not environments.changed_in_step):
        return environments.current
    return environments.last_changed


def _get_session_key(environments: Environments, session: PytestSession) -> str:
    """Return the key of the environment in pytest's header, or else of one with that pytest version."""
    key = session.environment
    is_separate = environments[key].is_separate
    if session.executable and not key.startswith("<docker"):
        executable_key = get_environment_key(session.executable)
        if executable_key != BASE and executable_key in environments.all:
            return executable_key
    if not is_separate:
        other_keys = [other for other in environments.all if other != UNRELATED]
    # The directory is unknown, so it may be any environment that this step changed.
    elif key.startswith("<"):
        other_keys = [other for other in environments.changed_in_step if other != BASE]
    else:
        other_keys = []
    for candidate in (key, *reversed(other_keys)):
        pytest = environments[candidate].packages.get("pytest")
        if pytest and session.versions.get("pytest", pytest.version) == pytest.version:
            return candidate
    return key


def _infer_inherited_python(environments: Environments, key: str, step: Step | None) -> str | None:
    """Return the job's Python for the environment `key`, unless its name or paths imply another version."""
    env = step.env if step else {}
    base_python = environments[BASE].python or _parse_tool_cache_python(env.get("pythonLocation", ""))
    environment_python = environments[key].minor_python or _parse_named_python(key, env)
    if key.startswith("<docker") or not base_python:
        return environment_python
    if environment_python and not f"{base_python.removesuffix('t')}.".startswith(
        f"{environment_python.removesuffix('t')}."
    ):
        return environment_python
    return base_python


def _parse_tool_cache_python(location: str) -> str | None:
    """Return the version of the interpreter in a directory of the runner's tool cache."""
    found = re.search(r"[\\/]Python[\\/](\d[\w.]+)[\\/]\w+(-freethreaded)?$", location)
    if not found:
        return None
    return found[1] + ("t" if found[2] else "")


def _parse_named_python(key: str, env: Mapping[str, str]) -> str | None:
    """Return the version in an environment's name, such as `py312`, or else in UV_PYTHON."""
    if found := re.search(r"(?:py|-)3[.-]?(\d\d?)(?!\d)", key):
        return f"3.{found[1]}"
    if re.fullmatch(r"3\.[\d.]+t?", env.get("UV_PYTHON", "")):
        return env["UV_PYTHON"]
    return None


def _get_plugin_versions(session: PytestSession, packages: dict[str, Package]) -> dict[str, str]:
    """Return the versions of the session's plugins by distribution name, where that name is known.

    pytest's header strips the "pytest-" prefix from plugin names.
    """
    plugins = {}
    for short_name, version in session.plugins.items():
        name = normalize_name(short_name)
        if f"pytest-{name}" in packages or re.fullmatch(_PREFIXED, name):
            plugins[f"pytest-{name}"] = version
        elif name.startswith("pytest-") or re.fullmatch(_UNPREFIXED, name):
            plugins[name] = version
    return plugins


def find_command(
    script: str | None, shell: str | None, sessions: Sequence[PytestSession], chosen: PytestSession | None
) -> str | None:
    """Return the command in `script` that started the session `chosen`, or else its first test command."""
    if not script or not re.search(_MAY_TEST, script):
        return None
    commands = find_test_commands(script, shell)
    if sessions and not commands:  # pytest ran, so a script that is named for tests started it
        commands = find_test_commands(script, shell, scripts=True)
    if chosen and len(commands) > 1:
        commands = [each for each in commands if re.search(r"py\.?test|\b[tn]ox\b", each)] or commands
        index = next(index for index, session in enumerate(sessions) if session is chosen)
        return commands[min(index, len(commands) - 1)]
    return commands[0] if commands else None


def get_relative_directory(rootdir: str, workspace: str | None) -> str | None:
    """Return pytest's `rootdir` relative to `workspace`, or None if it is outside."""
    if not workspace:
        return None
    path = rootdir.replace("\\", "/").rstrip("/") + "/"
    root = workspace.replace("\\", "/").rstrip("/") + "/"
    if not path.startswith(root):
        return None
    return path.removeprefix(root).rstrip("/") or "."


def find_workspace(path: str) -> str | None:
    """Return the runner's workspace that contains `path`, for a log that has no checkout step."""
    found = re.match(r".*?[\\/](?:_?work|__w|a)[\\/]([^\\/]+)[\\/]\1(?=[\\/]|$)", path[:500])
    return found[0] if found else None
