"""Counts the runs and seconds that `cireplay why` takes, and compares it with detect-test-pollution.

    python benchmarks/why.py [polluter commit] [--rounds N]

Needs a sandbox, git and an index. "Warm" has the tests' environment ready, which for `why` means
that one `cireplay run` came before. "Cold" has to create it, with empty caches.
"""

import argparse
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from bench import Bench, Contender, medians, remove

TESTS, TESTS_PER_FILE, POLLUTER = 2000, 20, 613
COMMITS, FIRST_BAD = 200, 77
WORKFLOW = f"""\
on: pull_request
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {{python-version: "{sys.version_info.major}.{sys.version_info.minor}"}}
      - run: pip install pytest
      - run: python -m pytest
"""
PEER = "detect-test-pollution"


def run_git(root: Path, *arguments: str) -> None:
    identity = ("-c", "user.name=Bench", "-c", "user.email=bench@example.org", "-c", "commit.gpgsign=false")
    subprocess.run(["git", *identity, *arguments], cwd=root, check=True, capture_output=True)


def commit_all(root: Path, subject: str) -> None:
    run_git(root, "add", "-A")
    run_git(root, "commit", "-qm", subject)


def create_project(root: Path) -> None:
    (root / "tests").mkdir(parents=True)
    (root / "ci.yml").write_text(WORKFLOW)
    (root / ".gitignore").write_text("__pycache__\n.pytest_cache\n")
    (root / "widget.py").write_text("DEBUG = False\n")
    run_git(root, "init", "-q")


def format_test_id(test: int) -> str:
    return f"tests/test_{test - test % TESTS_PER_FILE:04}.py::test_{test}"


def write_polluted_suite(root: Path) -> None:
    """Write a suite whose last test fails after one other."""
    create_project(root)
    bodies = {POLLUTER: "widget.DEBUG = True", TESTS - 1: "assert not widget.DEBUG"}
    for first in range(0, TESTS, TESTS_PER_FILE):
        numbers = range(first, first + TESTS_PER_FILE)
        tests = "".join(f"def test_{number}():\n    {bodies.get(number, 'pass')}\n" for number in numbers)
        (root / "tests" / f"test_{first:04}.py").write_text(f"import widget\n{tests}")
    commit_all(root, "Start")


def write_history(root: Path) -> None:
    create_project(root)
    (root / "tests" / "test_it.py").write_text("import widget\ndef test_it():\n    assert not widget.DEBUG\n")
    for number in range(1, COMMITS + 1):
        (root / "widget.py").write_text(f"DEBUG = {number >= FIRST_BAD}\nNUMBER = {number}\n")
        commit_all(root, f"Change {number}")


def benchmark_polluter(bench: Bench, rounds: int) -> None:
    root = bench.directory / "suite"
    write_polluted_suite(root)
    expected_output = f"fails after {format_test_id(POLLUTER)} "
    peer = [bench.tool(PEER, PEER), "--failing-test", format_test_id(TESTS - 1), "--tests", "tests"]
    why = [bench.tool("ours", "cireplay"), "why", "ci.yml"]

    def replay_once() -> None:
        clear_cache(bench)
        bench.run([why[0], "run", "ci.yml"], root, exit_code=1)

    def remove_peer_files() -> None:
        remove(bench.directory / "peer", bench.directory / "downloads" / "pip", *root.rglob("__pycache__"))

    install = f"{shlex.quote(sys.executable)} -m venv ../peer && ../peer/bin/pip install -q pytest {PEER}"
    cold_peer = ["sh", "-c", f'{install} && ../peer/bin/{PEER} "$@"', "sh", *peer[1:]]
    expected_peer_output = f"polluting test is: {format_test_id(POLLUTER)}"
    contenders = {
        f"{PEER}, warm": Contender(peer, says=expected_peer_output),
        "why, warm": Contender(why, replay_once, says=expected_output),
        "why --jobs 1, warm": Contender([*why, "--jobs=1"], replay_once, says=expected_output),
        f"{PEER}, cold": Contender(cold_peer, remove_peer_files, says=expected_peer_output),
        "why, cold": Contender(why, partial(clear_cache, bench), says=expected_output),
    }
    median_seconds = medians(f"1 of {TESTS} tests", bench.race(contenders, root, rounds))
    for command, start in (("why", "warm"), ("why --jobs 1", "warm"), ("why", "cold")):
        why_label, peer_label = f"{command}, {start}", f"{PEER}, {start}"
        why_runs, peer_runs = count_runs(bench.outputs[why_label]), count_runs(bench.outputs[peer_label])
        ratio = median_seconds[why_label] / median_seconds[peer_label]
        print(f"{why_label}: {ratio:.2f} times as long as {PEER}; {why_runs} runs against {peer_runs}")


def benchmark_commit(bench: Bench, rounds: int) -> None:
    root = bench.directory / "history"
    write_history(root)
    why = [bench.tool("ours", "cireplay"), "why", "ci.yml"]
    contender = Contender(why, partial(clear_cache, bench), says=f"Change {FIRST_BAD})")
    medians(f"1 of {COMMITS} commits", bench.race({"why, cold": contender}, root, rounds))
    print(f"why, cold: {count_runs(bench.outputs['why, cold'])} runs")


def clear_cache(bench: Bench) -> None:
    remove(bench.directory / "cache")


def count_runs(output: str) -> int:
    """Return the runs that `why` reports, or the peer's steps, of which the first only collects."""
    if reported := re.search(r"^(\d+) runs\.$", output, re.MULTILINE):
        return int(reported[1])
    steps = ("discovering", "ensuring", "running step", "double checking")
    return sum(line.startswith(steps) for line in output.splitlines())


def main() -> None:
    cases = {"polluter": benchmark_polluter, "commit": benchmark_commit}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(cases)}; default: all")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--index", default="https://pypi.org/simple")
    options = parser.parse_args()
    if unknown := set(options.cases).difference(cases):
        parser.error(f"no such case: {', '.join(unknown)}. Choose from {', '.join(cases)}.")
    with tempfile.TemporaryDirectory(prefix="cireplay-benchmark-") as temporary_directory:
        bench = Bench(Path(temporary_directory), options.index)
        for name in options.cases or cases:
            cases[name](bench, options.rounds)
        print(f"\n{platform.system()}, {os.cpu_count()} cores; {bench.versions()}")


if __name__ == "__main__":
    main()
