"""A workflow with too many jobs is refused before any of them is evaluated."""

import pytest

from pytest_cireplay import limits
from pytest_cireplay.errors import SourceError
from pytest_cireplay.sources import workflow
from pytest_cireplay.sources.workflow import jobs

STEPS = "runs-on: ubuntu-latest, steps: [run: pytest]"
CALLED = {".github/workflows/called.yml": f"jobs:\n  a: {{{STEPS}}}\n  b: {{{STEPS}}}\n"}


def build_workflow(count, job):
    return "jobs:\n" + "".join(f"  job{number}: {{{job}}}\n" for number in range(count))


def build_matrix(cells):
    return f"strategy: {{matrix: {{n: {list(range(cells))}}}}}"


def test_too_many_written_jobs_are_refused_without_parsing_them(read, monkeypatch):
    monkeypatch.delattr(workflow, "load_yaml")
    with pytest.raises(SourceError, match="more than 16,384 jobs"):
        read(build_workflow(20_000, STEPS))


@pytest.mark.parametrize(
    "text",
    [
        build_workflow(100, f"{build_matrix(200)}, {STEPS}"),
        build_workflow(50, f"{build_matrix(200)}, uses: ./.github/workflows/called.yml"),
    ],
    ids=["matrices", "calls"],
)
def test_too_many_expanded_jobs_are_refused_without_evaluating_them(read, monkeypatch, text):
    monkeypatch.delattr(jobs, "evaluate_job")
    with pytest.raises(SourceError, match="more than 16,384 jobs"):
        read(text, files=CALLED)


def test_a_matrix_from_an_expression_is_counted_as_it_is_read(read, monkeypatch):
    monkeypatch.setattr(limits, "WORKFLOW_JOBS", 3)
    strategy = "strategy: {matrix: {n: \"${{ fromJSON('[1, 2]') }}\"}}"
    with pytest.raises(SourceError, match="more than 3 jobs"):
        read(build_workflow(2, f"{strategy}, {STEPS}"))


def test_a_workflow_at_the_limit_is_read(read, monkeypatch):
    monkeypatch.setattr(limits, "WORKFLOW_JOBS", 3)
    assert len(read(build_workflow(3, STEPS) + "env:\n  A: a\n").cells) == 3
