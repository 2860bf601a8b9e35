"""Runs a job's steps in order, as a runner does, starting from the last valid checkpoint."""

import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, replace
from functools import partial

from pytest_cireplay.errors import CellError, IndexUnreachable
from pytest_cireplay.expressions.values import to_number
from pytest_cireplay.model.plan import BASH, Difference, PlannedStep, ReplayPlan
from pytest_cireplay.model.result import FailureKind
from pytest_cireplay.plan.actions import resolve_action
from pytest_cireplay.run.cell_directory import CellDirectory
from pytest_cireplay.run.checkpoints.bytecode import COMPILE_SCRIPT
from pytest_cireplay.run.checkpoints.chain import Checkpoints
from pytest_cireplay.run.checkpoints.checkpoint import BuildReads
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.runtime import Runtime
from pytest_cireplay.run.sandbox.api import Sandbox, get_root_view
from pytest_cireplay.run.steps import commands
from pytest_cireplay.run.steps.evaluate import Evaluator
from pytest_cireplay.run.steps.events import Environment
from pytest_cireplay.run.steps.launch import Launcher
from pytest_cireplay.run.steps.outcome import (
    StepOutcome,
    compute_outcome,
    find_host_that_failed_step,
    format_step_label,
)
from pytest_cireplay.run.steps.shell import Shell, StepResult
from pytest_cireplay.run.steps.state import JobState
from pytest_cireplay.run.tool_config import ToolConfig
from pytest_cireplay.run.tools.provider import ToolProvider
from pytest_cireplay.text import to_one_line
lazy from pytest_cireplay.shell import list_programs

_DOCKER_MISSING = re.compile(
    r"docker(?:-compose)?: (?:command )?not found|[Dd]ocker (?:daemon|API)"
    r"|docker\.sock|'compose' is not a docker"
    r"|Run 'docker (?:COMMAND )?--help'"  # A client without the compose plugin prints its usage.
)
# The newest environment of tox or nox, else the active one, else the project's own, else the runner's.
_FIND_JOB_PYTHON = """\
directory=$(ls -dt .tox/*/bin .nox/*/bin 2>/dev/null | head -n 1) || true
[ -n "$directory${VIRTUAL_ENV:-}" ] || [ ! -x .venv/bin/python ] || directory=.venv/bin
python=${directory:+$directory/}python
"""


