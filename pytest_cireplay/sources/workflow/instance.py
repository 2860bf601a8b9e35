"""Evaluates one job with one cell's values: its name, its machine and its steps."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pytest_cireplay.conventions.cells import make_cell
from pytest_cireplay.conventions.pythons import parse_version_request
from pytest_cireplay.conventions.pytorch.called_jobs import get_runner_and_image, is_known_workflow
from pytest_cireplay.conventions.references import split_uses
from pytest_cireplay.conventions.runners import parse_runner_platform
from pytest_cireplay.conventions.values import iter_leaves
from pytest_cireplay.errors import SourceError
from pytest_cireplay.expressions.scope import Scope
from pytest_cireplay.expressions.syntax import Constant, parse, split_template
from pytest_cireplay.expressions.values import Unknown, to_number, to_text
from pytest_cireplay.model.ci import Cell, Job, Step
from pytest_cireplay.shell import find_test_commands
from pytest_cireplay.sources.workflow.composites import CompositeResolver
from pytest_cireplay.sources.workflow.containers import get_deferred_image, get_image, parse_services
from pytest_cireplay.sources.workflow.contexts import build_runner_context, get_hosted_paths
from pytest_cireplay.sources.workflow.deferred import create_deferrer, defer_job
from pytest_cireplay.sources.workflow.evaluation import (
    extend_github_context,
    stringify_known_values,
    stringify_values,
    to_mapping,
)
from pytest_cireplay.sources.workflow.interpreter import find_python_request
from pytest_cireplay.sources.workflow.repository import Repository
from pytest_cireplay.sources.workflow.steps import StepContext, StepEvaluator
from pytest_cireplay.sources.workflow.walker import (
    StepList,
    StepWalker,
    get_default_shell,
)

_MAX_NAME_LENGTH = 100
_DEVICE_OPTION = re.compile(r"--gpus\b|--runtime[= ]nvidia|--device[= ]+/dev/(?:kfd|dri|nvidia)")


@dataclass(frozen=True, kw_only=True)
class JobInstance:
    """A job of a workflow, with the values of one cell of its matrix."""

    workflow: Mapping[str, Any]  # the file that the job is in
    spec: Mapping[str, Any]  # the job's unevaluated YAML mapping
    scope: Scope
    repository: Repository
    origin: Repository  # the repository that contains `workflow`
    job: Job
    key: str  # the job's key in the top-level workflow; for a called job, that of its outermost caller
    stem: str  # the prefix of the cell id: `key`, plus the called job's key if its file has several jobs
    values: Mapping[str, Any]  # the matrix values of the job and of its callers

    @property
    def is_called(self) -> bool:
        """Return whether the job is in a reusable workflow that another job calls."""
        return self.job.label != self.key

    def specialize(self, values: Mapping[str, Any], name: str) -> JobInstance:
        """Return a copy with the matrix `values` added, and with the job renamed to `name`."""
        return replace(self, values={**self.values, **values}, job=replace(self.job, name=name))


@dataclass(frozen=True, kw_only=True)
class EvaluatedJob:
    """The result of evaluating an instance that has steps."""

    cell: Cell
    outputs: dict[str, Any]
    steps_visited: int
    missing_actions: Sequence[str]  # local actions that do not exist


def is_templated(name: Any) -> bool:
    """Return whether the job name `name` contains an expression other than a literal."""
    expressions = split_template(to_text(name))[1::2]
    return any(not isinstance(parse(expression), Constant) for expression in expressions)


def format_job_name(written: Any, key: str, values: Mapping[str, Any], scope: Scope) -> str:
    """Return the job name that GitHub shows. Unless `written` is a template, `values` are appended."""
    name = scope.isolate().evaluate_text(written).strip()
    if name and is_templated(written):
        return name
    name = name or key
    if values_text := ", ".join(filter(None, _list_leaf_texts(values))):
        name += f" ({values_text})"
    if len(name) > _MAX_NAME_LENGTH:
        return name[: _MAX_NAME_LENGTH - 3] + "..."
    return name


def evaluate_job(instance: JobInstance) -> EvaluatedJob:
    """Evaluate an instance that has steps of its own. Raises SourceError."""
    spec = instance.spec
    if "steps" not in spec and "runs-on" not in spec:
        raise SourceError("it has neither `steps` nor `uses`. Check its indentation")
    job = _add_runner_and_image(instance)
    workspace, temp = get_hosted_paths(job.os, instance.repository.name, in_container=bool(job.image))
    scope = extend_github_context(instance.scope, workspace=workspace, job=instance.key)
    scope = scope.extend(runner=build_runner_context(job.os, job.arch, temp))
    env = stringify_values(
        scope.evaluate_mapping(instance.workflow.get("env")) | scope.evaluate_mapping(spec.get("env"))
    )
    scope = scope.extend(env=env)
    container = scope.isolate().evaluate_mapping(spec.get("container")) if job.image else {}

    composites = CompositeResolver(project=instance.repository, workspace=workspace)
    container_env = to_mapping(container.get("env"), scope)
    evaluator = StepEvaluator(walker=StepWalker(composites), env=dict(env), container_env=container_env)
    defaults = _get_run_defaults(instance, job, scope)
    steps = StepList(specs=spec.get("steps") or [], origin=instance.origin, defaults=defaults)
    step_results = evaluator.evaluate_steps(steps, StepContext(scope=scope))
    raw_env = to_mapping(instance.workflow.get("env"), scope) | to_mapping(spec.get("env"), scope)
    deferrer = create_deferrer(scope.isolate(), is_called=instance.is_called)
    deferred = defer_job(steps, spec.get("outputs"), raw_env, deferrer, composites)
    python_request = find_python_request(
        evaluator.steps, _list_leaf_texts(instance.values), evaluator.read_project_file
    )
    services = parse_services(spec.get("services"), scope)
    job = replace(
        job,
        workspace=evaluator.project,
        os=job.os or ("linux" if job.image else None),
        gpu=job.gpu or bool(_DEVICE_OPTION.search(to_text(container.get("options")))),
        python=python_request.version if python_request else None,
        image_template=get_deferred_image(spec.get("container"), scope.isolate()),
        services=tuple(service.image for service in services),
        service_settings=services,
        steps=tuple(evaluator.steps),
        deferred_steps=deferred.steps,
        assumptions=deferred.assumptions,
        env_templates=deferred.open_env,
        outputs=deferred.outputs,
        fetched_actions=composites.fetched,
        unfetched_references=tuple(dict.fromkeys(composites.unfetched)),
        other_repositories=_list_other_repositories(instance),
        env=stringify_known_values(container_env | env),
        timeout_minutes=_parse_minutes(scope.isolate().evaluate_value(spec.get("timeout-minutes"))),
        test_command=_find_first_test_command(evaluator.steps),
    )
    cell = _build_cell(instance, job)
    # The Python that the steps set up overrides one that was guessed from the matrix values.
    if python_request and not (job.python and (cell.python or "").startswith(job.python)):
        cell = replace(cell, python=job.python)
    final_scope = scope.isolate().extend(steps=step_results, env=evaluator.env)
    return EvaluatedJob(
        cell=cell,
        outputs=stringify_values(final_scope.evaluate_mapping(spec.get("outputs"))),
        steps_visited=evaluator.walker.step_count,
        missing_actions=composites.missing,
    )


def _add_runner_and_image(instance: JobInstance) -> Job:
    """Return the instance's job with its runner, that runner's platform, and its container's image."""
    runner = _format_runner_labels(instance.scope.evaluate_value(instance.spec.get("runs-on")))
    os, arch, gpu = parse_runner_platform(runner or "")
    image = get_image(instance.spec.get("container"), instance.scope)
    return replace(instance.job, runner=runner, os=os, arch=arch, gpu=gpu, image=image)


