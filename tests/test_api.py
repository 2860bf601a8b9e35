import json

import pytest
from support.project import Project

from pytest_cireplay import api


@pytest.fixture
def inside(project, monkeypatch):
    monkeypatch.chdir(project.root)
    for name in ("CIREPLAY_CACHE_DIR", "UV_CACHE_DIR", "UV_PYTHON_DOWNLOADS"):
        monkeypatch.setenv(name, project.env[name])
    return project.write({"test_a.py": "def test_a(): pass\ndef test_b(): 1/0"}).matrix(
        {"build_name": "one"}, {"build_name": "two"}
    )


def test_the_public_names():
    assert api.__all__ == ["CIReplayError", "matrix", "replay", "show", "why"]


def test_each_function_returns_its_commands_document(inside):
    assert [cell["id"] for cell in api.matrix(inside.root / "matrix.json")["cells"]] == ["one", "two"]
    assert api.show("matrix.json") == {"schema": 1, "jobs": []}
    [cell] = api.replay("matrix.json", cell="two", pytest_args=["-k", "test_b"], pass_env=["HF_HOME"])[
        "cells"
    ]
    assert (cell["id"], cell["outcome"], [test["id"] for test in cell["tests"]]) == (
        "two",
        "failed",
        ["test_a.py::test_b"],
    )


def test_invalid_input_raises_cireplay_error(inside):
    with pytest.raises(api.CIReplayError, match="Did you mean 'timeout'"):
        api.replay("matrix.json", timeuot=1)
    with pytest.raises(api.CIReplayError, match="is a source"):
        api.replay("matrix.json", report="matrix.json")


def test_configured_event_applies_to_listing(inside):
    workflow = "on: [push, pull_request]\njobs: {deploy: {if: github.event_name == 'push', runs-on: ubuntu-latest, steps: [run: pytest]}}"
    inside.write({"ci.yml": workflow, "pyproject.toml": "[tool.cireplay]\nevent = 'push'"})
    assert [cell["job"] for cell in api.matrix("ci.yml")["cells"]] == ["deploy"]
    assert "deploy" in inside.cireplay("matrix", "ci.yml").out
    assert "deploy" not in inside.cireplay("matrix", "ci.yml", "--event", "pull_request").out


def test_matrix_has_the_cells_of_another_repositorys_workflow(inside, tmp_path, monkeypatch):
    job = {
        "runs-on": "ubuntu-latest",
        "strategy": {"matrix": {"size": ["S", "L"]}},
        "steps": [{"run": "true"}],
    }
    tools = Project(tmp_path / "server" / "acme" / "tools", {})
    tools.write({".github/workflows/test.yml": {"on": "workflow_call", "jobs": {"test": job}}}).commit()
    tools.git("tag", "v1")
    inside.env["GITHUB_SERVER_URL"] = (tmp_path / "server").as_uri()
    monkeypatch.setenv("GITHUB_SERVER_URL", inside.env["GITHUB_SERVER_URL"])
    call = {"uses": "acme/tools/.github/workflows/test.yml@v1"}
    inside.write({"ci.yml": {"on": "pull_request", "jobs": {"call": call}}})

    document = api.matrix("ci.yml")

    assert [cell["values"]["size"] for cell in document["cells"]] == ["S", "L"]
    assert document == json.loads(inside.cireplay("matrix", "ci.yml", "--json").out)
