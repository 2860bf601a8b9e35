"""Tracks a job's Python environments, and which one each command uses.

pip does not print where it installs. The target is inferred from the step's script, from the output of tox,
uv, Poetry and conda, and from the paths of packages that are already installed. An environment's key is its
directory name.
"""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from pytest_cireplay import limits
from pytest_cireplay.model.ci import Package, Step
from pytest_cireplay.sources.logs.scanner import INDENT, Rule

BASE = "<base>"  # the interpreter itself
UNRELATED = "<elsewhere>"  # a tool's own environment, an isolated build, an image being built
_MAX_ENVIRONMENTS = 256
_PIP_INSTALL = re.compile(r"(?<!uv )\bpip[\d.]*(?:\.exe)? +(?:-\S+ +){0,4}install\b")
# A path to an executable in an environment, or a conda command that names an environment.
_ACTIVATION = re.compile(
    r"[\s\"'=/\\]([\w.-]{1,80})[/\\](?:bin|Scripts)[/\\](?:[Aa]ctivate|python|pip|pytest)"
    r"|(?:conda|mamba|source) +(?:activate|run +(?:--[a-z-]+ +)?(?:-n|--name|-p|--prefix)) +[\"']?([\w./-]+)"
)
# A tool that runs commands in its own environment. Group 2 matches if the command is pip.
_MANAGER = re.compile(
    r"\b(uv|poetry|pdm|pipenv|pixi|hatch|rye) +(?:-\S+ +){0,4}(?:run|test|install|sync)\b"
    r"( +(?:python -m )?pip )?"
)
_TOX = re.compile(r"(?:[\n;&|]| run|uvx| -m)[ \t]*tox(?![\w.-])")
_ON_PATH = re.compile(r"[/\\\"' ]([\w.-]{1,80})[/\\](?:bin|Scripts)[\"']? *(?:>>|\|).{0,60}GITHUB_PATH")
# The last path component of a base interpreter's prefix, as opposed to a virtual environment's.
_INTERPRETER_DIRECTORY = re.compile(
    r"usr|local|\.local|x64|x86|arm64|\w+-freethreaded|[\d.]+|Python\d*|cp\d+-cp\w+|"
)


@dataclass(kw_only=True)
class Environment:
    """The packages and the Python version of one environment, as far as the log shows them."""

    packages: dict[str, Package] = field(default_factory=dict)
    python: str | None = None
    minor_python: str | None = None
    is_managed: bool = False  # a tool such as Poetry runs commands in it
    is_separate: bool = False  # it is known not to contain the packages of other environments

    def add(self, package: Package) -> None:
        """Record an installed `package`, replacing any other version of it."""
        if len(self.packages) < limits.LOG_PACKAGES:
            self.packages[package.name] = package

    def confirm(self, package: Package) -> None:
        """Record a `package` from a listing.

        An existing entry of the same version is kept, with its origin.
        """
        existing = self.packages.get(package.name)
        # Some listings drop the local part: 2.6.0 for 2.6.0+cu126.
        if existing and package.version in (existing.version, existing.version.partition("+")[0]):
            return
        self.add(package)

    def record_python(self, python: str) -> None:
        """Record the version `python`, but keep a known free-threaded suffix "t", which some tools omit."""
        if self.python != f"{python}t":
            self.python = python


@lru_cache(maxsize=64)
def get_environment_key(directory: str) -> str:
    """Return the key of the environment at `directory`.

    `directory` may also be a path inside the environment, such as its interpreter or its site-packages.
    """
    path = directory[-500:].replace("\\", "/")
    subpath_pattern = r"/(?:bin|Scripts|[Ll]ib(?:64)?)(?:/(?!.*/(?:bin|[Ll]ib)/).*)?$|/python[\w.]*\.exe$"
    name = re.sub(subpath_pattern, "", path).rstrip("/").rpartition("/")[2]
    if re.search(r"/pipx/|/uv/tools/|/pip-build-env-", path):
        return UNRELATED
    return BASE if _INTERPRETER_DIRECTORY.fullmatch(name) else name


@lru_cache(maxsize=64)
def parse_minor_python(site_packages: str) -> str | None:
    """Return the version in a path such as `lib/python3.12/site-packages`."""
    found = re.search(r"/python(\d\.\d+t?)/", site_packages)
    return found[1] if found else None


