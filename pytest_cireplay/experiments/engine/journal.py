"""Stores the results of a search until it ends, so that an interrupted search can resume."""

import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import FailureKind, Outcome, Result
from pytest_cireplay.run.context import Context
from pytest_cireplay.serialization import Serializer
from pytest_cireplay.store.files import read_record, remove_path, write_record
from pytest_cireplay.store.layout import CacheDirectory, compute_key

_SERIALIZER = Serializer()


class Journal:
    """The Results of one search, keyed by the working tree's contents and `key_parts`."""

    def __init__(self, context: Context, *key_parts: object) -> None:
        project = context.project
        tree = sorted(context.get_snapshot(project).digests.items())
        key = compute_key(str(project.root), tree, context.indexes.cache_key, *key_parts)
        self._directory = context.cache / CacheDirectory.BISECTIONS / key
        self._get_mutex = context.get_mutex
        self._results: dict[str, Result] = {}
        self.new_results: list[Result] = []  # produced by this process
        self.resumed_count = 0  # the number of Results loaded from an earlier process
        if context.refresh:
            self.discard()

    def get_start_time(self) -> datetime:
        """Return when the search first started, so that a resumed search uses the same dates."""
        file = self._directory / "started.json"
        if "time" not in read_record(file):
            write_record(file, {"time": int(datetime.now(UTC).timestamp())})
        return datetime.fromtimestamp(read_record(file)["time"], UTC)

    def get_result(self, plan: ReplayPlan, repetition: int, replay: Callable[[], Result]) -> Result:
        """Return the Result of this run from memory, from disk, or else by calling `replay`."""
        key = compute_key(plan, repetition)
        with self._get_mutex(("journal", key)):  # Another thread may be executing the same run.
            if key not in self._results:
                self._results[key] = self._resume_or_replay(key, plan, replay)
            return self._results[key]

    def has_result(self, plan: ReplayPlan, repetition: int) -> bool:
        """Return whether the Result of this run is already in memory."""
        return compute_key(plan, repetition) in self._results

    def get_idle_seconds(self) -> float:
        """Return the seconds since the journal was last written, or 0 if it does not exist."""
        return time.time() - self._directory.stat().st_mtime if self._directory.exists() else 0

    def discard(self) -> None:
        """Delete the stored Results."""
        remove_path(self._directory)

    def _resume_or_replay(self, key: str, plan: ReplayPlan, replay: Callable[[], Result]) -> Result:
        file = self._directory / f"{key}.json"
        result = _load_result(file, plan)
        if result:
            self.resumed_count += 1
        else:
            result = replay()
            self.new_results.append(result)
            if _is_cacheable(plan, result):
                _save_result(file, result)
        return result


def _is_cacheable(plan: ReplayPlan, result: Result) -> bool:
    """Return whether `result` may be stored on disk for a resumed search."""
    if plan.conditions.private_variables or plan.conditions.ignored_files:
        return False  # A test may print the user's private values.
    # An install that failed may work next time.
    return result.outcome != Outcome.ERROR and result.failure_kind != FailureKind.UNREACHABLE


def _save_result(path: Path, result: Result) -> None:
    # Omit the cell, which the plan restores, and the evaluated steps, which may contain secrets.
    stored = replace(result, cell=Cell(id=result.cell.id), evaluated_steps=())
    write_record(path, {"result": _SERIALIZER.dumps(stored)})


def _load_result(path: Path, plan: ReplayPlan) -> Result | None:
    """Return the Result stored at `path`, or None if the file is missing or corrupt."""
    try:
        result: Result = _SERIALIZER.loads(read_record(path)["result"])
        return replace(result, cell=plan.cell)
    except KeyError, TypeError, ValueError:
        return None
