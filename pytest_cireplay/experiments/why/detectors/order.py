"""`order`: another test leaves state that breaks this test, or that this test depends on."""

import re
from collections.abc import Sequence
from functools import partial

from pytest_cireplay.diagnose.failures import get_test_module
from pytest_cireplay.experiments.engine.plan_edits import IMPORT_ONLY_SUFFIX, replace_conditions
from pytest_cireplay.experiments.engine.proof import prove_difference
from pytest_cireplay.experiments.engine.variants import INITIAL_REPEATS, Variant
from pytest_cireplay.experiments.why.case import Case
from pytest_cireplay.experiments.why.detector import Detector, Finding, Priority
from pytest_cireplay.experiments.why.required_items import find_required_items
from pytest_cireplay.model.bisect import Status
from pytest_cireplay.model.result import Result
from pytest_cireplay.model.why import CauseKind, Factor
from pytest_cireplay.text import format_count

ORDER = CauseKind("order", "test order")

_TEST_MODULE = re.compile(r"(?:^|/)(?:test_[^/]*|[^/]*_test)\.py$")
_REORDERING_PLUGINS = ("pytest-randomly", "pytest-random-order", "pytest-xdist", "pytest-split")
_MAX_RUNS = 20


class PolluterDetector(Detector):
    """Finds the earlier test, or the module import, that makes the test fail."""

    kind = ORDER

    def get_priority(self, case: Case) -> Priority | None:
        if case.isolated is None or case.base is case.isolated or not case.is_reproduced:
            return None
        return Priority.FIRST if case.experiments.count_runs(case.isolated).passed else None

    def detect(self, case: Case) -> Finding | None:
        assert case.isolated is not None
        preceding_tests = _list_preceding_tests(case, case.result)
        imports = [module + IMPORT_ONLY_SUFFIX for module in _list_other_modules(case, preceding_tests)]
        required = find_required_items(
            case.experiments, imports + preceding_tests, partial(_create_variant, case), Status.FAILED
        )
        # These repeats may already have run in the background.
        case.experiments.ensure_runs([case.isolated], INITIAL_REPEATS)
        if not required:
            case.experiments.add_hint("It passes alone, but no small set of other tests makes it fail.")
            return None
        if len(required) == 1:
            required = [_narrow_to_import(case, required[0], preceding_tests)]
        proof = prove_difference(
            case.experiments, _create_variant(case, required), case.isolated, max_runs=_MAX_RUNS
        )
        if proof is None:
            return None
        evidence = (
            f"{case.subject} passes alone ({proof.passes}), "
            f"and fails {_format_precondition(required)} ({proof.failures})."
        )
        factor = Factor(kind=ORDER, name=_format_test_names(required), evidence=evidence)
        return Finding(factors=(factor,), proof=proof, reproducing_plan=proof.failing.plan)


class SameModuleDependencyDetector(Detector):
    """Finds a test in the same module that must run first for the failing test to pass."""

    kind = ORDER

    def get_priority(self, case: Case) -> Priority | None:
        if not _fails_in_isolation(case):
            return None
        if any(name in case.result.packages for name in _REORDERING_PLUGINS):
            return Priority.FIRST
        return Priority.THOROUGH

    def detect(self, case: Case) -> Finding | None:
        return _find_test_dependency(case, [get_test_module(_get_failing_test_id(case))])


class OtherModuleDependencyDetector(Detector):
    """Finds a test in another module that must run first, and that CI ran later or not at all."""

    kind = ORDER

    def get_priority(self, case: Case) -> Priority | None:
        if _fails_in_isolation(case) and _list_other_modules(case, []):
            return Priority.LAST
        return None

    def detect(self, case: Case) -> Finding | None:
        return _find_test_dependency(case, _list_other_modules(case, []))


def _narrow_to_import(case: Case, polluter: str, preceding_tests: Sequence[str]) -> str:
    """Return the import-only entry for the module of `polluter` if that alone fails, else `polluter`."""
    module = get_test_module(polluter)
    module_tests = [test for test in preceding_tests if get_test_module(test) == module]
    # The binary search prefers later tests, so a polluting import leads it to the module's last test.
    if module_tests[-1:] == [polluter] and case.experiments.is_failing(
        _create_variant(case, [module + IMPORT_ONLY_SUFFIX])
    ):
        return module + IMPORT_ONLY_SUFFIX
    return polluter


def _find_test_dependency(case: Case, modules: Sequence[str]) -> Finding | None:
    def create_variant(tests: Sequence[str]) -> Variant:
        variant = _create_variant(case, tests)
        return Variant(variant.label, replace_conditions(variant.plan, beyond_commands=True))

    experiments = case.experiments
    if not experiments.is_passing(create_variant(modules)):
        return None
    preceding_tests = _list_preceding_tests(case, experiments.get_result(create_variant(modules)))
    required = find_required_items(experiments, preceding_tests, create_variant, Status.PASSED)
    if not required:
        return None
    # Running tests outside CI's command may itself be the fix, so the failing variant does that too.
    proof = prove_difference(experiments, create_variant([]), create_variant(required))
    if proof is None:
        return None
    evidence = (
        f"{case.subject} fails alone ({proof.failures}), "
        f"and passes {_format_precondition(required)} ({proof.passes}), "
        "which it needs to have run before it."
    )
    return Finding(
        factors=(Factor(kind=ORDER, name=_format_test_names(required), evidence=evidence),), proof=proof
    )


def _fails_in_isolation(case: Case) -> bool:
    return case.base is case.isolated and case.is_reproduced and "::" in _get_failing_test_id(case)


def _get_failing_test_id(case: Case) -> str:
    """Return the failing test's id, relative to the repository root."""
    assert case.isolated is not None
    return case.isolated.plan.selection.tests[0]


def _create_variant(case: Case, tests: Sequence[str]) -> Variant:
    """Return the variant that runs `tests`, and then the failing test."""
    label = "the test alone"
    if len(tests) > 2:
        label = f"after {format_count(len(tests), 'test')}, from {_format_test_names(tests[:1])}"
    elif tests:
        label = _format_precondition(tests)
    return Variant(label, case.cell.select_tests([*tests, _get_failing_test_id(case)]))


def _list_preceding_tests(case: Case, result: Result) -> list[str]:
    tests = []
    for test in result.tests:
        test_id = case.cell.resolve_test_id(test.id)
        if test_id == _get_failing_test_id(case):
            break
        if test_id and "::" in test_id:
            tests.append(test_id)
    return tests


def _list_other_modules(case: Case, tests: Sequence[str]) -> list[str]:
    """Return the test modules that contain neither one of `tests` nor the failing test."""
    modules = {file for file in case.cell.files if _TEST_MODULE.search(file)}
    for test in case.result.tests:
        test_id = case.cell.resolve_test_id(test.id)
        if test_id:
            modules.add(get_test_module(test_id))
    for test_id in (*tests, _get_failing_test_id(case)):
        modules.discard(get_test_module(test_id))
    return sorted(modules)


def _format_test_names(tests: Sequence[str]) -> str:
    return " and ".join(test.removesuffix(IMPORT_ONLY_SUFFIX) for test in tests)


def _format_precondition(tests: Sequence[str]) -> str:
    if len(tests) == 1 and tests[0].endswith(IMPORT_ONLY_SUFFIX):
        return f"once {_format_test_names(tests)} is imported"
    return f"after {_format_test_names(tests)}"
