import os
import time

import pytest

from pytest_cireplay.errors import SourceError
from pytest_cireplay.plan.select import select_cells
from pytest_cireplay.sources import read
from pytest_cireplay.sources.github import is_url, read_url
from pytest_cireplay.sources.github.address import parse_address
from pytest_cireplay.store.layout import get_cache_root

REPOSITORY = "https://github.com/acme/widget"
RUN = f"{REPOSITORY}/actions/runs/7"


def summarize_run(run):
    return [(job.name, job.conclusion, job.evidence) for job in run.jobs]


def test_run_gives_its_jobs_and_the_logs_of_those_that_did_not_pass(github):
    for name, conclusion in zip(
        "abcde", ("success", "skipped", "failure", "cancelled", "timed_out"), strict=True
    ):
        github.add_job(name, conclusion)
    run = read_url(RUN)
    jobs = run.jobs
    assert summarize_run(run) == [
        ("a", "success", "api"),
        ("c", "failure", "log"),
        ("d", "cancelled", "log"),
        ("e", "failure", "log"),
    ]
    assert {(job.commit, job.os, job.workflow, job.source) for job in jobs} == {
        ("c" * 40, "linux", "CI", RUN)
    }
    assert (jobs[1].url, jobs[1].steps[0].script) == (f"{RUN}/job/3", "pytest")


@pytest.mark.parametrize(
    ("url", "name"),
    [
        (RUN, "second"),
        ("github.com/acme/widget/actions/runs/7/?pr=3", "second"),
        (f"{RUN}/attempts/1", "first"),
        (f"{RUN}/job/1?pr=3#step:4:12", "first"),
        (f"{REPOSITORY}/pull/3/checks?check_run_id=1", "first"),
    ],
)
def test_url_picks_its_jobs(github, url, name):
    github.add_job("first", "failure")
    github.add_job("second", "success", attempt=2)
    assert is_url(url)
    assert [(job.name, job.evidence) for job in read_url(url).jobs] == [(name, "log")]


def test_pull_request_gives_the_newest_run_of_each_workflow_that_did_not_pass(github):
    for run, workflow, conclusion in [(9, 1, "failure"), (8, 2, "success"), (7, 1, "cancelled")]:
        github.add_run(run, conclusion, workflow_id=workflow)
        github.add_job(f"of {run}", conclusion, run=run)
    assert summarize_run(read_url(f"{REPOSITORY}/pull/3/files")) == [("of 9", "failure", "log")]


def test_token_goes_to_the_api_and_not_to_storage_even_on_one_host(github):
    github.add_job("a", "failure")
    read_url(RUN)
    sent = {(path.split("/")[1], token) for path, token in github.requests}
    assert sent == {("api", "Bearer sesame"), ("storage", None)}


def test_next_page_outside_the_api_is_not_followed(github):
    github.faults["/jobs"] = [(200, {"Link": f'<{github.root}/elsewhere>; rel="next"'}, {"jobs": []})]
    with pytest.raises(SourceError, match="another server"):
        read_url(RUN)
    assert len(github.requests) == 1


@pytest.mark.parametrize("page", [f"checks?sha={'a' * 40}", f"commits/{'a' * 40}", "commits/aaaaaaa"])
def test_pull_requests_url_may_name_an_older_commit(github, page):
    for run, commit in [(7, "a" * 40), (8, "c" * 40)]:
        github.add_run(run, "failure", commit=commit)
        github.add_job(f"of {run}", "failure", run=run)
    assert [job.name for job in read_url(f"{REPOSITORY}/pull/3/{page}").jobs] == ["of 7"]


def test_timed_out_job_is_failure(github):
    slow = github.add_job("slow", "cancelled")
    stopped = github.add_job("stopped", "cancelled")
    github.annotations[slow] = ["The job has exceeded the maximum execution time of 1h0m0s"]
    github.annotations[stopped] = ["The operation was canceled."]
    [cell] = select_cells(read([RUN]).cells, (), failed=True)
    assert (cell.id, cell.ci.failure.was_killed) == ("slow", True)
    assert cell.ci.cause == "The job has exceeded the maximum execution time of 1h0m0s"


def test_token_that_may_not_read_annotations_still_gets_the_logs(github):
    github.add_job("a", "cancelled")
    github.faults["/annotations"] = [
        (403, {}, {"message": "Resource not accessible by personal access token"})
    ]
    assert summarize_run(read_url(RUN)) == [("a", "cancelled", "log")]


def test_run_name_does_not_prevent_cell_pairing(github, project):
    project.write(
        {
            "ci.yml": """
                name: CI
                run-name: Tests by @${{ github.actor }}
                on: pull_request
                jobs:
                  test: {runs-on: ubuntu-latest, strategy: {matrix: {n: [1]}}, steps: [run: pytest]}
            """
        }
    )
    github.add_run(7, "failure", name="Tests by @ann", display_title="Tests by @ann")
    github.add_job("test (1)", "failure", workflow_name="Tests by @ann")
    [cell] = read([RUN, str(project.root / "ci.yml")]).cells
    assert (cell.values, cell.outcome, cell.ci.workflow) == ({"n": 1}, "failure", "CI")


