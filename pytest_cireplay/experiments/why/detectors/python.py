"""`python`: the same code and packages pass on another version of Python."""

import re
from dataclasses import replace

from pytest_cireplay.conventions.pythons import get_minor_version
from pytest_cireplay.experiments.engine.proof import prove_difference
from pytest_cireplay.experiments.engine.variants import Variant
from pytest_cireplay.experiments.packages.versions import PYTHON_RELEASE_DATES
from pytest_cireplay.experiments.why.case import Case
from pytest_cireplay.experiments.why.commit_search import add_required_commit
from pytest_cireplay.experiments.why.detector import Detector, Finding, Priority
from pytest_cireplay.model.why import CauseKind, Factor
from pytest_cireplay.requirements import allows_python

_MAX_PYTHONS = 4
_MAX_LISTED_PACKAGES = 5


class PythonVersionDetector(Detector):
    """Runs the job on the Pythons of the sibling cells and of the user, and on adjacent versions."""

    kind = CauseKind("python", "Python {name}")

    def get_priority(self, case: Case) -> Priority | None:
        if not case.is_reproduced or case.plan.existing_python or case.result.python is None:
            return None
        # In a workflow file no cell is known to have passed.
        has_green_siblings = case.cell.sibling_pythons and case.cell.failed_in_ci
        return Priority.LIKELY if has_green_siblings else Priority.LATER

    def detect(self, case: Case) -> Finding | None:
        replaced = case.plan.replaced_python or case.plan.python
        for version in _list_candidate_versions(case):
            other = Variant(
                f"on Python {version}", replace(case.plan, python=version, replaced_python=replaced)
            )
            if case.experiments.is_passing(other):
                return self._prove_python(case, other)
        return None

    def _prove_python(self, case: Case, other: Variant) -> Finding | None:
        base_result, other_result = case.result, case.experiments.get_result(other)
        if other_result.python == base_result.python:
            return None  # The job's own steps choose the interpreter.
        proof = prove_difference(case.experiments, case.base, other)
        if proof is None:
            return None
        evidence = (
            f"{case.subject} passes on Python {other_result.python} ({proof.passes}), "
            f"and fails on Python {base_result.python} ({proof.failures})."
        )
        differing = other_result.list_changed_packages(base_result)
        changed_packages = [name for name in differing if name not in ("pip", "setuptools")]
        if changed_packages:
            evidence += (
                f" That Python got other releases of {', '.join(changed_packages[:_MAX_LISTED_PACKAGES])}."
            )
        factor = Factor(kind=self.kind, name=case.plan.cell.python or base_result.python, evidence=evidence)
        return add_required_commit(case, Finding(factors=(factor,), proof=proof), since=None)


def _list_candidate_versions(case: Case) -> list[str]:
    """Return one version for each candidate minor version, the most likely to pass first."""
    cell = case.cell
    base_version = get_minor_version(case.result.python or "")
    green = cell.find_green_run()
    green_version = green.python if green else None
    by_minor: dict[str, str] = {}
    for version in (
        green_version,
        *cell.sibling_pythons,
        cell.user_machine.python,
        *_list_adjacent_versions(base_version),
    ):
        if (
            version
            and get_minor_version(version) != base_version
            and allows_python(cell.requires_python, version)
        ):
            by_minor.setdefault(get_minor_version(version), version)
    return list(by_minor.values())[:_MAX_PYTHONS]


def _list_adjacent_versions(version: str) -> list[str]:
    """Return the CPython versions nearest to `version`, starting with its own minor version.

    That one is a candidate if `version` is PyPy or a free-threaded build.
    """
    match = re.search(r"3\.(\d+)", version)
    if match is None:
        return []
    candidates = [f"3.{int(match[1]) + distance}" for distance in (0, -1, 1, -2, 2)]
    return [candidate for candidate in candidates if candidate in PYTHON_RELEASE_DATES]
