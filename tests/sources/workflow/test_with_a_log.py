import pytest

from pytest_cireplay.model.ci import Job, Run, Step
from pytest_cireplay.sources.merge import merge_runs
from pytest_cireplay.sources.workflow import combine

JOB = """
    strategy: {matrix: {py: ["3.12"]}}
    steps:
      - uses: actions/checkout@v4
      - {uses: actions/setup-python@v5, with: {python-version: "${{ matrix.py }}"}}
      - {id: build, run: "pip install ${{ github.workspace }}"}
      - {if: steps.build.outputs.more, run: make more, continue-on-error: true}
      - {run: "pytest -x ${{ steps.build.outputs.flags }}", working-directory: lib}
"""
CHECKOUT = Step(title="", uses="actions/checkout@v4")
SETUP = Step(title="", uses="actions/setup-python@v5", inputs={"python-version": "3.12"})
INSTALL = Step(title="", script="pip install /w/real")
TEST = Step(title="", script="pytest -x -q", failed=True)


def make_logged_job(*steps, name="test (3.12)", **fields):
    return Job(evidence="log", source="a.log", name=name, steps=steps, workspace="/w/real", **fields)


def test_workflow_and_log_fields_are_merged(read_job):
    job = make_logged_job(CHECKOUT, SETUP, INSTALL, TEST, conclusion="failure", python="3.12.7")
    definition = read_job(JOB).cells[0]
    cell = combine(definition, job)
    assert (cell.ci.steps, cell.ci.definition) == (job.steps, definition)
    assert (cell.values, cell.python, cell.outcome, cell.os) == ({"py": "3.12"}, "3.12.7", "failure", "linux")


@pytest.mark.parametrize(
    ("name", "logged_name"),
    [("", "test (3.12, cu126)"), ("name: On ${{ matrix.py }} with ${{ matrix.acc }}", "On 3.12 with cu126")],
)
def test_log_gives_the_cells_of_a_matrix_made_at_run_time(read, name, logged_name):
    job = make_logged_job(
        SETUP, Step(title="", script="pytest -m cu126"), name=logged_name, conclusion="success"
    )
    run = read(
        f"""
        jobs:
          plan: {{runs-on: ubuntu-latest, steps: [run: ./plan]}}
          test:
            {name}
            needs: plan
            runs-on: ubuntu-latest
            strategy: {{matrix: "${{{{ fromJSON(needs.plan.outputs.m) }}}}"}}
            steps:
              - {{uses: actions/setup-python@v5, with: {{python-version: "${{{{ matrix.py }}}}"}}}}
              - {{run: "pytest -m ${{{{ matrix.acc }}}}", working-directory: lib}}
        """,
        logged=[job],
    )
    _, cell = merge_runs([run, Run(jobs=(job,))]).cells
    assert (cell.job, cell.outcome, cell.values) == ("test", "success", {"py": "3.12", "acc": "cu126"})
    assert cell.ci.definition.ci.steps[-1].working_directory == "lib"
    assert run.warnings == ()


def test_log_of_a_build_is_not_asked_for_again(read):
    text = """
        jobs:
          plan: {uses: a/b/.github/workflows/plan.yml@main}
          build:
            needs: plan
            uses: a/b/.github/workflows/build.yml@main
            with: {build-matrix: "${{ needs.plan.outputs.m }}"}
    """
    run = read(text, logged=[make_logged_job(name="build / wheel")])
    assert ([cell.job for cell in run.cells], run.warnings) == (["plan"], ())
