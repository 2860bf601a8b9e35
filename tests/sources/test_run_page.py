import re
from datetime import UTC, datetime

import pytest
from support.red_runs import (
    EXIT_1,
    NO_ARTIFACT,
    build_drci_report,
    build_entry,
    build_run_page,
    build_wheel_page,
)

from pytest_cireplay.errors import SourceError
from pytest_cireplay.sources.run_page import looks_like_run_page, read_run_page

WHEELS = build_wheel_page(lambda python, index: python == "3.13t")


def get_outcomes(run):
    return {cell.id: cell.outcome for cell in run.cells}


def test_errors_give_failed_cells_and_artifacts_passed_ones():
    run = read_run_page(WHEELS, "page.txt")
    assert (len(run.jobs), len(run.cells), run.warnings) == (6, 9, ())
    assert {(cell.python, cell.outcome, cell.os, cell.arch) for cell in run.cells} == {
        ("3.9", "success", "linux", "x86_64"),
        ("3.12", "success", "linux", "x86_64"),
        ("3.13t", "failure", "linux", "x86_64"),
    }
    assert get_outcomes(run)["manywheel-py3_9-rocm6_3"] == "success"
    assert {
        (cell.ci.workflow, cell.ci.repository, cell.ci.commit, cell.ci.started) for cell in run.cells
    } == {("Wheels", "acme/kite", "1a2b3c4", datetime(2026, 3, 4, 9, 30, tzinfo=UTC))}


@pytest.mark.parametrize(
    "text",
    [
        WHEELS.replace("\n", "\r\n"),
        WHEELS.replace("\n", "\n\n"),
        WHEELS.replace("\n", " \n\t"),
        WHEELS.replace(" / ", "\xa0/\xa0"),
        WHEELS.replace("Status ", "Status\n").replace("duration ", "duration\n"),
        re.sub(r"\n(2.1 MB)\n", r"\t\1\t", WHEELS),
        WHEELS.replace("\n2.1 MB", " Expired\n2.1 MB"),
        WHEELS.replace(" Try again.", " Try again.\nShow more"),
        "".join(f"> {line}\n" for line in WHEELS.splitlines()),
        f"```\n{WHEELS}```\nFooter\n\u00a9 2026 GitHub, Inc.\n",
    ],
    ids=["crlf", "blank", "indent", "nbsp", "labels", "rows", "expired", "controls", "quoted", "fenced"],
)
def test_each_browsers_copy_reads_the_same(text):
    assert looks_like_run_page(text)
    assert read_run_page(text, "page.txt") == read_run_page(WHEELS, "page.txt")


def test_a_copy_of_only_the_annotations_and_artifacts_is_enough():
    text = WHEELS[WHEELS.index("Annotations") :]
    assert looks_like_run_page(text)
    assert get_outcomes(read_run_page(text, "-")) == get_outcomes(read_run_page(WHEELS, "-"))


@pytest.mark.parametrize(
    "text",
    [
        "",
        build_drci_report(build_entry("Annotations")),
        "Annotations\n1 error\ntest\nSet up job\n1s\n",
        "os: [Annotations]",
    ],
)
def test_other_text_is_not_a_run_page(text):
    assert not looks_like_run_page(text)


@pytest.mark.parametrize(
    ("errors", "warnings", "causes"),
    [
        (
            [("test (3.12)", "ValueError: bad header\nexpected one of\nname\nsize"), ("test (3.12)", EXIT_1)],
            [],
            {"test (3.12)": "ValueError: bad header expected one of name size"},
        ),
        (
            [("wheels", f"{NO_ARTIFACT}dist\nPlease check the name.\nSee the FAQ: here"), ("docs", EXIT_1)],
            [],
            {"wheels": f"{NO_ARTIFACT}dist Please check the name. See the FAQ: here", "docs": None},
        ),
        (
            [("test (3.12)", EXIT_1)],
            [("test (3.11)", "Something is odd."), ("docs", "Failed to save: busy")],
            {"test (3.12)": None},
        ),
        (
            [("types: src/a.py#L4", "Name 'x' is not defined"), ("types", EXIT_1), ("docs", EXIT_1)],
            [],
            {"types": "Name 'x' is not defined", "docs": None},
        ),
        (
            [("Ruff (F401): src/a.py#L1", "src/a.py:1:8: F401 unused"), ("lint", EXIT_1)],
            [],
            {"lint": "src/a.py:1:8: F401 unused"},
        ),
        (
            [("a", "boom"), ("Tests: py3.9, minimal!", "out of disk"), ("c", "bang")],
            [],
            {"a": "boom", "Tests: py3.9, minimal!": "out of disk", "c": "bang"},
        ),
    ],
    ids=["many-lines", "advice", "warnings", "located", "own-title", "odd-names"],
)
def test_annotations_are_split_into_jobs(errors, warnings, causes):
    run = read_run_page(build_run_page(errors, warnings=warnings), "-")
    assert {job.name: job.cause for job in run.jobs} == causes


def test_fail_fast_siblings_are_cancelled_not_failed():
    errors = [
        ("test (3.9)", EXIT_1),
        ("test (3.12)", 'The strategy configuration was canceled because "test._3_9" failed'),
        ("test (3.12)", "The operation was canceled."),
    ]
    assert [job.conclusion for job in read_run_page(build_run_page(errors), "-").jobs] == [
        "failure",
        "cancelled",
    ]


def test_a_build_whose_upload_alone_failed_has_passed():
    errors = [("acme/kite / upload / upload-wheel-py3_10-cpu", "Access denied")]
    run = read_run_page(build_run_page(errors, ["acme_kite__3.10_cpu_x64"]), "-")
    assert (get_outcomes(run), run.jobs[0].cell) == ({"wheel-py3_10-cpu": "success"}, "wheel-py3_10-cpu")


@pytest.mark.parametrize(
    ("artifacts", "passed"),
    [
        (["whl-py3.12-macos-15", "whl-py3.13-ubuntu-24.04", "sdist"], {("3.12", "macos"), ("3.13", "linux")}),
        (["junit-3.12-macos-15", "junit-3.13-macos-15"], set()),
        (["whl-3.12"], set()),
    ],
    ids=["one-for-each-pass", "also-from-the-failed-job", "an-axis-is-missing"],
)
def test_passed_cells_are_inferred_only_from_unambiguous_artifacts(artifacts, passed):
    run = read_run_page(build_run_page([("build (macos-15, 3.13)", EXIT_1)], artifacts), "-")
    assert {(cell.python, cell.os) for cell in run.cells if cell.outcome == "success"} == passed


def test_errors_of_a_green_run_fail_no_job():
    assert read_run_page(build_run_page([("optional", EXIT_1)], status="Success"), "-").jobs == ()


def test_truncated_page_produces_warning():
    text = WHEELS[: WHEELS.index("acme/kite / build-manywheel-py3_13t-rocm")]
    assert "counts 6 errors but holds 4" in read_run_page(text, "-").warnings[0].message


def test_a_failed_run_without_its_errors_is_never_read_as_green():
    with pytest.raises(SourceError, match=r"page\.txt .* names no failed job"):
        read_run_page(build_run_page(), "page.txt")
