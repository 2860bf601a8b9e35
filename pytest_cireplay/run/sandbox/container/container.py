"""Runs one cell in one container, which is removed when this process exits."""

import contextlib
import os
import platform
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from docker import types
from docker.errors import APIError

from pytest_cireplay.config.addresses import resolve_statically
from pytest_cireplay.errors import CellError
from pytest_cireplay.machine import engine, normalize_architecture
from pytest_cireplay.machine.engine_info import parse_engine_info
from pytest_cireplay.model.plan import HOME, Difference, ReplayPlan
from pytest_cireplay.run.cell_directory import CONTROL, DOWNLOADS, EXCHANGE, TOOL_CACHE, TOOLS, CellDirectory
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.devices import restrict_gpu_variables
from pytest_cireplay.run.gateway import Gateway
from pytest_cireplay.run.process import CommandResult, Deadline, OutputCollector, Watcher
from pytest_cireplay.run.runtime import Runtime
from pytest_cireplay.run.sandbox.api import SYSTEM_PATH, Command, Mount
from pytest_cireplay.run.sandbox.container import gpus
from pytest_cireplay.run.sandbox.container.execution import start_execution
from pytest_cireplay.run.sandbox.container.host_route import find_host_route
from pytest_cireplay.run.sandbox.container.images import get_image
from pytest_cireplay.run.sandbox.container.network import NetworkSettings, start_network_owner
from pytest_cireplay.run.sandbox.container.port_forwarding import forward_ports
from pytest_cireplay.run.sandbox.container.profile import get_profile_image
from pytest_cireplay.run.sandbox.container.temporary import (
    DISABLE_SELINUX_LABELS,
    describe_start_error,
    hold_stdin,
    remove_container,
)
from pytest_cireplay.run.sandbox.container.users import ContainerUser, get_runner_user
from pytest_cireplay.run.sandbox.network_policy import NetworkPolicy, build_network_policy
from pytest_cireplay.run.sandbox.overlay import Overlay
from pytest_cireplay.run.tools.image_pythons import fetch_for_container, find_in_image
from pytest_cireplay.run.tools.interpreters import IN_IMAGE, Interpreter
from pytest_cireplay.run.tree.ownership import set_file_owner
from pytest_cireplay.store import pulled
from pytest_cireplay.store.files import make_directory, remove_path
from pytest_cireplay.store.layout import ENGINE_LABEL
from pytest_cireplay.text import to_one_line

# A container's mounts are fixed. So the download cache is mounted below a directory that the host can rename,
# which makes it inaccessible to the container.
_MOVABLE = "movable"
_DOWNLOADS = f"{EXCHANGE}/{_MOVABLE}/downloads"

# PID 1. Its stdin closes when this process exits, and the engine then removes the container.
_MAIN = "read -r _; kill -9 -1; "
# bash reaps orphaned processes while it reads, as a runner's init does. With -p it ignores BASH_ENV.
_PREFER_BASH = 'command -v bash >/dev/null && exec bash -pc "$0" sh "$@"; eval "$0"'
_LIST_OTHER_PROCESSES = """
for process in /proc/[0-9]*; do
  case ${process#/proc/} in 1 | $$) ;; *) grep -qs '^State:.[^Z]' "$process/status" && echo running ;; esac
done
"""


