import json
from datetime import UTC, datetime

import pytest
from support.red_runs import EXIT_1, NO_ARTIFACT, build_drci_report, build_entry, format_docker_exec

from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.ci import FailedTest
from pytest_cireplay.sources.drci import looks_like_drci, read_drci

JOB = build_entry(
    "tests-gpu (3.11, 12.8) / linux-job",
    "##[error]ValueError: bad shape",
    head_sha="ab" * 20,
    authorEmail="someone@example.org",
    time="2026-03-04T09:30:00.000000000Z",
    completed_at="2026-03-04T09:41:07Z",
)
REPORT = build_drci_report(JOB)


def test_job_fields_are_parsed_without_author():
    run = read_drci(REPORT, "drci.json")
    (job,), (cell,) = run.jobs, run.cells
    assert (job.workflow, job.name) == ("CI", "tests-gpu (3.11, 12.8) / linux-job")
    assert (job.conclusion, job.classification, job.cause) == ("failure", "FAILED", "ValueError: bad shape")
    assert (job.repository, job.commit) == ("acme/kite", "ab" * 20)
    assert job.started == datetime(2026, 3, 4, 9, 30, tzinfo=UTC)
    assert (job.finished - job.started).seconds == 667
    assert (cell.python, cell.accelerator_version, cell.outcome, cell.ci) == ("3.11", "12.8", "failure", job)
    assert "someone" not in repr(run)


@pytest.mark.parametrize(
    "text",
    [
        f"[Fix] Escape {{braces}} - #12\n\n{REPORT}\nThanks!",
        f"```json\n{json.dumps(json.loads(REPORT), indent=2)}\n```",
        f'{{"12": {REPORT}}}',
        json.dumps(REPORT),
        REPORT.replace(" ", "\xa0"),
        f"{REPORT}\n{REPORT}",
        json.dumps({"FAILED": [JOB], "FLAKY": None}),
    ],
    ids=["title", "fenced", "endpoint", "string", "nbsp", "twice", "null"],
)
def test_the_report_is_found_however_it_was_pasted(text):
    assert looks_like_drci(text)
    assert read_drci(text, "drci.json") == read_drci(REPORT, "drci.json")


@pytest.mark.parametrize(
    "text", ["", '{"include": [{"FAILED": "no"}]}', "FAILED test_a.py::test_b", '{"FAILED": [1]}']
)
def test_other_text_is_not_a_report(text):
    assert not looks_like_drci(text)


@pytest.mark.parametrize(
    ("classification", "stated", "conclusion"),
    [
        ("FAILED", "cancelled", "cancelled"),
        ("FLAKY", "timed_out", "failure"),
        ("BROKEN_TRUNK", None, "failure"),
        ("FAILED", "a_later_word", "failure"),
        ("UNSTABLE", "", None),
        ("UNSTABLE", "pending", None),
        ("AWAITING_APPROVAL", "action_required", None),
        ("A_LATER_CLASS", "failure", "failure"),
    ],
)
def test_classes_and_conclusions_are_kept(classification, stated, conclusion):
    (job,) = read_drci(
        build_drci_report(**{classification: [build_entry("test", conclusion=stated)]}), "-"
    ).jobs
    assert (job.classification, job.conclusion) == (classification, conclusion)


@pytest.mark.parametrize("line", [EXIT_1, format_docker_exec("a")])
def test_a_wrapper_is_captured_but_is_no_cause(line):
    (job,) = read_drci(build_drci_report(build_entry("test", line, failure_captures=["1"])), "-").jobs
    assert (job.cause, job.captured_lines) == (None, (line,))


def test_a_captured_summary_line_names_the_failed_test():
    (job,) = read_drci(
        build_drci_report(build_entry("test", "FAILED [0.2s] t/test_a.py::T::test_b[x - y] - KeyError: 1")),
        "-",
    ).jobs
    assert job.failed_tests == (FailedTest(id="t/test_a.py::T::test_b[x - y]", message="KeyError: 1"),)


def test_a_build_and_its_upload_share_a_cell_within_one_workflow():
    upload = "acme/kite / upload / upload-wheel-py3_10-cpu"
    run = read_drci(
        build_drci_report(
            build_entry(upload, f"{NO_ARTIFACT}acme_kite__3.10_cpu_", workflow="Build M1 Wheels"),
            build_entry("acme/kite / build-wheel-py3_10-cpu", EXIT_1, workflow="Build M1 Wheels"),
            build_entry(upload, f"{NO_ARTIFACT}acme_kite__3.10_cpu_", workflow="Build Windows Wheels"),
        ),
        "-",
    )
    mac, windows = run.cells
    assert (mac.os, windows.os, mac.ci) == ("macos", "windows", run.jobs[1])
    assert [job.cell for job in run.jobs] == [mac.id, mac.id, windows.id]
    assert mac.id != windows.id


def test_an_entry_for_a_whole_workflow_has_no_cell():
    run = read_drci(build_drci_report({"name": "Lint", "jobName": "", "conclusion": "failure"}), "-")
    assert ([(job.workflow, job.name) for job in run.jobs], run.cells) == ([("Lint", None)], ())


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (REPORT[:-80], "cut off"),
        ('{"FAILED": {"jobName": "a"}}', "FAILED is not a list"),
        (build_drci_report(JOB, {"id": 4}), "FAILED, entry 2, is not a named job"),
        ('{"jobName": "a"}', "holds no Dr. CI report"),
    ],
)
def test_invalid_report_error_names_source(text, problem):
    with pytest.raises(SourceError, match=rf"drci\.json.*{problem}"):
        read_drci(text, "drci.json")
