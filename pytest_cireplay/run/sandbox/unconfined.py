"""Runs commands on the host, as the user. The runner's directories are mapped into the cell's directory."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from pytest_cireplay.model.plan import HOME, Difference, ReplayPlan
from pytest_cireplay.run import devices
from pytest_cireplay.run.cell_directory import CONTROL, DOWNLOADS, EXCHANGE, TOOL_CACHE, TOOLS, CellDirectory
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.process import CommandResult, Deadline, Watcher, is_group_alive
from pytest_cireplay.run.runtime import Runtime
from pytest_cireplay.run.sandbox.api import Command, Mount
from pytest_cireplay.run.sandbox.overlay import Overlay
from pytest_cireplay.run.tools.discovery import find_interpreter
from pytest_cireplay.run.tools.interpreters import Interpreter
from pytest_cireplay.run.variables import get_host_variables


class Unconfined:
    """A Sandbox without isolation, for a machine that has neither bubblewrap nor a container engine."""

    differences: Sequence[Difference] = ()
    host_address: str | None = "127.0.0.1"
    overlay: Overlay | None = None

    def __init__(
        self,
        plan: ReplayPlan,
        runtime: Runtime,
        context: Context,
        directory: CellDirectory,
        stack: ExitStack,
    ) -> None:
        self._plan = plan
        self._runtime = runtime
        self._context = context
        self._stack = stack
        self._groups: list[int] = []
        work = plan.layout.temp.rpartition("/")[0]
        self._directories = {name: directory.get_host_path(name) for name in (work, HOME, TOOL_CACHE)}
        self._directories |= {
            CONTROL: directory.control,
            EXCHANGE: directory.exchange,
            TOOLS: directory.tools,
            DOWNLOADS: directory.downloads,
        }
        self._pattern = re.compile(rf"(?<![\w.-])(?:{'|'.join(map(re.escape, self._directories))})(?![\w.-])")
        self.identity = f"unconfined {directory.path}"

    def forward_ports(self, ports: Sequence[int]) -> None:
        pass

    def prepare_system(self, variables: Mapping[str, str]) -> None:
        pass

    def start(self, saved: str | None, mounts: Sequence[Mount]) -> None:
        pass

    def translate_paths(self, text: str) -> str:
        # The cache may be inside a directory with a runner's name, so its path is not translated.
        cache = self._context.cache.as_posix()
        return cache.join(self._pattern.sub(self._translate_match, part) for part in text.split(cache))

    def get_variables(self) -> dict[str, str]:
        variables = get_host_variables()
        directories = variables["PATH"].split(os.pathsep)
        if sys.prefix != sys.base_prefix:
            # A tool that the cell lacks must not be found in cireplay's environment.
            directories = [
                directory for directory in directories if Path(directory) != Path(sys.executable).parent
            ]
        first_directories = map(
            self.translate_paths, [f"{HOME}/.local/bin", f"{CONTROL}/bin", f"{CONTROL}/apt-bin"]
        )
        return {
            **variables,
            **devices.build_device_variables(self._runtime.device),
            "PATH": os.pathsep.join([*first_directories, *directories]),
            "XDG_CONFIG_DIRS": self.translate_paths(f"{CONTROL}/xdg"),
            "PIP_CONFIG_FILE": self.translate_paths(f"{CONTROL}/xdg/pip/pip.conf"),
        }

    def get_interpreter(self, version: str | None, *, is_system: bool = False) -> Interpreter:
        return find_interpreter(version, self._context, self._plan.cell.id)

    def has_interpreter(self, version: str | None, identity: str) -> bool:
        return self.get_interpreter(version).get_identity() == identity

    def get_foreign_arch(self) -> str | None:
        return None

    def run(self, command: Command, deadline: Deadline, watcher: Watcher | None = None) -> CommandResult:
        result = self._context.processes.run(
            command.argv,
            env=self._build_env(command),
            cwd=command.cwd,
            deadline=deadline,
            watcher=watcher,
            cleanup=self._stack,
        )
        if result.group:
            self._groups.append(result.group)
        return result

    def attach(self, command: Command) -> CommandResult:
        return self._context.processes.attach(command.argv, env=self._build_env(command), cwd=command.cwd)

    def is_idle(self) -> bool:
        return not any(map(is_group_alive, self._groups))

    def save(self) -> str | None:
        return None

    def has_saved(self, saved: str) -> bool:
        return False

    def discard(self, saved: str) -> None:
        pass

    def _translate_match(self, match: re.Match[str]) -> str:
        return self._directories[match[0]].as_posix()

    def _build_env(self, command: Command) -> dict[str, str]:
        return devices.restrict_gpu_variables(
            command.env, devices.build_device_variables(self._runtime.device)
        )
