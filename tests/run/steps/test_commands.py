"""Only a step that consists of installer commands is skipped by tracing its reads."""

import pytest

from pytest_cireplay.model.plan import PlannedStep
from pytest_cireplay.run.checkpoints.checkpoint import BuildReads
from pytest_cireplay.run.steps.commands import is_traceable


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("python -m pip install --upgrade pip\npip install -e '.[test]' \\\n  pytest", True),
        ("if [ -f requirements.txt ]; then pip install -r requirements.txt; fi", True),
        ("python -m venv .venv && . .venv/bin/activate && CC=clang pip install .", True),
        ("sudo apt-get update && sudo apt-get install -y libxml2-dev", True),
        ("poetry install --no-interaction", True),
        ("uv sync --locked # comment", True),
        ("conda env update -f environment.yml", True),
        ('python --version; export A=1; echo A=1 >> "$GITHUB_ENV"', True),
        ("make", False),
        ("pip install . && make", False),
        ("pip install -r a.txt | ./filter", False),
        ("SIZE=$(stat -c %s data) pip install .", False),
        ('echo "SIZE=$(stat -c %s data)" >> "$GITHUB_ENV"', False),
        ("cat <<END\n$(make)\nEND", False),
        ("[ a -nt b ] && pip install .", False),
        ("[[ a -ot b ]] || echo new", False),
        ("uv run python generate.py", False),
        ("poetry run make", False),
        ("python build.py", False),
        ("./pip install .", False),
        ("source setup.sh", False),
        ("tox --notest", False),
        ("pip install (", False),
    ],
)
def test_script_is_traceable_if_each_command_is_an_installer_or_reads_no_file(script, expected):
    assert is_traceable(PlannedStep(title="", script=script), BuildReads()) is expected


def test_script_of_another_shell_is_not_traceable():
    assert not is_traceable(PlannedStep(title="", script="echo", shell="python {0}"), BuildReads())


@pytest.mark.parametrize("has_runner_commands", [False, True])
def test_tox_is_traceable_if_it_reported_only_installers(has_runner_commands):
    reported = BuildReads(has_runner=True, has_runner_commands=has_runner_commands)
    assert is_traceable(PlannedStep(title="", script="tox --notest"), reported) is not has_runner_commands
