"""Infers the Python version that a job's setup actions install."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from pytest_cireplay.conventions.pythons import parse_version_request
from pytest_cireplay.model.ci import Step

ReadFile = Callable[[str], str | None]

_ACTIONS = ("astral-sh/setup-uv", "conda-incubator/setup-miniconda", "deadsnakes/action")
_UV_COMMAND = re.compile(r"\buv +(?:run|sync|venv)\b(.*)")
_UV_OPTION = re.compile(r"""\s(?:--python[ =]|-p ?)["']?([\w.+-]+)""")
_UV_CREATES_ENVIRONMENT = re.compile(r"\buv +(?:run|sync|venv)\b|\buvx ")


@dataclass(frozen=True)
class PythonRequest:
    """A step that requests Python, and the versions that it lists. The last version goes on the PATH."""

    step: Step
    written: list[str]

    @property
    def version(self) -> str | None:
        """Return the version that the step sets up, or None if it requests the latest."""
        version = parse_version_request(self.written[-1])
        inputs = self.step.inputs
        has_free_threaded_flag = "true" in (inputs.get("freethreaded"), inputs.get("nogil"))
        is_free_threaded = has_free_threaded_flag or inputs.get("architecture", "").endswith("-freethreaded")
        if version and is_free_threaded and not version.endswith("t"):
            return f"{version}t"
        return version


def find_python_request(
    steps: Sequence[Step], cell_values: Iterable[str], read: ReadFile
) -> PythonRequest | None:
    """Return the request that decides which Python the job's tests use, or None if there is none.

    A request for a version in `cell_values` takes precedence, since other versions may be set up only for a
    tool. This includes a version that a script passes to uv. Without such a request, only steps that update
    the PATH are considered. Among the candidates, setup-uv is preferred if uv creates the environment, and
    the other steps if it does not. The last candidate wins.
    """
    values = set(cell_values)
    requests = []
    for step in steps:
        if versions := _list_action_versions(step, read) or _list_uv_versions(step, values):
            requests.append(PythonRequest(step, versions))
    matrix_requests = [request for request in requests if values.intersection(request.written)]
    requests = matrix_requests or [request for request in requests if not _skips_path_update(request.step)]
    if not requests:
        return None
    uses_uv = _uses_uv_environment(steps)
    preferred = [request for request in requests if _is_setup_uv(request.step) == uses_uv]
    return (preferred or requests)[-1]


def _is_setup_uv(step: Step) -> bool:
    return "/setup-uv@" in (step.uses or "")


def _skips_path_update(step: Step) -> bool:
    return step.inputs.get("update-environment", "").lower() == "false"


def _uses_uv_environment(steps: Sequence[Step]) -> bool:
    """Return whether uv makes the job's environment."""
    is_activated = any(step.inputs.get("activate-environment") == "true" for step in steps)
    return is_activated or any(_UV_CREATES_ENVIRONMENT.search(step.script or "") for step in steps)


def _list_action_versions(step: Step, read: ReadFile) -> list[str]:
    action = (step.uses or "").partition("@")[0].lower()
    if action not in _ACTIONS and not action.endswith(("/setup-pdm", "/setup-python")):
        return []
    if versions := _split_lines(step.inputs.get("python-version", "")):
        return versions
    if not action.endswith("/setup-python"):
        return []
    return _read_version_file(step.inputs, read)


def _list_uv_versions(step: Step, values: set[str]) -> list[str]:
    """Return the Python versions that the step's script asks uv for, if they are among `values`."""
    versions = []
    for arguments in _UV_COMMAND.findall((step.script or "").replace("\\\n", " ")):
        versions += _UV_OPTION.findall(arguments) or [step.env.get("UV_PYTHON", "")]
    return [version for version in versions if version in values and parse_version_request(version)]


def _read_version_file(inputs: Mapping[str, str], read: ReadFile) -> list[str]:
    """Return the versions in the file that setup-python reads when `python-version` is not set."""
    name = inputs.get("python-version-file") or ".python-version"
    text = read(name) or ""
    if name.endswith(".toml"):
        return re.findall(r"""^(?:requires-)?python *= *["'](.+?)["']""", text, re.MULTILINE)[:1]
    if name.endswith("Pipfile"):
        return re.findall(r"""^python_(?:full_)?version *= *["'](.+?)["']""", text, re.MULTILINE)[:1]
    if name.endswith(".tool-versions"):
        return re.findall(r"^python +(\S+)", text, re.MULTILINE)[:1]
    return [line.partition("/")[0] for line in _split_lines(text) if not line.startswith("#")]


def _split_lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]
