"""Actions, workflows and checkouts of other repositories, and the jobs that a cell needs."""

import json

import pytest
from support.project import Project

pytestmark = pytest.mark.sandbox

GREET = """\
inputs:
  name: {default: nobody}
outputs:
  text: {value: "${{ steps.inner.outputs.text }}"}
runs:
  using: composite
  steps:
    - {id: inner, uses: $/inner, with: {name: "${{ inputs.name }}"}}
"""
INNER = """\
inputs: {name: {}}
outputs:
  text: {value: "${{ steps.say.outputs.text }}"}
runs:
  using: composite
  steps:
    - id: say
      shell: bash
      run: echo "text=$(cat "$GITHUB_ACTION_PATH/word") ${{ inputs.name }}" >> "$GITHUB_OUTPUT"
"""
GENERATOR = """\
on:
  workflow_call:
    outputs:
      sizes: {value: "${{ jobs.generate.outputs.sizes }}"}
jobs:
  generate:
    runs-on: ubuntu-latest
    outputs: {sizes: "${{ steps.list.outputs.sizes }}"}
    steps:
      - {uses: actions/checkout@v4, with: {repository: acme/tools}}
      - {id: list, run: 'echo "sizes=$(cat sizes.json)" >> "$GITHUB_OUTPUT"'}
"""
GENERATED = """\
on: pull_request
jobs:
  sizes:
    uses: acme/tools/.github/workflows/sizes.yml@v1
  test:
    needs: sizes
    runs-on: ubuntu-latest
    strategy:
      matrix: {size: "${{ fromJSON(needs.sizes.outputs.sizes) }}"}
    steps:
      - uses: actions/checkout@v4
      - run: echo saw ${{ matrix.size }}; exit 1
"""
BUILT = """\
on: pull_request
jobs:
  build:
    runs-on: ubuntu-latest
    outputs: {version: "${{ steps.make.outputs.version }}"}
    steps:
      - uses: actions/checkout@v4
      - id: make
        run: mkdir out; tr a-z A-Z < word > out/loud; echo "version=$(wc -c < word)" >> "$GITHUB_OUTPUT"
      - {uses: actions/upload-artifact@v4, with: {name: built, path: out}}
  test:
    needs: build
    runs-on: ubuntu-latest
    steps:
      - {uses: actions/download-artifact@v4, with: {name: built, path: got}}
      - run: echo saw $(cat got/loud) ${{ needs.build.outputs.version }}; exit 1
"""


@pytest.fixture
def tools(tmp_path, project):
    """The repository acme/tools, where the tag v1 is behind the branch."""
    other = Project(tmp_path / "server" / "acme" / "tools", {})
    other.write({"action.yml": GREET, "inner/action.yml": INNER, "inner/word": "hello"})
    other.write({".github/workflows/sizes.yml": GENERATOR, "sizes.json": '["small", "large"]'}).commit()
    other.git("tag", "-am", "v1", "v1")
    other.write({"inner/word": "later"}).commit()
    project.env["GITHUB_SERVER_URL"] = (tmp_path / "server").as_uri()
    return other


def greeting(project, uses="acme/tools@v1"):
    step = {"id": "greet", "uses": uses, "with": {"name": "you"}}
    return project.workflow(step, "echo saw ${{ steps.greet.outputs.text }}; exit 1")


def test_a_remote_action_runs_at_its_tag_with_its_files_and_is_fetched_once(project, tools):
    assert greeting(project).run().seen == ["hello you"]
    tools.root.rename(tools.root.with_name("gone"))
    assert project.run().seen == ["hello you"]


@pytest.mark.slow
def test_unfetched_action_is_a_difference_with_a_hint(project, tools):
    missing = greeting(project, "acme/private@v1").run()
    action, output = missing.differences("step")
    assert "--ci-repository acme/private=PATH" in action["why"]
    assert (output["name"].startswith("${{ steps."), output["local"]) == (True, "empty")
    assert project.run(f"--repository=acme/private={tools.root}").seen == ["hello you"]


def test_a_generated_matrix_gets_its_cells_only_when_the_user_asks_to_run(project, tools):
    project.write({"ci.yml": GENERATED})
    stand_in = f"--repository=acme/tools={tools.root}"

    def sizes(*options):
        listed = project.cireplay("matrix", "ci.yml", "--json", stand_in, *options)
        cells = json.loads(listed.out)["cells"]
        return [cell["values"]["size"] for cell in cells if cell["values"]], "--run-needs" in listed.err

    assert sizes() == ([], True)
    assert "--run-needs" in project.cireplay("plan", "ci.yml", "--cell=size=large", stand_in).err
    assert project.run("--cell=size=large", stand_in).seen == ["large"]
    assert sizes() == (["small", "large"], False)


@pytest.mark.slow
def test_a_cell_gets_the_artifact_and_the_outputs_of_the_tree_as_it_is_now(project):
    project.write({"ci.yml": BUILT, "word": "one"})
    assert project.run("--cell=job=test").seen == ["ONE 3"]
    assert project.write({"word": "three"}).run("--cell=job=test").seen == ["THREE 5"]
    (project.root / "word").unlink()
    broken = project.run("--cell=job=test").cell
    assert (broken["outcome"], "the job build" in broken["reason"]) == ("error", True)


def test_a_step_that_cannot_reach_its_host_is_an_error_that_names_it(project):
    said = "fatal: unable to access 'https://github.com/acme/data/': Could not resolve host: github.com"
    cell = project.workflow({"name": "Data", "run": f'echo "{said}"; exit 128'}, "true").run().cell
    assert cell["outcome"] == "error"
    assert "needs github.com" in cell["reason"]
    assert "--ci-repository acme/data=PATH, or leave the step out with --ci-skip-step Data" in cell["reason"]


def test_background_steps_run_in_parallel_until_awaited_or_cancelled(project):
    project.workflow(
        {
            "id": "server",
            "background": True,
            "run": "trap 'touch ended; exit' TERM; touch up; sleep 99 & wait",
        },
        {
            "id": "slow",
            "background": True,
            "run": 'until [ -e go ]; do sleep 0.1; done; echo a=1 >> "$GITHUB_OUTPUT"',
        },
        "until [ -e up ]; do sleep 0.1; done; touch go",
        {"wait": ["slow"]},
        {"cancel": "server"},
        {"parallel": [{"run": "touch first"}, {"run": "touch second"}]},
        "echo saw ${{ steps.slow.outputs.a }} $(ls ended first second); exit 1",
    )
    assert project.run().seen == ["1 ended first second"]


def test_a_background_step_that_fails_and_is_never_awaited_fails_the_job(project):
    assert project.workflow({"background": True, "run": "echo saw it; exit 3"}, "true").run().seen == ["it"]
