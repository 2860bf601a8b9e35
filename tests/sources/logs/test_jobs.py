import json
from datetime import UTC, datetime

import pytest
from support.joblogs import (
    COMMIT,
    END,
    EXIT_1,
    build_log,
    format_action_step,
    format_checkout,
    format_preamble,
    format_pytest_session,
    format_run_step,
    format_setup_python,
    read_job,
)

from pytest_cireplay.cli.main import main
from pytest_cireplay.model.ci import Step

CANCELLED = "##[error]The operation was canceled."
RED = format_pytest_session("tests/test_a.py::test_a - KeyError: 'k'")
DIGEST = "sha256:" + "d" * 64


def test_job_setup_is_parsed():
    job = read_job(
        format_preamble("test (macos, 3.13t)", image="macos-15-arm64"),
        f"Download action repository 'actions/checkout@v4' (SHA:{'b' * 40})",
        "##[group]Download immutable action package 'actions/cache@v4'",
        f"Version: 4.2.0\nDigest: {DIGEST}\nSource commit SHA: {'c' * 40}\n##[endgroup]",
        format_checkout(subject=f"Merge {'1' * 40} into {'2' * 40}"),
        format_setup_python(version="3.13.2", inputs={"python-version": "3.13t"}),
        format_run_step(
            "cd sub\npytest -x",
            format_pytest_session(python="3.13.2", root="/home/runner/work/demo/demo/sub"),
        ),
        END,
    )
    assert (job.name, job.os, job.arch, job.python) == ("test (macos, 3.13t)", "macos", "aarch64", "3.13.2t")
    assert (job.repository, job.commit, job.parents) == ("acme/demo", COMMIT, ("1" * 40, "2" * 40))
    assert job.started == datetime(2026, 3, 1, 10, tzinfo=UTC)
    assert job.runner_image == "macos-15-arm64 20260201.1"
    assert job.actions == {"actions/checkout@v4": "b" * 40, "actions/cache@v4": "c" * 40}
    assert (job.test_command, job.test_directory, job.image) == ("pytest -x", "sub", None)


@pytest.mark.parametrize("shell", ["sh -e {0}", "/usr/bin/bash -e {0}", "pwsh.EXE -command \". '{0}'\""])
def test_a_step_keeps_its_shell_even_without_the_echo_of_its_script(shell):
    job = read_job(f"##[group]Run false | cat\nshell: {shell}\n##[endgroup]")
    assert job.steps == (Step(title="Run false | cat", script="false | cat", shell=shell),)


def test_values_of_several_lines_are_not_taken_for_keys_or_output():
    job = read_job(
        "##[group] Inputs\n  script: echo one\n~  key: two\n~\n~Successfully installed a-1",
        "  ref: \n##[endgroup]",
        format_run_step(
            "echo 'ERROR: no'\nshell: fake {0}", env={"TEXT": "x\n~shell: other {0}", "EMPTY": ""}
        ),
    )
    assert job.inputs == {"script": "echo one\n  key: two\n\nSuccessfully installed a-1", "ref": ""}
    (step,) = job.steps
    assert (step.script, step.shell) == ("echo 'ERROR: no'\nshell: fake {0}", "/usr/bin/bash -e {0}")
    assert step.env == {"TEXT": "x\nshell: other {0}", "EMPTY": ""}
    assert not job.packages


def test_hooks_and_script_groups_are_not_steps():
    hook = "##[group]Run '/home/runner/{}'\nshell: /usr/bin/bash {{0}}\n##[endgroup]"
    job = read_job(
        hook.format("before.sh"),
        format_run_step(
            "./ci.sh", hook.format("k8s/index.js"), "##[group]Run the tests", RED, "##[endgroup]", EXIT_1
        ),
        END,
    )
    assert [(step.title, step.failed) for step in job.steps] == [("Run ./ci.sh", True)]
    assert job.cause == "KeyError: 'k'"


def test_auxiliary_checkout_is_not_project():
    helper = format_checkout("acme/tools", "/home/runner/work/demo/demo/tools", "f" * 40)
    assert read_job(helper, format_checkout(directory="/home/runner/work/demo/demo/src")).commit == COMMIT
    assert read_job(format_checkout(), helper).commit == COMMIT
    assert read_job(helper).commit is None
    job = read_job("##[group] Inputs\n  repository: acme/demo\n##[endgroup]", helper)
    assert (job.repository, job.commit) == ("acme/demo", None)


def test_service_is_not_job_container():
    job = read_job(
        f"##[group]Starting job container\nDigest: {DIGEST}\nStatus: Downloaded newer image for python:3.12",
        '##[command]/usr/bin/docker create --gpus all -e "A=b c" --entrypoint "tail" python:3.12 "-f"',
        "##[group]Starting db service container",
        "##[command]/usr/bin/docker create --name b --health-cmd pg_isready -p 5432:5432 postgres:16",
    )
    assert (job.image, job.image_digest, job.gpu, job.services) == (
        "python:3.12",
        DIGEST,
        True,
        ("postgres:16",),
    )


