"""Sends working trees and cells from the controller to one xdist worker, and receives its results."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from pytest_cireplay.errors import CellError
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.project import Project
from pytest_cireplay.project import check_out_commit_copy
from pytest_cireplay.run.context import Context
from pytest_cireplay.text import sanitize
from pytest_cireplay.workers.link import Link, WorkerDied, WorkerLost
from pytest_cireplay.workers.protocol import Message, SharedTree, WorkerOptions
from pytest_cireplay.workers.schedule import Schedule
from pytest_cireplay.workers.tree import TreeSender

_PROGRESS_BAR_MIN_FILES = 1000


class Dispatcher:
    """Feeds one worker the cells of a Schedule, from a dedicated thread."""

    def __init__(
        self,
        link: Link,
        options: WorkerOptions,
        schedule: Schedule,
        context: Context,
        get_sender: Callable[[Project], TreeSender],
    ) -> None:
        self._link = link
        self._options = options
        self._schedule = schedule
        self._context = context
        self._get_sender = get_sender
        self._trees: set[Project] = set()  # the trees that the worker has
        self._assigned: dict[str, ReplayPlan] = {}  # the cells that have no result yet, by id
        self._unsent: list[ReplayPlan] = []  # the assigned cells that have not been sent yet
        # Prompts from the worker are queued, because an answer must not be sent in the middle of a tree.
        self._questions: list[str] = []

    def take_cell(self) -> bool:
        """Take a cell from the Schedule if the worker has capacity. Return whether one was taken."""
        if len(self._assigned) >= self._options.jobs:
            return False
        plan = self._schedule.take_next_cell(self._link.name, busy=list(self._assigned.values()))
        if plan is None:
            return False
        self._assigned[plan.cell.id] = plan
        self._unsent.append(plan)
        return True

    def run(self) -> None:
        """Serve the worker until the replay stops or the worker is permanently lost."""
        while not self._context.stop.is_set():
            try:
                self._serve_once()
            except Exception as error:  # Catch everything, so that no cell waits forever.
                # Ctrl-C reaches a local worker, and ssh, before the controller sets `stop`.
                if self._context.stop.wait(0.3) or not self._recover(error):
                    break
        self._link.close()

    def _serve_once(self) -> None:
        while self.take_cell():
            pass
        while self._unsent:
            self._send_cell(self._unsent.pop(0))
        while self._questions:
            question = self._questions.pop(0)
            answer = self._context.observer.confirm(f"{self._link.name}: {question}")
            self._link.send(Message.ANSWER, question, answer)
        self._handle_next_message()

    def _recover(self, error: Exception) -> bool:
        """Fail the worker's assigned cells, and return whether the worker could be restarted.

        One of those cells may have killed the worker, so none is retried.
        """
        link = self._link
        reason = sanitize(str(error) if isinstance(error, WorkerLost) else f"could not be served ({error!r})")
        lost_cells = list(self._assigned.values())
        self._trees, self._unsent, self._questions = set(), [], []
        for plan in lost_cells:
            self._fail_cell(
                plan, f"worker {link.name} {reason} while it ran this cell. Run the cell again: --lf."
            )
        if lost_cells and isinstance(error, WorkerDied):
            with suppress(WorkerLost):
                link.reconnect()
                link.handshake(self._options)
                return True
        self._schedule.remove_worker(link.name, reason)
        return False

    def _send_cell(self, plan: ReplayPlan) -> None:
        """Send a plan to the worker, preceded by its tree if the worker does not have that yet."""
        project, sender = self._context.project, None
        if not self._link.is_local:
            try:
                project = self._get_tested_project(plan)
                sender = self._get_sender(project)
            except (CellError, OSError) as error:
                self._fail_cell(plan, sanitize(str(error)), sanitize(getattr(error, "output", "")))
                return
            plan = replace(plan, commit=None)  # The tree that is sent is already at that commit.
        if project not in self._trees:
            if sender:
                self._send_tree(sender, plan.cell.id)
            else:
                self._share_tree(project)
            self._trees.add(project)
        self._link.send(Message.RUN, str(project.root), plan)

    def _get_tested_project(self, plan: ReplayPlan) -> Project:
        """Return the working tree, or a checkout of the commit that the plan tests."""
        project, job = self._context.project, plan.cell.ci
        if not plan.commit:
            return project
        if job is None:
            return check_out_commit_copy(project, plan.commit, None, ())
        return check_out_commit_copy(project, plan.commit, job.repository, job.parents)

    def _share_tree(self, project: Project) -> None:
        """Send a local worker the path of `project`."""
        outputs = tuple(map(str, self._context.outputs))
        tree = SharedTree(
            directory=project.directory, git=project.git, commit=project.commit, outputs=outputs
        )
        self._link.send(Message.TREE, str(project.root), tree)

    def _send_tree(self, sender: TreeSender, cell: str) -> None:
        """Send a remote worker the list of the tree's files, and then each file that it lacks."""
        link, context = self._link, self._context
        link.send(Message.TREE, str(sender.project.root), sender.build_manifest())
        while (missing_files := self._handle_next_message()) is None:
            context.create_deadline().check_stop()
        for index in sender.send_files(missing_files, link.send_raw):
            context.create_deadline().check_stop()
            fraction = index / len(missing_files) if len(missing_files) > _PROGRESS_BAR_MIN_FILES else None
            context.observer.report_progress(cell, f"sending the working tree to {link.name}", fraction)

    def _handle_next_message(self) -> list[str] | None:
        """Handle the worker's next message, if any. Return the file names if it is MISSING_FILES."""
        worker = self._link.name
        match self._link.receive():
            case (Message.PROGRESS, cell, doing, fraction):
                self._context.observer.report_progress(cell, doing and f"{doing} on {worker}", fraction)
            case (Message.ASK, question):
                self._questions.append(question)
            case (Message.RESULT, result):
                self._schedule.finish_cell(self._assigned.pop(result.cell.id), result, worker)
            case (Message.MISSING_FILES, names):
                return list(names)
        return None

    def _fail_cell(self, plan: ReplayPlan, reason: str, output: str = "") -> None:
        del self._assigned[plan.cell.id]
        self._context.observer.report_progress(plan.cell.id, None)
        self._schedule.fail_cell(plan, reason, worker=self._link.name, output=output)
