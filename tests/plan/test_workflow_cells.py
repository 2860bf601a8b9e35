"""From a workflow to a ReplayPlan: the Python, and what the file leaves open."""

import sys

import pytest

from pytest_cireplay.model.machine import Machine
from pytest_cireplay.replay.planning import plan_cells
from pytest_cireplay.replay.reading import read_request

NEXT = f"3.{sys.version_info.minor + 1}"
PYTEST = {"run": "pip install pytest && pytest"}


def build_setup_step(version, uses="actions/setup-python@v5", **inputs):
    return {"uses": uses, "with": {"python-version": version, **inputs}}


@pytest.fixture
def plan(project):
    def plan(*steps, files=None, **job):
        workflow = {"jobs": {"test": {"runs-on": "ubuntu-latest", "steps": steps, **job}}}
        project.write({"ci.yml": workflow, "pyproject.toml": '[project]\nname = "a"', **(files or {})})
        request = read_request([str(project.root / "ci.yml")], {}, cwd=project.root)
        [script] = plan_cells(request, Machine(os="linux", arch="x86_64"))
        assert not (script.error or script.skip)
        return script

    return plan


def list_differences(script, aspect):
    return [found.ci for found in script.differences if found.aspect == aspect]


@pytest.mark.parametrize(
    ("steps", "python", "others"),
    [
        ([build_setup_step("3.13", "deadsnakes/action@v3", nogil=True), PYTEST], "3.13t", []),
        ([{"run": "uv run pytest"}], "3.9", []),
        ([{"run": "uv run -p 3.12 pytest"}], "3.12", []),
        ([{"run": "uv run -p cpython@3.12 pytest"}], "3.12", []),
        ([PYTEST], None, []),
        ([build_setup_step("3.x"), PYTEST], None, ["3.x"]),
        ([build_setup_step(f">={NEXT}"), PYTEST], NEXT, [f">={NEXT}"]),
    ],
)
def test_python_matches_ci_or_is_a_difference(plan, steps, python, others):
    script = plan(*steps, files={".python-version": "3.9"})
    assert (script.python, list_differences(script, "python")) == (python, others)


@pytest.mark.parametrize(
    "step",
    [
        {"run": "uv run --python ${{ matrix.py }} pytest"},
        {"run": "uv run pytest", "env": {"UV_PYTHON": "${{ matrix.py }}"}},
    ],
)
def test_matrix_python_passed_to_uv_overrides_the_setup_python(plan, step):
    script = plan(build_setup_step("3.12"), step, strategy={"matrix": {"py": ["3.9"]}})
    assert (script.python, list_differences(script, "python")) == ("3.9", [])


def test_job_without_a_python_gets_one_that_requires_python_allows(plan):
    files = {"pyproject.toml": f'[project]\nname = "a"\nrequires-python = ">={NEXT}"'}
    assert plan({"run": "uv run pytest"}, files=files).python == NEXT


def test_an_unknown_runner_and_service_are_differences(plan):
    job = {"runs-on": ["self-hosted", "big"], "services": {"db": {"image": "${{ github.event.db }}"}}}
    script = plan({"uses": "actions/checkout@v4"}, PYTEST, **job)
    assert list_differences(script, "os") == ["self-hosted, big"]
    assert list_differences(script, "step") == ["${{ github.event.db }}"]


def test_a_container_of_the_run_another_ref_and_a_32_bit_python_are_differences(plan):
    checkout = {"uses": "actions/checkout@v4", "with": {"ref": "stable"}}
    script = plan(
        checkout, build_setup_step("3.12", architecture="x86"), PYTEST, container="${{ github.event.image }}"
    )
    found = [list_differences(script, aspect) for aspect in ("image", "commit", "arch")]
    assert found == [["${{ github.event.image }}"], ["stable"], ["x86"]]
    checkout["with"]["ref"] = "${{ github.head_ref }}"
    assert plan(checkout, build_setup_step("3.12", architecture="x64"), PYTEST).differences == ()


@pytest.mark.parametrize(("selectors", "count"), [([], 2), (["job=a"], 1), (["job=b"], 0)])
def test_only_selected_jobs_have_warnings(project, selectors, count):
    jobs = {"a": {"steps": [{"run": "pytest ${{ vars.X }}"}]}, "b": {"steps": [PYTEST]}}
    project.write({"ci.yml": {"jobs": jobs | {"c": {"if": False, "steps": [PYTEST]}}}})
    request = read_request([str(project.root / "ci.yml")], {"cell": selectors}, cwd=project.root)
    assert len(request.run.warnings) == count


def test_a_job_without_a_set_up_step_gets_the_python_of_its_ubuntu(plan):
    assert plan(PYTEST, **{"runs-on": "ubuntu-22.04"}).python == "3.10"


@pytest.mark.parametrize(
    ("step", "why"),
    [
        ({"run": "twine upload dist/*"}, "it uploads or deploys"),
        (
            {"run": 'curl -H "Key: $KEY" https://example.org', "env": {"KEY": "${{ secrets.KEY }}"}},
            "it needs a CI secret",
        ),
        ({"run": "Get-ChildItem | Select Name", "shell": "pwsh"}, "it needs pwsh"),
        (
            {"uses": "acme/prepare@v1"},
            "this action could not be fetched. If it is composite, pass --ci-repository acme/prepare=PATH",
        ),
    ],
)
def test_a_step_that_cannot_run_is_a_difference(plan, step, why):
    script = plan(step, PYTEST)
    assert ([each.script for each in script.steps], [found.why for found in script.differences]) == (
        [PYTEST["run"]],
        [why],
    )


def test_plain_commands_for_powershell_run_in_bash(plan):
    script = plan({"run": "python -m pytest tests\\unit -k 'a b'", "shell": "pwsh"})
    assert script.steps[0].script == "python -m pytest tests/unit -k 'a b'"


@pytest.mark.parametrize(
    ("steps", "why"),
    [
        ([{"run": "ls dist"}, {"uses": "pypa/gh-action-pypi-publish@v1"}], "publishes"),
        (
            [{"run": "pip install ."}, {"uses": "acme/lint-action@v3"}],
            "its check is the action acme/lint-action@v3",
        ),
    ],
)
def test_a_job_whose_work_cannot_run_here_is_skipped_and_not_passed(project, steps, why):
    request = read_request([str(project.workflow(*steps).root / "ci.yml")], {}, cwd=project.root)
    assert why in plan_cells(request, Machine(os="linux", arch="x86_64"))[0].skip.message
