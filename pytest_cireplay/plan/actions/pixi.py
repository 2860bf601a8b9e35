"""Provides prefix-dev/setup-pixi."""

import posixpath
import shlex
from collections.abc import Mapping

from pytest_cireplay.model.ci import Step
from pytest_cireplay.model.provision import Provision
from pytest_cireplay.plan.actions.provision import is_true

# As in the action, the variables that the activation changes are exported to later steps.
_ACTIVATE = """\
env | sort > "$RUNNER_TEMP/before"
eval "$(pixi shell-hook --shell bash {options})"
env | sort | comm -13 "$RUNNER_TEMP/before" - | grep -E '^[A-Z][A-Z0-9_]*=' |
  grep -v '^PATH=' >> "$GITHUB_ENV"
echo "$CONDA_PREFIX/bin" >> "$GITHUB_PATH"
"""

# pixi requests the PyPI name of each conda package from its vendor's server, which fails behind a mirror.
# `install` then edits the cell's copy of the manifest to avoid that request, and retries once.
_INSTALL = r"""can_reach_name_table() {
  curl -sI -m 10 -o /dev/null https://conda-mapping.prefix.dev
}
drop_name_table() {
  local table=tool.pixi.
  case $manifest in *pixi.toml) table= ;; esac
  sed -i -E "/^\[$table(workspace|project)\]/a conda-pypi-map = {}" "$manifest"
}
drop_other_platforms() {
  local platform=linux-64
  if [ "$(uname -m)" = aarch64 ]; then platform=linux-aarch64; fi
  sed -i -E "0,/^platforms = \[.*\]/s//platforms = [\"$platform\"]/" "$manifest"
}
report_difference() {
  printf '{"event": "difference", "aspect": "index", "name": "%s", %s, "why": "%s"}\n' \
    "pixi's table of names" '"ci": null, "local": null' \
    "its host cannot be reached, so conda names count as PyPI names, and only this platform is solved" \
    >> "$CIREPLAY_EXCHANGE/events"
}
install() {
  if pixi install $lock "$@"; then return; fi
  if [ -n "${is_edited:-}" ] || can_reach_name_table; then return 1; fi
  is_edited=yes
  if [ -z "$manifest" ]; then manifest=$(ls pixi.toml 2>/dev/null || echo pyproject.toml); fi
  drop_name_table
  # Without a lock file pixi solves for every platform, and a mirror may have only this one.
  if [ -z "$lock" ]; then drop_other_platforms; fi
  report_difference
  pixi install "$@"
}
"""


def setup_pixi(step: Step) -> Provision:
    """Provide pixi, and install the environments that the step names."""
    inputs = step.inputs
    script = f"cd {shlex.quote(inputs.get('working-directory') or '.')}\n"
    for line in inputs.get("global-environments", "").splitlines():
        if line:
            script += f"pixi global install {shlex.join(line.split())}\n"
    if inputs.get("run-install", "").lower() != "false":
        script += _format_install_commands(inputs)
    return Provision(programs=("pixi",), script=script)


def _format_install_commands(inputs: Mapping[str, str]) -> str:
    """Return the commands that install the project's environments, and activate one if the step asks."""
    manifest = inputs.get("manifest-path", "")
    options = ["--manifest-path", manifest] if manifest else []
    environments = inputs.get("environments", "").split() or ["default"]
    script = f"{_format_lock_option(inputs, manifest)}\nmanifest={shlex.quote(manifest)}\n{_INSTALL}"
    for environment in environments:
        script += f"install {shlex.join([*options, '-e', environment])}\n"

    active = inputs.get("activate-environment", "false")
    if is_true(active):
        active = environments[0]
    if active not in ("", "false"):
        script += _ACTIVATE.format(options=shlex.join([*options, "-e", active]))
    return script


def _format_lock_option(inputs: Mapping[str, str], manifest: str) -> str:
    """Return the command that sets `$lock`. By default, an existing lock file must be up to date."""
    if is_true(inputs.get("frozen")):
        return "lock=--frozen"
    if "locked" in inputs:
        return "lock=--locked" if is_true(inputs["locked"]) else "lock="
    lock_file = shlex.quote(posixpath.join(posixpath.dirname(manifest), "pixi.lock"))
    return f"lock=; [ ! -f {lock_file} ] || lock=--locked"


ACTIONS = {"prefix-dev/setup-pixi": setup_pixi}
