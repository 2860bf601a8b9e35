"""Builds small job logs, line for line as the runner writes them."""

import io

from pytest_cireplay.sources.logs import read_logs

STAMP = "2026-03-01T10:00:00.0000000Z "
COMMIT = "a1" * 20
EXIT_1 = "##[error]Process completed with exit code 1."
END = "Post job cleanup.\nCleaning up orphan processes"


def build_log(*parts):
    """A line that starts with ~ goes on from the one above, and so has no timestamp."""
    lines = [line for part in parts for line in part.split("\n")]
    return "".join(f"{line[1:]}\n" if line.startswith("~") else f"{STAMP}{line}\n" for line in lines)


def format_preamble(name="test (3.12)", image="ubuntu-24.04"):
    return (
        "Current runner version: '2.330.0'\n"
        f"##[group]Runner Image\nImage: {image}\nVersion: 20260201.1\n##[endgroup]\nComplete job name: {name}"
    )


def format_run_step(script, *output, shell="/usr/bin/bash -e {0}", env=None):
    lines = script.split("\n")
    echoed = [f"\x1b[36;1m{line}\x1b[0m" for line in lines]
    header = [
        f"##[group]Run {lines[0]}",
        *echoed,
        f"shell: {shell}",
        *_format_section("env", env),
        "##[endgroup]",
    ]
    return "\n".join([*header, *output])


def format_action_step(action, *output, inputs=None):
    return "\n".join([f"##[group]Run {action}", *_format_section("with", inputs), "##[endgroup]", *output])


def format_checkout(
    repository="acme/demo", directory="/home/runner/work/demo/demo", commit=COMMIT, subject="Fix", branch=None
):
    return format_action_step(
        "actions/checkout@v4",
        f"Syncing repository: {repository}",
        f"Working directory is '{directory}'",
        *(
            [f"[command]/usr/bin/git checkout --progress --force -B {branch} refs/remotes/origin/{branch}"]
            if branch
            else []
        ),
        f"HEAD is now at {commit[:7]} {subject}",
        "[command]/usr/bin/git log -1 --format=%H",
        commit,
    )


def format_setup_python(*output, version="3.12.9", inputs=None):
    return format_action_step(
        "actions/setup-python@v5", *output, f"Successfully set up CPython ({version})", inputs=inputs
    )


def format_pytest_session(*failures, python="3.12.9", root="/home/runner/work/demo/demo"):
    summary = (
        ["=== short test summary info ===", *(f"FAILED {each}" for each in failures)] if failures else []
    )
    return "\n".join(
        [
            "=== test session starts ===",
            f"platform linux -- Python {python}, pytest-8.4.1",
            f"rootdir: {root}",
            *summary,
            f"=== {len(failures)} failed in 0.10s ===" if failures else "=== 1 passed in 0.10s ===",
        ]
    )


def read_log(data):
    return read_logs(io.BytesIO(data.encode() if isinstance(data, str) else data), "job.log")


def read_job(*parts):
    (job,) = read_log(build_log(*parts))
    return job


def _format_section(name, values):
    return [f"{name}:", *(f"  {key}: {value}" for key, value in values.items())] if values else []