def test_a_service_has_the_settings_that_the_log_shows():
    job = read_job(
        "##[group]Starting db service container",
        '##[command]/usr/bin/docker create --network-alias db -p 5433:5432 --health-cmd "pg_isready -U me"'
        ' -e "POSTGRES_DB=shop" -e "POSTGRES_PASSWORD=***" postgres:16',
    )
    [service] = job.service_settings
    assert (service.name, service.ports, service.env, service.health_command) == (
        "db",
        {"5432": "5433"},
        {"POSTGRES_DB": "shop"},
        "pg_isready -U me",
    )


def test_a_script_that_runs_in_docker_has_that_image_python_and_packages():
    job = read_job(
        "##[group] Inputs\n  script: ./install.sh\n~pytest test\n##[endgroup]",
        format_checkout(),
        format_setup_python(),
        format_run_step("pip install boto3", "Successfully installed boto3-1.0"),
        format_run_step("docker run -d redis:7\ndocker run --rm cuda:12 nvidia-smi"),
        format_run_step(
            "python3 wrapper.py",
            "Running command: ",
            '    docker run `# a note` --detach --tty -v "/home/runner/work/demo/demo:/demo" "cuda:12.8"',
            "Using CPython 3.10.4\nCreating virtual environment at: /demo/env",
            "Installed 1 package in 1ms\n + alpha==2.0",
            format_pytest_session("test/test_a.py::test_a", python="3.10.4", root="/demo"),
            EXIT_1,
            env={"SCRIPT": "..."},
        ),
    )
    assert (job.image, job.python, job.workspace, job.test_directory) == ("cuda:12.8", "3.10.4", "/demo", ".")
    assert (list(job.packages), job.test_command) == (["alpha", "pytest"], "pytest test")


