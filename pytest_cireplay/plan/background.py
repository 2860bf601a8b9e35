"""Converts `background`, `wait`, `wait-all` and `cancel` steps to plain scripts.

A background step that runs tests stays in the foreground, so that its results do not mix with another step's.
"""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from pytest_cireplay.model.plan import BASH, PlannedStep

_START = """\
directory="$RUNNER_TEMP/background/{number}"
mkdir -p "$directory"
cat > "$directory/script" <<'END_OF_THE_BACKGROUND_STEP'
{script}
END_OF_THE_BACKGROUND_STEP
export GITHUB_ENV="$directory/env" GITHUB_OUTPUT="$directory/output" GITHUB_PATH="$directory/path"
touch "$GITHUB_ENV" "$GITHUB_OUTPUT" "$GITHUB_PATH"
(
  set -m +e
  {command} > "$directory/log" 2>&1 &
  echo $! > "$directory/group"
  wait $!
  echo $? > "$directory/code"
) < /dev/null > /dev/null 2>&1 &
until [ -s "$directory/group" ]; do sleep 0.01; done"""

# The directory does not exist if the background step's `if` was false.
_FIND = """\
directory="$RUNNER_TEMP/background/{number}"
[ -d "$directory" ] || exit 0
"""
_WAIT = """\
until [ -s "$directory/code" ]; do sleep 0.05; done
cat "$directory/log"
cat "$directory/env" >> "$GITHUB_ENV"
cat "$directory/output" >> "$GITHUB_OUTPUT"
cat "$directory/path" >> "$GITHUB_PATH"
exit "$(cat "$directory/code")\""""
_CANCEL = """\
kill -TERM -- "-$(cat "$directory/group")" 2>/dev/null || exit 0
for _ in $(seq 100); do [ -s "$directory/code" ] && exit 0; sleep 0.05; done
kill -KILL -- "-$(cat "$directory/group")" 2>/dev/null || true"""


def expand_background_steps(steps: Sequence[PlannedStep]) -> list[PlannedStep]:
    """Return the steps with a script for each start and each end of a background step."""
    planned = []
    running: dict[int, PlannedStep] = {}
    for index, step in enumerate(steps):
        if step.background and step.script and not step.runs_tests:
            running[index] = step
            planned.append(_create_start_step(index, step))
        elif step.waits_for:
            for started_index, started in list(running.items()):
                if "*" in step.waits_for or started.id in step.waits_for:
                    planned.append(_create_end_step(started_index, running.pop(started_index), step))
        else:
            planned.append(step)

    # A job waits for its remaining background steps at its end. This is done only for a workflow's steps,
    # because a log does not show which ones were cancelled earlier.
    wait_for_all = PlannedStep(title="", waits_for=("*",))
    for index, started in running.items():
        if started.has_expressions:
            planned.append(_create_end_step(index, started, wait_for_all))
    return planned


def _create_start_step(index: int, step: PlannedStep) -> PlannedStep:
    """Return a step that starts the script of `step` in its own shell, and does not wait for it."""
    template = (step.shell or "bash -e {0}").replace("'", "").replace('"', "")
    words = ['"$directory/script"' if word == "{0}" else shlex.quote(word) for word in template.split()]
    script = _START.format(number=index, script=step.script, command=" ".join(words))
    return replace(step, script=script, shell=BASH, background=False)


def _create_end_step(index: int, started: PlannedStep, ending: PlannedStep) -> PlannedStep:
    """Return a step that waits for `started` or cancels it.

    It has the id of `started`, so that later steps can read that step's outputs.
    """
    if ending.cancels:
        title, script = f"Cancel {started.title}", _CANCEL
    else:
        title, script = started.title, _WAIT
    return PlannedStep(
        title=title,
        script=_FIND.format(number=index) + script,
        shell=BASH,
        id=started.id,
        continue_on_error=ending.continue_on_error or started.continue_on_error,
        timeout_minutes=started.timeout_minutes,
        may_install=False,
        has_expressions=True,
    )