class Environments:
    """Holds a job's environments by their keys, and tracks which one each tool currently uses.

    A key in angle brackets represents an environment whose directory the log does not name.
    """

    def __init__(self) -> None:
        self.all: dict[str, Environment] = {}
        self.current = BASE  # the key of the environment that this step's commands run in
        self.pip = BASE  # the key of the environment that pip installs into
        self.uv = BASE  # the key of the environment that uv installs into
        self.poetry = "<poetry>"
        self.last_changed = BASE
        self.changed_in_step: dict[str, None] = {}  # an ordered set of environment keys
        self.has_set_up_python = False  # this step set up an interpreter
        self._default_key = BASE  # the key for steps that activate no environment
        self._uses_system_site_packages = False
        self._pip_key_before_build: str | None = None
        self._step = Step(title="")

    def __getitem__(self, key: str) -> Environment:
        """Return the environment for `key`, created on first use. Past _MAX_ENVIRONMENTS it is not stored."""
        if key not in self.all:
            if len(self.all) >= _MAX_ENVIRONMENTS:
                return Environment()
            self.all[key] = Environment()
        return self.all[key]

    def get_for_update(self, key: str) -> Environment:
        """Return the environment for `key`, and mark it as changed by this step."""
        if key != UNRELATED and len(self.changed_in_step) < _MAX_ENVIRONMENTS:
            self.last_changed = key
            self.changed_in_step[key] = None
        return self[key]

    def list_rules(self) -> list[Rule]:
        """Return the line-start patterns and their handlers."""
        return [
            (INDENT + r"Successfully set ?up (?:CPython|PyPy)", self._on_interpreter),
            (r"Using (?:CPython|PyPy|Python) \d", self._on_uv_interpreter),
            (r"Creating virtual ?env(?:ironment)? (?:with seed packages )?at: ", self._on_uv_created),
            (r"Creating virtualenv \S+ in ", self._on_poetry_created),
            (r"Using virtualenv: ", self._on_poetry_created),
            (r"nox > (?:Running session|Creating \w+ env)", self._on_nox),
            (r"\* Creating (?:\w+ )?isolated env", self._on_isolated_build),
            (r"Successfully built \S+\.(?:whl|tar\.gz)", self._on_built),
            (r"Step \d+/\d+ : FROM ", self._on_isolated_build),
            (r"Successfully tagged ", self._on_built),
            (r"Building [cp]p\d+t?-\S+ wheel", self._on_cibuildwheel),
            (r"(?:##\[group\])?Testing wheel\.\.\.", self._on_cibuildwheel),
            (r"Python version: \d[\w.]+ \(", self._on_collect_env),
        ]

    def begin_step(self, step: Step) -> None:
        """Infer from the variables and script of `step` where its commands run and install."""
        self._step = step
        self._pip_key_before_build = None
        self.changed_in_step = {}
        self.has_set_up_python = False
        active_directory = step.env.get("VIRTUAL_ENV") or step.env.get("CONDA_PREFIX")
        self.current = self.pip = (
            get_environment_key(active_directory) if active_directory else self._default_key
        )
        uv_project_key = get_environment_key(step.env.get("UV_PROJECT_ENVIRONMENT", ".venv"))
        self.uv = uv_project_key if self.current == BASE else self.current
        if step.uses and "setup-python" in step.uses and "pip-install" not in step.inputs:
            self.pip = UNRELATED  # it upgrades pip before the new interpreter is set up
        if step.script:
            script = re.sub(r"\n[ \t]*#.*|\\\n", "", f"\n{step.script[: 2**16]}\n")
            self._track_activation(script)
            self._track_tools(script, uv_project_key)

    def _track_activation(self, script: str) -> None:
        """Update the keys if `script` activates an environment, or adds one to the PATH of later steps."""
        if "--system-site-packages" in script:
            self._uses_system_site_packages = True
        if activations := list(_ACTIVATION.finditer(script)):
            self.current = self.uv = get_environment_key(activations[-1][1] or activations[-1][2])
            # A `pip install` that only precedes the activation, such as `pip install uv`, does not target the
            # activated environment.
            if not _PIP_INSTALL.search(script) or _PIP_INSTALL.search(script, activations[0].start()):
                self.pip = self.current
        path_addition = _ON_PATH.search(script) if "GITHUB_PATH" in script else None
        if path_addition and ("env" in path_addition[1] or path_addition[1] in self.all):
            self._default_key = path_addition[1]

    def _track_tools(self, script: str, uv_project_key: str) -> None:
        """Update the keys if `script` calls an environment manager such as uv, Poetry or tox.

        `uv_project_key` is the key of uv's project environment.
        """
        if "uv sync" in script or "uv run" in script:
            self.uv = uv_project_key
        is_system = self._step.env.get("UV_SYSTEM_PYTHON") in ("1", "true") or re.search(
            r"--system\s", script
        )
        if "uv pip" in script and is_system:
            self.uv = self.pip
        if found := _MANAGER.search(script):
            manager, runs_pip = found.groups()
            keys = {"uv": uv_project_key, "poetry": self.poetry, "pdm": ".venv", "rye": ".venv"}
            self.current = keys.get(manager, f"<{manager}>")
            self[self.current].is_managed = True
            if manager in ("hatch", "pixi"):
                self[self.current].is_separate = True
            if runs_pip:
                self.pip = self.current
        if "tox" in script and _TOX.search(script):  # With -q, tox does not print the environment's name.
            self.current = "<tox>"
            self[self.current].is_separate = True

    def enter(self, key: str, *, separate: bool = False, persistent: bool = False) -> Environment:
        """Switch to the environment `key` for the rest of the step, and return the environment.

        If `persistent`, later steps use it too. `separate` sets its `is_separate`.
        """
        self.current = self.pip = self.uv = key
        if persistent:
            self._default_key = key
        if separate:
            self[key].is_separate = True
        return self[key]

    def resolve_pip_key(self, site_packages: str) -> str:
        """Return the key of pip's target environment, given that it found a package in `site_packages`."""
        key = get_environment_key(site_packages)
        if (
            self.pip == UNRELATED
            or self.pip.startswith("<docker")
            or (key == BASE and self._uses_system_site_packages)
        ):
            return self.pip
        return key

    def _on_interpreter(self, line: str) -> None:
        found = re.search(r"(CPython|PyPy).*?\((?:Python )?(\d+\.\d+)([\w.-]*)", line[:200])
        if not found:
            return
        implementation, minor, rest = found.groups()
        python = f"pypy{minor}" if implementation == "PyPy" else _to_pep440(minor + rest)
        inputs = self._step.inputs
        if inputs.get("freethreaded") == "true" or re.search(
            r"\dt(?:-dev)?$", inputs.get("python-version", "")
        ):
            python = python.removesuffix("t") + "t"
        # A different interpreter has none of the previous interpreter's packages.
        if self[BASE].python not in (None, python):
            self.all[BASE] = Environment()
        self[BASE].python = python
        self._default_key = BASE
        self.has_set_up_python = True
        if self.pip == UNRELATED:
            self.pip = BASE

    def _on_uv_interpreter(self, line: str) -> None:
        found = re.match(r"Using (\w+) (\d+\.\d+)([\w.]*)(\+freethreaded)?(?: environment at:? (.+))?", line)
        if not found:
            return
        implementation, minor, rest, free_threaded, directory = found.groups()
        if directory:
            self.uv = get_environment_key(directory)
        if implementation == "PyPy":
            self[self.uv].record_python(f"pypy{minor}")
        else:
            self[self.uv].record_python(minor + rest + ("t" if free_threaded else ""))

    def _on_uv_created(self, line: str) -> None:
        python = self[self.uv].python  # uv names the interpreter on the line before.
        self.uv = get_environment_key(line.partition(": ")[2])
        created = self[self.uv]
        created.packages.clear()
        created.python = python
        created.is_separate = True
        # If uv ran in a container, an action or a task runner, the log does not show the commands that
        # follow. Assume that they use the new environment.
        if self.current.startswith("<docker"):
            self.enter(self.uv)
        elif not self._step.script or re.search(r"\b(?:make|just|task)\b", self._step.script):
            self.current = self.uv

    def _on_poetry_created(self, line: str) -> None:
        words = line.split()
        if line.endswith(".venv"):
            key = ".venv"
        elif words[0] == "Creating":  # "Creating virtualenv NAME in DIRECTORY"
            key = words[2]
        else:
            key = get_environment_key(words[-1])
        if self.current == self.poetry:
            self.current = key
        self.poetry = key
        self[key].is_separate = True

    def _on_nox(self, line: str) -> None:
        if "Creating" in line:
            self.enter(get_environment_key(line.split()[-1]), separate=True)
        else:
            self.enter(get_environment_key(re.sub(r"[^\w-]+", "-", line.split()[-1]).strip("-")))

    def _on_isolated_build(self, _: str) -> None:
        self._pip_key_before_build = self._pip_key_before_build or self.pip
        self.pip = UNRELATED

    def _on_built(self, _: str) -> None:
        self.pip = self._pip_key_before_build or self.pip
        self._pip_key_before_build = None

    def _on_cibuildwheel(self, _: str) -> None:
        self.all.pop("<docker cibuildwheel>", None)
        self.enter("<docker cibuildwheel>", separate=True)

    def _on_collect_env(self, line: str) -> None:
        self[self.current].record_python(line.split()[2])


def _to_pep440(version: str) -> str:
    """Return a version as Python spells it: 3.14.0rc2 for setup-python's 3.14.0-rc.2."""
    return re.sub(r"-(a|b|rc)(?:lpha|eta)?\.", r"\1", version)
