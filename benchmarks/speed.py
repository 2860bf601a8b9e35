"""Sets a replay beside tox-uv, bare pytest and scripts of the same steps, and beside its targets.

    python benchmarks/speed.py [CASE...] [--image IMAGE] [--log FILE]

Needs Linux, git, an index, and the Pythons: on the PATH, or pyenv's or uv's.
"""

import argparse
import os
import platform
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from bench import (
    BACKENDS,
    Bench,
    Contender,
    Figure,
    Sample,
    find_python,
    matrix,
    medians,
    remove,
    seconds_over,
)
from job_cases import JobCases
from read_log import write_log

TOX_INI = """\
[tox]
env_list = {environments}

[testenv]
extras = test
commands = pytest
"""
# tox's quickest setting. By default, each environment builds its own wheel from an sdist.
ONE_WHEEL = ("--override", "testenv.package=wheel", "--override", "testenv.wheel_build_env=.pkg")
TUNED = "tox p, tox-uv, one wheel"
# It builds one wheel, in a build environment that it keeps.
FLOOR = """\
set -e
uv=$1 jobs=$2 backend=$3; shift 3
wheel=.floor/dist/sample-1.0-py3-none-any.whl
if [ -d .floor ]; then
  install='"$0" pip install --python $env --offline --no-deps --reinstall $1'
else
  "$uv" venv --no-project --python "$1" .floor/build
  "$uv" pip install --python .floor/build "$backend"
  install='"$0" venv --no-project --python "$2" $env && "$0" pip install --python $env "$1[test]"'
fi
"$uv" build --wheel --no-build-isolation --python .floor/build --out-dir .floor/dist
cell='env=.floor/${2##*/}; '$install' && $env/bin/pytest'
printf '%s\\n' "$@" | xargs -P "$jobs" -n 1 sh -c "$cell" "$uv" "$wheel"
"""
READY = "cp -r /project /tmp/project && python3 -m venv /env && /env/bin/pip install '/tmp/project[test]'"
PEAK_MEMORY = """\
import resource, sys
from pytest_cireplay.cli.main import main
code = main(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
sys.exit(code)
"""
PYTEST, COMMAND = "pytest --ci-replay", "cireplay run"


