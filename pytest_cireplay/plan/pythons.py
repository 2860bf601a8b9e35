"""Chooses the Python of a job whose source names no exact version."""

import re
import sys

from pytest_cireplay.conventions.pythons import parse_version_request
from pytest_cireplay.decoding import read_text
from pytest_cireplay.model.ci import Job, Step
from pytest_cireplay.model.plan import Difference
from pytest_cireplay.plan.draft import Draft
from pytest_cireplay.plan.runner import find_ubuntu_release
from pytest_cireplay.requirements import allows_python

_OLDEST_MINOR = 8
_MINORS_AHEAD = 10  # the number of minor versions above the running Python to consider
_CALLS_UV = re.compile(r"\buvx? ")
_GIVEN_TO_UV = re.compile(r"\buvx? .*?(?:--python[ =]|-p |python (?:install|pin) )[\"']?([\w.@+-]+)")
_SYSTEM_PYTHONS = {"20.04": "3.8", "22.04": "3.10", "24.04": "3.12", "26.04": "3.14"}


def choose_default_python(draft: Draft, job: Job) -> str | None:
    """Return the Python for a job whose cell has none. None means the Python that runs cireplay."""
    request = _find_unresolved_request(job)
    if request is None:
        uv_steps = [step for step in job.steps if _CALLS_UV.search(step.script or "")]
        python = _find_uv_python(draft, uv_steps) if uv_steps else _get_system_python(job)
        if python:
            return python

    python = None
    if not job.image:  # An image has its own Python.
        python = _find_nearest_allowed_python(request, draft.tree.metadata.requires_python)
    if request:
        why = "only a run determines that version. Pass the run's log too"
        draft.differences.append(Difference(aspect="python", ci=request, local=python or "any", why=why))
    return python


def _find_uv_python(draft: Draft, steps: list[Step]) -> str | None:
    """Return the first version that uv is given: by an argument, by UV_PYTHON or by .python-version."""
    requests = []
    for step in steps:
        requests += _GIVEN_TO_UV.findall(step.script or "")
    requests += [step.env.get("UV_PYTHON", "") for step in steps]
    file = draft.tree.directory / ".python-version"
    if file.is_file():
        requests += read_text(file).split()
    for request in requests:
        if version := parse_version_request(request):
            return version
    return None


def _get_system_python(job: Job) -> str | None:
    """Return the Python of the runner's Ubuntu, unless the job runs in a container."""
    release = find_ubuntu_release(job.runner_image, job.runner)
    if job.image or release is None:
        return None
    return _SYSTEM_PYTHONS.get(release)


def _find_unresolved_request(job: Job) -> str | None:
    """Return the last inexact version passed to a set-up action: "3.x", a range or a version file."""
    for step in reversed(job.steps):
        request = step.inputs.get("python-version") or step.inputs.get("python-version-file")
        if request and "setup-" in (step.uses or "") and step.inputs.get("update-environment") != "false":
            return request
    return None


def _find_nearest_allowed_python(request: str | None, required: str | None) -> str | None:
    """Return the version nearest to the running Python that both `request` and `required` allow.

    Return None if that is the running version, or if no version is allowed.
    """
    requested = re.sub(r"(?<=\d) +(?=[<>!])", ",", request or "")  # An action writes ">=3.9 <3.12".
    current_minor = sys.version_info.minor
    for minor in sorted(
        range(_OLDEST_MINOR, current_minor + _MINORS_AHEAD), key=lambda minor: abs(minor - current_minor)
    ):
        python = f"3.{minor}"
        if allows_python(required, python) and allows_python(requested, python):
            return None if minor == current_minor else python
    return None
