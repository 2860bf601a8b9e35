"""The Python that a job's set-up actions give it, and the machine that a label names."""

import json

import pytest

from pytest_cireplay.conventions.runners import parse_runner_platform
from pytest_cireplay.sources.workflow import read_workflow


def build_setup_python_step(version, **inputs):
    return {"uses": "actions/setup-python@v6", "with": {"python-version": version, **inputs}}


def build_setup_uv_step(version):
    return {"uses": "astral-sh/setup-uv@v7", "with": {"python-version": version}}


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([build_setup_uv_step("3.10"), build_setup_python_step("3.13"), {"run": "uv run pytest"}], "3.10"),
        (
            [
                build_setup_python_step("3.13"),
                build_setup_uv_step("3.10"),
                {"run": "pip install . && pytest"},
            ],
            "3.13",
        ),
        (
            [
                build_setup_python_step("3.10"),
                build_setup_python_step("3.13", **{"update-environment": False}),
            ],
            "3.10",
        ),
        ([build_setup_python_step("3.13", **{"update-environment": False})], None),
        ([build_setup_python_step("3.13", architecture="x64-freethreaded")], "3.13t"),
        ([build_setup_uv_step("cpython@3.12"), {"run": "uv run pytest"}], "3.12"),
        ([build_setup_uv_step("pypy@3.11"), {"run": "uv run pytest"}], "pypy3.11"),
        ([build_setup_python_step("3.9 - 3.12")], "3.12"),
        ([build_setup_python_step("3.13.0-alpha - 3.13")], "3.13"),
        ([build_setup_python_step("3.9 || 3.10")], "3.10"),
    ],
)
def test_the_cell_has_the_python_that_runs_its_tests(steps, expected):
    text = json.dumps({"on": "push", "jobs": {"test": {"runs-on": "ubuntu-latest", "steps": steps}}})
    assert read_workflow(text, "ci.yml", path=None, event="push").cells[0].python == expected


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("xcode-27", ("macos", "aarch64", False)),
        ("mt-l-arm64g4", ("linux", "aarch64", False)),
        ("mt-rel-l-x86iavx512-8-64", ("linux", "x86_64", False)),
        ("mt-l-x86aavx2-29-113-l4", ("linux", "x86_64", True)),
    ],
)
def test_platform_is_parsed_from_label(label, expected):
    assert parse_runner_platform(label) == expected
