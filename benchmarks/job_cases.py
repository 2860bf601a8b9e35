"""The speed cases that replay one job's log, beside the same commands typed by hand."""

import argparse
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from typing import IO

from bench import TESTS, Bench, Contender, Figure, Sample, find_python, medians, remove, seconds_over

INSTALL = "pip install '.[test]'"
COMMAND = "cireplay run"
ONE_TEST = "tests/test_sample.py::test_the_installed_package_is_current[0]"
NOXFILE = """\
import nox

@nox.session
def tests(session):
    session.install(".[test]")
    session.run("pytest")
"""
RUNNER_FILES = {"tox.ini": "[testenv]\nextras = test\ncommands = pytest\n", "noxfile.py": NOXFILE}
RUNNERS = {
    "tox": ["pip install tox", "tox -e py"],
    "nox": ["pip install nox", "nox"],
    "uv run": ["pip install uv", "uv run --extra test pytest"],
}


class JobCases:
    """Each case has a project of its own. All share one environment for the runs by hand."""

    def __init__(self, bench: Bench, options: argparse.Namespace) -> None:
        self._bench = bench
        self._options = options
        self._python = find_python(options.pythons[1])
        self._venv = bench.directory / "by-hand"
        self._by_hand = {"PATH": f"{self._venv}/bin:{bench.env['PATH']}"}
        self._replay = [bench.tool("ours", "cireplay"), "run", "job.log"]
        self._sample = self._logged("log", [INSTALL, "pytest"])
        self._new_environment()
        bench.run(["bash", "-ec", INSTALL], self._sample.root, self._by_hand)

    def cold(self) -> Iterator[Figure]:
        """A runner has its Python already, so making the one for bash is not timed."""
        contenders = {
            COMMAND: Contender(self._replay, partial(remove, self._bench.directory / "cache" / "cells")),
            "bash": Contender(["bash", "-ec", f"{INSTALL}; pytest"], self._new_environment, self._by_hand),
        }
        took = medians(
            "cold, a log's job", self._bench.race(contenders, self._sample.root, self._options.rounds)
        )
        ratio = took[COMMAND] / took["bash"]
        yield Figure("cold, a log's job: times plain bash", f"{ratio:.2f}", "1.1 or less", ratio <= 1.1)

    def warm(self) -> Iterator[Figure]:
        yield self._over_pytest("warm, a log's job", self._sample, [], 0.25)

    def runners(self) -> Iterator[Figure]:
        for name, commands in RUNNERS.items():
            sample = self._logged(name.replace(" ", "-"), commands)
            yield self._over_pytest(f"warm, one test under {name}", sample, [ONE_TEST], 0.5)

    def watch(self) -> Iterator[Figure]:
        bench, sample = self._bench, self._sample
        seconds: dict[str, list[float]] = {"--watch": [], "pytest": []}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        argv = [*self._replay, "--watch"]
        with subprocess.Popen(argv, cwd=sample.root, env=bench.env, text=True, **pipes) as watching:
            _read_until("Waiting for a save", watching.stdout)
            for _ in range(self._options.rounds * 3):
                time.sleep(0.5)
                start = time.perf_counter()
                self._edit(sample)
                _read_until(f"{TESTS} passed", watching.stdout)
                seconds["--watch"].append(time.perf_counter() - start)
                _read_until("Waiting for a save", watching.stdout)
                time.sleep(0.5)
                start = time.perf_counter()
                bench.run(["pytest"], sample.root, self._by_hand)
                seconds["pytest"].append(time.perf_counter() - start)
            watching.send_signal(signal.SIGINT)
        took = medians("from a save to the result", seconds)
        yield seconds_over("`--watch`: over bare pytest", took["--watch"] - took["pytest"], 0.1)

    def _over_pytest(self, title: str, sample: Sample, tests: list[str], target: float) -> Figure:
        edit = partial(self._edit, sample)
        says = "1 passed" if tests else f"{TESTS} passed"
        contenders = {
            COMMAND: Contender([*self._replay, *tests], edit, says=says),
            "pytest": Contender(["pytest", *tests], edit, self._by_hand, says=says),
        }
        took = medians(title, self._bench.race(contenders, sample.root, self._options.rounds * 3))
        return seconds_over(f"{title}: over bare pytest", took[COMMAND] - took["pytest"], target)

    def _edit(self, sample: Sample) -> None:
        """Edit the module, and the copy that the runs by hand import."""
        sample.edit()
        installed = next(self._venv.glob("lib/*/*/sample"))
        remove(installed / "__pycache__")
        shutil.copy(sample.root / "src/sample/__init__.py", installed)

    def _new_environment(self) -> None:
        self._bench.run([self._python, "-m", "venv", "--clear", self._venv])

    def _logged(self, name: str, commands: list[str]) -> Sample:
        """Return a project with the log of a green job that ran these commands."""
        version = self._bench.run([self._python, "-V"]).split()[-1]
        lines = ["Current runner version: '2.330.0'", "##[group]Run actions/setup-python@v5", "##[endgroup]"]
        lines.append(f"Successfully set up CPython ({version})")
        for command in commands:
            lines += [f"##[group]Run {command}", command, "shell: /usr/bin/bash -e {0}", "##[endgroup]"]
        lines.append("Cleaning up orphan processes")
        now = time.strftime("%FT%T.0000000Z", time.gmtime())
        log = "".join(f"{now} {line}\n" for line in lines)
        return Sample(self._bench, name, self._options.backend, {"job.log": log, **RUNNER_FILES})


def _read_until(text: str, output: IO[str]) -> None:
    said = []
    for line in output:
        said.append(line)
        if text in line:
            return
    raise SystemExit(f"--watch did not say {text!r}:\n{''.join(said)}")
