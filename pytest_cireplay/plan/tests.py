"""Chooses the tests of a cell, when the source does not show them or the user selects some."""

import ast
import posixpath
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_cireplay.conventions import pytorch
from pytest_cireplay.conventions.pytorch.builds import SMOKE_TESTS
from pytest_cireplay.errors import CellError
from pytest_cireplay.model.ci import Job
from pytest_cireplay.model.plan import PlannedStep, Selection
from pytest_cireplay.plan.draft import Draft, Tree


def create_default_steps(draft: Draft, *, prefers_smoke_test: bool = False) -> list[PlannedStep]:
    """Return steps for the user's paths, else the configuration's, else a smoke test, else all tests."""
    tree = draft.tree
    paths = list_selected_paths(tree) or list(tree.settings.tests)
    for path in paths:
        if not tree.contains(path.partition("::")[0]):
            raise CellError(
                f"the tests {path} are not in the working tree. Correct `tests` in [tool.cireplay]."
            )
    if not paths and (prefers_smoke_test or pytorch.is_build_cell(draft.cell)):
        paths = _find_smoke_test_paths(tree)
    scripts = [path for path in paths if _is_plain_script(tree.directory / path)]
    steps = [create_script_step(draft, path) for path in scripts]
    pytest_paths = [path for path in paths if path not in scripts]
    if pytest_paths or not scripts:
        steps.append(create_pytest_step(draft, pytest_paths))
    return steps


def list_selected_paths(tree: Tree) -> list[str]:
    """Return the test paths of the command line, relative to the project's directory."""
    paths = []
    for test in tree.settings.selection.tests:
        path, separator, name = test.partition("::")
        paths.append(posixpath.relpath(f"/{path}", f"/{tree.project.directory}") + separator + name)
    return paths


def create_script_step(draft: Draft, path: str) -> PlannedStep:
    """Return the step that runs a file as a script."""
    command = shlex.join(["python", _escape_pytest_path(path)])
    return draft.create_step(command, command, tests=True)


def create_pytest_step(draft: Draft, paths: Sequence[str]) -> PlannedStep:
    """Return the step that runs pytest on the files of `paths`. The probe picks the tests in them."""
    if draft.tree.settings.selection.tests:
        paths = [path.partition("::")[0] for path in paths]
    arguments = [_escape_pytest_path(path) for path in dict.fromkeys(paths)]
    command = shlex.join(["python", "-m", "pytest", *arguments])
    return draft.create_step(command, command, tests=True)


def has_test_functions(file: Path) -> bool:
    """Return whether pytest would collect a test from `file`."""
    module = _parse_module(file)
    if module is None:
        return True  # The file may need a newer Python than cireplay's, so pytest decides.
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test"):
            return True
    return False


def get_selection(draft: Draft, failed_tests: tuple[str, ...]) -> Selection:
    """Return the user's selection, or with `--ci-failed` the tests that failed in CI."""
    settings, job = draft.tree.settings, draft.cell.ci
    if not settings.failed or settings.selection.tests:
        return settings.selection
    if job is None or not job.failed_tests or job.ignores_test_failures:
        return settings.selection
    return replace(settings.selection, tests=failed_tests, from_ci=True)


def _find_smoke_test_paths(tree: Tree) -> list[str]:
    """Return the project's first file that is named like a smoke test, or no path if it has none."""
    for pattern in SMOKE_TESTS:
        if files := sorted(tree.directory.glob(pattern)):
            return [files[0].relative_to(tree.directory).as_posix()]
    return []


def find_failed_tests(draft: Draft) -> tuple[str, ...]:
    """Return the ids of the tests that failed CI's job and that the tree has, from the tree's root."""
    job, root = draft.cell.ci, draft.tree.project.root
    if job is None or job.ignores_test_failures:
        return ()
    for rootdir in _list_possible_rootdirs(draft, job):
        ids = []
        for test in job.failed_tests:
            logged_path, separator, name = test.id.partition("::")
            path = posixpath.normpath(rootdir + "/" + logged_path.replace("\\", "/"))
            if not path.startswith(("..", "/")) and (root / path).exists():
                ids.append(path + separator + name)
        if ids:
            return tuple(ids)
    return ()  # They were renamed, removed or generated. The whole step runs instead.


def _list_possible_rootdirs(draft: Draft, job: Job) -> list[str]:
    """Return the directories that CI's test ids may be relative to, the most likely first."""
    layout, project_directory = draft.layout, draft.tree.project.directory
    logged_directory = job.test_directory or "."
    directories = [logged_directory, f"{project_directory}/{logged_directory}"]
    for step in draft.steps:
        if step.runs_tests:
            directory = posixpath.join(layout.workspace, step.working_directory or ".")
            directories.append(posixpath.relpath(directory, layout.checkout))
    return [*directories, project_directory, f"{project_directory}/test"]


def _is_plain_script(file: Path) -> bool:
    """Return whether `file` runs its checks when executed as a script.

    An empty test module is not such a script, because it would always pass.
    """
    if file.suffix != ".py" or not file.is_file() or has_test_functions(file):
        return False
    is_test_module = file.name.startswith("test_") or file.name.endswith("_test.py")
    if is_test_module and "smoke" not in file.name:
        return False
    module = _parse_module(file)
    return module is not None and not all(_is_docstring(statement) for statement in module.body)


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _escape_pytest_path(path: str) -> str:
    """Return `path` in a form that pytest reads as neither an option nor an argument file."""
    return f"./{path}" if path.startswith(("-", "@")) else path


def _parse_module(file: Path) -> ast.Module | None:
    try:
        return ast.parse(file.read_bytes())
    except SyntaxError, ValueError, OSError:
        return None
