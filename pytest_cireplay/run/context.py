"""Holds what the cells of one replay share: the project, the cache, locks, and the Observer."""

import itertools
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Protocol

from filelock import BaseFileLock
from uv import find_uv_bin

from pytest_cireplay.model.plan import CheckoutOptions
from pytest_cireplay.model.project import Project
from pytest_cireplay.model.settings import Indexes
from pytest_cireplay.run.process import Deadline, ProcessRunner
from pytest_cireplay.run.tree.snapshot import Snapshot, take_snapshot
from pytest_cireplay.run.tree.workspace import select_workspace
from pytest_cireplay.store.files import read_record, remove_path, write_record
from pytest_cireplay.store.layout import get_cache_root
from pytest_cireplay.store.locks import GATE, REPLAY, try_lock

_MANIFEST_NAME = "cireplay-contents.json"


class Observer(Protocol):
    """The front end's interface for progress and prompts. It is called from the cells' threads."""

    def report_progress(self, cell: str, doing: str | None, fraction: float | None = None) -> None:
        """Report that `cell` has started the activity `doing`. None means that the cell has finished."""

    def confirm(self, question: str) -> bool:
        """Ask the user a yes/no `question`. Return True if there is no interactive user."""

    @property
    def can_ask(self) -> bool:
        """Return whether there is a user to answer `confirm`."""


class SilentObserver:
    """An Observer that displays nothing and never prompts."""

    can_ask = False

    def report_progress(self, cell: str, doing: str | None, fraction: float | None = None) -> None:
        pass

    def confirm(self, question: str) -> bool:
        return True


