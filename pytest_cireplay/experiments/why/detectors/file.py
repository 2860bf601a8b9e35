"""`file`: the test needs a file or an empty directory that the user has and git does not track.

Every replay of the working tree includes untracked files. Ignored files may contain secrets, so only sealed
tests receive them.
"""

import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import PurePosixPath

from pytest_cireplay.experiments.engine.plan_edits import (
    can_seal,
    insert_before_tests,
    is_sealed,
    may_install_while_testing,
    replace_conditions,
    seal_plan,
)
from pytest_cireplay.experiments.engine.variants import Variant
from pytest_cireplay.experiments.why.case import Case
from pytest_cireplay.experiments.why.detector import (
    Detector,
    Finding,
    Priority,
    get_priority_by_mention,
    prove_fix,
)
from pytest_cireplay.experiments.why.required_items import find_required_items
from pytest_cireplay.model.bisect import Status
from pytest_cireplay.model.plan import BASH, PlannedStep, ReplayPlan
from pytest_cireplay.model.why import CauseKind
from pytest_cireplay.text import format_count


class UserFilesDetector(Detector):
    """Adds the user's untracked and ignored files to the copy, and reduces them to a minimal set."""

    kind = CauseKind("file", "a file that is not committed ({name})")

    def get_priority(self, case: Case) -> Priority | None:
        paths = _list_ignored_files(case) + _list_untracked_paths(case)
        if not case.is_reproduced or not paths:
            return None
        if _list_ignored_files(case) and may_install_while_testing(case.plan):
            # Sealing would break the screening run.
            return get_priority_by_mention(case, [PurePosixPath(path).name for path in paths])
        return Priority.SCREENED

    def apply_change(self, case: Case, plan: ReplayPlan) -> ReplayPlan:
        return _add_files(case, plan, _list_ignored_files(case) + _list_untracked_paths(case))

    def detect(self, case: Case) -> Finding | None:
        finding = self._find_required_files(case, _list_untracked_paths(case))
        if finding is None and _list_ignored_files(case):
            return self._find_required_files(case, _list_ignored_files(case) + _list_untracked_paths(case))
        return finding

    def _find_required_files(self, case: Case, paths: Sequence[str]) -> Finding | None:
        if not paths or not case.experiments.is_passing(_create_variant(case, paths)):
            return None
        required = find_required_items(case.experiments, paths, partial(_create_variant, case), Status.PASSED)
        if not required:
            return None
        fixed = _create_variant(case, required)
        reason = "git ignores it" if is_sealed(fixed.plan) else "git does not track it"
        return prove_fix(case, self.kind, " and ".join(required), fixed, in_ci=f"without, as {reason}")


def _list_untracked_paths(case: Case) -> tuple[str, ...]:
    """Return the untracked paths that the copy lacks. A copy of the working tree has the files already."""
    machine = case.cell.user_machine
    if case.plan.commit is None:
        return machine.empty_directories
    return machine.empty_directories + machine.untracked_files


def _list_ignored_files(case: Case) -> tuple[str, ...]:
    return case.cell.user_machine.ignored_files if can_seal(case.plan) else ()


def _create_variant(case: Case, paths: Sequence[str]) -> Variant:
    description = " and ".join(paths) if len(paths) < 3 else format_count(len(paths), "file")
    return Variant(f"with your {description}", _add_files(case, case.plan, paths))


def _add_files(case: Case, plan: ReplayPlan, paths: Sequence[str]) -> ReplayPlan:
    all_ignored = set(_list_ignored_files(case))
    directories, ignored, untracked = [], [], []
    for path in paths:
        if path.endswith("/"):
            directories.append(path)
        elif path in all_ignored:
            ignored.append(path)
        else:
            untracked.append(path)
    plan = replace_conditions(plan, untracked_files=tuple(untracked), ignored_files=tuple(ignored))
    if directories:
        plan = _add_mkdir_step(plan, directories)
    if ignored:
        plan = seal_plan(plan)
    return plan


def _add_mkdir_step(plan: ReplayPlan, directories: Sequence[str]) -> ReplayPlan:
    """Return the plan with a step that creates `directories` before the tests."""
    command = shlex.join(["mkdir", "-p", "--", *directories])
    step = PlannedStep(
        title="Make your empty directories",
        script=f"{command} || true",  # The commit may have a file there.
        shell=BASH,
        working_directory=plan.layout.checkout,
        is_generated=True,
        may_install=False,
    )
    return insert_before_tests(plan, step)
