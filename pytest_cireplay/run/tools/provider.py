"""Installs what a set-up action provides into a cell, and the runner's default Python."""

import contextlib
import re
import shlex
import tomllib
from pathlib import Path

from pytest_cireplay.conventions.pythons import get_minor_version, parse_version_request
from pytest_cireplay.decoding import read_text
from pytest_cireplay.errors import CellError
from pytest_cireplay.model.plan import HOME, Difference, ReplayPlan
from pytest_cireplay.model.provision import Provision
from pytest_cireplay.plan.actions.conda import INSTALL_CONDA
from pytest_cireplay.run.cell_directory import CONTROL, DOWNLOADS, TOOL_CACHE, TOOLS, CellDirectory
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.process import Deadline
from pytest_cireplay.run.sandbox.api import Sandbox, get_root_view
from pytest_cireplay.run.steps.shell import Shell
from pytest_cireplay.run.steps.state import JobState
from pytest_cireplay.run.tool_config import HELPER_DIRECTORY, PROBE_BYTECODE
from pytest_cireplay.run.tools import programs
from pytest_cireplay.run.tools.interpreters import Interpreter
from pytest_cireplay.run.tools.python_layer import get_python_layer
from pytest_cireplay.run.tools.seeding import format_seed_command, select_seed_packages
from pytest_cireplay.store.files import is_file_inside

_UV_PYTHON_ARGUMENT = re.compile(r"\buvx? .*?(?:--python[ =]|-p |python (?:install|pin) )[\"']?([\w.@+ -]+)")
# The environment of --ci-python may have no pip of its own.
_NO_INSTALL_PIP = 'case " $* " in *" install "* | *" uninstall "*) ;; *) exec "$0" -m pip "$@" ;; esac'
_CONDA_COMMAND = re.compile(
    r"(?:^|[;&|(])\s*conda (?:create|install|env|update|config|init|run)\b|\$\{?CONDA\b", re.MULTILINE
)
# A Python that a step installs loads the probe through the user's site-packages.
_LOAD_PROBE_FROM_USER_SITE = f"""\
for version in 3.7 3.8 3.9 3.10 3.11 3.12 3.13 3.13t 3.14 3.14t 3.15 3.15t 3.16 3.16t; do
  mkdir -p ~/.local/lib/python$version/site-packages
  ln -sf "{CONTROL}/site/usercustomize.py" ~/.local/lib/python$version/site-packages/
done"""
_CONFIGURE_CONDA = f"""\
{_LOAD_PROBE_FROM_USER_SITE}
mkdir -p ~/.conda
printf 'channels: [conda-forge]\\nalways_yes: true\\npkgs_dirs: ["%s"]\\n' "{DOWNLOADS}/conda" \\
  > ~/.conda/.condarc
echo "MAMBA_ROOT_PREFIX={HOME}/micromamba" >> "$GITHUB_ENV"
echo "PIXI_CACHE_DIR={DOWNLOADS}/pixi" >> "$GITHUB_ENV"
echo "{HOME}/.pixi/bin" >> "$GITHUB_PATH"
"""
_PYTHON_LOCATIONS = ("pythonLocation", "Python_ROOT_DIR", "Python3_ROOT_DIR")  # setup-python sets these.
_SYSTEM_PYTHON_KEY = "system"  # the key of the Python that a job has before any set-up action


