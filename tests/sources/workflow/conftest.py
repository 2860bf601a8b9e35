from textwrap import dedent, indent

import pytest

from pytest_cireplay.sources.workflow import read_workflow


@pytest.fixture
def read(tmp_path):
    """Reads a workflow of the project `gadget`, which also holds `files`."""

    def read(text, *, files=None, event="pull_request", logged=()):
        root = tmp_path / "gadget"
        for name, content in (files or {}).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(dedent(content), encoding="utf-8")
        path = root / ".github" / "workflows" / "ci.yml"
        return read_workflow(dedent(text), "ci.yml", path=path, event=event, logged=logged)

    return read


@pytest.fixture
def read_job(read):
    """Reads a workflow of one job, `test`, from that job's own keys."""

    def read_job(text, *, runner="ubuntu-latest", **options):
        return read(f"jobs:\n  test:\n    runs-on: {runner}\n{indent(dedent(text), '    ')}", **options)

    return read_job
