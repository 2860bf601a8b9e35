"""Infers the `working-directory` of a logged step, which a log does not show."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_cireplay.model.ci import Job
from pytest_cireplay.model.plan import PlannedStep
from pytest_cireplay.plan.draft import Draft

_FILE = re.compile(r"(?<![\w./$-])(?:\./)?\w[\w.-]*(?:/\w[\w.-]*)*")
_PROJECT_COMMAND = re.compile(
    r"\binstall\b.* [\"']?\.(?![\w/.])|\b(?:uv|poetry|pdm|hatch|pixi) (?!pip)\w|\btox\b"
)
_PROJECT_FILES = ("pyproject.toml", "setup.py", "tox.ini")
_TEST_PATH = re.compile(r"(?:^|/)test\w*(?:/|\.py$|$)")
_MAX_NAME_LENGTH = 200  # The file system raises an error for a much longer name.


def infer_working_directories(steps: Sequence[PlannedStep], draft: Draft, job: Job) -> list[PlannedStep]:
    """Return `steps`, each in the tests' directory if the files that it names exist only there."""
    layout, root = draft.layout, draft.tree.project.root
    workspace_in_tree = posixpath.relpath(layout.workspace, layout.checkout)
    starts_above_tree = workspace_in_tree.startswith("..")  # CI checked the project out into a subdirectory.
    if starts_above_tree:
        base = layout.checkout
    else:
        base, root = layout.workspace, root / workspace_in_tree

    test_directory = job.test_directory or _find_test_directory(steps, root, job)
    if (
        test_directory is None
        or test_directory.startswith(("/", ".."))
        or not (root / test_directory).is_dir()
    ):
        return list(steps)
    directory = posixpath.normpath(f"{base}/{test_directory}")
    if directory == layout.workspace:
        return list(steps)

    name = posixpath.relpath(directory, layout.workspace)
    why = "the log does not show it, and the tests are there"
    moved = []
    for step in steps:
        may_move = step.script is not None and step.working_directory is None
        # A script that mentions the directory is assumed to `cd` into it.
        if (
            may_move
            and not mentions_directory(step.script or "", name)
            and (starts_above_tree or _belongs_in(step, root, test_directory))
        ):
            step = replace(step, working_directory=directory)
            draft.add_step_difference("working-directory", why, local=name)
        moved.append(step)
    return moved


def mentions_directory(text: str, directory: str) -> bool:
    """Return whether `text` contains `directory` as a whole word or as a path component."""
    return bool(re.search(rf"(?<![\w.-]){re.escape(directory)}(?![\w.-])", text))


def _belongs_in(step: PlannedStep, root: Path, directory: str) -> bool:
    """Return whether the files that `step` names are in `directory`, and not in `root`."""
    script = step.script or ""
    names = {name for name in _FILE.findall(script) if len(name) < _MAX_NAME_LENGTH}
    if any((root / directory / name).exists() and not (root / name).exists() for name in names):
        return True
    if any((root / name).exists() and not (root / directory / name).exists() for name in names):
        return False
    if step.runs_tests:
        return True
    has_project = any((root / name).exists() for name in _PROJECT_FILES)
    return bool(_PROJECT_COMMAND.search(script)) and not has_project


def _find_test_directory(steps: Sequence[PlannedStep], root: Path, job: Job) -> str | None:
    """Return the only directory, up to two levels below `root`, with a test path that `root` lacks."""
    path = _find_first_test_path(steps, job)
    if path is None or path.startswith(("/", "..")) or len(path) > _MAX_NAME_LENGTH or (root / path).exists():
        return None
    candidates = [*root.glob("[!.]*"), *root.glob("[!.]*/*")]
    directories = [directory for directory in candidates if (directory / path).exists()]
    return directories[0].relative_to(root).as_posix() if len(directories) == 1 else None


def _find_first_test_path(steps: Sequence[PlannedStep], job: Job) -> str | None:
    """Return the file of the first test that failed, or else a path of tests that a step names."""
    if job.failed_tests:
        return job.failed_tests[0].id.partition("::")[0]
    scripts = "\n".join(step.script or "" for step in steps if step.runs_tests)
    for word in _FILE.finditer(scripts):
        if word[0] != "test" and _TEST_PATH.search(word[0]):  # A bare "test" is a subcommand.
            return word[0]
    return None
