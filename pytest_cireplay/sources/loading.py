"""Opens what the user named as a source: a file, a directory, standard input or a URL."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.ci import ResolvedReferences, Run, SourceWarning
from pytest_cireplay.sources.dispatch import WorkflowFile, read_stream
from pytest_cireplay.sources.merge import merge_runs
from pytest_cireplay.text import format_suggestion
lazy from pytest_cireplay.sources import github
lazy from pytest_cireplay.sources.log_directory import read_directory
lazy from pytest_cireplay.sources.workflow import read_workflow

_URL = re.compile(r"https?://|(?:www\.)?github\.com/", re.IGNORECASE)


@dataclass(frozen=True)
class OpenedSources:
    """The parsed sources. Workflows depend on resolved references, so `evaluate` re-reads them each time."""

    runs: Sequence[Run]  # one per document, and one for each source's logs
    workflows: Sequence[WorkflowFile]
    event: str

    def evaluate(self, references: ResolvedReferences) -> Run:
        """Return the merged sources. An invalid workflow in a directory is only a warning."""
        runs = list(self.runs)
        logged = [job for run in self.runs for job in run.jobs]
        errors = []
        for file in self.workflows:
            try:
                runs.append(
                    read_workflow(
                        file.text,
                        file.source,
                        path=file.path,
                        event=self.event,
                        logged=logged,
                        references=references,
                    )
                )
            except SourceError as error:
                if not file.in_directory:
                    raise
                errors.append(str(error))
        if errors and not any(run.cells or run.jobs for run in runs):
            raise SourceError("\n".join(errors))
        return merge_runs([*runs, Run(warnings=tuple(map(SourceWarning, errors)))])


def open_sources(sources: Sequence[str], event: str, cache_directory: Path | None = None) -> OpenedSources:
    """Read `sources`. Parsed log files are cached in `cache_directory`. Raises SourceError."""
    runs, workflows = [], []
    for source in dict.fromkeys(sources):
        for item in _read_source(source, cache_directory, is_only_source=len(sources) == 1):
            if isinstance(item, WorkflowFile):
                workflows.append(item)
            else:
                runs.append(item)
    return OpenedSources(runs, workflows, event)


def _read_source(
    source: str, cache_directory: Path | None, *, is_only_source: bool
) -> list[Run | WorkflowFile]:
    if source == "-":
        if sys.stdin is None:
            raise SourceError("standard input is closed. Name a file in place of `-`.")
        return [read_stream(sys.stdin.buffer, "standard input", None)]
    if not source:
        raise SourceError("a source's name is empty. Give a file, a directory, `-` or a GitHub URL.")
    path = Path(source)
    try:
        if _URL.match(source) and not os.path.lexists(source):
            return [_read_url(source, is_only_source=is_only_source)]
        if source.startswith("~") and not path.exists():  # No shell expands `--ci-replay=~/x`.
            path = Path(os.path.expanduser(source))  # noqa: PTH111  # pathlib's raises for an unknown user.
        return _read_path(path, source, cache_directory)
    except FileNotFoundError as error:
        raise SourceError(f"{source} does not exist.{_suggest_file_name(path)}") from error
    except OSError as error:
        raise SourceError(f"{source} cannot be read: {error.strerror or error}.") from error


def _read_path(path: Path, source: str, cache_directory: Path | None) -> list[Run | WorkflowFile]:
    if path.is_dir():
        return read_directory(path)
    with path.open("rb") as stream:
        # The path may be a pipe, as for `<(gh run view --log)`.
        is_regular_file = path.is_file() and stream.seekable()
        return [read_stream(stream, source, path if is_regular_file else None, cache_directory)]


def _read_url(url: str, *, is_only_source: bool) -> Run:
    return github.read_url(url, requires_log=is_only_source)


def _suggest_file_name(path: Path) -> str:
    try:
        return format_suggestion(path.name, [entry.name for entry in path.parent.iterdir()])
    except OSError:
        return ""
