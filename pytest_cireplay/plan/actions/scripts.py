"""Provides the actions that only run a script from their inputs, with retries or a virtual display."""

import shlex

from pytest_cireplay.model.ci import Step
from pytest_cireplay.model.provision import Provision


def run_input(step: Step) -> Provision:
    """Run the step's script once, without a display."""
    inputs = step.inputs
    script = inputs.get("command") or inputs.get("run", "")
    if directory := inputs.get("working-directory"):
        script = f"cd {shlex.quote(directory)}\n{script}"
    return Provision(script=script)


ACTIONS = dict.fromkeys(
    (
        "nick-fields/retry",
        "nick-invision/retry",
        "wandalen/wretry.action",
        "coactions/setup-xvfb",
        "gabrielbb/xvfb-action",
    ),
    run_input,
)
