"""The checkout's red run and a job's last green one are found on a stand-in for GitHub."""

import logging

import pytest
from support import joblogs
from support.github import REPOSITORY

from pytest_cireplay.errors import NoRedRun, SourceError
from pytest_cireplay.replay.lookup import find_last_green_url, find_sources, resolve_sources
from pytest_cireplay.replay.reading import read_request
from pytest_cireplay.sources import read

RUNS = f"https://github.com/{REPOSITORY}/actions/runs"
OFFER = "cireplay run .github/workflows/ci.yml"
WORKFLOW = "name: CI\non: push\njobs: {test: {runs-on: ubuntu-latest, steps: [run: pytest]}}"


@pytest.fixture
def clone(project, github, caplog, monkeypatch):
    """A checkout of the branch `fix`. `clone.ran(...)` adds a run of its commit, with one job."""
    caplog.set_level(logging.INFO, "cireplay")
    project.write({".github/workflows/ci.yml": WORKFLOW})
    commit = project.commit()
    project.git("switch", "-qc", "fix")
    project.git("remote", "add", "origin", f"git@github.com:{REPOSITORY}.git")
    monkeypatch.chdir(project.root)

    def ran(number, conclusion, **fields):
        github.add_run(number, conclusion, **{"commit": commit, "branch": "fix", **fields})
        return github.add_job("test", conclusion, run=number)

    project.ran = ran
    return project


def find_run_ids(clone, *names):
    return [name.removeprefix(f"{RUNS}/") for name in resolve_sources(names or ["auto"], clone.root).names]


def test_red_runs_of_the_newest_commit_are_selected(clone, caplog):
    clone.ran(1, "failure", commit="a" * 40)
    clone.ran(2, "failure")
    clone.ran(3, "success", workflow_id=2)
    clone.ran(4, "failure", workflow_id=3, name="Lint")
    clone.ran(5, "failure", branch="other", commit="d" * 40)
    clone.ran(6, "failure", commit="b" * 40, head="stranger/widget")
    assert find_run_ids(clone) == ["2", "4"]
    short = clone.git("rev-parse", "--short=7", "HEAD")
    assert f"CI of fix failed at {short}, which is your commit\n{RUNS}/2" in caplog.messages


@pytest.mark.parametrize(
    ("change", "said"), [([], "1 commit older than yours"), (["--amend"], "which is not in your branch")]
)
def test_run_of_another_commit_is_reported(clone, caplog, change, said):
    clone.ran(7, "failure")
    clone.git("commit", "-qm", "More", "--allow-empty", *change)
    assert find_run_ids(clone, "auto") == ["7"]
    assert said in caplog.text


def test_forks_pull_request_runs_in_its_parent(clone, github):
    github.parents["ann/widget"] = REPOSITORY
    clone.git("remote", "set-url", "origin", "https://github.com/ann/widget")
    clone.ran(7, "failure", head="ann/widget", event="pull_request")
    clone.ran(8, "success", commit="b" * 40)  # The parent has a branch of that name too.
    github.pulls[12] = clone.git("rev-parse", "HEAD")
    assert find_run_ids(clone) == find_run_ids(clone, "12") == find_run_ids(clone, "#12") == ["7"]
    with pytest.raises(SourceError, match="pull request 13 cannot be read"):
        find_run_ids(clone, "13")


@pytest.mark.parametrize(
    "command",
    [
        "config branch.fix.merge refs/pull/3/head",
        "config branch.fix.merge refs/heads/theirs",
        "switch -q --detach",
    ],
)
def test_branch_may_have_another_name_on_github(clone, github, command):
    clone.ran(7, "failure", branch="theirs", commit=clone.git("rev-parse", "HEAD"))
    github.pulls[3] = clone.git("rev-parse", "HEAD")
    if "config" in command:
        clone.commit()
    clone.git(*command.split())
    assert find_run_ids(clone) == ["7"]


def start_topic_from_green_main(clone):
    """Make `fix` track a green `origin/main`, and return a new commit on it."""
    clone.ran(1, "success", branch="main")
    clone.git("update-ref", "refs/remotes/origin/main", "HEAD")
    clone.git("branch", "--set-upstream-to=origin/main")
    return clone.write({"change": ""}).commit()


def get_exit_code(clone, message):
    with pytest.raises(NoRedRun, match=message) as raised:
        find_sources(clone.root)
    return raised.value.exit_code


def test_an_unpushed_branch_is_not_green_because_its_base_is(clone):
    start_topic_from_green_main(clone)
    assert get_exit_code(clone, "GitHub has no run of fix") == 5
    clone.git("update-ref", "-d", "refs/remotes/origin/main")
    assert get_exit_code(clone, "GitHub has no run of fix") == 5


@pytest.mark.parametrize("local_branch", ["fix", "main"])
@pytest.mark.parametrize("later_commit", [None, [], ["--amend"]])
def test_a_commit_pushed_under_another_name_is_found(clone, local_branch, later_commit):
    commit = start_topic_from_green_main(clone)
    clone.git("branch", "-M", local_branch)
    clone.git("update-ref", "refs/remotes/origin/other", commit)
    clone.ran(7, "failure", commit=commit, branch="other", event="pull_request")
    if later_commit is not None:
        clone.git("commit", "-qm", "More", "--allow-empty", *later_commit)
    assert find_run_ids(clone) == ["7"]