@pytest.mark.parametrize(
    ("headers", "times", "waits"),
    [({}, 1, [60]), ({"Retry-After": "45"}, 2, [45, 45])],
)
def test_secondary_rate_limit_is_retried_after_delay(github, monkeypatch, headers, times, waits):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    github.add_job("a", "failure")
    github.faults["/jobs?"] = [
        (403, headers, {"message": "You have exceeded a secondary rate limit."})
    ] * times
    assert summarize_run(read_url(RUN)) == [("a", "failure", "log")]
    assert slept == waits


def test_permission_error_is_not_retried(github):
    github.faults["/jobs?"] = [(403, {}, {"message": "Resource not accessible"})] * 2
    with pytest.raises(SourceError, match=r"Resource not accessible.*needs read access"):
        read_url(RUN)
    assert len(github.requests) == 1


def test_missing_token_error_has_login_hint(github, monkeypatch):
    monkeypatch.delenv("GH_TOKEN")
    github.add_job("a", "failure")
    with pytest.raises(SourceError, match=r"no token was found.*GH_TOKEN"):
        read_url(RUN)


@pytest.mark.parametrize(
    "fault",
    [(502, {}, "bad gateway"), (429, {"Retry-After": "0"}, {}), (200, {"Content-Length": "9999"}, "cut off")],
)
@pytest.mark.parametrize("part", ["/jobs?", "/storage"])
def test_transient_error_is_retried(github, part, fault):
    github.add_job("a", "failure")
    github.faults[part] = [fault, fault]
    assert read_url(RUN).jobs[0].steps[0].script == "pytest"


def test_finished_log_is_downloaded_once(github):
    github.add_job("a", "failure")
    assert read_url(RUN) == read_url(RUN)
    assert sum("/storage" in path for path, _ in github.requests) == 1


def test_reading_cached_log_updates_mtime(github):
    github.add_job("a", "failure")
    read_url(RUN)
    [log] = get_cache_root().glob("logs/*.log")
    os.utime(log, (0, 0))
    read_url(RUN)
    assert log.stat().st_mtime > 0


@pytest.mark.parametrize(
    ("part", "fault", "problem"),
    [
        ("/jobs?", (401, {}, {"message": "Bad credentials sesame"}), "GH_TOKEN is wrong or has expired"),
        ("/jobs?", (404, {}, {"message": "Not Found"}), "Check the URL"),
        (
            "/jobs?",
            (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "3600"}, {}),
            "limit.*01:00 UTC",
        ),
        ("/jobs?", (429, {"Retry-After": "600"}, {}), "limit.*600 seconds"),
        ("/jobs?", (200, {}, "<html>"), "Check GITHUB_API_URL"),
        ("/jobs?", (200, {}, {"jobs": [1]}), "Check GITHUB_API_URL"),
        ("/logs", (410, {}, {}), "expired"),
        ("/storage", (503, {}, ""), "4 times in a row"),
        ("/storage", (200, {}, ""), "empty"),
    ],
)
def test_refused_request_is_explained_and_not_cached(github, tmp_path, part, fault, problem):
    github.add_job("a", "failure")
    github.faults[part] = [fault] * 4
    with pytest.raises(SourceError, match=f"^{RUN}: .*{problem}") as error:
        read_url(RUN)
    assert "sesame" not in str(error.value)
    assert "signature" not in str(error.value)
    assert not list(tmp_path.glob("cache/*/logs/*"))


def test_one_missing_log_does_not_affect_others(github):
    github.add_job("a", "failure")
    github.add_job("b", "cancelled")
    github.faults["/2/logs"] = [(404, {}, {})]
    run = read_url(RUN)
    assert summarize_run(run) == [("a", "failure", "log"), ("b", "cancelled", "api")]
    assert "'b': GitHub has no log" in run.warnings[0].message


def test_run_in_progress_is_read_after_job_failure(github):
    github.add_job("a", None)
    with pytest.raises(SourceError, match="still going"):
        read_url(RUN)
    github.add_job("b", "failure")
    run = read_url(RUN)
    assert summarize_run(run) == [("b", "failure", "log")]
    assert "still going" in run.warnings[0].message


@pytest.mark.parametrize(
    "url",
    [
        f"{REPOSITORY}/issues/3",
        "https://github.com/acme/../actions/runs/7",
        "https://[oops/acme/widget/pull/3",
    ],
)
def test_address_is_checked_before_any_request(url):
    with pytest.raises(SourceError, match="not the URL of a run"):
        parse_address(url)
