"""Defines the inputs of the detectors: a failed cell, and one failure in it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from pytest_cireplay.experiments.engine.symptom import Symptom
from pytest_cireplay.experiments.engine.variants import Experiments, Variant
from pytest_cireplay.experiments.why.history import JobHistory
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import Result
from pytest_cireplay.model.why import GreenRun, UserMachine


@dataclass(frozen=True, kw_only=True)
class FailedCell:
    """A cell whose failures `why` explains, with its context."""

    plan: ReplayPlan  # the whole job, at CI's commit if that is available
    failed_in_ci: bool  # False if the source has no results, as with a workflow file
    files: Collection[str]  # the paths in the tested tree
    history: JobHistory
    user_machine: UserMachine
    find_green_run: Callable[[], GreenRun | None]  # lazy, because it may call the GitHub API
    sibling_pythons: tuple[str, ...] = ()  # the Python versions of the job's cells that did not fail
    requires_python: str | None = None
    build_requirements: tuple[str, ...] = ()
    named_tests: tuple[str, ...] = ()  # if given, only these of CI's failed tests are examined

    @property
    def start_time(self) -> datetime:
        """Return when the CI job started, or the current time if it has run only locally."""
        job = self.plan.cell.ci
        if job and job.started:
            return job.started
        return self.user_machine.now

    def resolve_test_id(self, test_id: str) -> str | None:
        """Return `test_id` relative to the repository root, or None if its file is not in the tree."""
        path, separator, name = test_id.partition("::")
        plan = self.plan
        project_directory = plan.project_directory.removeprefix(plan.layout.checkout).strip("/")
        candidates = [f"{project_directory}/{path}", path]
        if plan.cell.ci and plan.cell.ci.test_directory:
            candidates.insert(0, f"{plan.cell.ci.test_directory}/{path}")
        for candidate in candidates:
            if candidate in self.files:
                return candidate + separator + name
        matching = [file for file in self.files if file.endswith(f"/{path}")]
        if len(matching) != 1:
            return None
        return matching[0] + separator + name

    def select_tests(self, test_ids: Sequence[str]) -> ReplayPlan:
        """Return the plan that runs only `test_ids`, in that order."""
        plan = self.plan
        return replace(
            plan,
            selection=replace(plan.selection, tests=tuple(test_ids), from_ci=True),
            conditions=replace(plan.conditions, in_order=True),
        )


@dataclass(frozen=True, kw_only=True)
class Case:
    """A failure whose rate has been measured."""

    cell: FailedCell
    experiments: Experiments
    base: Variant  # what the detectors vary: the test alone if it fails so, or else usually the whole job
    isolated: Variant | None  # the failing test on its own, if it can be selected

    @property
    def plan(self) -> ReplayPlan:
        """Return the plan that experiments change."""
        return self.base.plan

    @property
    def result(self) -> Result:
        """Return a Result of the base variant, preferring one with the failure."""
        return self.experiments.get_result(self.base)

    @property
    def symptom(self) -> Symptom:
        """Return the failing test or step."""
        return self.experiments.symptom

    @property
    def subject(self) -> str:
        """Return the failing test or step, as the subject of a sentence."""
        return self.symptom.subject

    @property
    def is_reproduced(self) -> bool:
        """Return whether the failure has occurred locally."""
        return self.experiments.count_runs(self.base).failed > 0

    @property
    def is_flaky(self) -> bool:
        """Return whether the base variant has both failed and passed."""
        return self.experiments.count_runs(self.base).is_flaky

    def derive_variant(self, parent: Variant, label: str, plan: ReplayPlan) -> Variant:
        """Return a variant of `parent`. Its label starts with the parent's, unless that is the base."""
        if parent is not self.base:
            label = f"{parent.label}, {label}"
        return Variant(label, plan)
