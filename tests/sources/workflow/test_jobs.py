import pytest

from pytest_cireplay.errors import SourceError

STEPS = "runs-on: ubuntu-latest, steps: [{run: pytest}]"


def list_job_names(run):
    return [job.name for job in run.jobs]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("", "test (3.12, a, 2)"),
        ("name: Unit", "Unit (3.12, a, 2)"),
        ("name: ${{ 'Unit' }}", "Unit (3.12, a, 2)"),
        ("name: py${{ matrix.py }} ${{ matrix.extra }}", "py3.12 true"),
        ("name: " + "n" * 95, "n" * 95 + " (..."),
    ],
)
def test_job_is_named_as_on_github(read_job, name, expected):
    matrix = "{py: ['3.12'], more: [[a, '', {b: 2}]], include: [{extra: true}]}"
    assert list_job_names(read_job(f"{name}\nstrategy: {{matrix: {matrix}}}\nsteps: []")) == [expected]


def test_unquoted_version_loses_its_zero_with_a_warning(read_job):
    run = read_job("strategy: {matrix: {py: [3.9, 3.10]}}\nsteps: []")
    assert [(cell.values["py"], cell.python) for cell in run.cells] == [(3.9, "3.9"), (3.1, "3.1")]
    assert "line 4" in run.warnings[0].message
    assert '"3.10"' in run.warnings[0].message


@pytest.mark.parametrize(
    ("event", "names"),
    [
        ("pull_request", ["report", "ours", "labelled", "pulls"]),
        ("push", ["pushes", "after", "report", "ours", "labelled"]),
    ],
)
def test_event_decides_which_jobs_run(read, event, names):
    run = read(
        f"""
        jobs:
          pushes: {{if: "github.event_name == 'push'", {STEPS}}}
          after: {{needs: pushes, {STEPS}}}
          report: {{needs: [after], if: always(), {STEPS}}}
          ours: {{if: "github.repository == 'acme/gadget'", {STEPS}}}
          labelled: {{
            if: "github.ref_name == 'main' || contains(github.event.pull_request.labels.*.name, 'x')",
            {STEPS}}}
          pulls: {{if: github.event.pull_request, {STEPS}}}
        """,
        event=event,
    )
    assert list_job_names(run) == names
    assert any(f"false for the event {event}" in warning.message for warning in run.warnings)


def test_machine_comes_from_the_runner_and_the_container(read_job):
    run = read_job(
        """
        strategy: {matrix: {image: ["python:3.12", ""]}}
        container: {image: "${{ matrix.image }}", options: --gpus all}
        services: {db: {image: "postgres:16"}, off: {image: ""}}
        steps: []
        """,
        runner="[self-hosted, linux, ARM64]",
    )
    assert [(cell.image, cell.needs_gpu) for cell in run.cells] == [("python:3.12", True), (None, False)]
    assert {(job.os, job.arch, job.services) for job in run.jobs} == {("linux", "aarch64", ("postgres:16",))}


def test_local_reusable_workflow_gives_its_jobs_under_the_caller(read):
    called = """
        on:
          workflow_call:
            inputs:
              python: {type: string, required: true}
              slow: {type: boolean, default: false}
        jobs:
          lint: {runs-on: ubuntu-latest, steps: [{run: ruff}]}
          unit:
            runs-on: ubuntu-latest
            strategy: {matrix: {shard: [1, 2]}}
            steps:
              - {uses: actions/setup-python@v5, with: {python-version: "${{ inputs.python }}"}}
              - {if: inputs.slow, run: slow}
              - run: pytest --shard ${{ matrix.shard }}${{ env.OUTER }}
    """
    run = read(
        """
        env: {OUTER: not inherited}
        jobs:
          all:
            strategy: {matrix: {v: ["3.11"]}}
            uses: ./.github/workflows/called.yml
            with: {python: "${{ matrix.v }}"}
        """,
        files={".github/workflows/called.yml": called},
    )
    assert list_job_names(run) == ["all (3.11) / lint", "all (3.11) / unit (1)", "all (3.11) / unit (2)"]
    cell = run.cells[2]
    assert (cell.job, cell.python, cell.values) == ("all", "3.11", {"v": "3.11", "shard": 2})
    assert cell.id.startswith("all-unit-")
    assert [step.script for step in cell.ci.steps] == [None, "pytest --shard 2"]