class Cases:
    def __init__(self, bench: Bench, options: argparse.Namespace) -> None:
        self.bench = bench
        self.options = options

    def cold(self) -> Iterator[Figure]:
        def forget() -> None:
            root = self.sample.root
            own = (*root.glob(".tox*"), root / ".floor", root / "build")
            remove(self.bench.directory / "cache" / "cells", self.bench.directory / "cache" / "layers", *own)
            remove(*root.rglob("__pycache__"))

        took = self._race("cold", self._contenders(forget), self.options.rounds)
        yield _create_speedup_figure("cold", took, TUNED, 1)
        ratio = took[COMMAND] / took["floor"]
        yield Figure("cold: times the floor", f"{ratio:.2f}", "1.1 or less", ratio <= 1.1)

    def warm(self) -> Iterator[Figure]:
        contenders = self._contenders(self.sample.edit)
        self.bench.run(contenders[PYTEST].argv, self.sample.root)
        for name in (PYTEST, COMMAND):
            contenders[name] = replace(contenders[name], env={"UV_OFFLINE": "1"})
        took = self._race("warm, after an edit", contenders, self.options.rounds + 2)
        yield _create_speedup_figure("warm", took, TUNED, 1.5)

    def log(self) -> Iterator[Figure]:
        yield from self._job.cold()
        yield from self._job.warm()

    def runners(self) -> Iterator[Figure]:
        yield from self._job.runners()

    def watch(self) -> Iterator[Figure]:
        yield from self._job.watch()

    def memory(self) -> Iterator[Figure]:
        """Measure our own process alone, as the cells' processes are the project's."""
        sample = self._sample("memory", matrix(python=self.options.pythons[1:2], shard=list(range(120))))
        (sample.root / "pyproject.toml").unlink()
        sample.write({"check.py": "print('checked')\n"})
        python = self.bench.tool("ours", "python")
        argv = [python, "-c", PEAK_MEMORY, "run", "matrix.json", "check.py", "--python", python]
        megabytes = int(self.bench.run(argv, sample.root).split()[-1]) / 1000
        yield Figure("our own memory, 120 cells", f"{megabytes:.0f} MB", "under 100 MB", megabytes < 100)

    def refusal(self) -> Iterator[Figure]:
        job = "  job{}:\n    runs-on: ubuntu-latest\n    steps:\n      - run: pytest\n"
        workflow = self.bench.directory / "huge.yml"
        workflow.write_text("on: push\njobs:\n" + "".join(map(job.format, range(20_000))), encoding="utf-8")
        refusing = ["sh", "-c", '! "$0" matrix "$1"', self.bench.tool("ours", "cireplay"), workflow]
        contenders = {"cireplay matrix": Contender(refusing, says="error")}
        (took,) = medians("20,000 jobs", self.bench.race(contenders, self.bench.directory, 3)).values()
        yield Figure("refusing a workflow of 20,000 jobs", f"{took:.2f} s", "under 1 s", took < 1)

    def tree(self) -> Iterator[Figure]:
        seconds = {}
        for count in (0, 30_000):
            files = {f"data/{number // 100}/{number}.txt": f"{number}\n" for number in range(count)}
            sample = self._sample(f"tree-{count}", files | matrix(python=self.options.pythons[:1]))
            time.sleep(2)  # Newer files are read again on each run.
            ours = Contender([self.bench.tool("ours", "cireplay"), "run", "matrix.json"], sample.edit)
            seconds |= self.bench.race({f"{count:,} more files": ours}, sample.root, self.options.rounds)
        small, large = medians("warm, one cell, after an edit", seconds).values()
        yield seconds_over("warm, 30,000 more files", large - small, 0.3)

    def system(self) -> Iterator[Figure]:
        """Compare a warm run in an image with one on the host's system."""
        contenders = {}
        for name in ("image", "host"):  # Each has its own project, so that neither invalidates the other.
            sample = self._sample(f"system-{name}", matrix(python=self.options.pythons[:1]))
            replay = [self.bench.tool("ours", "cireplay"), "run", "matrix.json", f"--system={name}"]
            argv = ["env", "-C", sample.root, *replay, f"--image=*={self.options.runner_image}"]
            contenders[name] = Contender(argv, sample.edit)
        seconds = self.bench.race(contenders, self.bench.directory, 3 * self.options.rounds)
        took = medians("warm, one cell, after an edit", seconds)
        yield seconds_over("warm, in an image", took["image"] - took["host"], 0.05)

    def docker(self) -> Iterator[Figure]:
        bench, image = self.bench, self.options.image
        if image is None:
            print("\nDocker: left out. Name an image that has python3 with venv and pip: --image IMAGE.")
            return
        python = bench.run(["docker", "run", "--rm", "--network=host", image, "python3", "-V"]).split()[-1]
        sample = self._sample("docker", matrix(python=[python], container=[image]))
        sample.write({"tests/test_sample.py": "import sample\n\n\ndef test_sample():\n    pass\n"})
        name = f"cireplay-benchmark-{os.getpid()}"
        run = ["docker", "run", "--network=host", f"--volume={sample.root}:/project:ro", "--workdir=/project"]
        certificates = Path(bench.env.get("SSL_CERT_FILE", "/absent"))
        trust = [f"--volume={certificates}:/ca.pem:ro", "--env=PIP_CERT=/ca.pem"] * certificates.is_file()
        try:
            bench.run([*run, *trust, "--env=PIP_INDEX_URL", f"--name={name}", image, "sh", "-c", READY])
            bench.run(["docker", "commit", name, name])
            ready = [*run, "--rm", name, "/env/bin/pytest", "-p", "no:cacheprovider"]
            ours = [
                bench.tool("ours", "cireplay"),
                "run",
                "matrix.json",
                "--backend=docker",
                "--network=host",
            ]
            contenders = {
                COMMAND: Contender(ours, says="1 passed"),
                "docker run": Contender(ready, says="1 passed"),
            }
            took = medians(
                "warm, one Docker cell", bench.race(contenders, sample.root, self.options.rounds * 2 + 1)
            )
        finally:
            bench.run(["sh", "-c", 'docker rm -f "$0"; docker rmi "$0"; true', name])
        yield seconds_over(
            "warm, one Docker cell: over `docker run`", took[COMMAND] - took["docker run"], 0.5
        )

    def idle(self) -> Iterator[Figure]:
        """With our record moved away, pytest does not see us, and still sees what we depend on."""
        directory = self.bench.directory / "idle"
        directory.mkdir(exist_ok=True)
        (directory / "test_one.py").write_text("def test_one():\n    pass\n", encoding="utf-8")
        pytest = self.bench.tool("ours", "pytest")
        (record,) = pytest.parent.parent.glob("lib/*/site-packages/pytest_cireplay-*.dist-info")
        away = record.with_suffix(".away")
        contenders = {
            "with the plugin": Contender([pytest], partial(_move, away, record), says="cireplay-"),
            "our dependencies only": Contender([pytest], partial(_move, record, away), says="1 passed"),
            "pytest alone": Contender([self.bench.tool("pytest", "pytest")], says="1 passed"),
        }
        seconds = self.bench.race(contenders, directory, self.options.rounds * 20)
        _move(away, record)
        medians("pytest on one test", seconds)
        ours = seconds.pop("with the plugin")
        for name, others in seconds.items():
            added = [1000 * (mine - other) for mine, other in zip(ours, others, strict=True)]
            low, median, high = statistics.quantiles(added)
            error = 1.57 * (high - low) / len(added) ** 0.5  # of a median, at about 95%
            measured = f"{median:.1f} ± {error:.1f} ms"
            yield Figure(f"pytest without `--ci-replay`: over {name}", measured, "under 5 ms", median < 5)

    def matrix(self) -> Iterator[Figure]:
        log = self.options.log or self.bench.directory / "job.log"
        if self.options.log is None:
            write_log(log, "tests", 10**6)
        contenders = {
            "cireplay matrix": Contender([self.bench.tool("ours", "cireplay"), "matrix", log], says="3."),
            "python -c pass": Contender([self.bench.tool("ours", "python"), "-c", "pass"], says=""),
        }
        title = f"a log of {log.stat().st_size / 1000:.0f} kB"
        took = medians(title, self.bench.race(contenders, self.bench.directory, 11))["cireplay matrix"]
        yield Figure("`cireplay matrix` on a log", f"{took:.2f} s", "under 0.25 s", took < 0.25)

    @cached_property
    def _job(self) -> JobCases:
        return JobCases(self.bench, self.options)

    @cached_property
    def sample(self) -> Sample:
        pythons = self.options.pythons
        environments = ", ".join(f"py{python.replace('.', '')}" for python in pythons)
        files = {
            "tox.ini": TOX_INI.format(environments=environments),
            "floor.sh": FLOOR,
        }
        return self._sample("sample", files | matrix(python=pythons))

    def _sample(self, name: str, files: dict[str, str]) -> Sample:
        return Sample(self.bench, name, self.options.backend, files)

    def _replay(self) -> list[str | Path]:
        return [
            self.bench.tool("ours", "pytest"),
            "--ci-replay=matrix.json",
            f"--ci-jobs={self.options.jobs}",
        ]

    def _contenders(self, before: Callable[[], None]) -> dict[str, Contender]:
        tool, jobs, pythons = self.bench.tool, str(self.options.jobs), self.options.pythons
        tox = ["p", "--parallel", jobs, "--parallel-live"]
        floor = [tool("ours", "uv"), jobs, self.options.backend, *map(find_python, pythons)]
        commands = {
            PYTEST: self._replay(),
            COMMAND: [tool("ours", "cireplay"), "run", "matrix.json", "--jobs", jobs],
            "floor": ["sh", "floor.sh", *floor],
            TUNED: [tool("tox-uv", "tox"), *tox, "--workdir", ".tox-tuned", *ONE_WHEEL],
        }
        return {name: Contender(argv, before, times=len(pythons)) for name, argv in commands.items()}

    def _race(self, title: str, contenders: dict[str, Contender], rounds: int) -> dict[str, float]:
        seconds = self.bench.race(contenders, self.sample.root, rounds)
        return medians(f"{title}, {len(self.options.pythons)} cells", seconds)


