"""How fast a large job log is read, and in how much memory, beside a bare loop over its lines.

    python benchmarks/read_log.py [--megabytes 500] [--shape tests ...]

Each reading runs in a process of its own, so that its peak memory is its own. Needs Linux or macOS.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

STAMP = "2026-03-01T10:00:00.0000000Z "
HEAD = """\
Current runner version: '2.330.0'
Complete job name: test (3.12)
##[group]Run pip install . && pytest -v
pip install . && pytest -v
shell: /usr/bin/bash -e {0}
##[endgroup]
Successfully installed demo-1.0 pytest-8.4.1
============================= test session starts ==============================
platform linux -- Python 3.12.11, pytest-8.4.1, pluggy-1.6.0"""
TAIL = """\
=========================== short test summary info ============================
FAILED tests/test_last.py::test_last - ValueError: the last line was read
============================== 1 failed in 99.00s ==============================
##[error]Process completed with exit code 1.
Cleaning up orphan processes"""


def format_test_line(n: int) -> str:
    return f"tests/unit/test_module_{n % 97}.py::TestCase::test_value[float32-{n}] PASSED [{n % 100:3}%]"


def format_colored_line(n: int) -> str:
    return format_test_line(n).replace("PASSED [", "\x1b[32mPASSED\x1b[0m\x1b[33m [") + "\x1b[0m"


def format_build_line(n: int) -> str:
    return (
        f"[{n}/9000] c++ -MMD -O2 -fPIC -I/usr/include/python3.12 -c src/op_{n}.cpp -o build/op_{n}.o\n"
        f"src/op_{n}.cpp:{n % 400}:9: warning: unused variable 'error' [-Wunused-variable]\n"
        f"  {n % 400} |     int error = 0;\n"
        "      |         ^~~~~"
    )


def format_install_line(n: int) -> str:
    return (
        f"Requirement already satisfied: package-{n % 300}>=1.0 in /opt/hostedtoolcache/Python/3.12.11/x64"
        f"/lib/python3.12/site-packages (from demo==1.0) (1.{n % 300})"
    )


# Each shape's lines, and what stands before their timestamps.
SHAPES: dict[str, tuple[Callable[[int], str], str]] = {
    "tests": (format_test_line, ""),
    "coloured": (format_colored_line, ""),
    "build": (format_build_line, ""),
    "installs": (format_install_line, ""),
    "gh": (format_test_line, "test (3.12)\tRun the tests\t"),
}


def write_log(path: Path, shape: str, size: int) -> None:
    line, prefix = SHAPES[shape]

    def stamped(text: str) -> bytes:
        return "".join(f"{prefix}{STAMP}{each}\n" for each in text.split("\n")).encode()

    filler = stamped("\n".join(map(line, range(10_000))))
    with path.open("wb") as log:
        log.write(stamped(HEAD))
        while log.tell() < size:
            log.write(filler)
        log.write(stamped(TAIL))


def measure(reader: str, path: Path) -> None:
    """Print the seconds and the peak megabytes of one reading, in this process."""
    start = time.perf_counter()
    if reader == "ours":
        from pytest_cireplay.sources.logs import read_logs

        with path.open("rb") as stream:
            (job,) = read_logs(stream, str(path))
        if job.cause != "ValueError: the last line was read" or job.packages["demo"].version != "1.0":
            sys.exit(f"the log was misread: {job.cause}")
    else:
        with path.open(encoding="utf-8") as lines:
            sum("##[error]" in line for line in lines)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(time.perf_counter() - start, peak / 1e6)


def time_reader(reader: str, path: Path) -> tuple[float, float]:
    output = subprocess.check_output([sys.executable, __file__, "--measure", reader, str(path)], text=True)
    seconds, peak = map(float, output.split())
    return path.stat().st_size / 1e6 / seconds, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--shape", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure(options.measure[0], Path(options.measure[1]))
        return
    print("| shape | MB/s | peak MB | bare loop, MB/s | time over the loop's |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "job.log")
        for shape in options.shape:
            write_log(path, shape, options.megabytes * 10**6)
            (speed, peak), (bare, _) = time_reader("ours", path), time_reader("loop", path)
            print(f"| {shape} | {speed:.0f} | {peak:.0f} | {bare:.0f} | {bare / speed:.1f} |", flush=True)


if __name__ == "__main__":
    main()
