"""What the speed cases share: each tool installed as a user would, a sample project, and a fair clock."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

REPOSITORY = Path(__file__).resolve().parent.parent
TESTS = 20

# Each has an environment of its own, so that none pays for another's plugin.
TOOLS = {
    "ours": [str(REPOSITORY)],
    "pytest": ["pytest"],
    "tox-uv": ["tox", "tox-uv"],
    "detect-test-pollution": ["pytest", "detect-test-pollution"],
}
BACKENDS = {"hatchling": "hatchling.build", "setuptools": "setuptools.build_meta"}

PYPROJECT = """\
[build-system]
requires = ["{requires}"]
build-backend = "{backend}"

[project]
name = "sample"
version = "1.0"
requires-python = ">=3.8"
dependencies = ["attrs"]

[project.optional-dependencies]
test = ["pytest"]

[tool.pytest.ini_options]
testpaths = ["tests"]
"""
# A contender that tests a stale build fails.
TEST = """\
from pathlib import Path

import pytest
import sample


@pytest.mark.parametrize("number", range({tests}))
def test_the_installed_package_is_current(number):
    source = Path(__file__).parents[1] / "src/sample/__init__.py"
    assert Path(sample.__file__).read_text() == source.read_text()
"""


@dataclass(frozen=True)
class Contender:
    argv: Sequence[str | Path]
    before: Callable[[], object] = lambda: None  # not timed
    env: Mapping[str, str] | None = None
    says: str = f"{TESTS} passed"  # what its output must hold, `times` times
    times: int = 1


@dataclass(frozen=True)
class Figure:
    """One row of the results."""

    what: str
    measured: str
    target: str
    met: bool


def seconds_over(what: str, seconds: float, target: float) -> Figure:
    """Return the row for the time that a replay adds to its peer's."""
    return Figure(what, f"{seconds:+.2f} s", f"{target} s or less", seconds <= target)


def find_python(version: str) -> Path:
    """Return the interpreter itself, since pyenv's shim would add its own time to whoever calls it."""
    home = Path.home()
    found = [
        *Path(os.environ.get("PYENV_ROOT", home / ".pyenv")).glob(f"versions/*/bin/python{version}"),
        *home.glob(f".local/share/uv/python/*/bin/python{version}"),
        *filter(None, [shutil.which(f"python{version}")]),
    ]
    if not found:
        sys.exit(f"Python {version} is not on this machine. Name others with --pythons.")
    return Path(found[0])


class Bench:
    """A scratch directory with each tool in an environment of its own."""

    def __init__(self, directory: Path, index: str) -> None:
        self.directory = directory
        self.uv = find_uv_bin()
        steering = ("PYTEST_", "PYTHON", "PIP_", "UV_", "TOX_", "NOX_", "VIRTUAL_ENV", "CIREPLAY_")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(steering)} | {
            "CIREPLAY_CACHE_DIR": str(directory / "cache"),
            "PIP_CACHE_DIR": str(directory / "downloads" / "pip"),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_INDEX_URL": index,
            "UV_CACHE_DIR": str(directory / "downloads" / "uv"),
            "UV_DEFAULT_INDEX": index,
            "UV_PYTHON_DOWNLOADS": "never",
            "VIRTUALENV_OVERRIDE_APP_DATA": str(directory / "downloads" / "virtualenv"),
        }
        self._installed: set[str] = set()
        self.outputs: dict[str, str] = {}  # of each contender's last turn

    def tool(self, name: str, program: str) -> Path:
        venv = self.directory / "tools" / name
        if name not in self._installed:
            self.run([self.uv, "venv", "--clear", "--python", sys.executable, venv])
            install = [self.uv, "pip", "install", "--compile-bytecode", "--python", venv]
            self.run([*install, "--reinstall-package=pytest-cireplay", *TOOLS[name]])
            self._installed.add(name)
        return venv / "bin" / program

    def versions(self) -> str:
        names = ("pytest", "uv", "tox", "tox_uv", "detect_test_pollution")
        found = (
            path.stem.split("-") for path in self.directory.glob("tools/*/lib/*/site-packages/*.dist-info")
        )
        return ", ".join(sorted({f"{name} {version}" for name, version in found if name in names}))

    def run(
        self,
        argv: Sequence[str | Path],
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        *,
        exit_code: int = 0,
    ) -> str:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(
            argv, cwd=cwd or self.directory, env={**self.env, **(env or {})}, text=True, **pipes
        )
        if done.returncode != exit_code:
            sys.exit(f"{' '.join(map(str, argv))} failed:\n{done.stdout}")
        return done.stdout

    def race(self, contenders: Mapping[str, Contender], cwd: Path, rounds: int) -> dict[str, list[float]]:
        """Each one's seconds. They take turns in a rotating order, after a round that fills the caches."""
        names = list(contenders)
        seconds: dict[str, list[float]] = {name: [] for name in names}
        for number in range(rounds + 1):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                contender = contenders[name]
                contender.before()
                start = time.perf_counter()
                output = self.outputs[name] = self.run(contender.argv, cwd, contender.env)
                seconds[name].append(time.perf_counter() - start)
                if output.count(contender.says) < contender.times:
                    sys.exit(f"{name} did not say {contender.says!r} {contender.times} times:\n{output}")
        return {name: taken[1:] for name, taken in seconds.items()}


class Sample:
    """A pure-Python project in git, with one dependency."""

    def __init__(self, bench: Bench, name: str, backend: str, files: Mapping[str, str]) -> None:
        self.root = bench.directory / name
        self._edits = 0
        remove(self.root)
        self.write(
            {
                "pyproject.toml": PYPROJECT.format(requires=backend, backend=BACKENDS[backend]),
                ".gitignore": "__pycache__/\n.tox*/\n.nox/\n.venv/\n.floor/\nbuild/\n*.egg-info/\n",
                "tests/test_sample.py": TEST.format(tests=TESTS),
                **files,
            }
        )
        self.edit()
        git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.org"]
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "gc.auto=0", "commit", "--no-gpg-sign", "-qm", "Start"],
        ):
            bench.run([*git, *command], self.root)

    def write(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text, encoding="utf-8")

    def edit(self) -> None:
        self._edits += 1
        self.write({"src/sample/__init__.py": f"import attrs\n\nEDITS = {self._edits}\n"})


def matrix(**axes: Sequence[object]) -> dict[str, str]:
    return {"matrix.json": json.dumps(axes)}


def remove(*directories: Path) -> None:
    for directory in directories:
        if directory.exists():
            shutil.rmtree(directory)


def medians(title: str, seconds: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """Prints them, with their ranges."""
    print(f"\n| {title} | median, s | range, s |\n|---|---|---|")
    for name, taken in seconds.items():
        print(
            f"| {name} | {statistics.median(taken):.3f} | {min(taken):.3f} to {max(taken):.3f} |", flush=True
        )
    return {name: statistics.median(taken) for name, taken in seconds.items()}
