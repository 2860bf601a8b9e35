"""The worker process: reports its machine, receives the tree, and runs the plans that it is sent."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from pytest_cireplay import machine
from pytest_cireplay.config.indexes import read_indexes
from pytest_cireplay.config.settings import find_python
from pytest_cireplay.errors import CIReplayError, Stopped
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.project import Project
from pytest_cireplay.replay.pool import treat_sigterm_as_interrupt
from pytest_cireplay.replay.replay import replay_cell
from pytest_cireplay.replay.runs import run_once
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.tree.snapshot import Snapshot
from pytest_cireplay.store.layout import get_cache_root
from pytest_cireplay.workers import wire
from pytest_cireplay.workers.paths import translate_paths
from pytest_cireplay.workers.protocol import HEARTBEAT_SECONDS, Manifest, Message, SharedTree, WorkerOptions
from pytest_cireplay.workers.tree import Mirror


def serve(channel: wire.Channel) -> None:
    """Run cells until the controller stops or disconnects. No cell's process or container outlives this."""
    with suppress(KeyboardInterrupt, EOFError), treat_sigterm_as_interrupt():
        [options] = wire.loads(wire.receive_item(channel))
        worker = _Worker(channel, options)
        try:
            worker.serve()
        except (CIReplayError, OSError) as error:
            worker.send(Message.FAILED, str(error))


class _Worker:
    """Handles the controller's messages. As the Observer of its cells, it forwards their progress."""

    def __init__(self, channel: wire.Channel, options: WorkerOptions) -> None:
        self.can_ask = options.can_ask
        self._channel = channel
        self._options = options
        self._contexts: dict[str, Context] = {}  # by the tree's root on the controller
        self._answers: dict[str, Future[bool]] = {}  # by the question
        self._stop = threading.Event()

    def serve(self) -> None:
        """Send READY, and then handle each message. It exits only by an exception."""
        with ExitStack() as cleanup, ThreadPoolExecutor(self._options.jobs) as cells:
            try:
                threading.Thread(target=self._send_heartbeats, daemon=True).start()
                self._send_ready()
                while True:
                    match wire.loads(wire.receive_item(self._channel)):
                        case (Message.TREE, root, tree):
                            self._contexts[root] = cleanup.enter_context(self._open_tree(root, tree, cleanup))
                        case (Message.RUN, root, plan):
                            cells.submit(self._run_plan, plan, root)
                        case (Message.ANSWER, question, answer):
                            self._answers.pop(question).set_result(answer)
            finally:
                self._stop.set()

    def send(self, *message: object) -> None:
        """Send the controller a message, from any thread."""
        with suppress(OSError):  # The controller disconnected, which `serve` detects separately.
            self._channel.send(wire.dumps(*message))

    def report_progress(self, cell: str, doing: str | None, fraction: float | None = None) -> None:
        """Send the controller the activity `doing` that `cell` has started.

        None means that it has finished.
        """
        self.send(Message.PROGRESS, cell, doing, fraction)

    def confirm(self, question: str) -> bool:
        """Ask the user `question` through the controller, and return whether the answer is yes."""
        answer = self._answers.setdefault(question, Future())
        self.send(Message.ASK, question)
        while not wait([answer], 0.1).done:
            if self._stop.is_set():
                return False
        return answer.result()

    def _send_heartbeats(self) -> None:
        while not self._stop.wait(HEARTBEAT_SECONDS):
            self.send(Message.ALIVE)

    def _send_ready(self) -> None:
        local_machine = machine.inspect_machine(**self._options.detect)
        python = self._options.python and find_python(self._options.python, Path.cwd())
        self.send(Message.READY, local_machine, python)

    def _open_tree(self, root: str, tree: SharedTree | Manifest, cleanup: ExitStack) -> Context:
        """Return the Context for the cells of a tree, once its files are here."""
        if isinstance(tree, SharedTree):
            project = Project(root=Path(root), directory=tree.directory, git=tree.git, commit=tree.commit)
            return self._create_context(project, outputs=tuple(map(Path, tree.outputs)))
        mirror = Mirror(tree, get_cache_root(), cleanup)
        missing_files = mirror.remove_outdated()
        self.send(Message.MISSING_FILES, missing_files)
        project, snapshot = mirror.receive_files(missing_files, self._channel)
        return self._create_context(project, received=snapshot)

    def _create_context(
        self, project: Project, *, outputs: tuple[Path, ...] = (), received: Snapshot | None = None
    ) -> Context:
        return Context(
            project,
            read_indexes(),
            refresh=self._options.refresh,
            observer=self,
            outputs=outputs,
            stop=self._stop,
            received=received,
        )

    def _run_plan(self, plan: ReplayPlan, root: str) -> None:
        try:
            context = self._contexts[root]
            plan = translate_paths(plan, root, context.project.root)
            replay = run_once if self._options.single_run else replay_cell
            result = replay(plan, context, narrowed=self._options.narrowed)
            self.send(Message.RESULT, replace(result, cell=Cell(id=plan.cell.id)))
        except Stopped:
            pass
        except Exception as error:  # The controller must not wait for this cell for ever.
            self.send(Message.FAILED, f"{type(error).__name__}: {error}")
