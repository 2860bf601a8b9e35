import json

import pytest


def get_steps(run):
    return run.cells[0].ci.steps


def list_scripts(run):
    return [step.script for step in get_steps(run) if step.script]


@pytest.mark.parametrize(
    ("runner", "job", "step", "shell"),
    [
        ("ubuntu-latest", "", "", "bash -e {0}"),
        ("ubuntu-latest", "container: debian", "", "sh -e {0}"),
        ("windows-2022", "", "", "pwsh -command \". '{0}'\""),
        ("windows-2022", "defaults: {run: {shell: bash}}", "", "bash --noprofile --norc -e -o pipefail {0}"),
        ("macos-14", "defaults: {run: {shell: bash}}", "shell: 'bash -l {0}'", "bash -l {0}"),
    ],
)
def test_shell_is_the_whole_template(read_job, runner, job, step, shell):
    run = read_job(f"{job}\nsteps: [{{run: pytest, {step}}}]", runner=runner)
    assert get_steps(run)[0].shell == shell


def test_env_and_defaults_are_layered(read):
    run = read("""
        env: {A: workflow, B: workflow, C: workflow, D: workflow}
        defaults: {run: {working-directory: ./lib/, shell: sh}}
        jobs:
          test:
            runs-on: ubuntu-latest
            container: {image: debian, env: {A: container, E: container}}
            env: {B: job, C: job, D: job, KEY: "${{ secrets.KEY }}", N: 1}
            defaults: {run: {shell: python}}
            steps:
              - run: echo "C=written" >> "$GITHUB_ENV"; echo D=written >> $GITHUB_ENV
                shell: bash
                working-directory: ${{ github.workspace }}
              - run: print("${{ env.C }} ${{ env.D }} ${{ runner.os }}")
                env: {D: step}
                continue-on-error: ${{ env.N == 1 }}
    """)
    first, second = get_steps(run)
    assert (first.working_directory, first.may_fail) == (None, False)
    assert (second.working_directory, second.may_fail, second.shell) == ("lib", True, "python {0}")
    assert second.script == 'print("written step Linux")'
    layered = {"A": "workflow", "B": "job", "C": "written", "D": "step", "E": "container"}
    assert second.env == {**layered, "KEY": "***", "N": "1"}


@pytest.mark.parametrize(
    ("script", "value"),
    [
        ("echo 'X=a $b' >> ${GITHUB_ENV}", "a $b"),
        ('echo X="$X-new" | tee -a "$GITHUB_ENV"', "old-new"),
        ('echo "X={\\"a\\": 1}" >> $GITHUB_ENV', '{"a": 1}'),
        ('echo "X=$(date)" >> $GITHUB_ENV', None),
        ('X=other\necho "X=$X" >> $GITHUB_ENV', None),
        ("if test -f a; then\n echo X=1 >> $GITHUB_ENV\nfi", None),
        ("test -f a && echo X=1 >> $GITHUB_ENV", None),
        ("# echo X=1 >> $GITHUB_ENV", "old"),
    ],
)
def test_only_unconditional_write_sets_variable(read_job, script, value):
    run = read_job(f"env: {{X: old}}\nsteps:\n- run: {json.dumps(script)}\n- run: use ${{{{ env.X }}}}")
    step = get_steps(run)[1]
    assert (step.env.get("X"), step.script) == (value, f"use {value or '${{ env.X }}'}")
    assert any("env.X" in warning.message for warning in run.warnings) == (value is None)


def test_unknown_values_are_reported_and_cache_misses(read_job):
    run = read_job("""
        steps:
          - {id: cache, uses: actions/cache@v4, with: {key: "${{ hashFiles('**/*.lock') }}"}}
          - {if: "steps.cache.outputs.cache-hit == 'true'", run: hit}
          - {if: "steps.cache.outputs.cache-hit != 'true'", run: miss}
          - {if: failure(), run: dump}
          - {id: pick, run: echo dir=unit >> $GITHUB_OUTPUT}
          - run: pytest ${{ steps.pick.outputs.dir }} ${{ steps.pick.outputs.more }} ${{ vars.FLAGS || '-q' }}
    """)
    assert list_scripts(run)[::2] == ["miss", "pytest unit ${{ steps.pick.outputs.more }} -q"]
    assert "cache-hit" not in run.warnings[0].message
    for name in ("steps.pick.outputs.more", "vars.FLAGS"):
        assert name in run.warnings[0].message
    assert "hashFiles" not in run.warnings[0].message


