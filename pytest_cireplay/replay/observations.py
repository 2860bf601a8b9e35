"""Records how often a failed job's failure has occurred in each tree, to distinguish a fix from chance."""

import contextlib
import pickle
from dataclasses import asdict, dataclass, replace

from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import Result, Verdict
from pytest_cireplay.project import check_out_commit_copy, has_edits
from pytest_cireplay.run.context import Context
from pytest_cireplay.store.files import make_directory, read_record, write_record
from pytest_cireplay.store.layout import CacheDirectory, compute_key


@dataclass(frozen=True, kw_only=True)
class Tally:
    """The runs of one tree with one selection of tests."""

    pass_count: int = 0
    failure_count: int = 0  # the runs that failed as CI did
    seconds: float = 0.0  # the duration of the fastest run

    @property
    def run_count(self) -> int:
        """Return how many runs passed or failed as in CI."""
        return self.pass_count + self.failure_count

    @property
    def is_flaky(self) -> bool:
        """Return whether the same tree has both passed and failed."""
        return bool(self.pass_count and self.failure_count)


class Observations:
    """The cached tallies of one CI job in one checkout, with the settings of one plan."""

    def __init__(self, plan: ReplayPlan, context: Context, result: Result) -> None:
        self._context = context
        job = plan.cell.ci
        assert job is not None
        failure = (plan.cell.id, job.commit, job.started, job.failed_step, job.failed_tests, job.cause)
        settings = (plan.env, plan.pass_env, plan.index_overrides, context.indexes.cache_key, plan.as_of)
        machine = (plan.isolation, plan.network, plan.existing_python, plan.seeds, plan.conditions)
        key = compute_key(str(context.project.root), failure, settings, machine)
        self._tally_file = context.cache / CacheDirectory.CONTROLS / f"{key}.json"
        self._plan_file = self._tally_file.with_suffix(".pickle")
        # With no date, a new release may change the result of an unchanged tree.
        self._packages = None if plan.as_of else sorted(result.packages.items())
        if context.refresh and context.is_first(("observations", key)):
            self._tally_file.unlink(missing_ok=True)
        self._tallies = {name: Tally(**fields) for name, fields in read_record(self._tally_file).items()}

    def get_tally(self, plan: ReplayPlan) -> Tally:
        """Return the recorded runs for the tree and the selection of `plan`."""
        return self._tallies.get(self._get_key(plan), Tally())

    def find_flaky_tally(self) -> Tally | None:
        """Return the tally of any tree that has both passed and failed."""
        return next((tally for tally in self._tallies.values() if tally.is_flaky), None)

    def add_result(self, plan: ReplayPlan, result: Result) -> None:
        """Count a run of `plan`, unless it neither passed nor failed as in CI."""
        has_passed = result.verdict == Verdict.NOT_REPRODUCED
        has_failed = result.verdict == Verdict.REPRODUCED
        if not (has_passed or has_failed):
            return
        tally = self.get_tally(plan)
        self._tallies[self._get_key(plan)] = Tally(
            pass_count=tally.pass_count + has_passed,
            failure_count=tally.failure_count + has_failed,
            seconds=min(tally.seconds or result.seconds, result.seconds),
        )
        write_record(self._tally_file, {name: asdict(each) for name, each in self._tallies.items()})

    def save_failing_plan(self, plan: ReplayPlan) -> None:
        """Store a plan that failed as CI did, with its tree.

        It is the baseline if CI's commit is unavailable.
        """
        project = self._context.project
        snapshot = self._context.get_snapshot(project)
        if plan.commit or project.commit is None or "" not in snapshot.trees:
            return
        commit, pack = project.commit, b""
        if snapshot.untracked or has_edits(project):
            commit, pack = snapshot.trees[""].pack_commit(project.commit)
        make_directory(self._plan_file.parent)
        self._plan_file.write_bytes(pickle.dumps((replace(plan, commit=commit), pack)))

    def load_failing_plan(self) -> ReplayPlan | None:
        """Return the last plan that `save_failing_plan` stored, with its commit checked out."""
        with contextlib.suppress(Exception):  # It is absent or damaged, and pickle may raise anything.
            saved: tuple[ReplayPlan, bytes] = pickle.loads(self._plan_file.read_bytes())
            plan, pack = saved
            check_out_commit_copy(self._context.project, plan.commit or "", None, pack=pack)
            return plan
        return None

    def _get_key(self, plan: ReplayPlan) -> str:
        tree = plan.commit
        if tree is None:
            snapshot = self._context.get_snapshot(self._context.project)
            is_cis_commit = plan.tests_ci_commit and not snapshot.untracked
            tree = snapshot.project.commit if is_cis_commit else snapshot.key
        return compute_key(tree, bool(plan.selection.tests), self._packages)
