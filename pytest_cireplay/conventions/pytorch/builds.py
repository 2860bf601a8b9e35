"""Describes what test-infra's wheel-build jobs do, which their logs and names do not spell out."""

import re
import shlex
from collections.abc import Mapping

from pytest_cireplay.conventions.pytorch.names import format_index_directory
from pytest_cireplay.conventions.values import get_value
from pytest_cireplay.model.ci import Cell, Job

HOST = "download.pytorch.org"
SMOKE_TESTS = (
    "test*/smoke_test.py",
    "test*/smoke_tests.py",
    "test*/smoke_test/smoke_test.py",
    "test*/test_smoke.py",
)

# An extension must be built against the torch that it runs with. If the project's setup.py mentions torch and
# torch is installed, these lines install the build `tools` into the same environment, and set `$isolation`
# for `uv build`.
BUILD_AGAINST_TORCH = """\
if grep -qs torch "$CIREPLAY_PROJECT/setup.py" && "$CIREPLAY_UV" pip show -q --python "$python" torch; then
  "$CIREPLAY_UV" pip install -q --python "$python" --break-system-packages {tools}
  isolation=--no-build-isolation
fi"""

# A pattern that identifies the script of each phase of the workflow.
_PHASES = {"smoke": "SMOKE_TEST_SCRIPT", "build": r"bdist_wheel|-m build", "torch": "PIP_INSTALL_TORCH"}


def is_pytorch_project(job: Job) -> bool:
    """Return whether the repository of `job` belongs to one of PyTorch's organisations."""
    return (job.repository or "").lower().startswith(("pytorch/", "meta-pytorch/"))


def is_libtorch(cell: Cell) -> bool:
    """Return whether the cell builds the C++ library, and no wheel."""
    return str(get_value(cell.values, "package_type")) == "libtorch"


def get_index_url(cell: Cell, default_channel: str = "nightly") -> str:
    """Return the URL of the index that has the cell's build of torch."""
    channel = _get_channel(cell, default_channel)
    if channel == "release":
        return f"https://{HOST}/whl/{_get_index_directory(cell)}"
    return f"https://{HOST}/whl/{channel}/{_get_index_directory(cell)}"


def build_torch_install_command(cell: Cell) -> list[str]:
    """Return the command with which a wheel build installs torch. It ignores the cell's `installation`."""
    channel, version = _get_channel(cell), get_value(cell.values, "stable_version")
    is_pinned = channel == "test" and re.fullmatch(r"[\d.]+", str(version))
    command = ["pip", "install", f"torch=={version}" if is_pinned else "torch"]
    if channel == "nightly":
        command.append("--pre")
    return [*command, "--index-url", get_index_url(cell)]


def build_job_variables(cell: Cell, inputs: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that the workflow sets for a project's build scripts."""
    return {
        "PYTHON_VERSION": str(get_value(cell.values, "python_version") or cell.python),
        "PACKAGE_TYPE": "wheel",
        "CU_VERSION": _get_index_directory(cell),
        "CHANNEL": _get_channel(cell),
        "ARCH": inputs.get("architecture") or cell.arch or "",
        "BUILD_TARGET": inputs.get("build-target", ""),
        "CONDA_RUN": "",
        "PIP_INSTALL_TORCH": shlex.join(build_torch_install_command(cell)),
    }


def get_build_command(inputs: Mapping[str, str]) -> str | None:
    """Return the `build-command` input or its default. Return None for setup-py, which ignores it."""
    if inputs.get("build-platform") != "python-build-package":
        return None
    return inputs.get("build-command", "").strip() or "python -m build --wheel"


def get_failed_step_titles(job: Job) -> dict[str, str]:
    """Return {phase: title} for the step that failed in CI. The phase is "torch", "build" or "smoke"."""
    failed = next((step for step in job.steps if step.failed), None)
    if failed is None:
        return {}
    for phase, pattern in _PHASES.items():
        if re.search(pattern, failed.script or ""):
            return {phase: failed.title}
    return {}


def _get_channel(cell: Cell, default: str = "nightly") -> str:
    return str(get_value(cell.values, "channel") or default)


def _get_index_directory(cell: Cell) -> str:
    """Return the last part of the index's URL, such as "cpu" or "cu126"."""
    if desired := get_value(cell.values, "desired_cuda"):
        return re.sub(r"[^\w.]", "", str(desired))
    return format_index_directory(cell.accelerator or "cpu", cell.accelerator_version or "") or "cpu"
