"""A replay's terminal output: rewritten paths, deduplicated failures and display names."""

import shlex
from dataclasses import replace

import pytest

from pytest_cireplay.conventions.jobnames import get_display_names
from pytest_cireplay.model.ci import Cell, Job, Step
from pytest_cireplay.model.plan import Difference, DifferenceReason, PlannedStep, ReplayPlan
from pytest_cireplay.model.result import InnerTest, Result
from pytest_cireplay.plan.select import select_cells
from pytest_cireplay.report import terminal
from pytest_cireplay.report.advice import Invocation, suggest_next_commands
from pytest_cireplay.report.lines import View, render_lines
from pytest_cireplay.report.paths import find_failure_location, rewrite_result_paths

CHECKOUT = "/home/runner/work/project/project"
PACKAGES = "../../../../opt/hostedtoolcache/Python/3.12.1/x64/lib/python3.12/site-packages"
FILES = {
    "pyproject.toml",
    "src/kite/wind.py",
    "src/kite/_vendor/six.py",
    "sub/pyproject.toml",
    "sub/tail/bow.py",
    "sub/tests/test_a.py",
    "csrc/fast.c",
}


def make_cell(name, identifier=None, **job):
    return Cell(
        id=identifier or name, outcome="failure", ci=Job(evidence="log", source="-", name=name, **job)
    )


def make_failed_result(name, *tests, **fields):
    return Result(
        cell=make_cell(name), outcome="failed", backend="venv", tests=tests, reason="1 failed", **fields
    )


def make_failed_test(name, message="KeyError: 'k'", location="src/a.py:3"):
    return InnerTest(
        id=name, outcome="failed", message=message, traceback=f"E   {message}\n\n{location}: Error"
    )


def render_results(iter_lines, results, **options):
    names = get_display_names([result.cell for result in results])
    return render_lines(iter_lines(results, View(names=names, width=80, wraps=True, **options)))


@pytest.mark.parametrize(
    ("line", "rewritten"),
    [
        (f"{PACKAGES}/kite/wind.py:8: ValueError", "src/kite/wind.py:8: ValueError"),
        ("../.tox/py/lib/python3.12/site-packages/tail/bow.py:2: in tie", "sub/tail/bow.py:2: in tie"),
        (f"{PACKAGES}/six.py:1: in <module>", "site-packages/six.py:1: in <module>"),
        ("/usr/lib/python3.12/json/decoder.py:3: in decode", "lib/python3.12/json/decoder.py:3: in decode"),
        ("tests/test_a.py:4: ", "sub/tests/test_a.py:4: "),
        (f'  File "{CHECKOUT}/src/kite/wind.py", line 8, in f', '  File "src/kite/wind.py", line 8, in f'),
        (f"/cache/cell/state/root{CHECKOUT}/csrc/fast.c:3:9: error: no", "csrc/fast.c:3:9: error: no"),
        (f"importing test module '{CHECKOUT}/sub/tests/test_a.py'.", "importing test module 'sub/tests/test_a.py'."),
        ("E   OSError: http://example.org:80 and /tmp/made.py:1", "E   OSError: http://example.org:80 and /tmp/made.py:1"),
    ],
)  # fmt: skip
def test_paths_are_rewritten_to_working_tree(line, rewritten):
    plan = ReplayPlan(
        cell=make_cell("a"), steps=(PlannedStep(title="t", runs_tests=True, working_directory="sub"),)
    )
    assert rewrite_result_paths(make_failed_result("a", output=line), plan, FILES, ".").output == rewritten


@pytest.mark.parametrize(
    ("traceback", "location"),
    [
        ("t.py:1: in t\na.py:2: in f\nsite-packages/b.py:3: in g\nE   E\n--- Captured log ---\nc.py:4: x", "a.py:2"),
        ('Traceback (most recent call last):\n  File "a.py", line 1\n  File "b.py", line 2', "b.py:2"),
        ('Current thread (most recent call first):\n  File "a.py", line 1\n  File "b.py", line 2', "a.py:1"),
        ("a.py:1:8: F401 unused\nb.py:2:1: E402 late", "a.py:1"),
        ("lib/python3.12/os.py:3: in f\nE   KeyError", None),
    ],
)  # fmt: skip
def test_failure_location_is_nearest_user_frame(traceback, location):
    assert find_failure_location(traceback) == location


