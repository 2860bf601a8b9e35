import pytest
from support.red_runs import (
    EXIT_1,
    HEADERS,
    LINUX,
    build_drci_report,
    build_entry,
    format_docker_exec,
    run_triage,
)

from pytest_cireplay.diagnose.triage import triage_run
from pytest_cireplay.model.ci import FailedTest, Job, Run


def group_messages(first, second):
    jobs = (
        build_entry("test (ubuntu-24.04, 3.9, sqlite)", first),
        build_entry("test (windows-2025, 3.10, postgres)", second),
    )
    return run_triage(build_drci_report(*jobs)).groups


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("OSError: no /home/runner/work/a/data/x.csv", r"OSError: no D:\a\a\data\x.csv"),
        ("OSError: no '/tmp/a/x.csv'", r"OSError: no 'C:\\Temp\\b\\x.csv'"),
        ("cannot remove /tmp/tmpk3_x9qza", "cannot remove /var/tmp/tmp0aa81mzz"),
        ("fatal: bad object 3fa9c01d", "fatal: bad object 77b0e4a2"),
        ("2026-03-04T09:30:00.1234567Z ##[error]Boom at 09:30:01", "Boom at 11:02:59"),
        ("Timeout after 30.02s in pid 411", "Timeout after 31.7s in pid 9"),
        ("<Pool at 0x7f00aa11bb22> is closed", "<Pool at 0x000001F2A3B4C5D6> is closed"),
        ("out of memory: tried 2.00 GiB", "out of memory: tried 512.00 MiB"),
        ("cannot reach 127.0.0.1:40123", "cannot reach 127.0.0.1:51999"),
        ("src/a.c:10:3: error: \u2018n\u2019 undeclared", "src/a.c:12:3: error: 'n' undeclared"),
        ("Python 3.9.25 is not in '>=3.11'", "Python 3.10.19 is not in '>=3.11'"),
        ("needs Python >=3.10", "needs Python >=3.10"),
        ("kite-1.0-cp39-cp39-linux_x86_64.whl is invalid", "kite-1.0-cp310-cp310-win_amd64.whl is invalid"),
        ("no driver for sqlite", "no driver for postgres"),
        ("FAILED a.py::test_x - ImportError: no yaml", "FAILED b.py::test_y - ImportError: no yaml"),
        (f"/a{HEADERS}x.h:1:2: error: expected ';'", f"C:/b{HEADERS}y.h(7): error C2143: syntax error"),
    ],
)
def test_job_specific_text_does_not_split_group(first, second):
    assert [(group.kind, len(group.failures)) for group in group_messages(first, second)] == [("cause", 2)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("No module named 'yaml'", "No module named 'toml'"),
        ("OSError: no /data/x.csv", "OSError: no /data/y.csv"),
        ("KeyError: 'a'", "ValueError: 'a'"),
        ("HTTP Error 404", "HTTP Error 503"),
        ("No matching distribution for kite==1.2", "No matching distribution for kite==2.0"),
        ("404 for https://example.org/a/data", "404 for https://example.org/b/data"),
        ("FAILED a.py::test_x - assert False", "FAILED a.py::test_y - assert False"),
        ("src/a.h:1:2: error: expected ';'", "src/b.h:1:2: error: unknown type 'T'"),
        (f"{HEADERS}x.h:1:2: error: expected ';'", "/site-packages/other/x.h:1:2: error: expected ';'"),
        (f"{HEADERS}x.h:1:2: error: expected ';'", f"{HEADERS}x.h:1:2: fatal error: cuda.h: No such file"),
        (f"{HEADERS}x.h:1:2: error: #error needs C++20", f"{HEADERS}x.h:9:2: error: #error needs AVX2"),
        (EXIT_1, "Process completed with exit code 137."),
    ],
)
def test_different_errors_form_separate_groups(first, second):
    assert [len(group.failures) for group in group_messages(first, second)] == [1, 1]


@pytest.mark.parametrize(
    "line",
    [
        f"##[error]{EXIT_1}",
        format_docker_exec("a"),
        "The process '/usr/bin/git' failed with exit code 128",
        "subprocess.CalledProcessError: Command '['ninja']' returned non-zero exit status 1.",
        "make[1]: *** [Makefile:9: test] Error 2",
        "error: command '/usr/bin/gcc' failed with exit code 1",
        "",
    ],
)
def test_generic_message_is_opaque_and_suggests_log(line):
    (group,) = run_triage(
        build_drci_report(build_entry("test (macos-15)", line), build_entry("test (ubuntu-24.04)", line))
    ).groups
    assert (group.kind, group.log_to_get.name) == ("opaque", "CI / test (ubuntu-24.04)")


def test_specific_error_takes_precedence_over_generic_message():
    (group,) = run_triage(build_drci_report(build_entry("test", EXIT_1, "MemoryError: full"))).groups
    assert (group.kind, group.summary, group.log_to_get) == ("cause", "MemoryError: full", None)


def make_logged_job(name, *tests):
    failed = tuple(FailedTest(id=id, message=message) for id, message in tests)
    return Job(
        evidence="log",
        source="a.log",
        name=name,
        conclusion="failure",
        failed_tests=failed,
        cause=tests[0][1],
    )


def test_logs_are_compared_by_their_tests_in_any_order():
    one, two = ("a.py::test_one", "assert 1 == 2"), ("a.py::test_two", "KeyError: 'k'")
    jobs = (
        make_logged_job("a", one, two),
        make_logged_job("b", two, one),
        make_logged_job("c", ("a.py::test_three", "assert 1 == 2")),
    )
    groups = triage_run(Run(jobs=jobs), LINUX, ["a.log"]).groups
    assert [[failure.name for failure in group.failures] for group in groups] == [["a", "b"], ["c"]]
    assert groups[1].summary == "a.py::test_three: assert 1 == 2"