def _move(source: Path, target: Path) -> None:
    if source.exists():
        source.rename(target)


def _create_speedup_figure(case: str, took: dict[str, float], peer: str, target: float) -> Figure:
    ratio = took[peer] / took[COMMAND]
    return Figure(f"{case}: times as fast as {peer}", f"{ratio:.2f}", f"over {target}", ratio > target)


def main() -> None:
    names = (
        "cold",
        "warm",
        "log",
        "runners",
        "watch",
        "tree",
        "system",
        "docker",
        "memory",
        "refusal",
        "idle",
        "matrix",
    )
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(names)}; default: all")
    parser.add_argument("--pythons", nargs="+", default=["3.10", "3.11", "3.12", "3.13"])
    parser.add_argument("--jobs", type=int, default=min(4, os.cpu_count() or 1))
    parser.add_argument("--rounds", type=int, default=3, help="of the cold case; quicker cases take more")
    parser.add_argument("--backend", choices=BACKENDS, default="hatchling", help="the sample's build backend")
    parser.add_argument("--index", default="https://pypi.org/simple")
    parser.add_argument("--image", help="a local image that has python3 with venv and pip")
    parser.add_argument("--runner-image", default="buildpack-deps:26.04", help="in a registry, for `system`")
    parser.add_argument("--log", type=lambda name: Path(name).resolve(), help="default: one of 1 MB, made up")
    parser.add_argument(
        "--keep", type=Path, metavar="DIRECTORY", help="work there, and leave it for profiling"
    )
    options = parser.parse_args()
    if unknown := set(options.cases).difference(names):
        parser.error(f"no such case: {', '.join(unknown)}. Choose from {', '.join(names)}.")
    with tempfile.TemporaryDirectory(prefix="cireplay-benchmark-") as scratch:
        directory = (options.keep or Path(scratch)).resolve()
        directory.mkdir(parents=True, exist_ok=True)
        bench = Bench(directory, options.index)
        homes = [str(find_python(python).parent) for python in options.pythons]
        bench.env["PATH"] = os.pathsep.join([*homes, bench.env["PATH"]])
        cases = Cases(bench, options)
        figures = [figure for name in options.cases or names for figure in getattr(cases, name)()]
        print(
            f"\n{platform.system()}, {os.cpu_count()} cores, {options.jobs} cells at once; {bench.versions()}"
        )
    print("\n| case | measured | target | |\n|---|---|---|---|")
    for figure in figures:
        print(
            f"| {figure.what} | {figure.measured} | {figure.target} | {'met' if figure.met else 'MISSED'} |"
        )


if __name__ == "__main__":
    main()
