"""Provides GitHub actions without running them. A provider turns a step's inputs into a Provision.

To add one, write a module with an `ACTIONS` dictionary beside this file, and list it in `_PROVIDERS`.
"""

import re
from collections.abc import Callable
from dataclasses import replace

from pytest_cireplay.model.ci import Step
from pytest_cireplay.model.plan import PlannedStep
from pytest_cireplay.model.provision import Provision
from pytest_cireplay.plan.actions import checkout, conda, pixi, python, scripts, tools, uv

_PROVIDERS: dict[str, Callable[[Step], Provision]] = {
    **checkout.ACTIONS,
    **python.ACTIONS,
    **uv.ACTIONS,
    **tools.ACTIONS,
    **conda.ACTIONS,
    **pixi.ACTIONS,
    **scripts.ACTIONS,
}
_REPORTING_ACTION = re.compile(
    r"codecov|coveralls|upload-(?:pages-)?artifact|test-report|junit|test-summary|test-result"
)
_PUBLISHING_ACTION = re.compile(r"pypi-publish|gh-release|create-release|deploy-pages|gh-pages|pages-deploy")
# A line of wretry's `with` input, which holds the retried action's inputs as `name: value`.
_INPUT_LINE = re.compile(r"^\s*([\w-]+):\s*[\"']?(.*?)[\"']?\s*$", re.MULTILINE)


def get_action_name(step: Step) -> str:
    """Return the step's action as "owner/name" in lower case, or "" for a script."""
    return (step.uses or "").partition("@")[0].lower()


def unwrap_retry_action[S: Step](step: S) -> S:
    """Return the step that a `wretry.action` step retries. Return any other step unchanged."""
    if get_action_name(step).removesuffix("/main") != "wandalen/wretry.action" or not step.inputs.get(
        "action"
    ):
        return step
    pairs = _INPUT_LINE.findall(step.inputs.get("with", ""))
    return replace(step, uses=step.inputs["action"], inputs=dict(pairs))


def get_provision(step: Step) -> Provision | None:
    """Return the Provision that replaces the step's action, or None if cireplay does not provide it."""
    provider = _PROVIDERS.get(get_action_name(step))
    return provider(step) if provider else None


def resolve_action(step: PlannedStep) -> PlannedStep:
    """Return `step` with the Provision for its current inputs, if cireplay provides its action."""
    return replace(step, provision=get_provision(step))


def is_known(step: Step) -> bool:
    """Return whether the action of `step` can be handled without fetching its repository."""
    name = get_action_name(step)
    is_official = name.startswith(("actions/", "github/"))
    return name in _PROVIDERS or name.startswith("wandalen/wretry") or is_official or is_harmless(step)


def is_harmless(step: Step) -> bool:
    """Return whether the action of `step` only caches, reports or uploads, which cannot change the result."""
    return is_cache(step) or is_publisher(step) or bool(_REPORTING_ACTION.search(get_action_name(step)))


def is_publisher(step: Step) -> bool:
    """Return whether the step's action publishes a package, a release or a site."""
    return _PUBLISHING_ACTION.search(get_action_name(step)) is not None


def is_cache(step: Step) -> bool:
    """Return whether `step` restores or saves CI's cache."""
    return get_action_name(step).startswith("actions/cache")


def describe_omission(step: Step) -> str:
    """Return why an action that cireplay does not provide is omitted."""
    if is_cache(step):
        return "CI's cache is not restored"
    if is_publisher(step):
        return "it uploads or deploys"
    if is_harmless(step):
        return "it only reports results"
    return "this action cannot run here"
