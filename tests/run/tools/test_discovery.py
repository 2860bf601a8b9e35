"""Selection and installation of a cell's interpreter."""

import sys
from pathlib import Path

import pytest

from pytest_cireplay.config.indexes import read_indexes
from pytest_cireplay.errors import CellError
from pytest_cireplay.model.project import Project
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.tools import discovery


@pytest.fixture
def context(tmp_path, monkeypatch):
    monkeypatch.setenv("CIREPLAY_CACHE_DIR", str(tmp_path / "cache"))
    with Context(Project(root=tmp_path / "project"), read_indexes()) as opened:
        yield opened


def test_fallback_without_sqlite_extensions_still_requires_a_portable_python(context, monkeypatch):
    """Only the running Python is installed, it is not portable, and none can be downloaded."""
    monkeypatch.setattr(discovery, "_list_candidates", lambda *_: [Path(sys.executable).resolve()])
    monkeypatch.setattr(discovery, "_is_portable", lambda *_: False)
    monkeypatch.setattr(discovery, "_download_interpreter", lambda *_: None)
    interpreter = discovery.find_interpreter(None, context, "cell", loads_sqlite_extensions=True)
    assert tuple(interpreter.release) == sys.version_info[:3]
    with pytest.raises(CellError, match="is not on this machine"):
        discovery.find_interpreter(None, context, "cell", loads_sqlite_extensions=True, is_portable=True)


@pytest.mark.slow
def test_conda_python_is_compiled_before_it_is_marked_complete(context, monkeypatch):
    """Other processes use a complete prefix without taking its lock."""
    monkeypatch.setattr(discovery, "_list_candidates", lambda *_: [])
    run_command = context.processes.run
    installed_before_compilation = []

    def record_and_run(argv, **options):
        if "compileall" in argv:
            installed_before_compilation.append(list(discovery.conda.list_installed_pythons(context)))
        return run_command(argv, **options)

    monkeypatch.setattr(context.processes, "run", record_and_run)
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    interpreter = discovery.find_interpreter("3.12", context, "cell")
    assert installed_before_compilation == [[]]
    assert list(discovery.conda.list_installed_pythons(context)) == [Path(interpreter.base_prefix)]
