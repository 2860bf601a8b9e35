"""Writes the report files that the user requested."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pytest_cireplay.errors import UsageError
from pytest_cireplay.project import find_project, query_git

REPORT_SUFFIXES = (".json", ".md", ".html")


def validate_report_path(path: Path, sources: Iterable[str]) -> None:
    """Raise UsageError for an invalid report `path`. Call this before the replay, so no result is lost."""
    if path.suffix.lower() not in REPORT_SUFFIXES:
        raise UsageError(f"{path}: a report's name must end in one of {', '.join(REPORT_SUFFIXES)}.")
    if path.is_dir():
        raise UsageError(f"{path} is a directory. Pass a file path for the report.")
    validate_output_path(path, sources)


def validate_output_path(output: Path, sources: Iterable[str] = ()) -> None:
    """Raise UsageError if writing `output` would overwrite a source or follow a committed symlink."""
    absolute_path = output.absolute()
    for path in (absolute_path, *absolute_path.parents):
        if path.is_symlink() and _is_committed(path):
            raise UsageError(
                f"{output} is not written: {path} is a symlink in the project, which could point to any "
                "file. Use another path."
            )
    for source in sources:
        with suppress(OSError, ValueError):  # `output` does not exist yet, or the source is not a file.
            if output.samefile(source):
                raise UsageError(f"{output} is a source, and would be overwritten. Use another path.")


def _is_committed(symlink: Path) -> bool:
    """Return whether the project supplied `symlink`. Without git, every symlink in the tree counts."""
    project = find_project(Path.cwd())
    directory = symlink.parent.resolve()
    if not directory.is_relative_to(project.root):
        return False
    arguments = (
        "--literal-pathspecs",
        "ls-files",
        "--recurse-submodules",
        "--",
        str(directory / symlink.name),
    )
    return not project.git or query_git(project.root, *arguments) != ""


def write_output_file(path: Path, text: str) -> None:
    """Write `text` to `path`, creating its parent directories. Raises UsageError."""
    validate_output_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}. Use another path.") from error
