"""Runs the steps of an export, which `export/bootstrap.sh` has written into a work directory."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .export_host import Host, get_executable
from .step_runner import FILE_COMMANDS, StepRunner, build_argv, resolve_working_directory

_TIMEOUT_CODE = 124
_NO_TESTS_CODE = 5
_SELECTING_OPTIONS = ("-k", "-m", "--deselect", "--ignore", "-x", "--maxfail")
_MAY_TAKE_A_VALUE = re.compile(r"-(?![qsvxl]+$)\w|--(?!pdb$)[\w-]+")
_INSTALL_PIP = """\
"$DIRECTORY/bin/python" -c 'import sys; sys.exit(sys.version_info < (3, 12))' && SETUPTOOLS=
"$CIREPLAY_UV" pip install --quiet --python "$DIRECTORY/bin/python" pip $SETUPTOOLS
"""


@dataclass
class _State:
    """A RunnerState with the probe's settings. A JSON file carries it from `docker build` to `docker run`."""

    settings: dict[str, Any]
    env: dict[str, str] = field(default_factory=dict)
    logged: dict[str, str] = field(default_factory=dict)
    path: list[str] = field(default_factory=list)


def main(phase: str, work: str, root: str, *arguments: str) -> None:
    """Run the `phase` "set-up", "test" or "all". `arguments` are for pytest."""
    host = Host(Path(work), root)
    cell = json.loads((host.work / "cell.json").read_text(encoding="utf-8"))
    state_file = host.work / "state.json"
    if phase == "test":
        job = _Job(host, cell, _State(**json.loads(state_file.read_text())))
    else:
        job = _Job(host, cell, _State(cell["probe"]))
        job.set_up()
        state_file.write_text(json.dumps(asdict(job.state)))
    if phase != "set-up":
        job.run_tests(arguments)