@pytest.mark.parametrize("trailer", ["Pull Request resolved", "Pull-Request"])
def test_ghstacks_trailer_names_the_pull_request(clone, github, trailer):
    start_topic_from_green_main(clone)
    clone.git("commit", "--amend", "-qm", f"Change\n\n{trailer}: https://github.com/{REPOSITORY}/pull/12")
    github.pulls[12] = "b" * 40
    clone.ran(7, "failure", commit="b" * 40, branch="gh/ann/1/head", event="pull_request")
    assert find_run_ids(clone) == ["7"]
    github.closed_pulls.add(12)
    assert get_exit_code(clone, "GitHub has no run of fix") == 5


def test_a_pushurl_names_the_fork(clone, github):
    start_topic_from_green_main(clone)
    github.parents["ann/widget"] = REPOSITORY
    clone.git("remote", "set-url", "--push", "origin", "git@github.com:ann/widget.git")
    clone.ran(7, "failure", commit="a" * 40, head="ann/widget", event="pull_request")
    clone.ran(8, "success", commit="b" * 40)  # The parent has a branch of that name too.
    assert find_run_ids(clone) == ["7"]


def test_a_green_run_does_not_hide_a_red_one_under_another_ref(clone, github):
    github.pulls[12] = clone.git("rev-parse", "HEAD")
    clone.ran(7, "failure", branch="ciflow/trunk/12")
    clone.ran(8, "success")
    assert find_run_ids(clone) == find_run_ids(clone, "12") == ["7"]


def test_the_last_merge_queue_entry_of_the_current_head_counts(clone, github):
    github.pulls[12] = clone.git("rev-parse", "HEAD")

    def add_queue_run(number, conclusion, pull):
        branch = f"gh-readonly-queue/main/pr-{pull}-{'e' * 40}"
        clone.ran(number, conclusion, commit=str(number) * 40, branch=branch, event="merge_group")

    add_queue_run(1, "failure", 12)
    clone.ran(2, "success", event="pull_request")
    add_queue_run(3, "failure", 123)
    assert get_exit_code(clone, "fix is green") == 0
    add_queue_run(4, "failure", 12)
    assert find_run_ids(clone) == find_run_ids(clone, "12") == ["4"]
    add_queue_run(5, "success", 12)
    assert get_exit_code(clone, "fix is green") == 0


@pytest.mark.parametrize("knows_tip", [True, False])
@pytest.mark.parametrize("is_ancestor", [True, False])
def test_a_newer_run_on_an_older_commit_does_not_count(clone, github, is_ancestor, knows_tip):
    older = clone.git("rev-parse", "HEAD") if is_ancestor else "a" * 40
    head = clone.commit()
    if knows_tip:
        github.branches["fix"] = head
    clone.ran(7, "failure", commit=head)
    clone.ran(8, "success", commit=older, event="workflow_dispatch")
    assert find_run_ids(clone) == ["7"]


def test_a_newer_commit_on_github_supersedes_the_local_one(clone, github):
    github.branches["fix"] = "a" * 40
    clone.ran(7, "success")
    clone.ran(8, "failure", commit="a" * 40)
    assert find_run_ids(clone) == ["8"]
    github.branches["fix"] = "b" * 40
    clone.ran(9, "failure", workflow_id=2)
    clone.ran(10, "success", commit="b" * 40)
    assert get_exit_code(clone, "fix is green at bbbbbbb") == 0


def test_a_branch_that_was_reset_is_judged_by_its_tip(clone, github):
    github.branches["fix"] = clone.git("rev-parse", "HEAD")
    clone.ran(7, "failure")
    clone.ran(8, "success", commit=clone.commit())
    assert find_run_ids(clone) == ["7"]


def test_a_workflow_run_is_found_through_the_status_that_it_posts(clone, github):
    commit = start_topic_from_green_main(clone)
    clone.ran(7, "success", commit=commit, event="pull_request")
    clone.ran(8, "failure", branch="main", event="workflow_run", workflow_id=2)
    assert get_exit_code(clone, "fix is green") == 0
    github.statuses[commit] = [{"state": "failure", "context": "GPU", "target_url": f"{RUNS}/8"}]
    assert find_run_ids(clone) == ["8"]


def test_a_workflow_run_does_not_supersede_another(clone):
    clone.ran(7, "failure", event="workflow_run")
    clone.ran(8, "success", event="workflow_run")
    assert find_run_ids(clone) == ["7"]


def test_a_failed_check_of_another_service_is_not_green(clone, github):
    clone.ran(6, "failure")
    clone.ran(7, "success")
    checks = github.check_runs.setdefault(clone.git("rev-parse", "HEAD"), [])
    checks.append({"name": "test", "conclusion": "failure", "details_url": f"{RUNS}/6/job/1"})
    assert get_exit_code(clone, "fix is green") == 0
    checks.append({"name": "docs", "conclusion": "failure", "details_url": "https://ci.example.org/5"})
    assert get_exit_code(clone, r"the check docs of fix failed .*ci\.example\.org/5") == 5