class Context:
    """The shared state of one replay, which lists the working tree once. Use it as a context manager."""

    def __init__(
        self,
        project: Project,
        indexes: Indexes,
        *,
        refresh: bool = False,
        observer: Observer | None = None,
        interactive: Literal["tests", "shell"] | None = None,
        outputs: tuple[Path, ...] = (),
        stop: threading.Event | None = None,
        received: Snapshot | None = None,
    ) -> None:
        self.project = project
        self.indexes = indexes
        self.refresh = refresh
        self.started = time.time()
        self.observer: Observer = observer or SilentObserver()
        self.interactive = interactive  # what runs at the user's terminal
        self.outputs = outputs  # cireplay's report files, which are excluded from the snapshot
        self.cache = get_cache_root()
        self.uv = find_uv_bin()  # Called early, as sysconfig's initialization is not thread-safe.
        self.stop = stop or threading.Event()
        self._received_snapshot = received  # the project's files, as a controller listed them
        self.consented = threading.Event()  # set once the user has confirmed a large download
        self.processes = ProcessRunner()
        self._guard = threading.Lock()
        self._mutexes: defaultdict[Hashable, threading.Lock] = defaultdict(threading.Lock)
        self._results: dict[Hashable, Any] = {}
        self._file_locks: dict[str, BaseFileLock] = {}
        self._lock_counts: Counter[str] = Counter()

    def __enter__(self) -> Context:
        return self

    def __exit__(self, *error: object) -> None:
        self.processes.close()
        if replay_lock := self._results.pop(REPLAY, None):
            replay_lock.release()

    def create_deadline(self, seconds: float | None = None) -> Deadline:
        """Return a Deadline that expires after `seconds`, if given, and that observes the stop event."""
        return Deadline(self.stop, seconds)

    def get_snapshot(self, project: Project) -> Snapshot:
        """Return the snapshot of `project`, which is taken once per replay."""
        if self._received_snapshot and self._received_snapshot.project == project:
            return self._received_snapshot
        return self.compute_once(
            ("snapshot", project), lambda: take_snapshot(project, self.cache, self.outputs)
        )

    def select_workspace(self, project: Project, options: CheckoutOptions) -> Snapshot:
        """Return the files of the project's snapshot that a checkout with `options` creates."""
        snapshot = self.get_snapshot(project)
        return self.compute_once(("workspace", project, options), lambda: select_workspace(snapshot, options))

    def is_first(self, key: Hashable) -> bool:
        """Return True only for this replay's first call with `key`."""
        with self._guard:
            is_first = ("seen", key) not in self._results
            self._results["seen", key] = True
        return is_first

    def remove_if_refreshing(self, entry: Path) -> None:
        """Under `--ci-refresh`, remove the shared cache `entry` before the first cell uses it."""
        if self.refresh:
            self.compute_once(("renew", entry), lambda: remove_path(entry))

    def mark_complete(self, entry: Path) -> None:
        """Record the files of a program that has just been fetched, for `is_complete` and `is_damaged`."""
        write_record(entry / _MANIFEST_NAME, _collect_file_stamps(entry))

    def is_complete(self, entry: Path) -> bool:
        """Return whether `mark_complete` was called for `entry`."""
        return (entry / _MANIFEST_NAME).is_file()

    def is_damaged(self, entry: Path) -> bool:
        """Return whether files of `entry` are missing or modified.

        It is checked only under `--ci-refresh`.
        """
        if not self.refresh or not entry.exists():
            return False
        expected = read_record(entry / _MANIFEST_NAME)
        return not expected.items() <= _collect_file_stamps(entry).items()

    def get_mutex(self, key: Hashable) -> threading.Lock:
        """Return the lock that this replay's threads share for `key`."""
        with self._guard:
            return self._mutexes[key]

    def compute_once[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the memoized result of `compute`.

        The first caller with `key` runs it, and the others wait.
        """
        with self.get_mutex(("once", key)):
            if key not in self._results:
                self._results[key] = compute()
            result: T = self._results[key]
            return result

    @contextmanager
    def lock_entry(self, entry: Path, cell: str) -> Iterator[None]:
        """Lock the cache `entry` against other processes. The cells of this replay share the lock."""
        self._acquire_lock(entry.name, cell, wait=True)
        with self._release_on_exit(entry.name):
            yield

    @contextmanager
    def lock_first_free_entry(self, entry: Path, cell: str) -> Iterator[Path]:
        """Lock and yield the first of `entry`, `entry-2`, `entry-3`... that no other process has locked."""
        names = itertools.chain([entry.name], (f"{entry.name}-{number}" for number in itertools.count(2)))
        name = next(name for name in names if self._acquire_lock(name, cell, wait=False))
        with self._release_on_exit(name):
            yield entry.with_name(name)

    def _acquire_lock(self, name: str, cell: str, *, wait: bool) -> bool:
        """Acquire the file lock `name` or increment its count. Without `wait`, return False if it is busy."""
        self.compute_once(REPLAY, lambda: self._acquire_replay_lock(cell))
        with self.get_mutex(("file lock", name)):
            if not self._lock_counts[name]:
                lock = self._wait_for_lock(name, cell) if wait else try_lock(self.cache, name)
                if lock is None:
                    return False
                self._file_locks[name] = lock
            self._lock_counts[name] += 1
        return True

    @contextmanager
    def _release_on_exit(self, name: str) -> Iterator[None]:
        try:
            yield
        finally:
            with self.get_mutex(("file lock", name)):
                self._lock_counts[name] -= 1
                if not self._lock_counts[name]:
                    self._file_locks.pop(name).release()

    def _acquire_replay_lock(self, cell: str) -> BaseFileLock:
        """Wait for a running prune to finish, and acquire a lock that blocks later ones."""
        gate = self._wait_for_lock(GATE, cell, "`cireplay cache prune`")
        try:
            number = 1
            while (lock := try_lock(self.cache, f"{REPLAY}-{number}")) is None:
                number += 1
            return lock
        finally:
            gate.release()

    def _wait_for_lock(self, name: str, cell: str, holder: str = "another replay") -> BaseFileLock:
        while (lock := try_lock(self.cache, name, 0.2)) is None:
            self.create_deadline().check_stop()
            self.observer.report_progress(cell, f"waiting for {holder}")
        return lock


def _collect_file_stamps(directory: Path) -> dict[str, str]:
    """Return the size and mtime of each file below `directory`, by relative path."""
    stamps = {}
    for path in directory.rglob("*"):
        if path.is_file() and path.name != _MANIFEST_NAME:
            status = path.stat()
            stamps[str(path.relative_to(directory))] = f"{status.st_size} {status.st_mtime_ns}"
    return stamps