class Container:
    """A Sandbox in a container of the cell's image. Use it inside the ExitStack that it is given."""

    overlay: Overlay | None = None

    def __init__(
        self,
        plan: ReplayPlan,
        runtime: Runtime,
        context: Context,
        directory: CellDirectory,
        stack: ExitStack,
    ) -> None:
        if plan.image is None:
            raise CellError("this cell has no image. Name one with --ci-image '*=IMAGE'.")
        self._plan = plan
        self._runtime = runtime
        self._context = context
        self._directory = directory
        self._stack = stack
        self._client = stack.enter_context(engine.connect())
        engine_info = context.compute_once("engine info", lambda: parse_engine_info(self._client.info()))
        self._can_pause = not engine_info.is_rootless  # A rootless engine may lack the cgroup for that.
        self._route = find_host_route(self._client, engine_info, plan.network)
        self.host_address = self._route.address
        self.image = get_image(self._client, plan.image, plan, context)
        self._user = ContainerUser()
        if plan.has_runner_profile:
            self.image = get_profile_image(self._client, self.image, plan, context, self._open_build_network)
            self._user = get_runner_user(self._client, engine_info, self.image.id, plan, context, directory)
        set_file_owner(directory.path, self._user.uid if self._user.needs_chown else None)
        self._id = ""
        self._gateway_ports: Sequence[int] = ()
        work = plan.layout.temp.rpartition("/")[0]
        self._cell_directories = [HOME, TOOL_CACHE]  # mounted from the cell's directory
        if not work.startswith(HOME):
            self._cell_directories.append(work)
        self._writable = [*self._cell_directories, EXCHANGE]
        self.identity = f"container {self.image.id} {self._user.ids}"
        self.differences: Sequence[Difference] = (*self.image.differences, *self._user.differences)

    def _open_build_network(self, stack: ExitStack) -> tuple[NetworkSettings, dict[str, str]]:
        """Set up the network for building the runner profile, and return it with the proxies' variables."""
        gateway = Gateway(self._context.indexes, self.host_address, stack, self._directory.gateway)
        proxies = gateway.get_proxy_variables()
        network, _ = self._open_network(NetworkSettings(network=self._plan.network), gateway.ports, stack)
        return network, {name.lower(): value for name, value in proxies.items()}

    def _open_network(
        self, network: NetworkSettings, ports: Sequence[int], stack: ExitStack
    ) -> tuple[NetworkSettings, str | None]:
        """Restrict `network`, but allow connections to the host's `ports`.

        Return the settings that join the network, and the id of the container that owns it, if any.
        """
        owner_id = start_network_owner(self._client, network, self._build_network_policy(ports), stack)
        if owner_id:
            network = NetworkSettings(network=f"container:{owner_id}")
        if ports and self._route.is_forwarded:
            forward_ports(self._client, network.network, sorted(set(ports)), stack)
        return network, owner_id

    def forward_ports(self, ports: Sequence[int]) -> None:
        """Record the `ports` at which the container may reach the servers on `host_address`."""
        self._gateway_ports = ports

    def start(self, saved: str | None, mounts: Sequence[Mount]) -> None:
        self._context.observer.report_progress(self._plan.cell.id, "starting the container")
        network, owner_id = self._open_network(self._get_network_settings(), self._gateway_ports, self._stack)
        self._id = self._create_container(saved or self.image.id, mounts, network)
        self._stack.callback(self._remove_container)
        hold_stdin(self._client, self._id, self._stack)
        services = self._runtime.service_network
        try:
            if services and self._plan.network not in ("host", "none"):
                self._client.connect_container_to_network(owner_id or self._id, services.name)
            self._client.start(self._id)
        except APIError as error:
            message = str(error.explanation)
            raise CellError(
                f"the container did not start: {to_one_line(message, 300)}{gpus.format_runtime_hint(message)}"
            ) from error
        self._stack.callback(self._stop_container)
        if start_script := self._user.format_start_script():
            self._run_root_script(start_script, *self._writable)
        self._check_host_name()

    def _check_host_name(self) -> None:
        """Raise CellError if the cell needs the gateway, and cannot resolve the host's name."""
        name = self.host_address or ""
        if not (self._gateway_ports and name.endswith(".internal")):
            return
        if "status 2" in self._run_root_script('getent hosts "$1" >/dev/null; echo "status $?"', name):
            raise CellError(
                f"{name} does not resolve in the container, so it cannot reach an index or proxy that has a "
                "login or is on localhost. Use another --ci-network, or --ci-backend venv."
            )

    def translate_paths(self, text: str) -> str:
        return text.replace(DOWNLOADS, _DOWNLOADS)

    def get_variables(self) -> dict[str, str]:
        return {
            **self.image.env,
            "PATH": f"{HOME}/.local/bin:{self.image.env.get('PATH', SYSTEM_PATH)}:{CONTROL}/bin",
            # The user owns the tree's copy, so git would reject it when run as root.
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": "safe.directory",
            "GIT_CONFIG_VALUE_0": "*",
            **({"USER": "runner", "LOGNAME": "runner"} if self._user.uid else {}),
            **gpus.build_command_variables(self._runtime.device),
        }

    def get_interpreter(self, version: str | None, *, is_system: bool = False) -> Interpreter:
        plan, run = self._plan, self._run_query
        interpreter = None if plan.has_runner_profile else find_in_image(version, run, is_system=is_system)
        return interpreter or fetch_for_container(version, self.image.arch, run, self._context, plan.cell.id)

    def has_interpreter(self, version: str | None, identity: str) -> bool:
        return identity == IN_IMAGE or (self._directory.tools / identity.removeprefix(f"{TOOLS}/")).exists()

    def prepare_system(self, variables: Mapping[str, str]) -> None:
        pass

    def get_foreign_arch(self) -> str | None:
        if sys.platform != "linux" or normalize_architecture(platform.machine()) != self.image.arch:
            return self.image.arch
        has_glibc = self._run_query(["/bin/sh", "-c", "ls /lib*/ld-linux*"]).code == 0
        return None if has_glibc else self.image.arch

    def run(self, command: Command, deadline: Deadline, watcher: Watcher | None = None) -> CommandResult:
        deadline.check_stop()
        self._chown_step_files(command)
        with self._restrict_download_cache(command):
            env = self._build_env(command)
            execution, output = self._start_command(command.argv, env, command.cwd, watcher, self._user.ids)
            output.wait(output.thread, deadline)
        timed_out = output.thread.is_alive() and deadline.passed
        if output.thread.is_alive():
            # On SIGUSR1 the probe prints the stack traces.
            self._run_root_script("kill -USR1 -1; sleep 0.3; kill -9 -1" if timed_out else "kill -9 -1")
            output.thread.join(5)
        deadline.check_stop()
        return replace(self._get_result(execution, output), timed_out=timed_out)

    def attach(self, command: Command) -> CommandResult:
        client = shutil.which("docker")
        if client is None:
            raise CellError(
                "a terminal in a container needs the `docker` command. Install it, or use --ci-backend venv."
            )
        options = ["-it" if os.isatty(0) else "-i", "-w", command.cwd, "-u", self._user.ids]
        options += [f"--env={name}={value}" for name, value in self._build_env(command).items()]
        self._chown_step_files(command)
        with self._restrict_download_cache(command):
            start = [client]
            if (address := engine.get_address()).startswith("unix:"):  # It may be a detected Podman socket.
                start += ["--host", address]
            return self._context.processes.attach([*start, "exec", *options, self._id, *command.argv])

    def is_idle(self) -> bool:
        return "running" not in self._run_root_script(_LIST_OTHER_PROCESSES)

    def save(self) -> str | None:
        self._run_root_script(self._user.format_chown_script(), *self._cell_directories)
        # Commit unconditionally: asking the engine whether anything has changed is slower.
        with self._convert_engine_errors():
            label = f"LABEL {ENGINE_LABEL}.checkpoint={self._directory.path.name}"
            return str(self._client.commit(self._id, pause=self._can_pause, changes=[label])["Id"])

    def has_saved(self, saved: str) -> bool:
        return pulled.inspect_image(self._client, saved) is not None

    def discard(self, saved: str) -> None:
        with contextlib.suppress(APIError):  # It was removed already, or a later image depends on it.
            self._client.remove_image(saved, noprune=True)

    def _get_network_settings(self) -> NetworkSettings:
        network, services = self._plan.network, self._runtime.service_network
        if services is None:
            return NetworkSettings(network=network)
        network = services.name if network == "none" else network
        return NetworkSettings(network=network, extra_hosts=dict(services.addresses))

    def _build_network_policy(self, ports: Sequence[int]) -> NetworkPolicy:
        policy = build_network_policy(self._context.indexes, (url for _, url in self._plan.index_overrides))
        gateways = resolve_statically(self.host_address or "")
        endpoints = {(address, port) for address in gateways for port in ports}
        return replace(policy, allowed_endpoints=policy.allowed_endpoints | endpoints)

    def _create_container(self, image: str, mounts: Sequence[Mount], network: NetworkSettings) -> str:
        """Create the container from `image`, which may be a checkpoint, and return its id."""
        client, plan, directory = self._client, self._plan, self._directory
        writable = {name: make_directory(directory.get_host_path(name)) for name in self._cell_directories}
        writable |= {EXCHANGE: directory.exchange, _DOWNLOADS: directory.downloads}
        make_directory(directory.exchange / _MOVABLE / "downloads")
        readable = {CONTROL: directory.control, TOOLS: directory.tools}
        readable |= {mount.target: mount.source for mount in mounts if mount.source}
        bind_mounts = [
            types.Mount(target, str(source), type="bind", read_only=target not in writable)
            for target, source in (readable | writable).items()
        ]
        host_config = client.create_host_config(
            mounts=bind_mounts,
            cap_drop=["NET_RAW"],  # A raw socket bypasses the routing table.
            security_opt=[DISABLE_SELINUX_LABELS],
            auto_remove=True,
            **network.get_host_options(),
            **gpus.build_host_config(self._runtime.device),
        )
        host_config |= self._user.get_host_config()
        main = _MAIN + self._user.format_chown_script()
        shell_arguments = [_PREFER_BASH, main] if plan.has_runner_profile else [main, "sh"]
        try:
            created = client.create_container(
                image,
                entrypoint=["/bin/sh", "-c", *shell_arguments],
                command=self._writable,
                user="0:0",
                environment=gpus.build_runtime_variables(self._runtime.device),
                stdin_open=True,
                # Checkpoints inherit these labels, and must not be taken for the profile image.
                labels={ENGINE_LABEL: str(self._context.cache), pulled.PROFILE_LABEL: "none"},
                host_config=host_config,
                platform=plan.platform,
                **network.get_container_options(),
            )
        except APIError as error:
            raise CellError(describe_start_error(error)) from error
        return str(created["Id"])

    def _chown_step_files(self, command: Command) -> None:
        """If this process is root, chown the files that it wrote for a step to the container's user."""
        is_step = "CIREPLAY_EXCHANGE" in command.env
        if is_step and (step_script := self._user.format_step_script()):
            self._run_root_script(step_script, *self._cell_directories)

    @contextmanager
    def _restrict_download_cache(self, command: Command) -> Iterator[None]:
        """Hide the project's download cache inside the block, unless `command` installs packages."""
        movable, hidden_path = self._directory.exchange / _MOVABLE, self._directory.path / _MOVABLE
        if command.installs or sys.platform != "linux" or not movable.exists():
            yield
            return
        if os.geteuid() != 0:  # Chown now, since the container cannot reach the cache while it is hidden.
            self._run_root_script(self._user.format_chown_script(), f"{EXCHANGE}/{_MOVABLE}")
        remove_path(hidden_path)
        movable.rename(hidden_path)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # The command has created a new cache directory.
                hidden_path.rename(movable)

    def _stop_container(self) -> None:
        """Chown the files that root wrote to the host's user, and remove the container."""
        if sys.platform == "linux" and os.geteuid() != 0:
            with contextlib.suppress(CellError):
                self._run_root_script(f"kill -9 -1; {self._user.format_chown_script()}", *self._writable)
        self._remove_container()

    def _remove_container(self) -> None:
        remove_container(self._client, self._id)

    def _build_env(self, command: Command) -> dict[str, str]:
        return restrict_gpu_variables(command.env, gpus.build_command_variables(self._runtime.device))

    def _run_query(self, argv: Sequence[str]) -> CommandResult:
        return self.run(Command(argv=argv, env=self.get_variables()), self._context.create_deadline(60))

    def _run_root_script(self, script: str, *arguments: str) -> str:
        """Run `script` as root, even after the replay has stopped, and return its output."""
        _, output = self._start_command(["/bin/sh", "-c", script, "sh", *arguments], {}, "/", None, "0:0")
        output.thread.join()
        return output.text

    def _start_command(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: str, watcher: Watcher | None, user: str
    ) -> tuple[str, OutputCollector]:
        """Start `argv`, and return the engine's exec id and the collector of its output."""
        with self._convert_engine_errors():
            created = self._client.exec_create(
                self._id, list(argv), environment=dict(env), workdir=cwd, user=user
            )
            return created["Id"], OutputCollector(start_execution(self._client, created["Id"]), watcher)

    def _get_result(self, execution: str, output: OutputCollector) -> CommandResult:
        with self._convert_engine_errors(output.text):
            code = self._client.exec_inspect(execution)["ExitCode"]
        if code is None or output.error:
            raise CellError("the Docker engine lost the command before it ended.", output.text)
        return CommandResult(code=code, output=output.text)

    @contextmanager
    def _convert_engine_errors(self, output: str = "") -> Iterator[None]:
        """Turn the engine's errors inside the block into a CellError."""
        try:
            yield
        except engine.ENGINE_ERRORS as error:
            raise CellError(
                f"the container or its engine has gone: {to_one_line(str(error))}", output
            ) from error
