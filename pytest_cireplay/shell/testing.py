"""Detects commands that run tests."""

import re
from collections.abc import Sequence

from pytest_cireplay.shell.programs import (
    Argv,
    get_program_name,
    make_word_set,
    split_options,
    split_python_options,
    strip_python_module,
    unwrap_launchers,
)

# With one of these arguments, a tool runs no test.
_INFO_OPTIONS = make_word_set("--version --help -h --collect-only --co")
_TOX_WITHOUT_TESTS = make_word_set(
    "--notest -l -a --listenvs --listenvs-all --showconfig list l config c devenv depends"
)
_NOX_WITHOUT_TESTS = make_word_set("--install-only -l --list --list-sessions")

_MAKE_VALUE_OPTIONS = make_word_set("-C --directory -f --file --makefile -I -o -W --eval -E")
_TASK_LAUNCHERS = ("hatch run", "pdm run", "pixi run", "rye run")
_TEST_WORD = re.compile(
    r"(?i)(?:^|[^a-z])(?:py|unit|doc|run|smoke)?(?:tests?|testing|cov|coverage)(?:$|[^a-z])"
)
# A name such as "install-test-deps" or "coverage-report" mentions tests, and runs none.
_NON_TEST_WORD = re.compile(
    r"(?i)install|setup|deps|clean|lint|build|prepare|report|upload|html|xml|env|generate"
)
# In "run_test_min_deps.sh", this says with which dependencies the tests run.
_DEPENDENCY_VARIANT = re.compile(r"(?i)[-_](?:min(?:imal|imum)?|no|all|old|latest|opt(?:ional)?)[-_]?deps")
_TEST_SCRIPT = re.compile(r"(?i)^(run[-_]?)?(py|unit)?tests?(?![a-z])(?![-_]cache)|tests?(\.\w+)?$")


def runs_tests(argv: Argv) -> bool:
    """Return whether the command is a test tool's run, or a target or task that is named for tests."""
    launchers, argv = unwrap_launchers(argv)
    if not argv or not _INFO_OPTIONS.isdisjoint(argv):
        return False
    program, *arguments = strip_python_module(argv)
    is_test_command = _is_known_test_command(program, arguments)
    if is_test_command is not None:
        return is_test_command
    if not any(launcher in _TASK_LAUNCHERS for launcher in launchers):
        return False
    # Options come before the task, as do hatch's selectors, such as "+py=3.12".
    task = next((word for word in argv if word[:1] not in "+-"), "")
    return _is_test_name(task)


def _is_known_test_command(program: str, arguments: Sequence[str]) -> bool | None:
    """Return whether `program` runs tests with `arguments`, or None for an unknown program."""
    subcommand = arguments[0] if arguments else None
    match program:
        case "pytest" | "unittest" | "nosetests" | "nose2" | "trial" | "twisted.trial":
            return True
        case "coverage" if subcommand == "run":
            return True
        case "tox":
            before_posargs = arguments[: arguments.index("--")] if "--" in arguments else arguments
            return _TOX_WITHOUT_TESTS.isdisjoint(before_posargs)
        case "nox":
            return _NOX_WITHOUT_TESTS.isdisjoint(arguments)
        case "make" | "gmake" | "just" | "task" | "invoke" | "inv" | "poe":
            _, targets = split_options(arguments, _MAKE_VALUE_OPTIONS, mixed=True)
            return any(map(_is_test_name, targets))
        case "hatch" | "django" | "django-admin" | "spin":
            return subcommand == "test"
        case "stestr":
            return subcommand in ("test", "run")
        case "python":
            _, rest = split_python_options(arguments)
            return rest[1:2] == ("test",) and get_program_name(rest[0]) in ("manage.py", "setup.py")
    return None


def runs_test_script(argv: Argv) -> bool:
    """Return whether the command runs a script that is named for tests, such as `bash ci/run_tests.sh`."""
    _, argv = unwrap_launchers(argv)
    name = get_program_name(_get_script_path(argv))
    name = _DEPENDENCY_VARIANT.sub("", name)
    return _is_test_name(name) and bool(_TEST_SCRIPT.search(name))


def _get_script_path(argv: Argv) -> str:
    """Return the file that a command runs, by itself or through an interpreter, or "" if it runs none."""
    if not argv:
        return ""
    if get_program_name(argv[0]) in ("python", "bash", "sh"):
        options, rest = split_python_options(argv[1:])
        if "-c" in options or "-m" in options or not rest:
            return ""
        return rest[0]
    is_file = re.search(r"[/\\]|\.(sh|py|bat|ps1)$", argv[0])
    return argv[0] if is_file else ""


def _is_test_name(name: str) -> bool:
    """Return whether a target, task or script is named for running tests. `NAME=VALUE` is no target."""
    return "=" not in name and bool(_TEST_WORD.search(name)) and not _NON_TEST_WORD.search(name)