def test_identical_failures_share_one_traceback():
    results = [
        make_failed_result(
            "a", make_failed_test("t1", "<Box at 0x7f01>"), make_failed_test("t2", "<Box at 0x7f02>")
        ),
        make_failed_result("b", make_failed_test("t1", "<Box at 0x7f03>"), make_failed_test("t3", "OSError")),
    ]
    text = render_results(terminal.iter_failure_lines, results)
    assert text.count("E   ") == 2
    assert "In a, b\nAlso t2\nE   <Box at 0x7f01>" in text
    assert "In b\nE   OSError" in text
    assert render_results(terminal.iter_failure_lines, results, tracebacks=False).splitlines() == [
        "FAILED t1 and 1 more - <Box at 0x7f01>",
        "FAILED t3 - OSError",
    ]


def test_important_differences_come_first_and_others_are_counted():
    differences = (
        Difference(aspect="commit", ci="c" * 40, local="c with edits", why="the working tree is tested"),
        Difference(aspect="python", ci="3.12.1", local="3.12.9", why="that patch could not be had"),
        Difference(
            aspect="step",
            name="Upload",
            ci="codecov",
            local="not run",
            why="it uploads",
            reason=DifferenceReason.STEP_NOT_RUN,
        ),
        Difference(
            aspect="step",
            name="Set up",
            ci="acme/setup",
            local="not run",
            why="unknown",
            reason=DifferenceReason.STEP_NOT_RUN,
        ),
        Difference(aspect="package", name="numpy", ci="1.0", local="2.0", why="gone"),
    )
    ci_cell = make_cell("a", commit="c" * 40, steps=(Step(title="Upload"), Step(title="Set up")))
    results = [
        replace(make_failed_result("a", differences=differences, omitted_steps=("Set up",)), cell=ci_cell)
    ]
    assert render_results(terminal.iter_difference_lines, results).splitlines() == [
        "Differences from CI in a:",
        "  package numpy: CI 1.0, here 2.0 - gone",
        "  step not run: acme/setup - unknown",
        "-v shows 3 more differences from CI.",
    ]
    assert (
        "step not run: codecov"
        in render_results(terminal.iter_difference_lines, results, verbose=True).splitlines()[-1]
    )


def test_each_display_name_selects_only_its_cell():
    cells = [
        make_cell("test (3.12, numpy>=2, [x])", "test-py3.12"),
        make_cell("lint", "lint-linux"),
        make_cell("lint", "lint-macos"),
        make_cell("Docs", "docs-2"),
        make_cell("other", "docs"),
        make_cell("a (*)", "a-all"),
        make_cell("a (\x1b[2Jb)", "a-b"),
    ]
    names = get_display_names(cells)
    assert list(names.values()) == [
        cells[0].ci.name,
        "lint-linux",
        "lint-macos",
        "docs-2",
        "other",
        "a-all",
        "a-b",
    ]
    assert [select_cells(cells, [name]) for name in names.values()] == [[cell] for cell in cells]
    assert select_cells(cells, ["test (3.12, *"]) == cells[:1]


def test_next_command_repeats_options_and_quotes_cell_name():
    name = "test ($(reboot); 'x')"
    results = [make_failed_result(name), make_failed_result("b")]
    invocation = Invocation(
        sources=["my run.zip"], options={"index": ["a=b"], "failed": True, "report": ["r.md"]}
    )
    (watch, _), (why, _) = suggest_next_commands(results, invocation, {name: name}, others_failed=0)
    assert shlex.split(watch) == [
        "cireplay",
        "run",
        "my run.zip",
        "--index=a=b",
        "--cell",
        name,
        "--failed",
        "--watch",
    ]
    assert shlex.split(why) == ["cireplay", "why", "my run.zip", "--index=a=b", "--cell", name]


def test_next_command_prefers_a_failed_cell_and_repeats_the_selection():
    error = replace(make_failed_result("a", output="No space left on device"), outcome="error")
    invocation = Invocation(sources=["ci.yml"], options={}, tests=["test_a.py"], pytest_args=["-x"])

    def get_command(*results):
        return suggest_next_commands(results, invocation, {"a": "a", "b": "b"}, others_failed=0)[0].command

    assert (
        get_command(error, make_failed_result("b")) == "cireplay run ci.yml test_a.py --cell b --watch -- -x"
    )
    assert get_command(error) == "cireplay run ci.yml test_a.py -s -- -x"
