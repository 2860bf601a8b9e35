"""Takes a workflow's jobs in the order of their `needs`, and expands each into its cells."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_cireplay import limits
from pytest_cireplay.conventions.values import iter_leaves
from pytest_cireplay.errors import SourceError
from pytest_cireplay.expressions.scope import Scope
from pytest_cireplay.expressions.syntax import add_braces
from pytest_cireplay.expressions.values import (
    Assumed,
    OpenObject,
    Unknown,
    build_partial_object,
    lookup,
    to_text,
)
from pytest_cireplay.model.ci import Cell, Job, WarningReason, WorkflowOrigin
from pytest_cireplay.sources import build_matrix
from pytest_cireplay.sources.expansion import expand_matrix
from pytest_cireplay.sources.workflow import contexts, dynamic
from pytest_cireplay.sources.workflow.evaluation import (
    check_condition,
    copy_uncertain_values,
    evaluate_declared_outputs,
    to_mapping,
)
from pytest_cireplay.sources.workflow.instance import (
    JobInstance,
    build_reusable_workflow_cell,
    evaluate_job,
    format_job_name,
)
from pytest_cireplay.sources.workflow.repository import Repository
from pytest_cireplay.sources.workflow.size import WorkflowTooLargeError, build_job_limit_error
from pytest_cireplay.sources.workflow.structure import (
    MAX_CALL_DEPTH,
    check_jobs,
    get_trigger,
    locate_workflow,
    sort_jobs_by_needs,
)
from pytest_cireplay.sources.workflow.warnings import Warnings
from pytest_cireplay.text import to_one_line


@dataclass(frozen=True, kw_only=True)
class _Caller:
    """The state that the jobs of a workflow file inherit from the job that calls it.

    For the top-level workflow, `key` is None.
    """

    scope: Scope
    origin: Repository  # the repository that contains the file
    title: str | None  # the name of the top-level workflow
    key: str | None = None  # the key of the calling job in the top-level workflow
    label: str | None = None
    awaits: tuple[str, ...] = ()
    stem: str = ""  # the prefix of the cell ids
    prefix: str = ""  # the prefix of the job names
    values: Mapping[str, Any] = field(default_factory=dict)
    depth: int = 0

    def get_label(self, key: str) -> str:
        """Return `key` prefixed with the keys of the job's callers, such as "build / wheel"."""
        return f"{self.label} / {key}" if self.label else key

    def get_id_stem(self, key: str, *, is_only_job: bool) -> str:
        """Return the prefix of the job's cell ids. `key` is omitted for the only job of a called file."""
        if self.key and is_only_job:
            return self.stem
        return "-".join(filter(None, (self.stem, key)))


