"""A user's project in a temporary directory, in which cireplay's commands run as real processes."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from pytest_cireplay.machine.sandbox import find_sandbox_problem
from pytest_cireplay.store.layout import VERSION_DIRECTORY
from support.logs import NO_BYTECODE
from support.permissions import get_world_readable
from support.programs import PROGRAMS_DIRECTORY

_sandbox_problem = functools.cache(find_sandbox_problem)

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

# flit-core is the quickest backend to install and to run.
PYPROJECT = """\
[build-system]
requires = ["flit-core"]
build-backend = "flit_core.buildapi"

[project]
name = "widget"
version = "1.0"
description = "A project under test"
"""


@dataclass
class Outcome:
    code: int
    out: str
    err: str
    cells: dict  # the JSON report's, by id

    @property
    def text(self):
        return self.out + self.err

    @property
    def cell(self):
        assert len(self.cells) == 1, self.text
        return next(iter(self.cells.values()))

    @property
    def outcomes(self):
        return {name: cell["outcome"] for name, cell in self.cells.items()}

    @property
    def tests(self):
        return {test["id"]: test["outcome"] for test in self.cell["tests"]}

    @property
    def seen(self):
        """What a failing step printed after "saw "."""
        lines = self.cell["output"].splitlines()
        found = [line.removeprefix("saw ") for line in lines if line.startswith("saw ")]
        assert found, self.text
        return found

    def differences(self, aspect):
        return [found for found in self.cell["differences"] if found["aspect"] == aspect]


class Project:
    def __init__(self, root, env):
        self.root = root
        self.env = env
        self.python = [sys.executable]
        self.uid = os.getuid()  # of the user who runs the commands
        self.report = root.parent / f"{root.name}-report.json"
        root.mkdir(parents=True, exist_ok=True)

    def become_nobody(self, home):
        """Have root's commands run as `nobody`, who is given all of `home` first, and may use Docker."""
        engine = Path(os.environ.get("DOCKER_HOST", "").removeprefix("unix://"))
        group = engine.stat().st_gid if engine.is_socket() else 0
        # A rootless engine can mount only the files of its own user, who then takes nobody's place.
        uid = self.uid = (engine.is_socket() and engine.stat().st_uid) or 65534
        user = [f"--reuid={uid}", f"--regid={uid}", f"--groups={group}" if group else "--clear-groups"]
        prefix = Path(sys.base_prefix).resolve()
        readable_prefix = get_world_readable(prefix)
        executable = readable_prefix / Path(sys.executable).resolve().relative_to(prefix)
        python = ["setpriv", *user, str(executable)]
        if readable_prefix != prefix:  # The executable's RPATH names the original prefix.
            self.env["LD_LIBRARY_PATH"] = str(readable_prefix / "lib")
        import_path = [
            get_world_readable(Path(__file__).parents[2] / "pytest_cireplay").parent,
            get_world_readable(Path(sys.prefix))
            / Path(sysconfig.get_path("purelib")).relative_to(sys.prefix),
        ]
        self.env |= {"HOME": str(home), "PATH": f"/root/bin:/usr/bin:/bin:{PROGRAMS_DIRECTORY}"}
        # As after `su`, variables still name directories of root's that the user cannot read.
        self.env |= {"PYENV_ROOT": "/root/.pyenv", "RUSTUP_HOME": "/root/.rustup"}
        self.env |= {"PYTHONPATH": os.pathsep.join(map(str, import_path))}
        user_site = home / ".local" / "lib" / f"python{PYTHON}" / "site-packages"
        user_site.mkdir(parents=True)  # Python runs startup hooks only from a site directory.
        shutil.copy(Path(__file__).parents[2] / "pytest_cireplay.start", user_site)
        hand_over = f'find "$0" -user 0 -exec chown -h {uid}:{uid} {{}} + && exec "$@"'
        self.python = ["sh", "-c", hand_over, str(home), *python]

    @property
    def cache(self):
        """The cache root of this project's replays."""
        return Path(self.env["CIREPLAY_CACHE_DIR"], VERSION_DIRECTORY)

    def write(self, files):
        for name, text in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(
                textwrap.dedent(text) if isinstance(text, str) else json.dumps(text), encoding="utf-8"
            )
        return self

    def matrix(self, *cells):
        """Write matrix.json. A cell is on this Python unless it names another."""
        return self.write(
            {"matrix.json": {"include": [{"python": PYTHON, **cell} for cell in cells or [{}]]}}
        )

    def workflow(self, *steps, checkout=None, matrix=None):
        """Write ci.yml, with one job. A step is a script or a mapping; `checkout` is that action's inputs."""
        own = [{"run": textwrap.dedent(step)} if isinstance(step, str) else step for step in steps]
        job = {
            "runs-on": "ubuntu-latest",
            "env": NO_BYTECODE,
            "steps": [{"uses": "actions/checkout@v4", "with": checkout or {}}, *own],
        }
        if matrix:
            job["strategy"] = {"matrix": matrix}
        return self.write({"ci.yml": json.dumps({"on": "pull_request", "jobs": {"test": job}}, indent=1)})

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
        done = subprocess.run(["git", *identity, *arguments], cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self):
        self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Change")
        return self.git("rev-parse", "HEAD")

    def replay(self, *arguments, source="matrix.json", **options):
        """`pytest --ci-replay`, with the JSON report read back."""
        argv = ["pytest", "--ci-replay", source, "--ci-report", str(self.report), *arguments]
        return self._run(argv, **options)

    def run(self, *arguments, source="ci.yml", **options):
        """`cireplay run`, with the JSON report read back."""
        return self.cireplay("run", source, "--report", self.report, *arguments, **options)

    def cireplay(self, *arguments, **options):
        return self._run(["pytest_cireplay", *arguments], **options)

    def pytest(self, *arguments, **options):
        return self._run(["pytest", *arguments], **options)

    def start(self, *arguments, source="matrix.json", env=None):
        """Start a replay in the background."""
        argv = [
            *self.python,
            "-m",
            "pytest",
            "--ci-replay",
            source,
            "--ci-report",
            str(self.report),
            *arguments,
        ]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(argv, cwd=self.root, env=self.env | (env or {}), text=True, **pipes)

    @contextlib.contextmanager
    def run_in_terminal(self, *arguments, env=None):
        """`cireplay` at a terminal, which is yielded with its process."""
        import pty

        ours, theirs = pty.openpty()
        argv = [*self.python, "-m", "pytest_cireplay", *map(str, arguments)]
        variables = self.env | {"TERM": "xterm"} | (env or {})
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        with (
            subprocess.Popen(argv, cwd=self.root, env=variables, **streams) as process,
            os.fdopen(ours, "r+b", buffering=0) as terminal,
        ):
            os.close(theirs)
            try:
                yield terminal, process
            finally:
                process.kill()

    def cells(self):
        cells = json.loads(self.report.read_text())["cells"] if self.report.exists() else []
        return {cell["id"]: cell for cell in cells}

    def contents(self):
        """Every file of the user's, to compare before and after."""
        files = (
            path for path in self.root.rglob("*") if path.is_file() and ".pytest_cache" not in path.parts
        )
        return {path: path.read_bytes() for path in files}

    def _run(self, argv, *, env=None, cwd=".", stdin=""):
        self.report.unlink(missing_ok=True)
        variables = {name: value for name, value in (self.env | (env or {})).items() if value is not None}
        done = subprocess.run(
            [*self.python, "-m", *map(str, argv)],
            cwd=self.root / cwd,
            env=variables,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )
        assert "INTERNALERROR" not in done.stdout, done.stdout
        assert (
            "Traceback (most recent call last)" not in done.stderr or "pytest_cireplay/" not in done.stderr
        ), done.stderr
        if "steps need a sandbox" in done.stdout:
            require_sandbox()
        return Outcome(done.returncode, done.stdout, done.stderr, self.cells())


def require_sandbox():
    """Skip the test on a machine that has no sandbox."""
    if problem := _sandbox_problem():
        pytest.skip(problem.message)


def build_user_environment(cache, downloads):
    """The variables of a user who has our plugin, and whose uv fetches no Python from GitHub."""
    ours = ("PYTEST_", "CIREPLAY_", "COV_", "PYTHONDONTWRITEBYTECODE")
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith(ours)},
        "PATH": f"{Path(__file__).parent / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "CIREPLAY_CACHE_DIR": str(cache),
        "XDG_DATA_HOME": f"{cache}-data",  # It holds the approvals of `cireplay trust`.
        "UV_CACHE_DIR": str(downloads),
        "UV_PYTHON_DOWNLOADS": "never",
        # The development environment's other plugins only slow each start down.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "pytest_cireplay.plugin.entry",
        "COLUMNS": "200",
    }