def _get_run_defaults(instance: JobInstance, job: Job, scope: Scope) -> dict[str, Any]:
    """Return the default shell and working directory. The job's `defaults` override the workflow's."""
    defaults = {"shell": get_default_shell(job.os, in_container=bool(job.image))}
    for owner in (instance.workflow, instance.spec):
        defaults |= to_mapping(to_mapping(owner.get("defaults"), scope).get("run"), scope)
    return defaults


def _find_first_test_command(steps: Sequence[Step]) -> str | None:
    for step in steps:
        if step.script and (commands := find_test_commands(step.script, step.shell)):
            return commands[0]
    return None


def _list_leaf_texts(values: Mapping[str, Any]) -> list[str]:
    return [to_text(leaf) for _, leaf in iter_leaves(values)]


def build_reusable_workflow_cell(instance: JobInstance, uses: str) -> Cell:
    """Return the cell of a job that calls the unavailable workflow `uses`.

    The job's name lacks the part after " / ", which only a log has.
    """
    raw_inputs = to_mapping(instance.spec.get("with"), instance.scope)
    inputs = {name: instance.scope.evaluate_text(value) for name, value in raw_inputs.items()}
    known_inputs = {name: value for name, value in inputs.items() if "${{" not in value}
    runner, image = get_runner_and_image(uses, known_inputs)
    os, arch, gpu = parse_runner_platform(runner or "")
    parts = split_uses(uses)
    deferrer = create_deferrer(instance.scope.isolate(), is_called=instance.is_called)
    templates = {name: deferrer.defer_template(value) for name, value in raw_inputs.items()}
    job = replace(
        instance.job,
        uses=uses,
        deferred_steps=(Step(title=uses, uses=uses, inputs=templates),),  # to compare with a log's inputs
        assumptions=deferrer.assumptions,
        unfetched_references=(parts[0],) if parts and not is_known_workflow(uses) else (),
        inputs=inputs,
        runner=runner,
        os=os,
        arch=arch,
        gpu=gpu,
        image=image,
    )
    cell = _build_cell(instance, job)
    known_inputs.pop("script", None)
    cell_from_inputs = make_cell(known_inputs, job=instance.key)
    cell = replace(cell, python=cell.python or parse_version_request(cell_from_inputs.python or ""))
    # `gpu-arch-type: cpu` is a default, which callers with a GPU runner often leave as it is.
    if cell_from_inputs.accelerator and not (gpu and cell_from_inputs.accelerator == "cpu"):
        cell = replace(
            cell,
            accelerator=cell_from_inputs.accelerator,
            accelerator_version=cell_from_inputs.accelerator_version,
        )
    return cell


def _list_other_repositories(instance: JobInstance) -> tuple[str, ...]:
    """Return the repository of a remote workflow, which the job may check out instead of the project."""
    name = (instance.origin.reference or "").partition("@")[0].lower()
    return (name,) if name and not name.endswith(f"/{instance.repository.name.lower()}") else ()


def _build_cell(instance: JobInstance, job: Job) -> Cell:
    cell = make_cell(instance.values, runner=job.runner, image=job.image, job=instance.stem, ci=job)
    return replace(cell, job=instance.key)


def _parse_minutes(value: Any) -> float | None:
    minutes = 0 if isinstance(value, Unknown) else to_number(value)
    return minutes if minutes > 0 else None


def _format_runner_labels(runs_on: Any) -> str | None:
    """Return the known labels of an evaluated `runs-on`, with commas between them."""
    if isinstance(runs_on, Mapping):
        runs_on = runs_on.get("labels") or runs_on.get("group")
    labels = [to_text(leaf) for _, leaf in iter_leaves(runs_on) if leaf and not isinstance(leaf, Unknown)]
    return ", ".join(labels) or None