class WorkflowReader:
    """Reads one workflow for one event.

    `unpaired` are the jobs from other sources whose names match no cell of a static matrix.
    """

    def __init__(
        self,
        source: str,
        event: str,
        repository: Repository,
        origin: WorkflowOrigin | None,
        ref: str | None,
        unpaired: Sequence[Job] = (),
    ) -> None:
        self._origin = origin
        self._ref = ref
        self.warnings = Warnings(source)
        self.pending: list[Job] = []  # jobs whose matrix is known only at run time
        self._source = source
        self._event = event
        self._repository = repository
        self._unpaired = unpaired
        self._cells: list[Cell] = []
        self._instance_count = 0
        self._step_count = 0

    def read_cells(self, workflow: Any) -> list[Cell]:
        """Return the cells in the order of the file. A job that cannot be read becomes a warning."""
        check_jobs(workflow, self._source)
        title = to_text(workflow.get("name"))
        scope = Scope(contexts.build_shared_contexts()).extend(
            github=contexts.build_github_context(self._event, title, {}, self._ref),
            hashfiles=self._repository.hash_files,
        )
        inputs = self._get_default_inputs(workflow, scope)
        scope = scope.extend(
            github=contexts.build_github_context(self._event, title, inputs, self._ref), inputs=inputs
        )
        self._read_file(
            workflow, self._source, _Caller(scope=scope, origin=self._repository, title=title or None)
        )
        indexes = {key: index for index, key in enumerate(workflow["jobs"])}
        return sorted(self._cells, key=lambda cell: indexes[cell.job])

    def _get_default_inputs(self, workflow: Mapping[str, Any], scope: Scope) -> dict[str, Any]:
        """Return the inputs' defaults for the event.

        If the event does not trigger the workflow, those of `workflow_dispatch` and `workflow_call` are used.
        """
        triggers = workflow.get("on")
        if not isinstance(triggers, Mapping):
            return {}
        events = [self._event] if self._event in triggers else ["workflow_dispatch", "workflow_call"]
        inputs: dict[str, Any] = {}
        for event in events:
            inputs |= contexts.resolve_inputs(get_trigger(workflow, event).get("inputs"), {}, scope)
        return inputs

    def _read_file(self, workflow: Mapping[str, Any], name: str, caller: _Caller) -> dict[str, Any]:
        """Add the cells of a file's jobs, and return its `jobs` context."""
        results: dict[str, Any] = {}
        ancestors: dict[str, set[str]] = {}  # the labels of each job's transitive `needs`
        skipped: set[str] = set()  # includes the dependants of skipped jobs, even those with `always()`
        for key, needs in sort_jobs_by_needs(workflow["jobs"], name).items():
            needed = {needed_key: results[needed_key] for needed_key in needs}
            scope = replace(caller.scope.isolate().extend(needs=needed), succeeded=skipped.isdisjoint(needs))
            ancestors[key] = set()
            for needed_key in needs:
                ancestors[key] |= {caller.get_label(needed_key), *ancestors[needed_key]}
            awaited = [
                needed_key
                for needed_key in needs
                if _needs_unknown_output(workflow["jobs"][key], needed_key, results[needed_key])
            ]
            job = Job(
                evidence="workflow",
                source=self._source,
                origin=self._origin,
                workflow=caller.title,
                label=caller.get_label(key),
                needs=tuple(sorted(ancestors[key])),
                awaited_labels=(*caller.awaits, *map(caller.get_label, awaited)),
            )
            outputs = self._read_job_or_warn(workflow, key, job, scope, caller)
            if outputs is None or not scope.succeeded:
                skipped.add(key)
            results[key] = _build_needs_entry(key, outputs)
        return results

    def _read_job_or_warn(
        self, workflow: Mapping[str, Any], key: str, job: Job, scope: Scope, caller: _Caller
    ) -> dict[str, Any] | None:
        """Add a job's cells, and return its outputs, or None if it is skipped.

        Outputs recorded from a real run override the evaluated ones. A SourceError becomes a warning, unless
        the workflow is too large.
        """
        label = caller.get_label(key)
        outputs: dict[str, Any] | None = {}
        try:
            outputs = self._read_job(workflow, key, job, scope, caller)
        except WorkflowTooLargeError:
            raise
        except SourceError as error:
            reason = WarningReason.JOB
            if isinstance(error, dynamic.DynamicMatrixError):
                reason = WarningReason.DYNAMIC_MATRIX
                self.pending.append(job)
            self.warnings.add(label, str(error).removeprefix(": ").rstrip(".") + ".", reason)
        self.warnings.add_uncertain(label, scope.uncertain.values())
        if outputs is None:
            return None
        return {**outputs, **self._repository.references.outputs.get((self._source, label), {})}

    def _read_job(
        self, workflow: Mapping[str, Any], key: str, job: Job, scope: Scope, caller: _Caller
    ) -> dict[str, Any] | None:
        spec, label = workflow["jobs"][key], caller.get_label(key)
        if not self._should_include_job(spec.get("if"), label, scope):
            return None
        template = JobInstance(
            workflow=workflow,
            spec=spec,
            scope=replace(scope, succeeded=True),
            repository=self._repository,
            origin=caller.origin,
            job=job,
            key=caller.key or key,
            stem=caller.get_id_stem(key, is_only_job=len(workflow["jobs"]) == 1),
            values=caller.values,
        )
        outputs = []
        for instance in self._expand_instances(template, key, caller):
            self._instance_count += 1
            if self._instance_count > limits.WORKFLOW_JOBS or self._step_count > limits.WORKFLOW_STEPS:
                raise build_job_limit_error(self._source)
            if uses := to_text(spec.get("uses")).strip():
                outputs.append(self._read_call(instance, label, uses, caller))
            else:
                outputs.append(self._read_steps(instance, label))
        # The outputs of a matrix job come from the cell that finishes last, which is known only at run time.
        return outputs[0] if len(outputs) == 1 else {}

    def _should_include_job(self, condition: Any, label: str, scope: Scope) -> bool:
        """Return whether to include a job whose `if` is `condition`. Warn if that condition is false."""
        isolated_scope = scope.isolate()
        if isolated_scope.evaluate_condition(condition):
            return check_condition(condition, scope)
        if not scope.succeeded:
            reason = f"a job that it needs is skipped for the event {self._event}."
        elif any(name.startswith("vars.") or name.endswith(".labels") for name in isolated_scope.uncertain):
            # Labels and variables enable optional tests, which the user may want to replay.
            self.warnings.add(label, "runs in CI only with the right label or variable, and is kept here.")
            return True
        else:
            reason = f"`if` is false for the event {self._event}. Name another with --event."
        self.warnings.add(label, f"left out, since {reason}")
        return False

    def _expand_instances(self, template: JobInstance, key: str, caller: _Caller) -> Iterable[JobInstance]:
        """Return an instance of the job for each cell of its matrix, or just one if it has none."""
        strategy = to_mapping(template.spec.get("strategy"), template.scope)
        if "matrix" not in strategy:
            name = format_job_name(template.spec.get("name"), key, {}, template.scope)
            return [template.specialize({}, caller.prefix + name)]
        isolated_scope = template.scope.isolate()
        matrix = _defer_event_values(isolated_scope.evaluate_value(strategy["matrix"]))
        if unknown := next((leaf for _, leaf in iter_leaves(matrix) if isinstance(leaf, Unknown)), None):
            recovered = dynamic.recover_instances(template, key, caller.prefix, self._unpaired)
            if not recovered:
                raise dynamic.DynamicMatrixError(unknown.name)
            return recovered
        copy_uncertain_values(isolated_scope, template.scope)
        has_run = any(source == self._source for source, _ in self._repository.references.outputs)
        if not has_run and any("needs." in to_text(leaf) for _, leaf in iter_leaves(strategy["matrix"])):
            self.warnings.add(
                caller.get_label(key),
                f"its matrix is made at run time, and was worked out from the file. {dynamic.LOG_HINT}",
                WarningReason.DYNAMIC_MATRIX,
            )
        return _iter_matrix_instances(template, matrix, key, caller.prefix)

    def _read_steps(self, instance: JobInstance, label: str) -> dict[str, Any]:
        """Add the cell of an instance that has steps, and return its outputs."""
        evaluated = evaluate_job(instance)
        self._cells.append(evaluated.cell)
        self._step_count += evaluated.steps_visited
        for action in evaluated.missing_actions:
            self._warn_missing(label, f"the action {action}")
        return evaluated.outputs

    def _read_call(self, instance: JobInstance, label: str, uses: str, caller: _Caller) -> dict[str, Any]:
        """Add the cells of the workflow that an instance calls, and return that workflow's outputs."""
        origin, path = locate_workflow(uses, caller.origin)
        called_workflow = origin.load_document(path) if origin else None
        if origin is None or called_workflow is None:
            self._add_unread_call(instance, label, uses)
            return {}
        check_jobs(called_workflow, uses)
        if caller.depth >= MAX_CALL_DEPTH:
            raise WorkflowTooLargeError(
                f"{self._source}: cycle in reusable workflow calls, through {to_one_line(uses)}."
            )
        interface = get_trigger(called_workflow, "workflow_call")
        passed_inputs = instance.scope.isolate().evaluate_mapping(instance.spec.get("with"))
        inputs = contexts.resolve_inputs(interface.get("inputs"), passed_inputs, caller.scope.isolate())
        inner_caller = _Caller(
            scope=caller.scope.extend(inputs=inputs),
            origin=origin,
            title=caller.title,
            key=instance.key,
            label=label,
            awaits=instance.job.awaited_labels,
            stem=instance.stem,
            prefix=f"{instance.job.name} / ",
            values=instance.values,
            depth=caller.depth + 1,
        )
        jobs = self._read_file(called_workflow, uses, inner_caller)
        return evaluate_declared_outputs(
            interface.get("outputs"), inner_caller.scope.isolate().extend(jobs=jobs)
        )

    def _add_unread_call(self, instance: JobInstance, label: str, uses: str) -> None:
        """Add the cells of a job that calls an unavailable workflow, or one of PyTorch's known workflows."""
        raw_matrix = to_mapping(instance.spec.get("with"), instance.scope).get(build_matrix.INPUT)
        matrix = instance.scope.isolate().evaluate_value(raw_matrix)
        if isinstance(matrix, Unknown):
            if any((job.name or "").startswith(f"{instance.job.name} / ") for job in self._unpaired):
                return  # That job's log prints the whole matrix, so the cells come from the log.
            raise dynamic.DynamicMatrixError(matrix.name)
        if uses.startswith(("./", "$/")):
            self._warn_missing(label, f"the workflow {uses}")
        cell = build_reusable_workflow_cell(instance, uses)
        self._cells += build_matrix.expand_build_call(cell) if raw_matrix else [cell]

    def _warn_missing(self, label: str, subject: str) -> None:
        self.warnings.add(label, f"{subject} is not in {self._repository.root}, so its steps are missing.")


