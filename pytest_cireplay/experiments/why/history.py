"""Provides the history of a job: its commits, and its plan at each of them."""

from collections.abc import Sequence
from dataclasses import fields, replace
from datetime import UTC, datetime

from pytest_cireplay.model.machine import Machine
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.project import Project
from pytest_cireplay.model.why import Commit
from pytest_cireplay.plan.draft import Tree
from pytest_cireplay.plan.planner import plan_cell
from pytest_cireplay.project import has_edits, query_git
from pytest_cireplay.replay.request import Request
from pytest_cireplay.sources.pairing import define_at_commit

_MAX_COMMITS = 5000


class JobHistory:
    """The history of the job that a plan replays. It never writes to the repository.

    `project` is the tested tree. Its uncommitted edits count as a commit dated `now`.
    """

    def __init__(
        self, plan: ReplayPlan, request: Request, project: Project, machine: Machine, now: datetime
    ) -> None:
        self._cell = next(cell for cell in request.cells if cell.id == plan.cell.id)
        self._tested_commit = plan.commit
        self._request = request
        self._project = project
        self._machine = machine
        self._now = now
        settings = replace(request.settings, failed=False, anyway=True, checkout=False)
        self._tree = Tree(request.project, settings, request.run.cells)
        self._commits_by_tip: dict[str | None, list[Commit]] = {}
        self._plans_by_commit: dict[str | None, ReplayPlan] = {}

    def list_commits(self, tip: str | None = None) -> Sequence[Commit]:
        """Return `tip` and its first parents, newest first. None is the tested tree."""
        if tip not in self._commits_by_tip:
            commits = self._read_log("--first-parent", tip or "HEAD", "--")
            if tip is None and commits and has_edits(self._project, untracked=True):
                commits.insert(0, Commit(id="", subject="your uncommitted edits", date=self._now))
            self._commits_by_tip[tip] = commits
        return self._commits_by_tip[tip]

    def find_merge_base(self, first: str, second: str) -> str | None:
        """Return the newest common ancestor of the commits `first` and `second`."""
        return self._run_git("merge-base", "--end-of-options", first, second) or None

    def list_changed_files(self, commit: Commit) -> Sequence[str]:
        """Return the files that differ from the commit's first parent."""
        if commit.id:
            return self._read_git_entries(
                "diff-tree", "-r", "-z", "--name-only", *commit.parents[:1], commit.id
            )
        return [entry[len("XY ") :] for entry in self._read_git_entries("status", "-z", "--no-renames")]

    def move_to_commit(self, plan: ReplayPlan, commit: str) -> ReplayPlan:
        """Return the plan at `commit`, updating each field for which that commit's workflow differs."""
        tested, other = self._get_plan_at(self._tested_commit), self._get_plan_at(commit)
        changes = {}
        for field in fields(ReplayPlan):
            value = getattr(other, field.name)
            if field.name not in ("cell", "baseline") and value != getattr(tested, field.name):
                changes[field.name] = value
        return replace(plan, **changes, commit=commit)

    def _get_plan_at(self, commit: str | None) -> ReplayPlan:
        if commit not in self._plans_by_commit:
            cell, request = self._cell, self._request
            if commit:
                cell = define_at_commit(cell, request.project, commit, request.references)
            self._plans_by_commit[commit] = plan_cell(cell, self._tree, self._machine)
        return self._plans_by_commit[commit]

    def _read_log(self, *arguments: str) -> list[Commit]:
        options = (f"--max-count={_MAX_COMMITS}", "--no-show-signature", "-z", "--format=%H%n%P%n%ct%n%s")
        commits = []
        for entry in self._read_git_entries("log", *options, *arguments):
            commit, parents, seconds, subject = entry.split("\n", 3)
            date = datetime.fromtimestamp(int(seconds or 0), UTC)
            commits.append(Commit(id=commit, subject=subject, date=date, parents=tuple(parents.split())))
        return commits

    def _read_git_entries(self, *arguments: str) -> list[str]:
        """Return the entries that git prints with `-z`."""
        return [entry for entry in self._run_git(*arguments).split("\0") if entry]

    def _run_git(self, *arguments: str) -> str:
        if not self._project.git:
            return ""
        return query_git(self._project.root, *arguments) or ""
