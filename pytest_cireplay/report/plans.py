"""Formats plans as text and as JSON."""

import json
import shlex
from collections.abc import Iterator, Sequence

from pytest_cireplay.conventions.differences import format_difference
from pytest_cireplay.credentials import redact
from pytest_cireplay.model.plan import Isolation, PlannedStep, ReplayPlan
from pytest_cireplay.model.settings import Indexes
from pytest_cireplay.text import format_count, sanitize, to_one_line

_ISOLATION_LABELS = {
    Isolation.SANDBOX: "in a sandbox",
    Isolation.CONTAINER: "in a container",
    Isolation.UNCONFINED: "unconfined, as you",
}
_INDENT = " " * 11


def build_plans_document(plans: Sequence[ReplayPlan], indexes: Indexes) -> dict[str, object]:
    """Return the document of `plan --json`."""
    cells = [
        {
            "id": plan.cell.id,
            "backend": plan.backend,
            "isolation": plan.isolation,
            "python": plan.python,
            "image": plan.image,
            "gpu": bool(plan.gpus),
            "commit": plan.commit,
            "as_of": plan.as_of and plan.as_of.isoformat(),
            "packages": {pin.name: pin.version for pin in plan.pins},
            "actions": [_build_step_document(step) for step in plan.steps],
            "tests": list(plan.selection.tests),
            "given": list(_iter_granted_resources(plan, indexes)),
            "differences": [difference.to_json() for difference in plan.differences],
            "skip": plan.skip.message if plan.skip else None,
            "error": plan.error,
        }
        for plan in plans
    ]
    return {"schema": 1, "cells": json.loads(redact(json.dumps(cells)))}


def format_plan(plan: ReplayPlan, indexes: Indexes, name: str) -> str:
    """Return one cell's plan for a terminal."""
    location = " ".join(filter(None, (plan.backend, plan.image, _ISOLATION_LABELS[plan.isolation])))
    python = plan.existing_python or f"Python {plan.python or '(any)'}"
    heading = f"{name}: {location}, {python}"
    if plan.gpus:
        heading += ", on a GPU"
    lines = [f"  {label:<8} {text}" for label, text in _iter_entries(plan, indexes)]
    return sanitize("\n".join([heading, *lines]))


def format_step(step: PlannedStep) -> str:
    """Return the step's whole script, or its action with the inputs."""
    if step.uses:
        inputs = ", ".join(f"{name}: {value}" for name, value in step.inputs.items() if value != "***")
        return to_one_line(f"{step.uses} with {inputs}" if inputs else step.uses, 300)
    return (step.script or "").strip()


def _build_step_document(step: PlannedStep) -> dict[str, object]:
    return {
        "action": "uses" if step.uses else "script",
        "step": step.title,
        "text": step.script,
        "shell": step.shell,
        "uses": step.uses,
        "with": dict(step.inputs),
        "if": step.condition,
        "cwd": step.working_directory or ".",
        "env": dict(step.env),
        "may_fail": _may_fail(step),
        "tests": step.runs_tests,
        "in_ci": step.counts_for_verdict,
        "ours": step.is_generated,
    }


def _iter_granted_resources(plan: ReplayPlan, indexes: Indexes) -> Iterator[str]:
    """Yield a phrase for each host resource that the cell can access, besides the working tree."""
    if plan.network:
        yield f"the network {plan.network}"
    for glob in plan.pass_env:
        yield f"your variables {glob}"
    if plan.existing_python:
        yield f"the environment of {plan.existing_python}, read-only"
    clones = [directory for _, directory in plan.repository_overrides]
    for path in (*plan.read_only_mounts, *clones):
        yield f"{path}, read-only"
    user_indexes = (indexes.default, *indexes.preferred, *indexes.extra, *indexes.find_links)
    overrides = [override for _, override in plan.index_overrides if override != "default"]
    for index in filter(None, (*user_indexes, *overrides)):
        yield f"the index {redact(index)}"


def _iter_entries(plan: ReplayPlan, indexes: Indexes) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of each line of a plan."""
    yield from _iter_preconditions(plan)
    for step in plan.steps:
        text = format_step(step) + _format_step_notes(step, plan)
        yield "uses" if step.uses else "run", text.replace("\n", f"\n{_INDENT}")
    if selection := (*plan.selection.tests, *plan.selection.args):
        yield "select", to_one_line(shlex.join(selection), 600)
    if plan.steps:
        for resource in _iter_granted_resources(plan, indexes):
            yield "gets", resource
    for difference in plan.differences:
        yield "differs", format_difference(difference)


def _iter_preconditions(plan: ReplayPlan) -> Iterator[tuple[str, str]]:
    """Yield the entries for what is determined before the first step."""
    if plan.skip:
        yield "skipped", plan.skip.message
    elif plan.error:
        yield "error", plan.error
    if plan.commit:
        yield "commit", plan.commit
    if plan.as_of:
        yield "as of", f"{plan.as_of:%Y-%m-%d %H:%M} UTC"
    if plan.pins:
        pins = " ".join(f"{pin.name}=={pin.version}" for pin in plan.pins)
        yield "pins", f"{format_count(len(plan.pins), 'package')}: {to_one_line(pins, 600)}"
    for need in plan.needs:
        yield "needs", f"{need.cell.id}, which runs first, for its artifacts"


def _format_step_notes(step: PlannedStep, plan: ReplayPlan) -> str:
    notes = []
    workspace, directory = plan.layout.workspace, step.working_directory
    if directory is not None and directory not in (".", workspace):
        notes.append(f"in {directory.removeprefix(workspace + '/')}")
    if step.condition:
        notes.append(f"if {step.condition}")
    if _may_fail(step):
        notes.append("may fail")
    if not step.counts_for_verdict:
        notes.append("CI did not run this")
    return f"  ({', '.join(notes)})" if notes else ""


def _may_fail(step: PlannedStep) -> bool:
    return step.may_fail or step.continue_on_error == "true"
