"""Parsing of failed tests from real pytest output."""

import os
import subprocess
import sys

import pytest
from support.joblogs import END, EXIT_1, format_pytest_session, format_run_step, read_job

LONG = "a long message " * 8 + "ends here"
SUITE = f"""
import pytest

@pytest.fixture
def broken():
    raise OSError("the fixture broke")

@pytest.mark.parametrize("text", ["a - b", "c] d"])
def test_text(text):
    raise KeyError("no - way")

class TestGroup:
    def test_fixture(self, broken):
        pass

    def test_chain(self):
        print("=== test session starts ===")
        print("=== short test summary info ===")
        print("FAILED test_inner.py::test_inner - printed by a test")
        print("=== 1 failed in 0.01s ===")
        try:
            1 / 0
        except ZeroDivisionError as error:
            raise ValueError("{LONG}") from error

def test_passes():
    pass
"""
FAILURES = {
    "test_a.py::test_text[a - b]": "KeyError: 'no - way'",
    "test_a.py::test_text[c] d]": "KeyError: 'no - way'",
    "test_a.py::TestGroup::test_chain": f"ValueError: {LONG}",
    "test_a.py::TestGroup::test_fixture": "OSError: the fixture broke",
}


def run_and_parse_job(directory, files, options=""):
    for name, text in files.items():
        (directory / name).write_text(text, encoding="utf-8")
    env = {name: value for name, value in os.environ.items() if name not in ("CI", "PYTEST_ADDOPTS")}
    env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "80"}
    env["PYTEST_DEBUG_TEMPROOT"] = str(directory)  # Else xdist would spend minutes on removing earlier runs.
    command = [sys.executable, "-m", "pytest", *options.split()]
    result = subprocess.run(
        command, cwd=directory, env=env, capture_output=True, encoding="utf-8", check=False
    )
    return read_job(format_run_step(f"pytest {options}".strip(), result.stdout, result.stderr, EXIT_1), END)


@pytest.mark.parametrize(
    "options",
    ["", "-q", "-v --color=yes", "--tb=short", "--tb=native", "-q -rN", "-v -rs -l", "-p xdist -n 1 -v -rN"],
)
def test_failed_tests_and_their_whole_messages(tmp_path, options):
    job = run_and_parse_job(tmp_path, {"test_a.py": SUITE}, options)
    assert {test.id: test.message for test in job.failed_tests} == FAILURES
    assert job.cause == job.failed_tests[0].message
    assert job.cause in job.traceback


def test_a_collection_error_is_its_file(tmp_path):
    job = run_and_parse_job(tmp_path, {"test_a.py": "import not_there", "test_b.py": "def ("})
    assert [(test.id, test.message) for test in job.failed_tests] == [
        ("test_a.py", "ModuleNotFoundError: No module named 'not_there'"),
        ("test_b.py", "SyntaxError: invalid syntax"),
    ]


def test_same_name_tests_keep_separate_messages(tmp_path):
    files = {f"test_{name}.py": f"def test_same():\n    raise OSError('{name} {LONG}')" for name in "ab"}
    messages = [test.message for test in run_and_parse_job(tmp_path, files).failed_tests]
    assert messages == [f"OSError: a {LONG}", f"OSError: b {LONG}"]


def test_a_crash_keeps_the_failures_before_it(tmp_path):
    suite = "import os\ndef test_a(): assert 0\ndef test_b(): os.abort()"
    job = run_and_parse_job(tmp_path, {"test_a.py": suite}, "-v")
    assert [test.id for test in job.failed_tests] == ["test_a.py::test_a", "test_a.py::test_b"]
    assert job.cause == job.failed_tests[1].message == "Fatal Python error: Aborted"


FATAL = 'Fatal Python error: Segmentation fault\n  File "a.py", line 2 in test_b'


@pytest.mark.parametrize(
    ("output", "crashed"),
    [
        (f"a.py::test_b[x y] {FATAL}", ["a.py::test_b[x y]"]),
        (f"{FATAL}\na.py::T::test_b ", ["a.py::T::test_b"]),
        (FATAL, []),
        (f"a.py::test_b \n[gw0] [ 50%] PASSED a.py::test_b\n{FATAL}", []),
        ("a.py::test_b \nKilled", []),
    ],
)
def test_crashed_test_is_reported_as_failed(output, crashed):
    job = read_job(
        format_run_step("pytest -v", "=== test session starts ===\na.py::test_a PASSED [ 1%]", output, EXIT_1)
    )
    assert [test.id for test in job.failed_tests] == crashed


@pytest.mark.parametrize(
    ("line", "seeds"),
    [
        ("Using --randomly-seed=12", {"randomly-seed": "12"}),
        ("Using --random-order-seed=34", {"random-order-seed": "34"}),
        ("py run-test-pre: PYTHONHASHSEED='56'", {"hash-seed": "56"}),
        ('export PYTHONHASHSEED="56"', {"hash-seed": "56"}),
        ("You can add @seed(78) to this test or run pytest with", {"hypothesis-seed": "78"}),
        ("You can reproduce this failure by adding @seed(78) to this test, or", {"hypothesis-seed": "78"}),
        ("    @seed(78)", {}),
    ],
)
def test_seeds_are_read(line, seeds):
    assert read_job(format_run_step("pytest", line, EXIT_1)).seeds == seeds


@pytest.mark.parametrize(
    "retry",
    [
        format_pytest_session("test_a.py::test_b").replace(
            "rootdir", "run-last-failure: rerun previous 2 failures\nrootdir"
        ),
        "The following tests failed and then succeeded when run in a new process['test/test_a.py::test_a']",
    ],
    ids=["--lf", "pytorch"],
)
def test_a_test_that_passes_when_retried_has_not_failed(retry):
    job = read_job(
        format_run_step(
            "./ci.sh", format_pytest_session("test_a.py::test_a", "[0.01s] test_a.py::test_b"), retry, EXIT_1
        )
    )
    assert [test.id for test in job.failed_tests] == ["test_a.py::test_b"]