LINT = format_run_step("ruff check", EXIT_1)
TESTS = format_run_step("pytest", format_pytest_session())
RED_TESTS = format_run_step("pytest", RED, EXIT_1)
ENDINGS = {
    "passes": ([TESTS, END], "success", None),
    "stops at pytest's last line": ([TESTS], "success", None),
    "cut short": ([format_run_step("pytest", "=== test session starts ===")], None, None),
    "cut short after the install": (
        [format_run_step("pip install a", "Successfully installed a-1")],
        None,
        None,
    ),
    "cancelled": ([format_run_step("pytest", CANCELLED), END], "cancelled", None),
    "killed by the cancellation": ([format_run_step("pytest", EXIT_1, CANCELLED), END], "cancelled", None),
    "cancelled while cleaning up": (
        [RED_TESTS, format_run_step("./upload", CANCELLED), END],
        "failure",
        "Run pytest",
    ),
    "lost its runner": (
        [format_run_step("pytest", "##[error]The runner has received a shutdown signal.", CANCELLED)],
        "failure",
        "Run pytest",
    ),
    "pip's notice": ([format_setup_python("##[error]Some notice"), TESTS, END], "success", None),
    "a problem matcher": (
        [format_run_step("mypy || true", "##[error]a.py:1: error: no"), END],
        "success",
        None,
    ),
    "an action fails": ([format_action_step("a/b@v1", "##[error]Bad token"), END], "failure", "Run a/b@v1"),
    "fails before any step": (["##[error]Unable to resolve action `a/b`"], "failure", None),
    "fails after the tests": ([TESTS, LINT, END], "failure", "Run ruff check"),
    "the clean-up fails too": (
        [RED_TESTS, format_run_step("./report", EXIT_1), END],
        "failure",
        "Run pytest",
    ),
    "allowed before red tests": ([LINT, RED_TESTS, END], "failure", "Run pytest"),
    "allowed before green tests": ([LINT, TESTS, END], "success", None),
    "allowed, by the post steps": (
        [format_checkout(), format_setup_python(), TESTS, LINT, "Post job cleanup.", END],
        "success",
        None,
    ),
    "not allowed, by the post steps": (
        [format_checkout(), format_setup_python(), LINT, TESTS, END],
        "failure",
        "Run ruff check",
    ),
    "allowed, as the runner says": (
        [LINT, "##[end-action id=a.b;outcome=failure;conclusion=success;duration_ms=1]", END],
        "success",
        None,
    ),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_conclusion_and_failed_step_are_inferred(ending):
    parts, conclusion, step = ENDINGS[ending]
    job = read_job(format_preamble(), *parts)
    assert (job.conclusion, job.failed_step) == (conclusion, step)


def test_tolerated_step_is_marked_may_fail():
    steps = read_job(LINT, RED_TESTS, END).steps
    assert [(step.failed, step.may_fail) for step in steps] == [(False, True), (True, False)]


def test_the_test_command_is_the_one_that_failed():
    job = read_job(
        format_run_step("pytest unit\npytest slow\npytest docs", format_pytest_session(), RED, EXIT_1)
    )
    assert job.test_command == "pytest slow"


def test_a_script_is_the_test_command_only_if_it_ran_tests():
    assert (
        read_job(format_run_step("bash ci/run_tests.sh", RED, EXIT_1)).test_command == "bash ci/run_tests.sh"
    )
    assert read_job(format_run_step("bash ci/run_tests.sh", EXIT_1)).test_command is None


def format_traceback(exception, indent=""):
    lines = [
        "Traceback (most recent call last):",
        '  File "a.py", line 1, in <module>',
        "    go()",
        exception,
    ]
    return "\n".join(indent + line for line in lines)


# The last line of each that starts with > is the cause.
CAUSES = {
    "chain": format_traceback("KeyError: 1")
    + "\n\nDuring handling of the above:\n\n"
    + format_traceback(">app.Gone: no a"),
    "docker exec": ">ERROR: Package 'a' requires a different Python\n"
    + format_traceback("RuntimeError: Command docker exec -t 1 /exec failed with exit code 1"),
    "make": ">/bin/sh: 1: black: not found\nmake: *** [Makefile:2: lint] Error 127",
    "failed build": "  error: subprocess-exited-with-error\n"
    + format_traceback(">ModuleNotFoundError: No module named 'torch'", "      ")
    + "\nERROR: Failed building wheel for a",
    "compiler": ">a.cpp:3:1: error: unknown type\na.cpp:9:1: error: stray\n"
    + format_traceback("RuntimeError: Error compiling objects for extension"),
    "crash": ">Fatal Python error: Segmentation fault\nx.sh: line 1: 5 Segmentation fault pytest",
    "unittest": f"{'=' * 70}\nFAIL: test_a (a.T)\n{'-' * 70}\n{format_traceback('>AssertionError: 1 != 2')}\n"
    f"{'=' * 70}\nERROR: test_b (a.T)\n{format_traceback('OSError: later')}\nFAILED (failures=1, errors=1)",
    "conftest": "ImportError while loading conftest 'c.py'.\nE   >ImportError: cannot import name 'a'",
    "resolver": ">ERROR: Could not find a version that satisfies a\nERROR: No matching distribution found",
    "coverage": format_traceback("OSError: logged")
    + "\n>FAIL Required test coverage of 90% not reached.\n"
    + format_pytest_session(),
    "linter": ">a.py:1:1: F401 unused\na.py:2:1: E302 blank lines",
    "annotation": "##[error]>The changelog has no entry",
    "file command": "##[error]Unable to process file command 'output'\n##[error]>Invalid format 'a'",
}


@pytest.mark.parametrize("kind", CAUSES)
def test_the_cause_is_the_line_that_states_it(kind):
    text = CAUSES[kind].replace("<module>", "main")
    before, _, after = text.partition(">")
    job = read_job(format_run_step("./ci.sh", before + after, EXIT_1))
    assert job.cause == after.partition("\n")[0]
    assert job.cause in job.traceback


@pytest.mark.parametrize(
    "output",
    [
        "Checking...",
        "make: *** [all] Error 2",
        format_traceback("OSError: x") + "\n" + format_pytest_session(),
    ],
)
def test_cause_is_none_without_error_line(output):
    assert read_job(format_run_step("./ci.sh", output, EXIT_1)).cause is None


def test_show_prints_the_job_without_credentials_or_escapes(tmp_path, capsys):
    path = tmp_path / "job é.log"
    script = format_run_step(
        "pip install -i https://me:secret@example.org .", "Successfully installed alpha-2.0"
    )
    path.write_text(
        build_log(format_preamble("red\x07 [b]job"), format_checkout(), script, RED_TESTS, END),
        encoding="utf-8",
    )
    assert main(["show", "--json", str(path)]) == 0
    printed = capsys.readouterr().out
    (job,) = json.loads(printed)["jobs"]
    assert job["packages"] == {"alpha": "2.0", "pytest": "8.4.1"}
    assert job["failed_tests"] == ["tests/test_a.py::test_a"]
    assert (job["started"], job["image"], job["cause"]) == ("2026-03-01T10:00:00Z", None, "KeyError: 'k'")
    assert main(["show", "-v", str(path)]) == 0
    view = capsys.readouterr().out
    assert view.startswith("red [b]job: failure\n")
    assert "Run pytest (failed)" in view
    assert "secret" not in printed + view


@pytest.mark.parametrize(
    ("docker_image", "expected"),
    [
        ("pytorch/almalinux-builder", "pytorch/almalinux-builder:cuda12.8"),
        ("nvidia/cuda:13", "nvidia/cuda:13"),
    ],
)
def test_linux_job_without_a_container_in_its_log_gets_the_image_from_its_inputs(docker_image, expected):
    call = (
        "Uses: pytorch/test-infra/.github/workflows/linux_job_v3.yml@refs/heads/main (0e73f0b)\n"
        f"##[group] Inputs\n  script: pytest\n  docker-image: {docker_image}\n"
        "  gpu-arch-type: cuda\n  gpu-arch-version: 12.8\n##[endgroup]"
    )
    assert read_job(call, format_run_step("pytest", EXIT_1), END).image == expected
