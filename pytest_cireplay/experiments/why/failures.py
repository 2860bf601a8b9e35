"""Finds the distinct failures of the failed cells, and the cause of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_cireplay.errors import Stopped
from pytest_cireplay.experiments.engine.runner import Run, Runner
from pytest_cireplay.experiments.engine.symptom import (
    FailingTest,
    Symptom,
    list_ci_symptoms,
    list_local_symptoms,
)
from pytest_cireplay.experiments.engine.variants import Variant
from pytest_cireplay.experiments.why.case import FailedCell
from pytest_cireplay.experiments.why.search import CauseSearch
from pytest_cireplay.model.bisect import Status
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.why import FLAKY, UNKNOWN, Cause, CauseKind

_OTHER_TEST_REPEATS = 5
_MAX_TESTS_PER_RUN = 500
_PASSING_CELL_REPEATS = 10
_PASSING_CELL_BUDGET_SECONDS = 20


@dataclass(kw_only=True, eq=False)
class _Failure:
    """A symptom, the cell in which it is examined, and all cells that have it."""

    symptom: Symptom
    cell: FailedCell
    cells: list[Cell]


def explain_failures(cells: Sequence[FailedCell], runner: Runner) -> tuple[list[Cause], bool]:
    """Return a Cause for each distinct failure, and whether the runner stopped before the end."""
    pending = _list_ci_failures(cells)
    is_stopped = False
    try:
        _add_local_failures(pending, [cell for cell in cells if not cell.failed_in_ci], runner)
    except Stopped:
        is_stopped = True
    causes: list[Cause] = []
    while pending:
        failure = pending.pop(0)
        search = CauseSearch(failure.cell, failure.symptom, runner)
        matching: list[_Failure] = []
        if not is_stopped:
            runner.report_progress(f"examining {failure.symptom.name} in {failure.cells[0].id}")
            try:
                search.run()
                matching = _find_failures_with_same_cause(search, failure.cell, pending)
            except Stopped:
                is_stopped = True
        cause = search.build_cause()
        if cause.kind == UNKNOWN:
            matching = [other for other in pending if failure.symptom.has_same_message(other.symptom)]
        pending = [other for other in pending if other not in matching]
        _add_cause(causes, cause, failure, matching)
    return causes, is_stopped


def _list_ci_failures(cells: Sequence[FailedCell]) -> list[_Failure]:
    failures: list[_Failure] = []
    for cell in cells:
        job = cell.plan.cell.ci
        if job and cell.failed_in_ci:
            _add_symptoms(failures, cell, _filter_named_tests(cell, list_ci_symptoms(job)))
    return failures


def _add_local_failures(failures: list[_Failure], cells: Sequence[FailedCell], runner: Runner) -> None:
    """Replay `cells`, which have no CI result, and append their failures to `failures`."""
    seconds = 0.0
    # If nothing fails, a few more runs may still reveal a flaky test.
    for repetition in range(_PASSING_CELL_REPEATS):
        runs = [Run(plan=cell.plan, label=cell.plan.cell.id, repetition=repetition) for cell in cells]
        for cell, result in zip(cells, runner.run(runs), strict=True):
            seconds += result.seconds
            if result.failed:
                _add_symptoms(failures, cell, list_local_symptoms(result))
        if failures or seconds > _PASSING_CELL_BUDGET_SECONDS:
            return


def _filter_named_tests(cell: FailedCell, symptoms: Sequence[Symptom]) -> Sequence[Symptom]:
    """Return the `symptoms` of the tests that the user named, or all if none match."""
    prefixes: tuple[str, ...] = ()
    for name in cell.named_tests:
        prefixes += (f"{name}/", f"{name}::", f"{name}[")
    named = []
    for symptom in symptoms:
        test_id = cell.resolve_test_id(symptom.name) or ""
        if test_id in cell.named_tests or test_id.startswith(prefixes):
            named.append(symptom)
    return named or symptoms


def _add_symptoms(failures: list[_Failure], cell: FailedCell, symptoms: Sequence[Symptom]) -> None:
    """Append each of `symptoms` to `failures`, or add `cell` to an existing matching failure."""
    by_name: dict[str, list[_Failure]] = {}
    for failure in failures:
        by_name.setdefault(failure.symptom.name, []).append(failure)
    for symptom in symptoms:
        matching = [
            known for known in by_name.get(symptom.name, ()) if known.symptom.has_same_message(symptom)
        ]
        if matching:
            matching[0].cells.append(cell.plan.cell)
        else:
            failures.append(_Failure(symptom=symptom, cell=cell, cells=[cell.plan.cell]))


def _find_failures_with_same_cause(
    search: CauseSearch, cell: FailedCell, pending: Sequence[_Failure]
) -> list[_Failure]:
    """Return the `pending` tests of `cell` that fail with the proof's failing variant, and not the other."""
    if search.finding is None:
        return []
    test_ids = _get_selectable_tests(cell, pending)
    others = list(test_ids)
    proof = search.finding.proof
    fixed_status = (
        Status.ABSENT if Status.ABSENT in search.experiments.get_statuses(proof.passing) else Status.PASSED
    )
    for variant, expected in ((proof.passing, fixed_status), (proof.failing, Status.FAILED)):
        plan = _substitute_tests(variant, search.reproduction.isolated, list(test_ids.values()))
        label = f"{variant.label}, for the other failed tests"
        for repetition in range(_OTHER_TEST_REPEATS):
            if not others:
                return []
            [result] = search.experiments.runner.run([Run(plan=plan, label=label, repetition=repetition)])
            others = [other for other in others if other.symptom.classify_result(result) is expected]
    return others


