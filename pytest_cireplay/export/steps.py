"""Writes each step as a call of the bootstrap's `step` function, with the step's own text as its input."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from pytest_cireplay.conventions import toxenv
from pytest_cireplay.conventions.overrides import find_override
from pytest_cireplay.conventions.pythons import get_minor_version, parse_version_request
from pytest_cireplay.errors import CellError
from pytest_cireplay.export.quoting import check_visible, format_here_document
from pytest_cireplay.guest.step_runner import build_argv
from pytest_cireplay.model.plan import BASH, PlannedStep, ReplayPlan
from pytest_cireplay.model.provision import Provision
from pytest_cireplay.plan import actions
from pytest_cireplay.text import to_one_line

_URL = re.compile(r"https?://[^\s\"'`;|&<>)]+")
_PYPI = "https://pypi.org/simple"  # The export replaces this with its user's index.
_UV = """\
(
  mkdir -p /opt/hostedtoolcache/uv/bin && cd /opt/hostedtoolcache/uv
  "$CIREPLAY_UV" pip install --quiet --python "$(command -v python)" --target package {}
  printf '#!/bin/sh\\nexec %s %s "$@"\\n' "$CIREPLAY_UV-front" "$PWD/package/bin/uv" >bin/uv
  printf '#!/bin/sh\\nexec %s tool run "$@"\\n' "$PWD/bin/uv" >bin/uvx
  chmod +x bin/uv bin/uvx
)
echo /opt/hostedtoolcache/uv/bin >> "$GITHUB_PATH"
export PATH="/opt/hostedtoolcache/uv/bin:$PATH"
"""
_FROM_CONDA_FORGE = """\
[ -x "$CIREPLAY_INSIDE/{0}" ] || {{ echo "This job needs {0} on your PATH." >&2; exit 1; }}
mkdir -p ~/.local/bin ~/.conda
ln -sf "$CIREPLAY_INSIDE/{0}" ~/.local/bin/
printf 'channels: [conda-forge]\\nalways_yes: true\\n' > ~/.conda/.condarc
export MAMBA_ROOT_PREFIX=~/micromamba
echo "MAMBA_ROOT_PREFIX=$MAMBA_ROOT_PREFIX" >> "$GITHUB_ENV"
"""
_ACTIVATE = """\
echo {0}/bin >> "$GITHUB_PATH"
printf '%s={0}\\n' pythonLocation Python_ROOT_DIR Python3_ROOT_DIR >> "$GITHUB_ENV"
export PATH="{0}/bin:$PATH"
"""


def format_steps(plan: ReplayPlan) -> Iterator[str]:
    """Yield the shell's text for each step. Raises CellError for a step that cannot be written."""
    for index, step in enumerate(plan.steps):
        versions = []
        if provision := actions.get_provision(step):
            versions = [_resolve_python_request(request, plan) for request in provision.pythons]
            step = _convert_to_script_step(step, provision, versions)
        pythons = {
            _get_python_directory(version, "x64"): toxenv.list_base_pythons(version) for version in versions
        }
        if index == 0 and not versions:  # A runner has a Python from the start.
            pythons[_get_python_directory(plan.python, "system")] = toxenv.list_base_pythons(plan.python)
        text = _format_step(step, pythons, plan)
        check_visible(
            text, f"the step `{to_one_line(step.title, 100)}`", "Leave the step out with --skip-step."
        )
        yield text


def list_index_overrides(plan: ReplayPlan) -> list[tuple[str, str]]:
    """Return each glob for CI's indexes with the URL that replaces them."""
    return [(glob, _PYPI if override == "default" else override) for glob, override in plan.index_overrides]


def apply_index_overrides(text: str, plan: ReplayPlan) -> str:
    """Return `text` with the user's overrides for CI's indexes."""
    indexes = list_index_overrides(plan)

    def replace_index(url: re.Match[str]) -> str:
        override = find_override(url[0], indexes)
        if override and not _URL.fullmatch(override):  # The shell would not parse it as one word.
            raise CellError(
                f"a step's script cannot contain the index {to_one_line(override)!r}. "
                "Pass another URL with --index."
            )
        return override or url[0]

    return _URL.sub(replace_index, text)


def _format_step(step: PlannedStep, pythons: Mapping[str, Sequence[str]], plan: ReplayPlan) -> str:
    """Return the call for `guest/export_runner.py`. `pythons` has the versions to set up, by directory."""
    try:
        build_argv(step.shell, "", allows_sh=step.is_generated)
    except ValueError as error:
        raise CellError(str(error)) from error
    fields = {
        "title": to_one_line(step.title),
        "pythons": pythons,
        "shell": None if step.is_generated else step.shell,
        "allows_sh": step.is_generated,
        "working_directory": step.working_directory,
        "timeout_seconds": _get_timeout_seconds(step),
        "continue_on_error": step.may_fail,
        "from_log": step.from_log,
        "env": {name: apply_index_overrides(value, plan) for name, value in step.env.items()},
    }
    header = json.dumps({name: value for name, value in fields.items() if value})
    return format_here_document(f"step {shlex.quote(header)}", apply_index_overrides(step.script or "", plan))


def _get_timeout_seconds(step: PlannedStep) -> float | None:
    """Return the `timeout-minutes` of `step` in seconds, or None unless it is a plain number."""
    minutes = step.timeout_minutes or ""
    return 60 * float(minutes) if re.fullmatch(r"\d*\.?\d+", minutes) else None


def _convert_to_script_step(
    step: PlannedStep, provision: Provision, versions: list[str | None]
) -> PlannedStep:
    """Return an action's step as a script. `versions` are the Pythons that it has set up."""
    text, env = "", dict(step.env)
    if versions:
        directory = _get_python_directory(versions[-1], "x64")
        if provision.activates:
            text += _ACTIVATE.format(directory)
        if "CIREPLAY_PYTHON" in provision.script:
            env["CIREPLAY_PYTHON"] = f"{directory}/bin/python"
    if provision.uv is not None:
        text += _UV.format(shlex.quote(f"uv{provision.uv}"))
    text += "".join(map(_FROM_CONDA_FORGE.format, provision.programs))
    return replace(step, script=text + provision.script, env=env, shell=BASH, is_generated=True)


def _get_python_directory(version: str | None, kind: str) -> str:
    """Return the tool cache directory of `version`. `kind` is "x64" for an action's Python, else "system"."""
    minor = toxenv.list_base_pythons(version)[-1].removeprefix("python")
    return f"/opt/hostedtoolcache/Python/{minor}/{kind}"


def _resolve_python_request(request: str, plan: ReplayPlan) -> str | None:
    """Return the version for an action's `request`: the cell's Python if their minor versions match."""
    version = parse_version_request(request)
    cell_minor_versions = [
        get_minor_version(python) for python in (plan.python, plan.replaced_python) if python
    ]
    if version is None or get_minor_version(version) in cell_minor_versions:
        return plan.python
    return version
