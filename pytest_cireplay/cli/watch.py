"""Replays each time that a file of the working tree is saved, for `cireplay run --watch`."""

import argparse
import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import watchfiles

from pytest_cireplay.cli.common import print_message
from pytest_cireplay.cli.terminal_replay import TerminalReplay
from pytest_cireplay.errors import CIReplayError, Stopped, UsageError
from pytest_cireplay.model.project import Project
from pytest_cireplay.project import query_git
from pytest_cireplay.replay.request import Request
from pytest_cireplay.report.wording import format_name_list
from pytest_cireplay.run.tree.snapshot import take_snapshot
from pytest_cireplay.store.layout import get_cache_root

# A save causes several events within a few milliseconds. They count as one change.
_DEBOUNCE_MILLISECONDS = 10
_POLL_TIMEOUT_MILLISECONDS = 50


def watch_and_replay(request: Request, args: argparse.Namespace, read_again: Callable[[], Request]) -> int:
    """Replay now and after each save, until Ctrl-C. `read_again` reads the sources and settings anew."""
    replayer, project = TerminalReplay(request, args), request.project
    outputs = [Path(name).resolve() for name in (*request.settings.report, args.junitxml) if name]
    inputs = {Path(source).resolve() for source in request.sources}
    for changed in _iterate_saves(project, outputs):
        if changed:
            saved = list(filter(Path.exists, changed)) or changed  # An editor's temporary file is gone.
            names = format_name_list([os.path.relpath(path) for path in sorted(saved)])
            replayer.print_lines([[], [(f"Changed: {names}", "bold")]])
        try:
            if any(_affects_request(path, inputs) for path in changed):
                replayer = TerminalReplay(read_again(), args)
            elif project.git:  # The user may have committed.
                commit = query_git(project.root, "rev-parse", "--verify", "-q", "HEAD")
                replayer.request = replace(replayer.request, project=replace(project, commit=commit))
            exit_code, _ = replayer.replay()
            if exit_code == Stopped.exit_code:
                break
        except CIReplayError as error:  # A file may be saved half-written.
            print_message(f"error: {error}")
        replayer.print_lines([[("Waiting for a save. Ctrl-C ends.", "cyan")]])
    return Stopped.exit_code


def _affects_request(path: Path, sources: Collection[Path]) -> bool:
    """Return whether a change of `path` can affect the list of cells or the settings."""
    return path.name == "pyproject.toml" or ".github" in path.parts or path in sources


def _iterate_saves(project: Project, outputs: Collection[Path]) -> Iterator[set[Path]]:
    """Yield an empty set once the watcher is active, and then the files of each save, without missing any."""
    new_directories: set[Path] = set()
    pending: set[Path] | None = set()  # yielded as soon as the watcher is active
    while True:
        for events in _iterate_events(_list_watched_directories(project, outputs) | new_directories):
            changed = _remove_ignored({Path(name) for _, name in events}, project, outputs)
            if added := set(filter(Path.is_dir, changed)):
                new_directories.update(
                    Path(inner) for directory in added for inner, _, _ in os.walk(directory)
                )
                pending = changed
                break  # Start a new watch, which has the new directories too.
            if changed or pending is not None:
                yield changed | (pending or set())
                pending = None


def _list_watched_directories(project: Project, outputs: Collection[Path]) -> set[Path]:
    """Return the directories that cells get a copy of. A recursive watch would also walk every venv."""
    names = {name.rpartition("/")[0] for name in take_snapshot(project, get_cache_root(), outputs).digests}
    directories = {project.root}
    for path in map(Path, names):
        directories.update(project.root / directory for directory in (path, *path.parents))
    return directories


def _iterate_events(directories: Collection[Path]) -> Iterator[set[tuple[watchfiles.Change, str]]]:
    """Yield each batch of changes in these directories, and an empty one whenever there is a pause."""
    try:
        yield from watchfiles.watch(
            *filter(Path.is_dir, directories),
            recursive=False,
            step=_DEBOUNCE_MILLISECONDS,
            rust_timeout=_POLL_TIMEOUT_MILLISECONDS,
            yield_on_timeout=True,
        )
    except OSError as error:
        raise UsageError(
            f"the working tree cannot be watched ({error}). Set WATCHFILES_FORCE_POLLING=1 to poll it."
        ) from None


def _remove_ignored(paths: set[Path], project: Project, outputs: Collection[Path]) -> set[Path]:
    """Return `paths` without those that git ignores or cireplay writes. The latter would cause a loop."""
    paths = {
        path
        for path in paths - {*outputs, get_cache_root(), get_cache_root().parent}
        if not _is_redirected_output(path)
    }
    if not paths or not project.git:
        return paths
    ignored = query_git(project.root, "-c", "core.quotePath=false", "check-ignore", "--", *map(str, paths))
    return paths - {Path(name) for name in (ignored or "").splitlines()}


def _is_redirected_output(path: Path) -> bool:
    """Return whether stdout or stderr is redirected to `path`."""
    with suppress(OSError, ValueError):
        streams = [os.fstat(stream.fileno()) for stream in (sys.stdout, sys.stderr)]
        return any(os.path.samestat(path.stat(), stream) for stream in streams)
    return False
