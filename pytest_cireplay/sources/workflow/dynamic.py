"""Recovers the cells of a matrix that is generated at run time, from the logged jobs of the run."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pytest_cireplay.conventions.step_matching import match_steps, match_template
from pytest_cireplay.errors import SourceError
from pytest_cireplay.expressions.syntax import add_braces, split_template
from pytest_cireplay.expressions.values import build_partial_object, to_text
from pytest_cireplay.model.ci import Job
from pytest_cireplay.sources.workflow.instance import JobInstance, evaluate_job, is_templated

LOG_HINT = "Pass the run's log or its URL, with this file or in its place."
_MATRIX_KEY = re.compile(r"matrix\.([\w-]+)")


class DynamicMatrixError(SourceError):
    """A job has no cells yet, because its matrix depends on the run-time value `origin`."""

    def __init__(self, origin: str) -> None:
        hint = LOG_HINT
        if origin.startswith("needs."):
            hint = (
                "That job must run first: a replay runs it, and so do `matrix` and `plan` with --run-needs. "
                "Or pass the run's log or its URL."
            )
        super().__init__(f"its matrix is made at run time, from {origin}. {hint}")


def recover_instances(
    template: JobInstance, key: str, prefix: str, logged: Sequence[Job]
) -> list[JobInstance]:
    """Return an instance for each job in `logged` whose name matches `template`.

    The matrix values are recovered from the job's name and log.
    """
    pattern = prefix + _build_name_pattern(template, key)
    instances_by_name: dict[str, JobInstance] = {}
    for job in logged:
        if job.workflow and template.job.workflow and job.workflow != template.job.workflow:
            continue
        name = job.name or ""
        # GitHub truncates a name to 100 characters, which drops the closing parenthesis.
        name_match = match_template(pattern, f"{name})" if name.endswith("...") else name)
        if name_match is None:
            continue
        if "uses" in template.spec:
            name = name.removesuffix(f" / {name_match['called']}")
        values = _find_logged_values(template, job) | _extract_matrix_values(name_match)
        values = _sort_by_name_order(name_match.get("matrix", name), values)
        if name not in instances_by_name or len(values) > len(instances_by_name[name].values):
            instances_by_name[name] = _apply_matrix(template, values).specialize(values, name)
    return list(instances_by_name.values())


def _build_name_pattern(template: JobInstance, key: str) -> str:
    """Return the job's name, with an expression for each part that differs between its cells."""
    raw_text = template.spec.get("name")
    if is_templated(raw_text):
        parts = split_template(to_text(raw_text).strip())
        parts[1::2] = map(add_braces, parts[1::2])
        pattern = "".join(parts)
    else:
        pattern = (template.scope.isolate().evaluate_text(raw_text) or key) + " (${{ matrix }})"
    if "uses" in template.spec:
        pattern += " / ${{ called }}"
    return pattern


def _apply_matrix(template: JobInstance, values: Mapping[str, Any]) -> JobInstance:
    # The log supplies the unknown values, so the scope is isolated to suppress warnings about them.
    scope = template.scope.isolate().extend(
        matrix=build_partial_object("matrix", values), strategy=build_partial_object("strategy", {})
    )
    return replace(template, scope=scope)


def _find_logged_values(template: JobInstance, logged: Job) -> dict[str, str]:
    """Return the matrix values recovered from text that the workflow interpolates them into.

    The runner never prints the matrix itself.
    """
    values: dict[str, str] = {}
    for raw_text, logged_text in _iter_template_pairs(template, logged):
        if logged_text:
            matched = match_template(raw_text.strip(), logged_text.strip()) or {}
            values = _extract_matrix_values(matched) | values  # The first occurrence wins.
    return values


def _iter_template_pairs(template: JobInstance, logged: Job) -> Iterator[tuple[str, str]]:
    """Yield (workflow text, logged text) for each field of the job that may contain a matrix value."""
    yield to_text(template.spec.get("runs-on")), logged.runner or ""
    if "uses" in template.spec:
        raw_inputs = template.spec.get("with")
        for name, logged_text in logged.inputs.items():
            if isinstance(raw_inputs, Mapping) and name in raw_inputs:
                yield to_text(raw_inputs[name]), logged_text
        return
    job = evaluate_job(_apply_matrix(template, {})).cell.ci
    planned = job.steps if job else ()
    for logged_index, planned_index in match_steps(planned, logged.steps).items():
        step, logged_step = planned[planned_index], logged.steps[logged_index]
        for name, raw_text in step.inputs.items():
            yield raw_text, logged_step.inputs.get(name, "")
        yield step.script or "", logged_step.script or ""


def _extract_matrix_values(matched: Mapping[str, str]) -> dict[str, str]:
    """Return the values of the expressions that are just `matrix.KEY`, by that key."""
    values = {}
    for expression, value in matched.items():
        if key := _MATRIX_KEY.fullmatch(expression):
            values[key[1]] = value
    return values


def _sort_by_name_order(name: str, values: Mapping[str, str]) -> dict[str, str]:
    """Return `values` ordered by their position in `name`. Values that are not in `name` come last."""

    def get_offset(key: str) -> int:
        value = values[key]
        return name.find(value) if value and value in name else len(name)

    return {key: values[key] for key in sorted(values, key=get_offset)}