@pytest.mark.parametrize(
    ("inputs", "image", "gpu"),
    [
        ("", "pytorch/almalinux-builder:cpu", False),
        ("docker-image: 'nvidia/cuda:12.4', runner: linux.g5.4xlarge.nvidia.gpu", "nvidia/cuda:12.4", True),
        ("gpu-arch-type: rocm, gpu-arch-version: '6.4'", "pytorch/almalinux-builder:rocm6.4", False),
    ],
)
def test_pytorch_linux_job_platform_comes_from_inputs(read, inputs, image, gpu):
    uses = "pytorch/test-infra/.github/workflows/linux_job_v2.yml@main"
    (cell,) = read(f"jobs: {{t: {{uses: {uses}, with: {{script: pytest, {inputs}}}}}}}").cells
    assert (cell.os, cell.image, cell.needs_gpu) == ("linux", image, gpu)
    assert (cell.ci.uses, cell.ci.inputs["script"]) == (uses, "pytest")


@pytest.mark.parametrize(
    "job",
    [
        f'{STEPS}, strategy: {{matrix: "${{{{ fromJSON(needs.plan.outputs.m) }}}}"}}',
        f'{STEPS}, strategy: {{matrix: {{py: "${{{{ fromJSON(needs.plan.outputs.m) }}}}"}}}}',
        'uses: a/b/.github/workflows/c.yml@main, with: {build-matrix: "${{ needs.plan.outputs.m }}"}',
    ],
)
def test_matrix_made_at_run_time_asks_for_the_log(read, job):
    run = read(f"jobs: {{plan: {{{STEPS}}}, test: {{needs: plan, {job}}}}}")
    assert list_job_names(run) == ["plan"]
    assert "made at run time, from needs.plan.outputs.m. That job must run first" in run.warnings[0].message


def test_event_property_keeps_matrix_static(read_job):
    run = read_job("""
        strategy: {matrix: {base: ["${{ github.base_ref }}"], who: ["${{ github.event.pull_request.user }}"]}}
        steps: []
    """)
    assert run.cells[0].values == {"base": "${{ github.base_ref }}", "who": {"login": "contributor"}}


def test_matrix_that_an_earlier_job_writes_literally_is_expanded(read):
    run = read("""
        jobs:
          test:
            needs: plan
            runs-on: ubuntu-latest
            strategy: {matrix: "${{ fromJSON(needs.plan.outputs.m) }}"}
          plan:
            runs-on: ubuntu-latest
            outputs: {m: "${{ steps.s.outputs.m }}"}
            steps:
              - id: s
                run: echo 'm={"py":["3.9","3.10"]}' >> "$GITHUB_OUTPUT"
    """)
    assert [cell.values for cell in run.cells] == [{"py": "3.9"}, {"py": "3.10"}, {}]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("on: push", "has no jobs"),
        ("jobs: {a: 1}", "not a mapping"),
        ("jobs: {a: {runs-on: x, steps: pytest}}", "must be a list"),
        ("jobs: {a: {runs-on: x, steps: [{name: b}]}}", "neither `run` nor `uses`"),
        ("jobs: {a: {needs: b}, b: {needs: a}}", "dependency cycle"),
        ("jobs: {test: {needs: tset}}", "which is not a job"),
        ("jobs: {a: {uses: ./.github/workflows/ci.yml}}", "cycle"),
        ("jobs: {a: {runs-on: x, steps: [{uses: ./loop}]}}", "recursively"),
        ("jobs: {a: {strategy: {matrix: {py: []}}}}", "job 'a': the axis 'py' has no values"),
        ("jobs: {a: {strategy: {matrix: [1]}}}", "must be a mapping"),
        ("jobs: {a: {if: false}}", "left out"),
    ],
)
def test_workflow_without_cells_is_refused_with_the_cause(read, text, problem):
    files = {
        ".github/workflows/ci.yml": text,
        "loop/action.yml": "runs: {using: composite, steps: [uses: ./loop]}",
    }
    with pytest.raises(SourceError, match=f"^ci.yml.*{problem}"):
        read(text, files=files)
