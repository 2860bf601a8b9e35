"""Runs the generated steps under tox, for `--ci-backend tox`."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from pytest_cireplay.model.plan import PlannedStep
from pytest_cireplay.plan.actions.tools import format_install_command
from pytest_cireplay.plan.draft import Draft

_TOX_INI = """\
[testenv:{name}]
skip_install = true
passenv = *
allowlist_externals = *
changedir = {{env:CIREPLAY_TOX_DIRECTORY:.}}
"""
_OPTIONS = '-c "$RUNNER_TEMP/tox.ini" --workdir "$RUNNER_TEMP/tox" --hashseed "${PYTHONHASHSEED:-notset}"'
_MAKE_ENVIRONMENT = """\
printf %s {tox_ini} > "$RUNNER_TEMP/tox.ini"
VIRTUALENV_NO_SETUPTOOLS=1 VIRTUALENV_NO_WHEEL=1 tox run {options} --notest -e {name}
echo "$RUNNER_TEMP/tox/{name}/bin" >> "$GITHUB_PATH\""""


def wrap_steps_in_tox(draft: Draft, name: str, steps: Sequence[PlannedStep]) -> list[PlannedStep]:
    """Return `steps` after a step that creates the tox environment `name`. The tests run in it."""
    tox_ini = shlex.quote(_TOX_INI.format(name=name))
    script = format_install_command("tox") + _MAKE_ENVIRONMENT.format(
        tox_ini=tox_ini, options=_OPTIONS, name=name
    )
    planned = [draft.create_step("Make the environment with tox", script)]

    tox_exec = f'CIREPLAY_TOX_DIRECTORY="$PWD" tox exec {_OPTIONS} -qq --colored no -e {name} -- '
    for step in steps:
        if step.runs_tests:
            step = replace(step, script=tox_exec + (step.script or ""))
        planned.append(step)
    return planned
