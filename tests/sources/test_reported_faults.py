"""Faults that users of other tools reported. Those that need a replay are in tests/replay/."""

import json

import pytest

from pytest_cireplay.cli.main import main

STAMP = "2026-03-01T10:00:00.0000000Z "
WORKFLOW = """\
on: pull_request
jobs:
  plan:
    runs-on: ubuntu-latest
    outputs: {m: "${{ steps.m.outputs.m }}"}
    steps: [{id: m, run: ./plan.sh}]
  test:
    needs: plan
    runs-on: ubuntu-latest
    strategy:
      matrix:
        MATRIX
    steps: [{run: pytest}]
"""


@pytest.fixture
def cireplay(tmp_path, capsys):
    def cireplay(command, text):
        (tmp_path / "source").write_text(text, encoding="utf-8")
        code = main([command, str(tmp_path / "source"), "--json"])
        out, err = capsys.readouterr()
        return (json.loads(out) if code == 0 else code), err

    return cireplay


def list_cell_values(document, job=None):
    return [cell["values"] for cell in document["cells"] if cell["job"] == job]


def test_an_unquoted_3_10_is_3_1_only_in_a_workflow(cireplay):
    document, warning = cireplay("matrix", WORKFLOW.replace("MATRIX", "py: [3.9, 3.10]"))
    assert list_cell_values(document, "test") == [{"py": 3.9}, {"py": 3.1}]
    assert "3.10" in warning
    document, warning = cireplay("matrix", "py: [3.9, 3.10]")
    assert ([cell["python"] for cell in document["cells"]], warning) == (["3.9", "3.10"], "")
    document, _ = cireplay("matrix", STAMP + '  build-matrix: {"include":[{"python_version":"3.10"}]}')
    assert [cell["python"] for cell in document["cells"]] == ["3.10"]


def test_exclude_comes_before_include(cireplay):
    matrix = {"py": ["3.9", "3.12"], "exclude": [{"py": "3.9"}], "include": [{"py": "3.9"}]}
    assert list_cell_values(cireplay("matrix", json.dumps(matrix))[0]) == [{"py": "3.12"}, {"py": "3.9"}]


def test_a_matrix_from_an_earlier_job_is_read_from_that_jobs_output(cireplay):
    cells = [{"py": "3.11", "acc": "cpu"}, {"py": "3.11", "acc": "cu126"}]
    output = json.dumps({"include": cells})
    assert list_cell_values(cireplay("matrix", f"m={output}")[0]) == cells
    workflow = WORKFLOW.replace("MATRIX", "${{ fromJSON(needs.plan.outputs.m) }}")
    assert "pass the run's log" in cireplay("matrix", workflow)[1]
    written = workflow.replace("./plan.sh", json.dumps(f"echo 'm={output}' >> $GITHUB_OUTPUT"))
    assert list_cell_values(cireplay("matrix", written)[0], "test") == cells


def test_masked_braces_are_restored_with_warning(cireplay):
    line = '  build-matrix: ***"include": [***"python_version": "3.12", "desired_cuda": "cpu"***]***\n'
    document, warning = cireplay("matrix", STAMP + line)
    assert list_cell_values(document) == [{"python_version": "3.12", "desired_cuda": "cpu"}]
    assert "restored" in warning


@pytest.mark.parametrize("command", ["matrix", "show", "triage"])
def test_an_empty_log_is_an_error(cireplay, command):
    code, message = cireplay(command, "")
    assert code == 4
    assert "is empty" in message


def test_free_threaded_suffix_is_preserved(cireplay):
    document, _ = cireplay("matrix", STAMP + "Complete job name: demo / build-wheel-py3_13t-cuda12_6\n")
    (cell,) = document["cells"]
    assert (cell["python"], cell["accelerator"], cell["accelerator_version"]) == ("3.13t", "cuda", "12.6")


@pytest.mark.parametrize(
    ("line", "packages"),
    [
        (
            "Successfully installed beta-core-1.0.dev20260301+cpu alpha-2.0",
            {"alpha": "2.0", "beta-core": "1.0.dev20260301+cpu"},
        ),
        (
            "Downloading https://wheels.example/nightly/beta-1.0.dev20250101%2Bcpu-py3-none-any.whl (1 kB)",
            {"beta": "1.0.dev20250101+cpu"},
        ),
    ],
)
def test_a_local_version_is_kept(cireplay, line, packages):
    assert cireplay("show", f"{STAMP}{line}\n")[0]["jobs"][0]["packages"] == packages


@pytest.mark.parametrize(
    ("script", "shell"), [("[[ -d . ]]", "sh -e {0}"), ("false | cat", "/usr/bin/bash -e {0}")]
)
def test_a_step_keeps_the_shell_that_was_logged(cireplay, script, shell):
    text = f"{STAMP}##[group]Run {script}\n{STAMP}shell: {shell}\n{STAMP}##[endgroup]\n"
    (step,) = cireplay("show", text)[0]["jobs"][0]["steps"]
    assert (step["script"], step["shell"]) == (script, shell)