def _iter_matrix_instances(
    template: JobInstance, matrix: Any, key: str, prefix: str
) -> Iterator[JobInstance]:
    """Yield an instance for each cell of the evaluated `matrix`. `prefix` is prepended to the job names."""
    if not isinstance(matrix, Mapping):
        raise SourceError("`matrix` must be a mapping of axes, each with a list of values")
    rows = expand_matrix(matrix, "")
    if not rows:
        raise SourceError("`exclude` removes every cell of its matrix")
    for index, row in enumerate(rows):
        strategy = {"job-index": index, "job-total": len(rows)}
        scope = template.scope.extend(matrix=row.values, strategy=strategy)
        name = format_job_name(template.spec.get("name"), key, row.name_values, scope)
        yield replace(template, scope=scope).specialize(row.values, prefix + name)


def _needs_unknown_output(spec: Mapping[str, Any], needed: str, result: Mapping[str, Any]) -> bool:
    """Return whether `spec` uses an unknown output of the job `needed`, outside its `if`."""
    texts = (to_text(leaf) for path, leaf in iter_leaves(spec) if path[-1:] != ("if",))
    pattern = rf"\bneeds\.{re.escape(needed)}\.outputs\.([\w-]+)"
    names = re.findall(pattern, "\n".join(texts), re.IGNORECASE)
    return any(isinstance(lookup(result["outputs"], name), Unknown) for name in names)


def _defer_event_values(matrix: Any, depth: int = 0) -> Any:
    """Return `matrix` with each unknown `github` property replaced by its expression.

    Such a property, a commit for example, is a scalar, so the shape of the matrix is still known.
    """
    if isinstance(matrix, Mapping):
        return {key: _defer_event_values(item, depth + 1) for key, item in matrix.items()}
    if isinstance(matrix, list):
        return [_defer_event_values(item, depth + 1) for item in matrix]
    if isinstance(matrix, Assumed):
        return matrix.value
    if isinstance(matrix, Unknown) and matrix.name.startswith("github.") and depth > 1:
        return add_braces(matrix.name)
    return matrix


def _build_needs_entry(key: str, outputs: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return a job's entry in the `needs` context. `outputs` is None if the job was skipped."""
    if outputs is None:
        return {"result": "skipped", "outputs": OpenObject({}, lambda _name: "")}
    known = {name: value for name, value in outputs.items() if not isinstance(value, Unknown)}
    return {"result": "success", "outputs": build_partial_object(f"needs.{key}.outputs", known)}
