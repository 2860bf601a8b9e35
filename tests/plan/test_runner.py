"""The image, the variables and the event payload of a hosted runner."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from pytest_cireplay.conventions.event_payload import build_event_payload
from pytest_cireplay.model.ci import Cell, Job
from pytest_cireplay.model.plan import Layout
from pytest_cireplay.model.project import Project
from pytest_cireplay.plan.runner import build_runner_variables, get_runner_image

PROJECT = Project(root=Path("/widget"), commit="c" * 40, repositories=("acme/widget",))


def make_cell(image=None, evidence="log", **job_fields):
    return Cell(id="test", image=image, ci=Job(evidence=evidence, source="job.log", **job_fields))


def get_variables(cell, event="push"):
    return build_runner_variables(cell, PROJECT, Layout(), event, "x86_64")


@pytest.mark.parametrize(
    ("cell", "release"),
    [
        (make_cell(runner="ubuntu-latest"), "26.04"),
        (make_cell(runner="ubuntu-22.04-arm"), "22.04"),
        (make_cell(runner="ubuntu-latest", started=datetime(2026, 10, 1, tzinfo=UTC)), "24.04"),
        (make_cell(runner="ubuntu-latest", started=datetime(2026, 12, 1, tzinfo=UTC)), "26.04"),
        (make_cell(started=datetime(2021, 6, 1, tzinfo=UTC)), "20.04"),
        (
            make_cell(runner_image="ubuntu-24.04 20261125.1", started=datetime(2026, 12, 1, tzinfo=UTC)),
            "24.04",
        ),
        (Cell(id="bare", values={"os": "ubuntu-22.04"}), "22.04"),
        (Cell(id="bare"), "26.04"),
    ],
)
def test_the_image_has_the_named_release_or_the_latest_at_the_jobs_date(cell, release):
    assert get_runner_image(cell) == f"buildpack-deps:{release}"


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (make_cell(runner_image="ubuntu-24.04 20250623.1"), ("github-hosted", "ubuntu24", "20250623.1")),
        (make_cell(runner="ubuntu-latest", os="linux"), ("github-hosted", "ubuntu26", None)),
        (make_cell(runner="macos-15", os="macos"), ("github-hosted", "macos15", None)),
        (make_cell(runner="windows-2025", os="windows"), ("github-hosted", "win25", None)),
        (make_cell(runner="ubuntu-latest", image="debian:12"), ("github-hosted", None, None)),
        (make_cell(runner="linux.2xlarge", os="linux"), ("self-hosted", None, None)),
    ],
)
def test_only_a_hosted_job_without_a_container_has_the_images_variables(cell, expected):
    variables = get_variables(cell)
    assert tuple(map(variables.get, ("RUNNER_ENVIRONMENT", "ImageOS", "ImageVersion"))) == expected


def test_a_pull_requests_payload_has_its_number_and_the_merge_commits_parents():
    cell = make_cell(ref="refs/pull/42/merge", parents=("a" * 40, "b" * 40))
    variables = get_variables(cell)
    payload = build_event_payload(variables, cell.ci)
    head, base = payload["pull_request"]["head"], payload["pull_request"]["base"]
    assert payload["number"] == payload["pull_request"]["number"] == 42
    assert (head["sha"], head["ref"]) == ("a" * 40, variables["GITHUB_HEAD_REF"])
    assert (base["sha"], base["ref"]) == ("b" * 40, variables["GITHUB_BASE_REF"])
    assert payload["sender"]["login"] == variables["GITHUB_ACTOR"]


def test_a_pushs_payload_has_the_ref_and_the_commit_under_test():
    cell = make_cell(evidence="workflow", ref="refs/tags/v1")
    payload = build_event_payload(get_variables(cell), cell.ci)
    assert (payload["ref"], payload["after"]) == ("refs/tags/v1", PROJECT.commit)
    assert payload["repository"]["full_name"] == "acme/widget"
    assert "pull_request" not in payload