class _Job:
    """The exported job. A step that fails raises SystemExit with its exit code."""

    def __init__(self, host: Host, cell: dict[str, Any], state: _State) -> None:
        self.state = state
        self._host = host
        self._cell = cell
        self._runner = StepRunner(state, host.localize)
        self._events: list[dict[str, Any]] = []  # from the probe
        self._stdin: int | None = subprocess.DEVNULL

    def set_up(self) -> None:
        """Prepare the machine, and run the steps that precede the tests."""
        settings, localize = self.state.settings, self._host.localize
        for key in ("checkout", "project_directory"):
            settings[key] = localize(settings[key])
        settings["indexes"] = [(glob, localize(url), url) for glob, url in settings["indexes"]]
        for directory in self._cell["directories"]:
            os.makedirs(localize(directory), exist_ok=True)
        self._host.prepare(settings)
        self._run_steps(range(self._cell["set_up_step_count"]))

    def run_tests(self, arguments: tuple[str, ...]) -> None:
        """Run the remaining steps with the selection, and fail unless the selected tests ran and passed."""
        settings, cell = self.state.settings, self._cell
        tests, options = _split_arguments(arguments, settings["checkout"], settings["project_directory"])
        settings["tests"] = tests or settings["tests"]
        settings["arguments"] += options
        if arguments and sys.stdin.isatty():
            self._stdin = None
        self._events.clear()
        self._run_test_steps()
        if not (settings["tests"] or settings["arguments"] or settings["seeds"] or cell["failures_count"]):
            return
        if not self._has_event("hello"):
            _print("Differs from CI: no pytest could be given the selection and seeds.")
            return
        if cell["tests_are_from_ci"] and not arguments:
            _print("The tests that failed in CI do not fail alone, so CI's whole step follows.")
            settings["tests"] = []
            self._run_test_steps()
        elif settings["tests"] and not self._has_event("report"):
            _print(
                "Differs from CI: no command of CI's collects the selected tests, so their paths are added."
            )
            settings["beyond_commands"] = True
            self._run_test_steps()
        if settings["narrows"] and not self._has_event("report"):
            _print("No tests ran: none matches the selection.")
            raise SystemExit(_NO_TESTS_CODE)

    def _run_test_steps(self) -> None:
        """Run the test steps. Fail if a test failed but its step passed, as with `pytest | tee`."""
        settings, cell = self.state.settings, self._cell
        has_filter = any(option.startswith(_SELECTING_OPTIONS) for option in settings["arguments"])
        settings["narrows"] = bool(settings["tests"]) or has_filter
        self._run_steps(range(cell["set_up_step_count"], cell["step_count"]))
        if cell["unfinished_message"]:
            raise SystemExit(cell["unfinished_message"])
        kinds = [event["event"] for event in self._events]
        has_failed = any(event.get("outcome") == "failed" for event in self._events)
        has_crashed = kinds.count("hello") > kinds.count("finish")
        failures_count = settings["narrows"] or cell["tests_are_from_ci"] or cell["failures_count"]
        if failures_count and (has_failed or has_crashed):
            raise SystemExit("A pytest failed or did not finish, although its step passed.")

    def _has_event(self, kind: str) -> bool:
        return any(event["event"] == kind for event in self._events)

    def _run_steps(self, indexes: range) -> None:
        (self._host.control / "settings.json").write_text(json.dumps(self.state.settings))
        for index in indexes:
            header, _, script = (self._host.work / f"steps/{index}").read_text("utf-8").partition("\n")
            step = json.loads(header)
            for directory, names in step.get("pythons", {}).items():
                self._set_up_python(directory, names)
            self._run_step(step, script)

    def _set_up_python(self, runner_directory: str, names: list[str]) -> None:
        """Create a Python that the job can install into. `names` are its exact and its minor version."""
        host, directory = self._host, self._host.root + runner_directory
        if os.path.isdir(directory):
            return
        python = host.find_python(names)
        if not get_executable(python, names[0]):
            _print(f"Differs from CI: no {names[0]} here, so it is {python}")
        # A job that runs in an image had that image's own Python, with its packages.
        mode = "adopt" if self._cell["has_image"] and directory.endswith("/system") else "link"
        command = [python, "-I", f"{host.control}/inside/prefix.py", mode, directory]
        command.append(f"{host.control}/site/sitecustomize.py")
        env = {**os.environ, "CIREPLAY_ISOLATION": host.get_variables([])["CIREPLAY_ISOLATION"]}
        output = subprocess.check_output(command, env=env, text=True)
        self.state.path += [f"{directory}/bin", *re.findall(r"^scripts (.*)", output, re.MULTILINE)]
        if mode == "adopt":
            self.state.env.update(PIP_BREAK_SYSTEM_PACKAGES="1", UV_BREAK_SYSTEM_PACKAGES="1")
            return
        if os.path.exists(f"{directory}/pyvenv.cfg"):  # `--system` would install into a Python of the user's.
            self.state.env["UV_PYTHON_SEARCH_PATH"] = f"{runner_directory}/bin"
        env = {
            "DIRECTORY": runner_directory,
            "SETUPTOOLS": "setuptools" if self._cell["needs_setuptools"] else "",
        }
        self._run_step({"title": "Install pip", "env": env, "allows_sh": True}, _INSTALL_PIP)

    def _run_step(self, step: dict[str, Any], script: str) -> None:
        _print(f"==> {step['title']}")
        exchange, localize = self._host.work / "exchange", self._host.localize
        (exchange / "step.sh").write_text(localize(script), encoding="utf-8")
        env = self._get_variables(step)
        for name in FILE_COMMANDS:
            (exchange / name).write_text("")
            env[name] = str(exchange / name)
        argv = build_argv(step.get("shell"), str(exchange / "step.sh"), allows_sh="allows_sh" in step)
        cwd = localize(resolve_working_directory(step.get("working_directory"), self._cell["workspace"]))
        code = _run_process(argv, env, cwd, self._stdin, step.get("timeout_seconds"))
        self._read_events(exchange / "events")
        try:
            self._runner.apply_file_commands(lambda name: (exchange / name).read_text("utf-8", "replace"))
        except ValueError as error:
            _print(f"Error: {error}")
            code = code or 1
        if code and step.get("continue_on_error"):
            _print(f"The step failed with exit code {code}, which CI allows.")
        elif code:
            _print(f"The step failed with exit code {code}.")
            raise SystemExit(code)

    def _get_variables(self, step: dict[str, Any]) -> dict[str, str]:
        host, cell = self._host, self._cell
        env = host.get_variables(cell["pass_env"])
        env.update(
            self._runner.merge_variables(cell["job_env"], step.get("env", {}), from_log="from_log" in step)
        )
        env.update((name, host.localize(value)) for name, value in cell["user_env"].items())
        env["PATH"] = ":".join([*self.state.path, env["PATH"]])
        # This loads the probe in the Pythons that prefix.py has not made.
        env["PYTHONPATH"] = ":".join(filter(None, [f"{host.control}/site", env.get("PYTHONPATH")]))
        return env

    def _read_events(self, file: Path) -> None:
        """Collect the probe's events of one step, and print those that are differences from CI."""
        if not file.exists():
            return
        events = [json.loads(line) for line in file.read_text().splitlines() if line.endswith("}")]
        file.unlink()
        self._events += events
        released = [event["requirement"] for event in events if event["event"] == "pin-released"]
        if released:
            _print(
                f"Differs from CI: these are unavailable, so other versions are used: {' '.join(released)}"
            )
        for event in events:
            if event["event"] == "difference":
                _print(f"Differs from CI: {event['name'] or event['ci'] or event['local']}: {event['why']}")


def _split_arguments(arguments: tuple[str, ...], checkout: str, project: str) -> tuple[list[str], list[str]]:
    """Split pytest's `arguments` into tests, relative to `checkout`, and options.

    An existing path counts as a test, unless it may be the value of the preceding option.
    """
    tests, options = [], []
    for previous, word in zip(("", *arguments), arguments):
        file, separator, name = word.partition("::")
        paths = [path for path in (Path(checkout, file), Path(project, file)) if os.access(path, os.F_OK)]
        if paths and not _MAY_TAKE_A_VALUE.fullmatch(previous):
            tests.append(os.path.relpath(paths[0], checkout) + separator + name)
        else:
            options.append(word)
    return tests, options


def _run_process(
    argv: list[str], env: dict[str, str], cwd: str, stdin: int | None, timeout: float | None
) -> int:
    """Return the process's exit code as a shell reports it."""
    try:
        process = subprocess.Popen(argv, env=env, cwd=cwd, stdin=stdin)
    except OSError as error:
        _print(f"Error: {error}")
        return 127
    try:
        code = process.wait(timeout)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
        return _TIMEOUT_CODE
    except KeyboardInterrupt:
        process.wait()  # The child process has received the SIGINT too.
        raise SystemExit(130) from None
    return code if code >= 0 else 128 - code


def _print(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