class ToolProvider:
    """Installs interpreters and programs into one cell."""

    def __init__(
        self,
        plan: ReplayPlan,
        context: Context,
        directory: CellDirectory,
        sandbox: Sandbox,
        shell: Shell,
        state: JobState,
        deadline: Deadline,
    ) -> None:
        self._plan = plan
        self._context = context
        self._sandbox = sandbox
        self._shell = shell
        self._state = state
        self._deadline = deadline
        self._directory = directory

    def apply_provision(self, provision: Provision) -> tuple[dict[str, str], dict[str, str]]:
        """Do the part of an action that comes before its script. Return its variables and outputs."""
        variables, outputs = {}, {"cache-hit": "false"}
        for number, request in enumerate(provision.pythons, 1):
            version = self._resolve_version(request)
            if len(provision.pythons) > 1 and not self._check_python_available(version):
                continue
            directory = self._add_python(version)
            if provision.activates and number == len(provision.pythons):
                self._activate_python(directory)
            variables["CIREPLAY_PYTHON"] = outputs["python-path"] = f"{directory}/bin/python"
            outputs["python-version"] = Path(directory).parent.name
        self.ensure_python()
        if provision.uv is not None:
            self._add_uv(provision.uv)
        for program in provision.programs:
            self._add_conda_program(program)
        return variables, {**outputs, **provision.outputs}

    def ensure_python(self) -> None:
        """Give the cell `python` and `pip`, unless it already has a Python."""
        if not self._state.pythons:
            self._add_python(self._plan.python, key=_SYSTEM_PYTHON_KEY)

    def install_tools_for_script(self, text: str) -> None:
        """Install the Pythons that uv would download for the script `text`, so that they load the probe.

        If the script uses conda, install that too, as a hosted runner has it.
        """
        if _CONDA_COMMAND.search(text) and not self._has_conda():
            self._add_conda_program("micromamba")
            self._run_set_up_script("conda", [f"command -v conda || {{\n{INSTALL_CONDA}}}"])
        if not re.search(r"\buvx? ", text):
            return
        requests = [word for arguments in _UV_PYTHON_ARGUMENT.findall(text) for word in arguments.split()]
        requests += self._read_project_file(".python-version").split()
        for request in filter(parse_version_request, requests):
            version = self._resolve_version(request)
            if version != self._plan.python or _SYSTEM_PYTHON_KEY not in self._state.pythons:
                with contextlib.suppress(CellError):  # uv then tries to download it.
                    self._add_python(version)

    def _check_python_available(self, version: str | None) -> bool:
        """Return whether `version`, one of several Pythons that an action sets up, is available.

        If not, record a Difference instead of failing, since the job may not use it.
        """
        if version == self._plan.python or self._plan.existing_python:
            return True
        try:
            self._sandbox.get_interpreter(version)
        except CellError:
            why = "CI sets it up beside others, and it could not be fetched"
            self._state.add_differences(
                Difference(aspect="python", name=version, ci=version, local="missing", why=why)
            )
            self._state.excused.append(f"Python {version}")
            return False
        return True

    def _resolve_version(self, request: str) -> str | None:
        """Return the version for `request`, which is the cell's Python if their minor versions match."""
        cell_version, version = self._plan.python, parse_version_request(request)
        cell_minor_versions = [
            get_minor_version(each) for each in (cell_version, self._plan.replaced_python) if each
        ]
        if version is None or get_minor_version(version) in cell_minor_versions:
            return cell_version
        return version

    def _add_python(self, version: str | None, *, key: str | None = None) -> str:
        """Return the cell's directory for `version`. The first call creates it and adds it to PATH."""
        state, existing = self._state, self._plan.existing_python
        key = _SYSTEM_PYTHON_KEY if existing else key or version or "any"
        if key not in state.pythons:
            activity = f"setting up Python {version or ''}".strip()
            self._context.observer.report_progress(self._plan.cell.id, activity)
            if existing:
                state.pythons[key] = self._wrap_existing_python(existing)
            else:
                state.pythons[key] = self._create_python_prefix(version, is_system=key == _SYSTEM_PYTHON_KEY)
            # A container job's `apt-get install python3` has to take precedence over the substitute.
            is_substitute = (
                key == _SYSTEM_PYTHON_KEY and version is None and self._is_container_job() and not existing
            )
            (state.fallback_path if is_substitute else state.path).append(f"{state.pythons[key]}/bin")
        return state.pythons[key]

    def _activate_python(self, directory: str) -> None:
        """Make the Python in `directory` the job's `python`, as setup-python does."""
        if self._plan.existing_python:
            return
        lines = [f'echo {shlex.quote(directory)}/bin >> "$GITHUB_PATH"']
        lines += [f'echo {name}={shlex.quote(directory)} >> "$GITHUB_ENV"' for name in _PYTHON_LOCATIONS]
        self._shell.run_internal_script("\n".join(lines), self._deadline, "Python could not be put on PATH")

    def _create_python_prefix(self, version: str | None, *, is_system: bool) -> str:
        """Create a writable Python prefix with `guest/prefix.py`, and return its directory."""
        path = self._sandbox.translate_paths
        interpreter = self._sandbox.get_interpreter(version, is_system=is_system)
        self._state.interpreters[version or ""] = interpreter.get_identity()
        directory = self._get_python_directory(interpreter, version, is_system=is_system)
        if directory in self._state.pythons.values():
            return directory

        # A job that runs in an image had that image's own Python, with its packages.
        uses_image_python = interpreter.is_image_default and is_system and self._plan.cell.image is not None
        if uses_image_python:
            mode = "adopt"
        else:
            has_layer = self._add_python_layer(interpreter, directory)
            mode = "compile" if has_layer else "link"
        create_command = [interpreter.executable, "-I", path(f"{CONTROL}/inside/prefix.py"), mode]
        lines = self._format_helper_commands(interpreter.executable)
        lines.append(shlex.join([*create_command, directory, path(f"{CONTROL}/site/sitecustomize.py")]))
        if mode == "link":
            lines.append(format_seed_command(interpreter, directory, self._plan))
        if self._is_container_job():  # apt or dnf may install another Python later.
            lines.append(_LOAD_PROBE_FROM_USER_SITE)
        output = self._run_set_up_script(f"Python {interpreter.version}", lines)
        if uses_image_python:
            self._state.path += re.findall(r"^scripts (.*)", output, re.MULTILINE)
            self._state.env |= {"PIP_BREAK_SYSTEM_PACKAGES": "1", "UV_BREAK_SYSTEM_PACKAGES": "1"}
        return directory

    def _add_python_layer(self, python: Interpreter, prefix: str) -> bool:
        """Mount a shared layer that has `python` at `prefix`. Return False if the cell has to build it."""
        plan, overlay = self._plan, self._sandbox.overlay
        if overlay is None or python.is_in_image or python.base_prefix == "/usr" or not plan.uses_checkpoints:
            return False
        requirements, date = select_seed_packages(python, plan)
        layer = get_python_layer(python, prefix, requirements, date, self._context, plan.cell.id)
        return layer is not None and overlay.add_layer(layer)

    def _is_container_job(self) -> bool:
        return self._plan.image is not None and not self._plan.has_runner_profile

    def _get_python_directory(self, interpreter: Interpreter, version: str | None, *, is_system: bool) -> str:
        """Return the directory that `interpreter` has in a runner's tool cache."""
        # A log's variables name CI's directory, and so its exact version.
        name = version if version and re.fullmatch(r"3\.\d+\.\d+", version) else interpreter.version
        directory = self._sandbox.translate_paths(
            f"{TOOL_CACHE}/Python/{name}/{'system' if is_system else 'x64'}"
        )
        if directory == interpreter.base_prefix:  # On a real runner, this path is mounted read-only.
            directory += "-cell"
        return directory

    def _wrap_existing_python(self, python: str) -> str:
        """Return a directory whose `python` is that of `--ci-python`, and whose `pip` installs nothing."""
        directory = self._sandbox.translate_paths(f"{TOOL_CACHE}/Python/existing/x64")
        lines = [*self._format_helper_commands(python), f"mkdir -p {shlex.quote(directory)}/bin"]
        for name in ("python", "python3"):
            lines.append(_format_wrapper_command(f"{directory}/bin/{name}", [python]))
        pip = ["sh", "-c", _NO_INSTALL_PIP, python]
        for name in ("pip", "pip3"):
            lines.append(_format_wrapper_command(f"{directory}/bin/{name}", pip))
        lines.append(f'echo {shlex.quote(str(Path(python).parent))} >> "$GITHUB_PATH"')
        lines.append(f'echo {shlex.quote(directory)}/bin >> "$GITHUB_PATH"')
        self._run_set_up_script(python, lines)
        return directory

    def _format_helper_commands(self, python: str) -> list[str]:
        """Return the commands that install cireplay's uv, or none if the cell already has it.

        `python` is the interpreter that runs the uv wrapper.
        """
        if self._state.tools:
            return []
        uv = programs.get_bundled_uv(self._context, self._plan.cell.id, self._sandbox.get_foreign_arch())
        wrapper = _format_wrapper_command(
            f"{HELPER_DIRECTORY}/uv-front", [f"{CONTROL}/inside/uv-front.sh", python]
        )
        return [
            f'mkdir -p "{HELPER_DIRECTORY}" "{PROBE_BYTECODE}"',
            wrapper,
            *self._format_uv_commands(HELPER_DIRECTORY, uv),
        ]

    def _format_uv_commands(self, directory: str, uv: str) -> list[str]:
        """Return the commands that create `uv` and `uvx` in `directory`.

        `uv` is a path in the tools directory.
        """
        self._state.tools.append(uv)
        start = [f"{HELPER_DIRECTORY}/uv-front", f"{TOOLS}/{uv}"]
        return [
            _format_wrapper_command(f"{directory}/uv", start),
            _format_wrapper_command(f"{directory}/uvx", [*start, "tool", "run"]),
        ]

    def _add_uv(self, specifier: str) -> None:
        """Put the uv that matches `specifier` on PATH, or else the latest release as of CI's date."""
        plan, cell, arch = self._plan, self._plan.cell.id, self._sandbox.get_foreign_arch()
        specifier = specifier or self._get_required_uv()
        uv = programs.get_bundled_uv(self._context, cell, arch)
        if specifier or plan.as_of:
            date = None if specifier.startswith("==") else plan.as_of
            try:
                uv = programs.get_matching_uv(specifier, date, self._context, cell, arch)
            except CellError:
                why = "that release of uv could not be fetched"
                self._state.add_differences(
                    Difference(aspect="package", name="uv", ci=specifier or None, local="bundled", why=why)
                )
        directory = f"{TOOL_CACHE}/uv/bin"
        lines = [
            f'mkdir -p "{directory}"',
            *self._format_uv_commands(directory, uv),
            f'echo "{directory}" >> "$GITHUB_PATH"',
        ]
        self._run_set_up_script("uv", lines)

    def _get_required_uv(self) -> str:
        """Return the project's `required-version` of uv as a version specifier, or "" if it has none."""
        try:
            settings = tomllib.loads(self._read_project_file("uv.toml"))
            if not settings:
                settings = (
                    tomllib.loads(self._read_project_file("pyproject.toml")).get("tool", {}).get("uv", {})
                )
            required = str(settings.get("required-version", ""))
        except tomllib.TOMLDecodeError, AttributeError:
            return ""  # uv itself reports the invalid file.
        return f"=={required}" if required[:1].isdigit() else required

    def _read_project_file(self, name: str) -> str:
        """Return the text of a file in the cell's copy of the project, or "" if it is not inside the cell.

        Reading the copy sets its access time, so the current step's checkpoint depends on the file.
        """
        root = get_root_view(self._sandbox, self._directory)
        path = root / self._plan.project_directory.lstrip("/") / name
        return read_text(path) if is_file_inside(path, root) else ""

    def _has_conda(self) -> bool:
        return any("micromamba" in tool for tool in self._state.tools) or "CONDA" in self._state.env

    def _add_conda_program(self, name: str) -> None:
        """Put micromamba or pixi on PATH, and make the Pythons that it installs load the probe."""
        program = programs.get_conda_program(
            name, self._context, self._plan.cell.id, self._sandbox.get_foreign_arch()
        )
        self._state.tools.append(program)
        directory = f"{TOOL_CACHE}/conda/bin"
        command = [f"{TOOLS}/{program}"]
        if name == "micromamba":
            command.insert(0, f"{CONTROL}/inside/conda-front.sh")
        lines = [f'mkdir -p "{directory}"', _format_wrapper_command(f"{directory}/{name}", command)]
        lines += [f'echo "{directory}" >> "$GITHUB_PATH"', _CONFIGURE_CONDA]
        self._run_set_up_script(name, lines)

    def _run_set_up_script(self, tool_name: str, lines: list[str]) -> str:
        """Run the commands in `lines` and return their output. Raises CellError if they fail."""
        step_result = self._shell.run_internal_script(
            "\n".join(lines), self._deadline, f"{tool_name} could not be set up"
        )
        return step_result.command_result.output


def _format_wrapper_command(path: str, command: list[str]) -> str:
    """Return the shell command that writes a program at `path`, which runs `command` with its arguments."""
    # Quote every part: without a sandbox, paths are translated to ones that may contain spaces.
    quoted = " ".join('"' + re.sub(r'(["$`\\])', r"\\\1", part) + '"' for part in command)
    text = f'#!/bin/sh\nexec {quoted} "$@"\n'
    return f'printf %s {shlex.quote(text)} > "{path}" && chmod +x "{path}"'
