"""Infers the runner and image of test-infra's generic jobs, such as linux_job.yml, from their inputs."""

import re
from collections.abc import Mapping

_GENERIC = re.compile(
    r"[\w.-]+/test-infra/\.github/workflows/(?P<os>linux|windows|macos)_job(?P<version>_v\d+)?\.yml@.+"
)
_BUILD = re.compile(r"[\w.-]+/test-infra/\.github/workflows/build_\w+\.yml@.+")
_DEFAULT_RUNNERS = {"linux": "linux.2xlarge", "windows": "windows.4xlarge", "macos": "macos-m1-stable"}
_FIRST_IMAGE = "pytorch/conda-builder"
_LATER_IMAGE = "pytorch/almalinux-builder"  # the default from linux_job_v2.yml on


def is_known_workflow(uses: str) -> bool:
    """Return whether the workflow is replayed from its inputs, since its steps need PyTorch's runners."""
    return bool(_GENERIC.fullmatch(uses) or _BUILD.fullmatch(uses))


def get_runner_and_image(uses: str, inputs: Mapping[str, str]) -> tuple[str | None, str | None]:
    """Return the runner's label and the container's image. Both are None for any other workflow."""
    match = _GENERIC.fullmatch(uses)
    if not match:
        return None, None
    runner = inputs.get("runner") or _DEFAULT_RUNNERS[match["os"]]
    if match["os"] != "linux":
        return runner, None
    default_image = _LATER_IMAGE if match["version"] else _FIRST_IMAGE
    image = inputs.get("docker-image") or default_image
    if image in (_FIRST_IMAGE, _LATER_IMAGE):
        image += f":{inputs.get('gpu-arch-type') or 'cpu'}{inputs.get('gpu-arch-version', '')}"
    return runner, image