def _get_selectable_tests(cell: FailedCell, failures: Sequence[_Failure]) -> dict[_Failure, str]:
    """Return the cell's failures that are tests, each with its id from the root of the tree."""
    test_ids: dict[_Failure, str] = {}
    for failure in failures:
        if failure.cell is cell and isinstance(failure.symptom, FailingTest):
            test_id = cell.resolve_test_id(failure.symptom.name)
            if test_id and len(test_ids) < _MAX_TESTS_PER_RUN:
                test_ids[failure] = test_id
    return test_ids


def _substitute_tests(variant: Variant, isolated: Variant | None, test_ids: Sequence[str]) -> ReplayPlan:
    """Return the plan of `variant` with `test_ids` replacing the examined test. A whole job is unchanged."""
    selection = variant.plan.selection
    if isolated is None or not selection.tests:
        return variant.plan
    retained = [test for test in selection.tests if test not in isolated.plan.selection.tests]
    return replace(variant.plan, selection=replace(selection, tests=(*retained, *test_ids)))


def _add_cause(causes: list[Cause], cause: Cause, examined: _Failure, matching: Sequence[_Failure]) -> None:
    """Append `cause` to `causes`, or merge it into an existing Cause with the same factors."""
    cause = _extend_cause(cause, examined.cells, [])
    for failure in matching:
        cause = _extend_cause(cause, failure.cells, [failure.symptom.name])
    for index, earlier in enumerate(causes):
        if cause.kind not in (FLAKY, UNKNOWN) and _get_factor_keys(earlier) == _get_factor_keys(cause):
            merged = replace(earlier, runs=earlier.runs + cause.runs)
            causes[index] = _extend_cause(merged, cause.cells, cause.failures)
            return
    causes.append(cause)


def _extend_cause(cause: Cause, cells: Sequence[Cell], names: Sequence[str]) -> Cause:
    cells_by_id = {cell.id: cell for cell in (*cause.cells, *cells)}
    failures = dict.fromkeys([*cause.failures, *names])
    return replace(cause, cells=tuple(cells_by_id.values()), failures=tuple(failures))


def _get_factor_keys(cause: Cause) -> list[tuple[CauseKind, str | None]]:
    return [(factor.kind, factor.name) for factor in cause.factors]
