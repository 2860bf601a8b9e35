"""Runs one script in the cell, in CI's shell, with a runner's variables and files."""

import logging
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_cireplay.errors import CellError
from pytest_cireplay.guest.step_runner import FILE_COMMANDS, StepRunner, build_argv, resolve_working_directory
from pytest_cireplay.model.plan import BASH, PlannedStep, ReplayPlan
from pytest_cireplay.run.cell_directory import CONTROL, EXCHANGE, CellDirectory
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.downloads import DownloadWatcher
from pytest_cireplay.run.process import CommandResult, Deadline, Watcher
from pytest_cireplay.run.sandbox.api import Command, Sandbox
from pytest_cireplay.run.steps.events import Events, parse_events
from pytest_cireplay.run.steps.state import JobState
from pytest_cireplay.run.tool_config import ToolConfig
from pytest_cireplay.run.variables import select_user_variables
from pytest_cireplay.store.files import read_regular_file, remove_path, write_atomically

_LOG = logging.getLogger("cireplay")
_OUTPUT = logging.getLogger("cireplay.output")
_ONLY_MANAGED = re.compile(r" --managed-python\b| --python-preference[ =]only-managed\b")
_SETS_PYTHONPATH = re.compile(r"\bPYTHONPATH=(?=[\"']?[\w.$/])")
_SYSTEM_INSTALL = re.compile(r"\b(?:apt|apt-get|dpkg|dnf|microdnf|yum|rpm|apk|zypper|pacman) ")
_SUDO_MOUNT = re.compile(r"\bsudo\b.*\bu?mount\b")
_SET_OUTPUT = re.compile(r"^::set-output name=([^:]+)::(.*)$", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class StepResult:
    """The result of running one script."""

    command_result: CommandResult
    events: Events
    outputs: Mapping[str, str]
    seconds: float


class Shell:
    """Runs the scripts of one job. What they write to the runner's files goes into `state`."""

    def __init__(
        self,
        plan: ReplayPlan,
        context: Context,
        directory: CellDirectory,
        sandbox: Sandbox,
        tool_config: ToolConfig,
        state: JobState,
    ) -> None:
        self._plan = plan
        self._context = context
        self._exchange = directory.exchange
        self._sandbox = sandbox
        self._tool_config = tool_config
        self._state = state
        self._runner = StepRunner(
            state, lambda value: sandbox.translate_paths(tool_config.apply_index_overrides(value))
        )
        self._script_file: Path | None = None  # of the step that runs
        self.forced_variables: dict[str, str] = {}  # variables that no step may change
        self.keeps_access_times = False  # the file system records which files were read

    def run(self, step: PlannedStep, deadline: Deadline, *, at_terminal: bool = False) -> StepResult:
        """Run the script of `step`, and return its exit status with the probe's events and its outputs."""
        name, started = os.urandom(8).hex(), time.monotonic()
        command = self.prepare_command(step, name)
        self._script_file = self._exchange / f"{name}.sh"
        _LOG.debug("%s runs in %s:\n%s", self._plan.cell.id, command.cwd, (step.script or "").strip())
        if at_terminal:
            command_result = self._sandbox.attach(
                replace(command, env={**command.env, **select_user_variables(["TERM"])})
            )
        else:
            watcher = DownloadWatcher(self._context, step.title)
            command_result = self._sandbox.run(
                command, deadline, self._add_output_logging(watcher if step.may_install else None)
            )
            watcher.raise_if_declined()
        self._check_access_times()
        events = parse_events(self._consume_file("events"))
        command_result = replace(
            command_result, output=f"{command_result.output}\n{self._consume_file('stacks')}".strip()
        )
        try:
            outputs = self._runner.apply_file_commands(
                lambda command: self._consume_file(f"{name}.{command.lower()}")
            )
            outputs.update(_SET_OUTPUT.findall(command_result.output))
        except ValueError as error:
            outputs, command_result = (
                {},
                replace(
                    command_result,
                    code=command_result.code or 1,
                    output=f"{command_result.output}\nError: {error}",
                ),
            )
        return StepResult(
            command_result=command_result, events=events, outputs=outputs, seconds=time.monotonic() - started
        )

    def read_current_events(self) -> Events:
        """Return the events of the step that is running."""
        self._check_access_times()
        return parse_events(read_regular_file(self._exchange / "events"))

    def _check_access_times(self) -> None:
        """Set `keeps_access_times` if reading the step's script has updated its access time."""
        file = self._script_file
        if file and file.exists() and file.lstat().st_atime_ns:
            self.keeps_access_times = True

    def _add_output_logging(self, watcher: Watcher | None) -> Watcher | None:
        """Return a watcher that also logs each line of output, if a front end has enabled that."""
        if _OUTPUT.level != logging.DEBUG:
            return watcher

        def log(line: str) -> bool:
            _OUTPUT.debug("%s", line, extra={"cell": self._plan.cell.id})
            return watcher is None or watcher(line)

        return log

    def run_internal_script(
        self, text: str, deadline: Deadline, error_message: str, **variables: str
    ) -> StepResult:
        """Run a script that cireplay generated. Raises CellError with `error_message` if it fails."""
        step = PlannedStep(title=error_message, script=text, shell=BASH, is_generated=True, env=variables)
        step_result = self.run(step, deadline)
        if step_result.command_result.code:
            raise CellError(f"{error_message}.", step_result.command_result.output)
        return step_result

    def prepare_command(self, step: PlannedStep, name: str) -> Command:
        """Write the script of `step` to `name`.sh in the exchange directory, and return its Command."""
        translate_paths = self._sandbox.translate_paths
        text = _ONLY_MANAGED.sub("", self._tool_config.apply_index_overrides(step.script or ""))
        text = _SETS_PYTHONPATH.sub(lambda match: match[0] + self._get_pythonpath_prefix(), text)
        script_file = self._exchange / f"{name}.sh"
        write_atomically(script_file, f"{translate_paths(text)}\n")
        os.utime(script_file, (0, 0))  # A later access time then shows that the file system records reads.

        env = self.build_variables(step)
        for variable in FILE_COMMANDS:
            file = f"{name}.{variable.lower()}"
            write_atomically(self._exchange / file, "")
            env[variable] = translate_paths(f"{EXCHANGE}/{file}")

        allows_sh = step.is_generated and self._plan.image is not None  # An image may have no bash.
        try:
            argv = build_argv(step.shell, translate_paths(f"{EXCHANGE}/{name}.sh"), allows_sh=allows_sh)
        except ValueError as error:
            raise CellError(str(error)) from error
        cwd = resolve_working_directory(step.working_directory, self._plan.layout.workspace)
        return Command(
            argv=argv,
            env=env,
            cwd=translate_paths(cwd),
            installs=step.may_install,
            # A test must not see a `chown` succeed without effect.
            may_change_owners=not step.runs_tests or _SYSTEM_INSTALL.search(text) is not None,
            may_mount=_SUDO_MOUNT.search(text) is not None,
        )

    def build_variables(self, step: PlannedStep) -> dict[str, str]:
        """Return the variables of `step`. Later sources override earlier ones."""
        plan, state = self._plan, self._state
        variables = (
            self._sandbox.get_variables()
            | self._tool_config.get_variables()
            | select_user_variables(plan.pass_env)
        )
        variables |= self._runner.merge_variables(plan.variables, step.env, from_log=step.from_log)
        variables |= plan.env
        for name, value in self.forced_variables.items():
            if name == "PYTHONPATH" and variables.get(name):
                value += os.pathsep + variables[name]
            variables[name] = value

        if variables.get("PYTHONPATH"):
            variables["PYTHONPATH"] = self._get_pythonpath_prefix() + variables["PYTHONPATH"]
        separator = ":" if plan.capabilities.is_confined else os.pathsep
        variables["PATH"] = separator.join([*state.path, variables["PATH"], *state.fallback_path])
        return variables

    def _get_pythonpath_prefix(self) -> str:
        """Return the PYTHONPATH prefix that puts the probe's `sitecustomize` before the project's.

        The probe then loads the project's.
        """
        is_needed = self._tool_config.may_be_shadowed and self._plan.capabilities.is_confined
        return f"{CONTROL}/site:" if is_needed else ""

    def _consume_file(self, name: str) -> str:
        """Return the text of a file in the exchange directory, and remove the file."""
        text = read_regular_file(self._exchange / name)
        remove_path(self._exchange / name)
        return text