def test_only_the_last_attempt_counts(clone, github, caplog):
    clone.ran(7, "failure", run_attempt=2)
    github.add_job("other", "failure", attempt=2)
    assert [cell.id for cell in read_request(["auto"], {}, cwd=clone.root).cells] == ["other"]
    assert "failed in attempt 2" in caplog.text
    github.runs[0] |= {"run_attempt": 3, "status": "in_progress", "conclusion": None}
    github.add_job("other", None, attempt=3)
    with pytest.raises(NoRedRun, match="still running"):
        find_run_ids(clone)


def test_run_is_red_once_a_job_has_failed_or_timed_out(clone, github):
    clone.ran(7, None)
    github.add_job("quick", "failure", run=7)
    github.annotations[clone.ran(8, "cancelled", workflow_id=2)] = ["... exceeded the maximum execution time"]
    assert find_run_ids(clone) == ["7", "8"]


@pytest.mark.parametrize(
    ("conclusion", "sentence", "code"),
    [
        ("success", "fix is green at", 0),
        (None, "CI of fix is still running", 5),
        ("cancelled", "was cancelled before any job failed", 5),
        ("action_required", "waits for a maintainer's approval", 5),
        ("skipped", "GitHub has no run of fix. Push it", 5),
    ],
)
def test_without_a_red_run_the_workflows_are_offered(clone, conclusion, sentence, code):
    clone.ran(7, conclusion)
    with pytest.raises(NoRedRun, match=f"{sentence}.*\n.*\n  {OFFER}$") as raised:
        find_sources(clone.root)
    assert raised.value.exit_code == code


def test_no_token_and_no_remote_are_each_explained(clone, monkeypatch):
    clone.ran(7, "failure")
    monkeypatch.delenv("GH_TOKEN")
    with pytest.raises(SourceError, match=f"(?s)no token was found.*gh auth login.*{OFFER}"):
        find_sources(clone.root)
    clone.git("remote", "set-url", "origin", "/srv/git/widget.git")
    with pytest.raises(SourceError, match=f"(?s)no remote on GitHub.*{OFFER}"):
        find_sources(clone.root)


def test_workflow_replaces_expired_logs(clone, github, caplog):
    github.logs[clone.ran(7, "failure")] = None
    [cell] = read_request(["auto"], {}, cwd=clone.root).cells
    assert (cell.outcome, [step.script for step in cell.ci.steps]) == ("failure", ["pytest"])
    assert "its logs have expired" in caplog.text


def test_one_of_300_jobs_is_selected_per_cause(clone, github):
    clone.ran(7, "failure")
    github.jobs[0]["conclusion"] = "success"
    errors = {100: "KeyError: 'k'", 200: "KeyError: 'k'", 250: "KeyError: 'k'", 299: "OSError: full"}
    for shard in range(1, 300):
        system = "windows" if shard == 100 else "ubuntu"
        name, log = f"test ({system}-latest, {shard})", None
        if error := errors.get(shard):
            tests = joblogs.format_run_step(
                "pytest", joblogs.format_pytest_session(f"test_a.py::test_a - {error}"), joblogs.EXIT_1
            )
            log = joblogs.build_log(joblogs.format_preamble(name, f"{system}-24"), tests, joblogs.END)
        github.add_job(name, "failure" if error else "success", log=log, labels=[f"{system}-latest"])

    def selected(**options):
        request = read_request(["auto"], options, cwd=clone.root)
        assert (len(request.run.cells), request.settings.failed) == (300, True)
        return [cell.ci.name for cell in request.cells]

    assert selected() == ["test (ubuntu-latest, 200)", "test (ubuntu-latest, 299)"]
    assert len(selected(failed=True)) == 4
    assert selected(cell=["CI / test (ubuntu-latest, 250)"]) == ["test (ubuntu-latest, 250)"]
    assert sum("/storage" in path for path, _ in github.requests) == 4


def test_last_green_job_is_on_its_branch_or_else_the_default_branch(clone, github):
    on_main = clone.ran(1, "success", branch="main")
    clone.ran(2, "success", workflow_id=2)
    clone.ran(3, "success", branch="main", head="stranger/widget")
    clone.ran(7, "failure")
    clone.ran(8, "success", branch="main")
    [job] = read([f"{RUNS}/7"]).jobs
    assert find_last_green_url(job) == f"{RUNS}/1/job/{on_main}"
    github.add_run(5, "failure", branch="fix")
    github.add_job("lint", "failure", run=5)
    on_branch = github.add_job("test", "success", run=5)
    assert find_last_green_url(job) == f"{RUNS}/5/job/{on_branch}"


def test_saved_log_has_no_last_green_job_and_sends_no_request(github):
    assert (
        find_last_green_url(
            joblogs.read_job(joblogs.format_preamble(), joblogs.format_checkout(), joblogs.END)
        )
        is None
    )
    assert github.requests == []
