"""Provides the actions that create a conda environment. As in CI, only login shells activate it."""

import json
import shlex
from collections.abc import Mapping

from pytest_cireplay.model.ci import Step
from pytest_cireplay.model.provision import Provision
from pytest_cireplay.plan.actions.provision import is_true

MICROMAMBA = "mamba-org/setup-micromamba"

# conda's entry points go through a wrapper, which pins the versions of CI's log.
INSTALL_CONDA = """\
export CONDA=~/miniconda3
if [ ! -d "$CONDA" ]; then
  CIREPLAY_NO_PINS=1 micromamba create --quiet --yes --no-rc -c conda-forge --prefix "$CONDA" conda
  mv "$CONDA/bin/conda" "$CONDA/bin/conda-itself"
  for program in bin/conda condabin/conda; do
    rm -f "$CONDA/$program"
    printf '#!/bin/sh\\nexec "%s" "%s" "$@"\\n' "$CIREPLAY_INSIDE/conda-front.sh" "$CONDA/bin/conda-itself" \\
      > "$CONDA/$program"
    chmod +x "$CONDA/$program"
  done
  ln -s conda "$CONDA/condabin/mamba"
fi
export PATH="$CONDA/condabin:$PATH"
echo "CONDA=$CONDA" >> "$GITHUB_ENV"
echo "$CONDA/condabin" >> "$GITHUB_PATH"
"""
_CONDA_PROFILE = """\
echo '. "$CONDA/etc/profile.d/conda.sh"; mamba() { conda "$@"; }' >> ~/.bash_profile
"""
_MICROMAMBA_PROFILE = """\
prefix=$(ls -dt "$MAMBA_ROOT_PREFIX"/envs/*/ | head -n 1)
echo 'eval "$(micromamba shell hook --shell bash)"' >> ~/.bash_profile
echo "micromamba activate '${prefix%/}'" >> ~/.bash_profile
"""
# micromamba creates the same environment as conda, several times as fast.
_CREATE_AND_ACTIVATE = """\
case $name in */*) prefix=$name ;; *) prefix="$CONDA/envs/$name" ;; esac
micromamba create --yes --prefix "$prefix" {arguments}
echo "conda activate '$prefix'" >> ~/.bash_profile
"""
_NAME_IN_FILE = "name=$(sed -n 's/^name: *//p' {file} | tr -d '\"'\\''\\r'); name=${{name:-test}}\n"


def setup_micromamba(step: Step) -> Provision:
    """Create the step's environment, from its environment file or its list of packages."""
    inputs = step.inputs
    file, name = inputs.get("environment-file", ""), inputs.get("environment-name")
    packages = f"{inputs.get('create-args', '')} {inputs.get('extra-specs', '')}".split()
    has_file = file not in ("", "false")
    script = _format_condarc_commands(inputs)
    if has_file or packages or name:
        create = ["micromamba", "create", "--yes"]
        if has_file:
            create += ["--file", file]
        if name or not has_file:  # A file may name the environment itself.
            create += ["--name", name or "test"]
        script += f"{shlex.join([*create, *packages])}\n{_MICROMAMBA_PROFILE}"
    return Provision(programs=("micromamba",), script=script)


def setup_miniconda(step: Step) -> Provision:
    """Provide conda, with the environment that the step names, which is `test` by default."""
    inputs = step.inputs
    file, name = inputs.get("environment-file", ""), inputs.get("activate-environment", "test")
    script = _format_condarc_commands(inputs) + INSTALL_CONDA + _CONDA_PROFILE
    if file or name not in ("", "base", "false"):
        script += _format_environment_commands(name, file, inputs.get("python-version"))
    elif name == "base" or is_true(inputs.get("auto-activate-base") or inputs.get("auto-activate")):
        script += "echo 'conda activate base' >> ~/.bash_profile\n"
    # The action does this, so `bash -l {0}` stops at a failed command although it lacks `-e`.
    script += "echo 'set -eo pipefail' >> ~/.bash_profile\n"
    return Provision(programs=("micromamba",), script=script)


def _format_environment_commands(name: str, file: str, python: str | None) -> str:
    """Return the commands that create a conda environment, and activate it in login shells."""
    if file and name in ("", "test"):
        set_name = _NAME_IN_FILE.format(file=shlex.quote(file))
    else:
        set_name = f"name={shlex.quote(name)}\n"
    arguments = []
    if file:
        arguments += ["--file", file]
    if python:
        arguments += [f"python={python}", "pip"]
    return set_name + _CREATE_AND_ACTIVATE.format(arguments=shlex.join(arguments))


def _format_condarc_commands(inputs: Mapping[str, str]) -> str:
    """Return the commands that write `~/.condarc`.

    It overrides the cell's default, which names conda-forge.
    """
    if file := inputs.get("condarc-file"):
        return f"cp {shlex.quote(file)} ~/.condarc\n"
    text = inputs.get("condarc", "")
    if channels := inputs.get("channels", "").replace(",", " ").split():
        text += f"\nchannels: {json.dumps(channels)}"
    if priority := inputs.get("channel-priority"):
        text += f"\nchannel_priority: {json.dumps(priority)}"
    return f"printf '%s\\n' {shlex.quote(text)} > ~/.condarc\n" if text else ""


ACTIONS = {
    MICROMAMBA: setup_micromamba,
    "mamba-org/provision-with-micromamba": setup_micromamba,
    "conda-incubator/setup-miniconda": setup_miniconda,
    "goanpeca/setup-miniconda": setup_miniconda,
}
