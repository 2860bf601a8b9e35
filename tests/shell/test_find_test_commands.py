import pytest

from pytest_cireplay import limits
from pytest_cireplay.shell import find_test_commands


@pytest.mark.parametrize(
    "command",
    [
        "pytest",
        "py.test -k 'a or b' tests/",
        "python3.11 -X dev -Wd -mpytest -m slow",
        "python -m unittest discover -s tests",
        ".venv/bin/pytest -x",
        "coverage run --source pkg -m pytest",
        "uv run --locked --group dev tox run -e py311",
        "uv run --with pytest-cov -m pytest",
        "uvx --with tox-uv tox@4",
        "poetry run nox -s tests",
        'xvfb-run -a -s "-screen 0 1x1x24" timeout -k 5 10m pytest',
        "conda run -n test pytest",
        "${CONDA_RUN} pytest",
        "$PYTHON -m pytest",
        "make -C sub test-unit",
        "hatch run test:cov",
        "python manage.py test",
    ],
)
def test_a_test_command_is_found_as_written(command):
    assert find_test_commands(f"set -e\n{command}\necho done") == [command]


@pytest.mark.parametrize(
    "script",
    [
        "pip install pytest tox",
        "echo pytest",
        "# pytest",
        "pytest --version",
        "tox -e py --notest",
        "coverage xml",
        "make install-test-deps",
        "make lint",
        "uv run --with pytest ruff check",
        "test -f x",
        "cat <<EOF\npytest\nEOF",
        "",
    ],
)
def test_other_commands_are_not_tests(script):
    assert find_test_commands(script) == []


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("cd a && A=1 pytest -q 2>&1 | tee log || true", ["pytest -q"]),
        ("pytest > log tests", ["pytest tests"]),
        ("pytest \\\r\n  -v \\\r\n  tests # all", ["pytest -v tests"]),
        ("if [ -d a ]; then pytest a; else tox; fi", ["pytest a", "tox"]),
        ("out=$(pytest a)", ["pytest a"]),
        ("$env:A = 'b'\npytest `\n  tests\\unit 2>&1 | Tee-Object log", ["pytest tests\\unit"]),
        ("pytest a\nif then (", ["pytest a"]),
    ],
)
def test_surrounding_shell_syntax_is_omitted(script, expected):
    assert find_test_commands(script) == expected


def test_a_script_named_for_tests_counts_only_on_request():
    script = "bash ci/setup_tests.sh\nbash ci/run_tests.sh"
    assert find_test_commands(script) == []
    assert find_test_commands(script, scripts=True) == ["bash ci/run_tests.sh"]


@pytest.mark.parametrize(
    ("name", "runs_tests"),
    [
        ("run_test_min_deps.sh", True),
        ("test-optdeps.sh", True),
        ("test_deps.sh", False),
        ("install_min_deps.sh", False),
    ],
)
def test_script_name_may_say_with_which_dependencies_it_tests(name, runs_tests):
    assert bool(find_test_commands(f"bash ci/{name}", scripts=True)) == runs_tests


def test_oversized_script_is_not_parsed():
    script = "pytest\n#".ljust(limits.SCRIPT_CHARACTERS, "x")
    assert (find_test_commands(script), find_test_commands(script + "x")) == (["pytest"], [])
