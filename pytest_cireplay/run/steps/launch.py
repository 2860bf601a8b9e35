"""Lets a run of selected tests skip everything that tox, nox or `uv run` does before it starts pytest.

The first run saves a checkpoint at that moment, while the probe waits. Later runs start from it, with
pytest's command, variables and directory. After a pass they also repeat the coverage commands.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from pytest_cireplay.model.conditions import Conditions
from pytest_cireplay.model.plan import PlannedStep, ReplayPlan
from pytest_cireplay.model.result import FailureKind
from pytest_cireplay.run.cell_directory import CellDirectory
from pytest_cireplay.run.checkpoints.chain import Checkpoints
from pytest_cireplay.run.steps import commands
from pytest_cireplay.run.steps.outcome import StepOutcome
from pytest_cireplay.run.steps.shell import Shell, StepResult
from pytest_cireplay.run.steps.state import JobState
from pytest_cireplay.store.files import read_record, remove_path, write_atomically, write_record

# Runs a script instead of the step's script.
RunScript = Callable[[str], tuple[StepResult, StepOutcome]]

_RELAUNCH = "/bin/sh /var/tmp/.cireplay-launch.sh"  # The probe has written that script.

_POLL_SECONDS = 0.005


class RelaunchInconclusiveError(Exception):
    """The result of pytest alone does not determine the step's outcome, so the full step has to run."""


def can_relaunch(plan: ReplayPlan) -> bool:
    """Return whether the cell's result depends only on one pytest that its single test step starts."""
    is_ordinary = plan.conditions == Conditions() and not (plan.gpus or plan.existing_python)
    if not plan.capabilities.has_host_checkpoints or not is_ordinary or not plan.selection.tests:
        return False
    steps = [step for step in plan.steps if step.runs_tests]
    if len(steps) != 1 or plan.lacks_packages or not plan.uses_checkpoints:
        return False
    step = steps[0]
    return step.may_install and not (step.is_generated or step.uses) and commands.ends_with_test_command(step)


def is_relaunch_disabled(key: str, directory: CellDirectory) -> bool:
    """Return whether an earlier run found that the step with `key` has to run in full."""
    return read_record(directory.refused_launch).get("key") == key


class Launcher:
    """Runs one test step. `key` identifies the checkpoint that is saved when the step starts pytest."""

    def __init__(self, key: str, checkpoints: Checkpoints, directory: CellDirectory, shell: Shell) -> None:
        self._key = key
        self._checkpoints = checkpoints
        self._directory = directory
        self._shell = shell

    def run(
        self, step: PlannedStep, run: RunScript, previous_state: JobState | None
    ) -> tuple[StepResult, StepOutcome]:
        """Start the step's pytest from its checkpoint. Without one, run `step` and save the checkpoint.

        `previous_state` is the job's state before the step, or None if checkpoints can no longer be saved.
        Raises RelaunchInconclusiveError.
        """
        if self._checkpoints.ends_with(self._key):
            return self._relaunch(run)
        if previous_state is None or not commands.ends_with_test_command(step):
            self._disable_relaunch()
            return run(step.script or "")
        with _pause_pytest(self._directory.exchange, lambda: self._save_checkpoint(step, previous_state)):
            step_result, outcome = run(step.script or "")
        events = step_result.events
        runs_other_commands = len(events.sessions) > 1 or events.commands_after_launch > 0
        if self._checkpoints.ends_with(self._key) and not runs_other_commands:
            if not outcome.failed:
                self._checkpoints.record_final_commands(events.coverage_commands)
        elif events.has_session or runs_other_commands:
            self._disable_relaunch()
        return step_result, outcome

    def _relaunch(self, run: RunScript) -> tuple[StepResult, StepOutcome]:
        final_commands = self._checkpoints.chain[-1].final_commands
        script = f"exec {_RELAUNCH}"
        if final_commands:
            script = "\n".join(["set -e", _RELAUNCH, *final_commands])
        step_result, outcome = run(script)
        if not _is_conclusive(outcome, has_passed_before=final_commands is not None):
            self._checkpoints.drop_last()
            raise RelaunchInconclusiveError
        return step_result, outcome

    def _save_checkpoint(self, step: PlannedStep, state: JobState) -> None:
        events = self._shell.read_current_events()
        state.add_differences(*events.differences)
        build = commands.get_build_reads(step, events.build)
        self._checkpoints.save(
            self._key,
            asdict(state),
            None,
            is_traced=commands.is_traceable(step, events.build),
            is_plain_install=False,
            build=build,
            keeps_access_times=self._shell.keeps_access_times,
            is_mid_step=True,
        )

    def _disable_relaunch(self) -> None:
        """Make later runs execute the full step."""
        write_record(self._directory.refused_launch, {"key": self._key})
        if self._checkpoints.ends_with(self._key):
            self._checkpoints.drop_last()


def _is_conclusive(outcome: StepOutcome, *, has_passed_before: bool) -> bool:
    """Return whether a relaunched pytest determines its step's outcome. A pass needs an earlier full pass."""
    if outcome.problem:
        return outcome.problem.kind in (FailureKind.TIMEOUT, FailureKind.CRASH)
    return outcome.events.has_failure or (has_passed_before and bool(outcome.events.tests))


@contextmanager
def _pause_pytest(exchange: Path, save_checkpoint: Callable[[], None]) -> Iterator[None]:
    """Call `save_checkpoint` when a pytest that can be relaunched starts inside the block."""
    request_path, ready_path = exchange / "launch-wanted", exchange / "launch-offered"
    has_ended = threading.Event()

    def wait() -> None:
        while not has_ended.wait(_POLL_SECONDS):
            if ready_path.exists():
                try:
                    save_checkpoint()
                finally:
                    with suppress(OSError):
                        ready_path.unlink()
                return

    write_atomically(request_path, "")
    waiter = threading.Thread(target=wait, daemon=True)
    waiter.start()
    try:
        yield
    finally:
        has_ended.set()
        waiter.join()
        remove_path(request_path)
