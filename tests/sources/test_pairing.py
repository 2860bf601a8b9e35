"""Pairing of a log with its job in the project's workflows."""

import pytest
from support.joblogs import EXIT_1, format_checkout, format_preamble, format_run_step, read_job

from pytest_cireplay.model.ci import Cell, ResolvedReferences
from pytest_cireplay.model.project import Project
from pytest_cireplay.sources.pairing import pair_with_workflow


def pair_log(root, workflow, *parts):
    (root / ".github/workflows").mkdir(parents=True)
    (root / ".github/workflows/ci.yml").write_text(workflow, encoding="utf-8")
    return pair_with_workflow(Cell(id="test", ci=read_job(*parts)), Project(root=root), ResolvedReferences())


LENIENT = """\
on: push
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - {run: pytest, continue-on-error: true}
      - run: ./build
"""
FAILED_TEST = "FAILED test_a.py::test_a - assert 0\n1 failed in 0.1s\n" + EXIT_1
BROKEN = "fatal: no such target\n" + EXIT_1


@pytest.mark.parametrize(
    ("options", "build", "outcome", "failed_step"),
    [
        ("continue-on-error: true", "", "success", None),
        ("continue-on-error: true", BROKEN, "failure", "Run ./build"),
        ("continue-on-error: true, id: tests", BROKEN, "failure", "Run ./build"),
        ("continue-on-error: false", BROKEN, "failure", "Run pytest"),
    ],
)
def test_tests_that_the_workflow_lets_fail_are_not_the_jobs_failure(
    tmp_path, options, build, outcome, failed_step
):
    workflow = LENIENT.replace("continue-on-error: true", options)
    steps = (
        format_run_step("pytest", FAILED_TEST),
        format_run_step("./build", build),
        "Cleaning up orphan processes",
    )
    cell = pair_log(tmp_path, workflow, format_preamble("test"), format_checkout(), *steps)
    assert (cell.outcome, cell.ci.conclusion, cell.ci.failed_step) == (outcome, outcome, failed_step)
    assert cell.ci.steps[1].may_fail == (failed_step != "Run pytest")


def test_a_step_that_fails_on_behalf_of_a_tolerated_one_is_not_the_cause(tmp_path):
    workflow = LENIENT.replace("true}", "true, id: tests}").replace(
        "- run: ./build", "- {run: exit 1, if: steps.tests.outcome == 'failure'}"
    )
    steps = (
        format_run_step("pytest", FAILED_TEST),
        format_run_step("exit 1", EXIT_1),
        "Cleaning up orphan processes",
    )
    assert (
        pair_log(tmp_path, workflow, format_preamble("test"), format_checkout(), *steps).ci.failed_step
        == "Run pytest"
    )
