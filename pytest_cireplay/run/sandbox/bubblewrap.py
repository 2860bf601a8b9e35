"""Runs each command under bubblewrap, with the cell's state directory as its root."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from pytest_cireplay.errors import CellError
from pytest_cireplay.model.conditions import SEAL, SEAL_MARK
from pytest_cireplay.model.plan import HOME, Difference, ReplayPlan
from pytest_cireplay.run import devices
from pytest_cireplay.run.cell_directory import CONTROL, DOWNLOADS, EXCHANGE, TOOLS, CellDirectory
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.process import CommandResult, Deadline, Watcher
from pytest_cireplay.run.runtime import Runtime
from pytest_cireplay.run.sandbox import host_files
from pytest_cireplay.run.sandbox.api import Command, Mount
from pytest_cireplay.run.sandbox.gpu_driver import get_driver_files
from pytest_cireplay.run.sandbox.mount_points import ensure_directory, set_directory_mode, write_file
from pytest_cireplay.run.sandbox.network_policy import build_network_policy
from pytest_cireplay.run.sandbox.overlay import Overlay
from pytest_cireplay.run.sandbox.systems import RootSystem
from pytest_cireplay.run.tools import programs
from pytest_cireplay.run.tools.discovery import find_interpreter, inspect_interpreter
from pytest_cireplay.run.tools.interpreters import IN_IMAGE, Interpreter
from pytest_cireplay.run.variables import select_user_variables
from pytest_cireplay.store.files import make_directory, write_atomically

assert sys.platform == "linux"

from pytest_cireplay.run.sandbox.bwrap_command import Bind, Confinement, prepare_command  # noqa: E402
from pytest_cireplay.run.sandbox.host_system import HostSystem  # noqa: E402
from pytest_cireplay.run.sandbox.namespaces import Namespaces, open_namespaces  # noqa: E402
from pytest_cireplay.run.sandbox.overlay_support import supports_overlay  # noqa: E402
lazy from pytest_cireplay.run.sandbox.image_system import ImageSystem  # noqa: E402
lazy from pytest_cireplay.run.sandbox.profile_layer import copy_layer  # noqa: E402

_ROOT_ONLY_DIRECTORIES = ("/", "/etc", "/home", "/var", "/root", "/cireplay")  # on a runner
_MOUNT_RECORD = "root/var/tmp/.cireplay-mounts"  # guest/privileges.py writes it.
_INITIALIZED_MARKER = "initialized"  # in the state directory, so checkpoints include it


class Bubblewrap:
    """A Sandbox on Linux. Use it inside the ExitStack that it is given."""

    host_address: str | None = "127.0.0.1"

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
        self._directory = directory
        self._stack = stack
        self._mounts: dict[Mount, None] = {}
        self._namespaces: Future[Namespaces]
        self._bwrap = programs.get_bubblewrap(context, plan.cell.id)
        self._is_sealed = False
        has_overlay = context.compute_once("overlay", lambda: supports_overlay(context.cache))
        self.overlay = Overlay(directory.state, self._get_namespaces) if has_overlay else None
        accelerator = runtime.device.accelerator if runtime.device else None
        self._system: RootSystem
        if plan.image:
            self._system = ImageSystem(
                plan, context, directory, self._get_namespaces, has_overlay=has_overlay
            )
        else:
            self._system = HostSystem(plan, accelerator, directory, self._get_namespaces)
        self._driver = get_driver_files(accelerator, context, plan.cell.id)
        self.identity = ""
        self.differences: Sequence[Difference] = ()

    def forward_ports(self, ports: Sequence[int]) -> None:
        """Open the namespaces in a background thread, while the cell's files are updated."""
        plan, context = self._plan, self._context
        shares_network = plan.network == "host"
        slirp = None if shares_network else programs.get_slirp4netns(context, plan.cell.id)
        policy = build_network_policy(context.indexes, (other for _, other in plan.index_overrides))
        namespaces = open_namespaces(ports, policy, slirp=slirp, shares_network=shares_network)
        opened = self._stack.enter_context(ExitStack())
        opener = self._stack.enter_context(ThreadPoolExecutor(max_workers=1))
        self._namespaces = opener.submit(opened.enter_context, namespaces)

    def prepare_system(self, variables: Mapping[str, str]) -> None:
        system, device = self._system, self._runtime.device
        system.prepare(variables)
        if self.overlay:
            self.overlay.system_layers = system.layers
        self.differences = system.differences
        accelerator = device and device.accelerator
        self.identity = (
            f"bubblewrap {accelerator} {system.user} {system.identity} {host_files.format_hosts_file()}"
        )

    def start(self, saved: str | None, mounts: Sequence[Mount]) -> None:
        directory, state = self._directory, self._get_state_view()
        if not os.path.lexists(state / _INITIALIZED_MARKER):
            for layer in () if self.overlay else self._system.layers:
                copy_layer(layer, directory.state, self._get_namespaces(), self._context)
            # /etc/hosts is a file rather than a mount, since steps append to it.
            write_file(ensure_directory(state, "root"), "/etc/hosts", host_files.format_hosts_file())
            (state / _INITIALIZED_MARKER).touch()
        resolver = directory.control / "resolv.conf"
        shares_network = self._plan.network == "host"
        write_atomically(resolver, host_files.format_resolver_settings(shares_network=shares_network))
        self._add_mounts(*self._system.populate_root(state), *self._driver.mounts, *mounts)
        self._add_mounts(
            Mount(source=resolver, target="/etc/resolv.conf"),
            Mount(source=directory.control, target=CONTROL),
            Mount(source=directory.tools, target=TOOLS),
        )
        if self._plan.existing_python:
            self._link_helper_python(self._plan.existing_python)

    def translate_paths(self, text: str) -> str:
        return text

    def get_variables(self) -> dict[str, str]:
        variables, name = self._system.get_variables(), self._system.user.name
        first_directories = [f"{HOME}/.local/bin", f"{HOME}/.cargo/bin", f"{CONTROL}/bin"]
        path = ":".join([*first_directories, *self._driver.program_directories, variables["PATH"]])
        user = {"USER": name, "LOGNAME": name, "SHELL": "/bin/bash"}
        return {**user, **variables, "PATH": path, **devices.build_device_variables(self._runtime.device)}

    def get_interpreter(self, version: str | None, *, is_system: bool = False) -> Interpreter:
        interpreter = self._system.find_interpreter(version, self._run_query, is_system=is_system)
        return interpreter or self._mount_host_interpreter(version)

    def has_interpreter(self, version: str | None, identity: str) -> bool:
        return identity == IN_IMAGE or self._mount_host_interpreter(version).get_identity() == identity

    def get_foreign_arch(self) -> str | None:
        return self._system.get_foreign_arch()

    def run(self, command: Command, deadline: Deadline, watcher: Watcher | None = None) -> CommandResult:
        with self._prepare_command(command) as (argv, descriptors):
            return self._context.processes.run(
                argv,
                env={},
                cwd="/",
                deadline=deadline,
                watcher=watcher,
                cleanup=self._stack,
                descriptors=descriptors,
            )

    def attach(self, command: Command) -> CommandResult:
        with self._prepare_command(command) as (argv, descriptors):
            return self._context.processes.attach_with_pty(argv, descriptors)

    def is_idle(self) -> bool:
        return self._get_namespaces().is_idle()

    def save(self) -> str | None:
        return None

    def has_saved(self, saved: str) -> bool:
        return False

    def discard(self, saved: str) -> None:
        pass

    def _get_namespaces(self) -> Namespaces:
        return self._namespaces.result()

    def _get_state_view(self) -> Path:
        return self.overlay.get_view() if self.overlay else self._directory.state

    def _add_mounts(self, *mounts: Mount) -> None:
        self._mounts.update(dict.fromkeys(mounts))

    def _mount_host_interpreter(self, version: str | None) -> Interpreter:
        plan = self._plan
        interpreter = find_interpreter(
            version,
            self._context,
            plan.cell.id,
            loads_sqlite_extensions=plan.loads_sqlite_extensions,
            is_portable=plan.image is not None,
        )
        # A symlink to the interpreter, such as uv's in ~/.local/bin, is not in the sandbox.
        interpreter = (
            inspect_interpreter(str(Path(interpreter.executable).resolve()), self._context) or interpreter
        )
        self._add_mounts(*host_files.list_interpreter_mounts(interpreter))
        self._link_helper_python(interpreter.executable)
        return interpreter

    def _link_helper_python(self, executable: str) -> None:
        """Symlink the cell's first interpreter into the control directory, for the `sudo` wrapper."""
        link = self._directory.control / "python"
        if not link.is_symlink():
            link.symlink_to(executable)

    def _run_query(self, argv: Sequence[str]) -> CommandResult:
        return self.run(Command(argv=argv, env=self.get_variables()), self._context.create_deadline(60))

    def _prepare_command(self, command: Command) -> AbstractContextManager[tuple[list[str], list[int]]]:
        """Return a context manager for the command line of `command`, and the descriptors that it needs."""
        plan, user, view = self._plan, self._system.user, self._get_state_view()
        if SEAL in command.env and not self._is_sealed:
            self._seal(view / "root")
        # A test may store a secret outside the checkpoints, so a sealed directory stays offline.
        is_offline = (self._directory.path / SEAL_MARK).exists()
        env = dict(command.env) | (self._get_private_variables() if self._is_sealed else {})
        env = devices.restrict_gpu_variables(env, devices.build_device_variables(self._runtime.device))
        if self._driver.library_directories:  # A step's own value must not hide the driver.
            directories = [env.get("LD_LIBRARY_PATH"), *self._driver.library_directories]
            env["LD_LIBRARY_PATH"] = ":".join(filter(None, directories))
        argv = command.argv
        uses_mounts = command.may_mount or os.path.lexists(view / _MOUNT_RECORD)
        if uses_mounts and user.id != 0 and (self._directory.control / "python").is_symlink():
            mode = "may-mount" if command.may_mount else "with-mounts"
            argv = [f"{CONTROL}/python", "-I", "-S", f"{CONTROL}/inside/privileges.py", mode, *argv]
        if not plan.cell.image:  # A job in a container is root.
            for name in _ROOT_ONLY_DIRECTORIES:
                set_directory_mode(ensure_directory(view, f"root/{name}"), 0o555)
        state = self.overlay.mount() if self.overlay else self._directory.state
        confinement = Confinement(
            program=self._bwrap,
            namespaces=self._get_namespaces(),
            state=state,
            binds=self._list_binds(state, installs=command.installs and not is_offline),
            user_id=user.id,
            device_nodes=host_files.list_device_nodes(self._runtime.device),
            is_offline=is_offline,
            fakes_ownership=user.id == 0 and command.may_change_owners,
        )
        return prepare_command(confinement, argv, env, command.cwd)

    def _seal(self, root: Path) -> None:
        """Remove the network and the download cache from all later commands, and add the ignored files."""
        if not self.is_idle():
            raise CellError("a step has left a process running, which could pass on what is private.")
        (self._directory.path / SEAL_MARK).touch()
        self._is_sealed = True
        for name in self._plan.conditions.ignored_files:
            source = self._context.project.root / name
            parent, _, base_name = f"{self._plan.layout.checkout}/{name}".rpartition("/")
            target = ensure_directory(root, parent) / base_name
            if source.is_file() and source.resolve() == source and not os.path.lexists(target):
                shutil.copy(source, target)

    def _get_private_variables(self) -> dict[str, str]:
        """Return the user's private variables, with the working tree's path replaced by its copy's."""
        root, checkout = str(self._context.project.root), self._plan.layout.checkout
        names = self._plan.conditions.private_variables
        return {
            name: value.replace(root, checkout)
            for name, value in select_user_variables(names).items()
            if name in names
        }

    def _list_binds(self, state: Path, *, installs: bool) -> list[Bind]:
        """Return the bind mounts of one command. `state` is a path in the cell's mount namespace."""
        directory, system = self._directory, self._system
        binds = [Bind(source=directory.exchange, target=EXCHANGE, is_writable=True)]
        if installs:
            binds.append(Bind(source=directory.downloads, target=DOWNLOADS, is_writable=True))
        for target, name in system.list_cell_directories().items():
            binds.append(Bind(source=state / name, target=target, is_writable=True, is_cell_directory=True))
        replacements = system.mount_overlays(state)
        for mount in self._mounts:
            source = mount.source or self._get_hiding_source(mount.target)
            binds.append(Bind(source=replacements.get(source, source), target=mount.target))
        return binds

    def _get_hiding_source(self, target: str) -> Path:
        """Return an empty directory or /dev/null, to mount over `target` and hide it."""
        return (
            make_directory(self._directory.control / "empty") if Path(target).is_dir() else Path(os.devnull)
        )