def test_paths_are_relative_to_the_checkout(read_job):
    run = read_job("""
        steps:
          - {uses: actions/checkout@v4, with: {repository: other/tools, path: tools}}
          - {uses: actions/checkout@v4, with: {path: main}}
          - {run: "pytest --basetemp ${{ runner.temp }}", working-directory: main/tests}
          - {run: ls}
    """)
    job = run.cells[0].ci
    assert job.workspace == "/home/runner/work/gadget/gadget/main"
    assert [step.working_directory for step in job.steps[2:]] == ["tests", ".."]
    assert job.test_command == "pytest --basetemp /home/runner/work/_temp"


def test_local_composite_action_is_replaced_by_its_steps(read_job):
    action = """
        inputs: {python: {default: "3.9"}, extra: {default: test}}
        outputs: {directory: {value: "${{ steps.say.outputs.directory }}"}}
        runs:
          using: composite
          steps:
            - {uses: actions/setup-python@v5, with: {python-version: "${{ inputs.python }}"}}
            - {run: "pip install .[${{ inputs.extra }}]", shell: sh}
            - {id: say, run: echo directory=unit >> $GITHUB_OUTPUT, shell: bash}
    """
    run = read_job(
        """
        defaults: {run: {working-directory: lib}}
        steps:
          - {id: setup, uses: ./.github/actions/setup, with: {python: "3.12"}, env: {A: b}}
          - run: pytest ${{ steps.setup.outputs.directory }}
          - uses: ./../outside
        """,
        files={".github/actions/setup/action.yml": action, "../outside/action.yml": action},
    )
    _, install, _, test, outside = get_steps(run)
    assert (install.script, install.env, install.working_directory) == (
        "pip install .[test]",
        {"A": "b"},
        None,
    )
    assert (run.cells[0].python, test.script, outside.uses) == ("3.12", "pytest unit", "./../outside")
    assert "./../outside is not in" in run.warnings[0].message


@pytest.mark.parametrize(
    ("action", "inputs", "python"),
    [
        ("actions/setup-python", {"python-version": "3.12.x"}, "3.12"),
        ("actions/setup-python", {"python-version": "3.14t-dev"}, "3.14t"),
        ("actions/setup-python", {"python-version": "3.14.0-rc.1"}, "3.14"),
        ("actions/setup-python", {"python-version": "3.13", "freethreaded": True}, "3.13t"),
        ("actions/setup-python", {"python-version": "pypy-3.10-v7.3.x"}, "pypy3.10"),
        ("actions/setup-python", {"python-version": "3.9\n3.11.4\n"}, "3.11.4"),
        ("actions/setup-python", {"python-version": ">=3.9 <3.12"}, "3.11"),
        ("actions/setup-python", {"python-version": "3.x"}, None),
        ("actions/setup-python", {"python-version-file": "pyproject.toml"}, "3.12"),
        ("actions/setup-python", {"python-version-file": ".tool-versions"}, "3.10.2"),
        ("actions/setup-python", {}, "3.13"),
        ("astral-sh/setup-uv", {"python-version": "3.11"}, "3.11"),
        ("astral-sh/setup-uv", {}, "3.8"),
        ("conda-incubator/setup-miniconda", {"python-version": "3.10"}, "3.10"),
    ],
)
def test_python_that_is_set_up_wins_over_the_axis(read_job, action, inputs, python):
    files = {
        ".python-version": "# ours\n3.13\n",
        ".tool-versions": "nodejs 20\npython 3.10.2\n",
        "pyproject.toml": '[project]\nrequires-python = ">=3.9,<3.13"\n',
    }
    step = json.dumps({"uses": f"{action}@v1", "with": inputs})
    run = read_job(f"strategy: {{matrix: {{python: ['3.8']}}}}\nsteps: [{step}]", files=files)
    assert run.cells[0].python == python


def test_the_cells_python_wins_over_one_set_up_later_for_a_tool(read_job):
    run = read_job("""
        strategy: {matrix: {v: ["3.9"]}}
        steps:
          - {uses: actions/setup-python@v5, with: {python-version: "${{ matrix.v }}"}}
          - {uses: actions/setup-python@v5, with: {python-version: "3.13"}}
    """)
    assert run.cells[0].python == "3.9"
