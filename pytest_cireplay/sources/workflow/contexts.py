"""Synthesises the contexts of a run that has not happened, such as `github`, `runner` and `inputs`."""

from collections.abc import Mapping
from typing import Any

from pytest_cireplay.credentials import MASK
from pytest_cireplay.expressions.scope import Scope
from pytest_cireplay.expressions.values import (
    Assumed,
    OpenObject,
    Unknown,
    build_partial_object,
    lookup,
    to_number,
    to_text,
)
from pytest_cireplay.sources.workflow.evaluation import stringify_values

_COMMIT = "0" * 40
_BRANCH = "topic"
_AUTHOR = "contributor"
_DEFAULT_BRANCH = "main"
_PULL_EVENTS = ("pull_request", "pull_request_target")
# Only some events have these payload properties. For other events they are null rather than Unknown.
_EVENT_PROPERTIES = (
    "pull_request",
    "number",
    "head_commit",
    "inputs",
    "schedule",
    "release",
    "merge_group",
    "workflow_run",
)
_RUNNER_SYSTEMS = {"linux": "Linux", "macos": "macOS", "windows": "Windows"}
_RUNNER_ARCHITECTURES = {"x86_64": "X64", "aarch64": "ARM64"}


def build_shared_contexts() -> dict[str, Any]:
    """Return the contexts that are the same for every job."""
    return {
        "secrets": OpenObject({}, lambda _name: MASK),
        "vars": OpenObject({}, lambda name: Assumed(f"vars.{name}", "")),
        "job": build_partial_object("job", {"status": "success"}),
    }


def build_github_context(event: str, workflow: str, inputs: Mapping[str, Any], ref: str | None) -> OpenObject:
    """Return the `github` context.

    `ref` defaults to a pull request's merge ref for the event `pull_request`, and otherwise to the default
    branch.
    """
    is_pull = event in _PULL_EVENTS
    uses_merge_ref = event == "pull_request"
    ref = ref or ("refs/pull/1/merge" if uses_merge_ref else f"refs/heads/{_DEFAULT_BRANCH}")
    assumed = {
        "actor": _AUTHOR,
        "triggering_actor": _AUTHOR,
        "sha": _COMMIT,
        "run_id": "1",
        "run_number": "1",
        "ref": ref,
        "ref_name": ref.split("/", 2)[2],
    }
    if is_pull:
        assumed["head_ref"] = _BRANCH
    known = {
        "event_name": event,
        "event": _build_payload(event, inputs),
        "workflow": workflow,
        "token": MASK,
        "run_attempt": "1",
        "ref_type": "tag" if ref.startswith("refs/tags/") else "branch",
        "server_url": "https://github.com",
        "api_url": "https://api.github.com",
        "head_ref": "",
        "base_ref": Unknown("github.base_ref") if is_pull else "",
    }
    return build_partial_object("github", known | _mark_assumed("github", assumed))


def _build_payload(event: str, inputs: Mapping[str, Any]) -> OpenObject:
    """Return `github.event`."""
    payload: dict[str, Any] = {name: None for name in _EVENT_PROPERTIES if name != event}
    payload["repository"] = _build_assumed_object(
        "github.event.repository", default_branch=_DEFAULT_BRANCH, fork=False
    )
    if event in _PULL_EVENTS:
        payload["pull_request"] = _build_pull_request()
        payload |= _mark_assumed("github.event", {"number": 1, "action": "synchronize"})
    elif event == "push":
        payload["head_commit"] = _build_assumed_object("github.event.head_commit", message="")
    elif event == "workflow_dispatch":
        payload["inputs"] = stringify_values(inputs)
    return build_partial_object("github.event", payload)


def _build_pull_request() -> OpenObject:
    name = "github.event.pull_request"
    parts = {
        "head": _build_assumed_object(f"{name}.head", sha=_COMMIT, ref=_BRANCH),
        "user": _build_assumed_object(f"{name}.user", login=_AUTHOR),
    }
    assumed = {"number": 1, "draft": False, "merged": False, "labels": [], "title": "", "body": ""}
    return build_partial_object(name, parts | _mark_assumed(name, assumed))


def _build_assumed_object(name: str, **assumed: Any) -> OpenObject:
    """Return an object in which the properties `assumed` are Assumed, and all others are Unknown."""
    return build_partial_object(name, _mark_assumed(name, assumed))


def _mark_assumed(name: str, assumed: Mapping[str, Any]) -> dict[str, Assumed]:
    return {key: Assumed(f"{name}.{key}", value) for key, value in assumed.items()}


def resolve_inputs(declared: Any, given: Mapping[str, Any], scope: Scope) -> dict[str, Any]:
    """Return each input in `declared`, converted to its type: its value in `given`, or else its default."""
    if not isinstance(declared, Mapping):
        return {}
    inputs = {}
    for name, spec in declared.items():
        details = spec if isinstance(spec, Mapping) else {}
        if name.lower() in map(str.lower, given):
            value = lookup(given, name)
        elif "default" in details or details.get("required") is not True:
            value = scope.evaluate_value(details.get("default"))
        else:
            value = Unknown(f"inputs.{name}")
        inputs[name] = value if isinstance(value, Unknown) else _convert_input(value, details.get("type"))
    return inputs


def _convert_input(value: Any, input_type: Any) -> Any:
    if input_type == "boolean":
        return to_text(value).lower() == "true"
    return to_number(value) if input_type == "number" else to_text(value)


def get_hosted_paths(os: str | None, project: str, *, in_container: bool) -> tuple[str, str]:
    """Return the values of `github.workspace` and `runner.temp` on a GitHub-hosted runner."""
    if os == "windows":
        return rf"D:\a\{project}\{project}", r"D:\a\_temp"
    if in_container:
        work = "/__w"
    elif os == "macos":
        work = "/Users/runner/work"
    else:
        work = "/home/runner/work"
    return f"{work}/{project}/{project}", f"{work}/_temp"


def build_runner_context(os: str | None, arch: str | None, temp: str) -> OpenObject:
    """Return the `runner` context. An unknown `os` or `arch` is assumed to be Linux or X64."""
    known = {
        "os": _RUNNER_SYSTEMS.get(os or "", Assumed("runner.os", "Linux")),
        "arch": _RUNNER_ARCHITECTURES.get(arch or "", Assumed("runner.arch", "X64")),
        "temp": temp,
        "debug": None,
        "environment": Assumed("runner.environment", "github-hosted"),
    }
    return build_partial_object("runner", known)
