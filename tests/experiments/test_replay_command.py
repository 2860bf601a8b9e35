"""The `cireplay run` command lines that `why` and `bisect` suggest."""

import shlex

import pytest

from pytest_cireplay.experiments.replay_command import format_run_command
from pytest_cireplay.replay.reading import read_request


@pytest.mark.parametrize(
    ("system", "expected_options"), [("image", ["--system=image"]), ("host", ["--system=host"]), ("auto", [])]
)
def test_command_repeats_non_default_system_option(tmp_path, system, expected_options):
    matrix = tmp_path / "matrix.json"
    matrix.write_text('{"python": ["3.12"]}', encoding="utf-8")
    request = read_request([str(matrix)], {"system": system}, cwd=tmp_path)
    command = format_run_command(request, request.cells[0], ["matrix.json"], options=(), pytest_args=())
    assert shlex.split(command) == ["cireplay", "run", "matrix.json", *expected_options]
