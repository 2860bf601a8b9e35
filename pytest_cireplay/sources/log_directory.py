"""Reads a directory that holds any mix of sources, or a checkout that holds workflows."""

import os
from dataclasses import replace
from pathlib import Path

from pytest_cireplay import limits
from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.ci import Run, SourceWarning
from pytest_cireplay.sources.dispatch import (
    SUPPORTED_FORMATS,
    UnknownFormatError,
    WorkflowFile,
    read_unless_log,
)
from pytest_cireplay.sources.matrix import has_known_axis
from pytest_cireplay.text import format_count
lazy from pytest_cireplay.sources.logs import read_log_directory

_IGNORED_DIRECTORIES = ("node_modules", "__pycache__", "__MACOSX")
_MAX_LISTED_NAMES = 5


def read_directory(directory: Path) -> list[Run | WorkflowFile]:
    """Return the sources in `directory`. An unreadable file is a warning, unless no file is readable."""
    if (directory / ".github" / "workflows").is_dir():
        directory = directory / ".github" / "workflows"
    documents: list[Run | WorkflowFile] = []
    errors: list[str] = []
    unknown_files: list[str] = []
    has_logs = False
    for path in _list_files(directory):
        try:
            document = _read_file(path)
        except UnknownFormatError:
            unknown_files.append(str(path.relative_to(directory)))
        except SourceError as error:
            errors.append(str(error))
        else:
            if document is None:
                has_logs = True
            else:
                documents.append(document)
    if has_logs:  # Logs are read together, since a job may have one file per step.
        documents.append(Run(jobs=read_log_directory(directory)))
    if not documents:
        raise SourceError(
            "\n".join(errors) or f"no file in the directory {directory} is {SUPPORTED_FORMATS}."
        )
    return [*documents, Run(warnings=_build_warnings(directory, errors, unknown_files))]


def _build_warnings(
    directory: Path, errors: list[str], unknown_files: list[str]
) -> tuple[SourceWarning, ...]:
    warnings = [f"skipped: {problem}" for problem in errors]
    if unknown_files:
        names = ", ".join(unknown_files[:_MAX_LISTED_NAMES])
        if len(unknown_files) > _MAX_LISTED_NAMES:
            names += ", ..."
        warnings.append(
            f"{directory}: skipped {format_count(len(unknown_files), 'file')} of unknown format: {names}"
        )
    return tuple(map(SourceWarning, warnings))


def _read_file(path: Path) -> Run | WorkflowFile | None:
    """Return the parsed document at `path`, or None if it is a log."""
    try:
        with path.open("rb") as stream:
            document, _ = read_unless_log(stream, str(path), path)
    except OSError as error:
        raise SourceError(f"{path} cannot be read: {error.strerror}.") from error
    if isinstance(document, WorkflowFile):
        return replace(document, in_directory=True)
    if document and document.cells and not _is_ci_matrix(document):
        raise UnknownFormatError(str(path))
    return document


def _is_ci_matrix(run: Run) -> bool:
    """Return whether `run` is a CI matrix. Any JSON list of objects has the structure of one."""
    return any(cell.ci or cell.outcome or has_known_axis(cell) for cell in run.cells)


def _list_files(directory: Path) -> list[Path]:
    """Return the files in and below the directory, without hidden ones."""
    paths = []
    for parent, directories, files in os.walk(directory):
        directories[:] = [
            name for name in directories if not name.startswith(".") and name not in _IGNORED_DIRECTORIES
        ]
        paths += [Path(parent, name) for name in files if not name.startswith(".")]
        if len(paths) > limits.ARCHIVE_MEMBERS:
            raise SourceError(
                f"{directory} holds over {limits.ARCHIVE_MEMBERS:,} files, the limit. "
                "Name those that you mean."
            )
    return sorted(filter(Path.is_file, paths))