class JobRun:
    """One run of a cell's steps."""

    def __init__(
        self,
        plan: ReplayPlan,
        runtime: Runtime,
        context: Context,
        directory: CellDirectory,
        sandbox: Sandbox,
        tool_config: ToolConfig,
        checkpoints: Checkpoints,
    ) -> None:
        self._plan = plan
        self._context = context
        self._directory = directory
        self._sandbox = sandbox
        self._checkpoints = checkpoints
        self._runtime = runtime
        self._deadline = context.create_deadline(plan.timeout)
        self._job_deadline = context.create_deadline(plan.job_timeout)
        self._can_checkpoint = plan.uses_checkpoints and not checkpoints.has_replaced_modules
        self._build_reads = BuildReads()  # what the last step's builds did with the modules
        self._is_traced = True  # whether only the files that the last step read can invalidate it
        self.state = JobState(**checkpoints.chain[-1].job) if checkpoints.chain else JobState()
        self.shell = Shell(plan, context, directory, sandbox, tool_config, self.state)
        self._provider = ToolProvider(
            plan, context, directory, sandbox, self.shell, self.state, self._deadline
        )
        self.outcomes: list[StepOutcome] = []
        self.is_for_shell = context.interactive == "shell"  # The user runs the tests.
        self.current_step: PlannedStep | None = None
        self.suspect_step: str | None = None
        self.launcher: Launcher | None = None  # set if a later run may relaunch the test step's pytest

    @property
    def failure(self) -> StepOutcome | None:
        """Return the first step that failed the job."""
        for outcome in self.outcomes:
            if outcome.failed and (not outcome.step.may_fail or self._has_timed_out()):
                return outcome
        return None

    def set_up(self, keys: Sequence[str]) -> None:
        """Run the steps before the first test step, or until the checkpoints can fast-forward.

        `keys` has the checkpoint key of each of those steps.
        """
        for index in range(len(self._checkpoints.chain), len(keys)):
            self._run_step(index)
            if self.failure:
                return
            self._save_checkpoint(keys[index], self._plan.steps[index])
            if self._checkpoints.can_fast_forward:
                return
        self._checkpoints.link_bytecode()
        self._provider.ensure_python()
        self._check_gpu()
        self._compile_modules()
        if self._plan.lacks_packages:
            self._install_missing_packages()

    def run_test_steps(self, first_index: int) -> None:
        """Run the steps from `first_index` on.

        After a failure, only test steps run, if their `if` allows it.
        """
        self._deadline.restart()
        steps = self._plan.steps
        for index, step in enumerate(steps[first_index:], first_index):
            if self._has_run_selected_tests() and not any(later.runs_tests for later in steps[index:]):
                return
            if not self._has_timed_out() and (step.runs_tests or not self.failure):
                self._run_step(index)

    def prepare_step(self, step: PlannedStep) -> PlannedStep | None:
        """Return `step` as a script with all expressions evaluated, or None if its `if` skips it."""
        workspace = get_root_view(self._sandbox, self._directory) / self._plan.layout.workspace.lstrip("/")
        evaluator = Evaluator(self._plan, self.state, workspace, has_failed=self.failure is not None)
        if not evaluator.should_run(step):
            return None
        planned_inputs, step = step.inputs, evaluator.evaluate_step(step)
        if step.inputs != planned_inputs:  # An input depends on the output of an earlier step.
            step = resolve_action(step)
        self.state.add_differences(*evaluator.differences)
        provision = step.provision
        if provision is None:
            self._provider.ensure_python()
            self._provider.install_tools_for_script(step.script or "")
            return step
        variables, outputs = self._provider.apply_provision(provision)
        self._record_outputs(step, "success", "success", outputs)
        return replace(
            step, script=provision.script, shell=BASH, env={**step.env, **variables}, provision=None
        )

    def find_environment(self) -> Environment | None:
        """Return the environment that ran the tests, or else the one that the last step had."""
        for outcome in [*filter(None, [self.failure]), *reversed(self.outcomes)]:
            if outcome.events.environment:
                return outcome.events.environment
        if not self.state.pythons:
            return None
        text = _FIND_JOB_PYTHON + '"$python" -m _cireplay_probe.channel'
        return self.shell.run(
            self._build_helper_step(text), self._context.create_deadline(60)
        ).events.environment

    def _check_gpu(self) -> None:
        """Raise CellError unless the cell's GPU initializes.

        Otherwise GPU tests would skip, and it would pass.
        """
        device = self._runtime.device
        if device is None or sys.platform != "linux":
            return
        python = f"{next(iter(self.state.pythons.values()))}/bin/python"
        text = f'"{python}" -I -S "$CIREPLAY_INSIDE/gpu_check.py" {device.accelerator}'
        step = PlannedStep(title="", script=text, shell=BASH, is_generated=True, may_install=False)
        command_result = self.shell.run(step, self._deadline).command_result
        if command_result.code:
            reason = (
                f"the GPU {device.label} is unusable in the cell: {to_one_line(command_result.output, 300)}"
            )
            raise CellError(f"{reason}. Run `cireplay doctor`.", command_result.output)

    def _compile_modules(self) -> None:
        """Compile the modules that the previous run's tests compiled, for this run and later ones."""
        python = self._checkpoints.bytecode.write_request()
        if python is None:
            return
        env = {"CIREPLAY_PYTHON": python}
        step = PlannedStep(
            title="", script=COMPILE_SCRIPT, shell=BASH, env=env, is_generated=True, may_install=False
        )
        if self.shell.run(step, self._deadline).command_result.code == 0:
            self._checkpoints.bytecode.store_output()

    def _run_step(self, index: int) -> None:
        """Run the step at `index`, unless its `if` skips it, and record its outcome."""
        self.current_step = planned_step = self._plan.steps[index]
        step = self.prepare_step(planned_step)
        self._context.observer.report_progress(
            self._plan.cell.id, to_one_line(f"running {format_step_label(planned_step)}", 60)
        )
        self._build_reads, self._is_traced = BuildReads(), True
        if step is None:
            self._record_outputs(planned_step, "skipped", "skipped", {})
            return
        launcher = self.launcher if step.runs_tests else None
        previous_state = deepcopy(self.state) if launcher and self._can_checkpoint else None
        self.state.step_titles.append(step.title)
        self.state.steps_as_run.append(asdict(step))
        if not step.script:
            return
        if launcher:
            self.launcher = None
            step_result, outcome = launcher.run(step, partial(self._run_script, step), previous_state)
        else:
            step_result, outcome = self._run_script(step, step.script)
        self.state.add_differences(*step_result.events.differences)
        self._build_reads = commands.get_build_reads(step, step_result.events.build)
        self._is_traced = commands.is_traceable(step, step_result.events.build)
        result = "failure" if outcome.failed else "success"
        self._record_outputs(step, result, "success" if step.may_fail else result, step_result.outputs)
        self._record_outcome(outcome)

    def _record_outcome(self, outcome: StepOutcome) -> None:
        """Record the outcome of a step that ran tests or failed.

        Raises CellError if a host was unreachable.
        """
        step = outcome.step
        if outcome.failed and not step.may_fail:
            if self._excuse_failure(outcome):
                return
            host = find_host_that_failed_step(outcome)
            if host and not step.failed:
                raise CellError(_format_unreachable_host(step, host, outcome.output), outcome.output)
        if outcome.failed or step.runs_tests or outcome.events.has_session:
            self._can_checkpoint = False
            self.outcomes.append(outcome)

    def _run_script(self, step: PlannedStep, script: str) -> tuple[StepResult, StepOutcome]:
        """Run `script` as the script of `step`, within the timeouts of the step, the cell and the job."""
        minutes = to_number(step.timeout_minutes)
        deadline = self._deadline.get_earlier(self._job_deadline)
        deadline = deadline.get_earlier(self._context.create_deadline(60 * minutes if minutes > 0 else None))
        at_terminal = step.runs_tests and self._context.interactive == "tests"
        step_result = self.shell.run(replace(step, script=script), deadline, at_terminal=at_terminal)
        return step_result, compute_outcome(step, step_result, deadline.seconds)

    def _excuse_failure(self, outcome: StepOutcome) -> bool:
        """Return whether the job continues because the local environment caused the failure. If so, record
        it.

        Raises CellError if an index is unreachable, or if a generated step or an artifact's build failed.
        """
        step, problem = outcome.step, outcome.problem
        if (
            problem is None
            or outcome.events.has_session
            or (step.runs_tests and problem.kind != FailureKind.UNREACHABLE)
        ):
            return False
        if problem.kind == FailureKind.UNREACHABLE and not step.failed:
            raise _build_unreachable_error(problem.text, outcome.output, self._plan)
        if step.is_generated or step.builds_artifact:
            raise CellError(f"`{format_step_label(step)}`: {problem.text}", outcome.output)
        if _is_docker_missing(outcome) and self._plan.capabilities.is_confined:
            self._record_excused_step(step, "it needs Docker, which a cell does not have")
            return True
        if not step.passed_in_ci or problem.kind == FailureKind.TIMEOUT:
            return False
        if step.title not in self._runtime.excusable_steps:
            self.suspect_step = step.title
            return False
        why = (
            "it passed in CI, and fails here at CI's commit too, "
            f"so it lacks something of the runner's ({problem.text})"
        )
        self._record_excused_step(step, why)
        if step.uses or re.search(r"\b(?:install|sync|create)\b", step.script or ""):
            self._install_missing_packages()
        if re.search(r"\buv sync\b", step.script or ""):
            self.state.env["UV_NO_SYNC"] = "1"  # Otherwise each `uv run` would repeat the failing sync.
        return True

    def _record_excused_step(self, step: PlannedStep, why: str) -> None:
        in_ci = "passed" if step.passed_in_ci else None
        self.state.add_differences(
            Difference(aspect="step", name=step.title, ci=in_ci, local="failed", why=why)
        )
        self.state.excused.append(step.title)

    def _install_missing_packages(self) -> None:
        """Install CI's packages that are missing because their step cannot run here.

        Later steps need them.
        """
        plan = self._plan
        if plan.pins and not plan.existing_python:
            text = _FIND_JOB_PYTHON + '"$python" "$CIREPLAY_INSIDE/install_missing.py"'
            step_result = self.shell.run(
                replace(self._build_helper_step(text), may_install=True), self._deadline
            )
            self.state.add_differences(*step_result.events.differences)

    def _build_helper_step(self, script: str) -> PlannedStep:
        """Return a step that runs `script` in the tests' shell and directory, which select the Python."""
        test_step = next(
            (step for step in self._plan.steps if step.runs_tests and not step.has_expressions), None
        )
        step = self.outcomes[-1].step if self.outcomes else test_step
        if step is None or "bash" not in (step.shell or "bash"):
            return PlannedStep(title="", script=script, shell=BASH, is_generated=True, may_install=False)
        return replace(step, script=script, may_install=False)

    def _save_checkpoint(self, key: str, step: PlannedStep) -> None:
        """Save a checkpoint, unless this step or an earlier one has left a background process."""
        if not (self._can_checkpoint and self._sandbox.is_idle()):
            self._can_checkpoint = False
            return
        self._can_checkpoint = self._checkpoints.save(
            key,
            asdict(self.state),
            self._sandbox.save(),
            is_traced=self._is_traced,
            is_plain_install=commands.is_plain_install(step),
            build=self._build_reads,
            keeps_access_times=self.shell.keeps_access_times,
        )

    def _has_run_selected_tests(self) -> bool:
        """Return whether tests are selected by path, and tests from each of those paths have run."""
        selection = self._plan.selection
        if not selection.tests:
            return False
        test_ids = "\n".join(test for outcome in self.outcomes for test in outcome.events.tests)
        base_names = [path.partition("::")[0].rpartition("/")[2] for path in selection.tests]
        return bool(test_ids) and all(name in test_ids for name in base_names)

    def _has_timed_out(self) -> bool:
        """Return whether the last step hit the timeout of the cell or the job, not only its own."""
        last_problem = self.outcomes[-1].problem if self.outcomes else None
        return bool(last_problem and last_problem.kind == FailureKind.TIMEOUT) and (
            self._deadline.passed or self._job_deadline.passed
        )

    def _record_outputs(
        self, step: PlannedStep, outcome: str, conclusion: str, outputs: Mapping[str, str]
    ) -> None:
        if step.id:
            previous_outputs = self.state.steps.get(step.id, {}).get("outputs", {})
            self.state.steps[step.id] = {
                "outcome": outcome,
                "conclusion": conclusion,
                "outputs": {**previous_outputs, **outputs},
            }


def _is_docker_missing(outcome: StepOutcome) -> bool:
    """Return whether the step executes Docker, and failed for lack of it."""
    programs = {argv[0] for argv in list_programs(outcome.step.script or "", outcome.step.shell)}
    return (
        bool(programs & {"docker", "docker-compose"}) and _DOCKER_MISSING.search(outcome.output) is not None
    )


def _build_unreachable_error(text: str, output: str, plan: ReplayPlan) -> CellError:
    hint = "Check the network, or override the index with --ci-index 'FROM=TO' (TO may be `default`)."
    if plan.capabilities.uses_engine_network and plan.network != "host":
        hint += " If the engine's default network does not reach it, pass --ci-network host."
    return IndexUnreachable(f"{text}. {hint}", output)


def _format_unreachable_host(step: PlannedStep, host: str, output: str) -> str:
    remedies = f"leave the step out with --ci-skip-step {shlex.quote(to_one_line(step.title, 200))}"
    if repository := re.search(
        r"unable to access 'https://github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?/?'", output
    ):
        remedies = f"name a clone with --ci-repository {repository[1]}=PATH, or {remedies}"
    label = format_step_label(step)
    return f"`{label}` needs {host}, which cannot be reached. Check the network, or {remedies}."
