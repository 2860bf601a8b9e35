"""The files of the first release (commit 99cd557) open whole.

That release made the files in `first_release/`, for a small project:

- `matrix.json` with `cireplay matrix -o`, `cells.json` with `cireplay matrix --json`, and `report.json` with
  `cireplay run --report`.
- `settings.json` holds the values that it read from `settings.toml`, which has each of its keys.

Only the paths of the project and of the cache were changed since.
"""

import json
import shutil
import sys
from pathlib import Path

import pytest

from pytest_cireplay.cli.main import main
from pytest_cireplay.config.settings import load_settings
from pytest_cireplay.project import find_project
from pytest_cireplay.report.results import build_results_document
from pytest_cireplay.sources.report import read_report

FILES = Path(__file__).with_name("first_release")


def read(name):
    return json.loads((FILES / name).read_text(encoding="utf-8"))


def select_fields(old, new):
    """Return the new cells without the fields that were added since."""
    return [{name: cell[name] for name in old[0]} for cell in new]


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("CIREPLAY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    (tmp_path / "widget").mkdir()
    monkeypatch.chdir(tmp_path / "widget")
    return Path.cwd()


def test_a_report_keeps_every_cell_test_package_and_difference():
    def without_times(value):
        """A report is read in order to compare it, and durations are never compared."""
        return json.loads(json.dumps(value), object_hook=lambda fields: fields | {"seconds": None})

    old = read("report.json")["cells"]
    new = build_results_document(read_report(str(FILES / "report.json")))["cells"]
    assert without_times(select_fields(old, new)) == without_times(old)


def test_two_cells_of_a_report_can_be_compared(directory, capsys):
    assert main(["diff", str(FILES / "report.json"), "--cell=good", "--cell=bad", "--json"]) == 0
    diff = json.loads(capsys.readouterr().out)
    assert [(change["name"], change["old"], change["new"]) for change in diff["changes"]] == [
        ("six", "1.16.0", "1.17.0"),
        (None, "python:3.11", "no container"),
    ]
    assert diff["failure"] == "AssertionError: assert '1.17.0' == '1.16.0'"


def test_a_matrix_gives_the_same_cells(directory, capsys):
    assert main(["matrix", str(FILES / "matrix.json"), "--json"]) == 0
    printed = capsys.readouterr()
    old = read("cells.json")["cells"]
    assert (select_fields(old, json.loads(printed.out)["cells"]), printed.err) == (old, "")


def test_stored_matrix_is_recognized_and_rewritten_unchanged(directory):
    shutil.copy(FILES / "matrix.json", "again.json")
    assert main(["matrix", str(FILES / "matrix.json"), "-o", "again.json"]) == 0
    assert Path("again.json").read_text() == (FILES / "matrix.json").read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="the environment and the approvals lie as on Linux")
def test_a_configuration_has_the_same_values_once_it_is_trusted(directory):
    shutil.copy(FILES / "settings.toml", "pyproject.toml")
    (directory / "env" / "bin").mkdir(parents=True)
    (directory / "env" / "bin" / "python").symlink_to(sys.executable)
    project = find_project(directory)
    # CHANGELOG.md names these, with the step that follows.
    assert set(load_settings(project, {}, cwd=directory).unapproved) == {
        "pass-env",
        "run-steps",
        "network",
        "python",
    }

    assert main(["trust"]) == 0

    settings = load_settings(project, {}, cwd=directory)
    old = read("settings.json")
    new = json.dumps({key: getattr(settings, key.replace("-", "_")) for key in old}, default=str)
    assert json.loads(new.replace(str(directory), "PROJECT")) == old
