"""Rewrites the paths in a cell's tracebacks to the user's own files, so that an editor can open them."""

import posixpath
import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.result import Result

# A path with a line number after it, as pytest, compilers and Python write it, or the module that
# pytest could not import.
_PATH = re.compile(r"""(?<![^\s"'(])[^\s"'():]{1,500}\.\w{1,5}(?=:\d|", line \d|'\.$)""", re.MULTILINE)
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.*)")
_STANDARD_LIBRARY = re.compile(r".*/(lib/(?:python|pypy)[\d.t]+/.*)")
_LOCATION = re.compile(
    r"""^E? *File "(?P<file>[^"]+)", line (?P<number>\d+)"""
    r"|^ *(?:--> )?(?P<path>[^\s:]+\.\w+):(?P<line>\d+)(?::|$)",
    re.MULTILINE,
)
_EXTERNAL_PATH = re.compile(r"[/<]|site-packages/|lib/(?:python|pypy)|\.\./.*/lib/")
_SOURCE_DIRECTORIES = ("", "src", "lib", "python")
_PROJECT_FILES = ("pyproject.toml", "setup.py")


def rewrite_result_paths(result: Result, plan: ReplayPlan, files: Collection[str], start: str) -> Result:
    """Return `result` with its paths relative to `start`.

    `files` lists the files of the working tree. Both `files` and `start` are relative to the tree's root.
    """
    tree = _PathMapper(plan, files, result.failed_step)

    def rewrite_path(match: re.Match[str]) -> str:
        if user_file := tree.find_user_file(match[0]):
            return posixpath.relpath(f"/{user_file}", f"/{start}")
        return _shorten_external_path(match[0])

    tests = []
    for test in result.tests:
        if test.traceback:
            test = replace(test, traceback=_PATH.sub(rewrite_path, test.traceback))
        tests.append(test)
    return replace(result, tests=tuple(tests), output=_PATH.sub(rewrite_path, result.output))


def find_failure_location(traceback: str) -> str | None:
    """Return the location in the user's files that is nearest to the failure, such as "src/a.py:12"."""
    text = re.split(r"^-+ Captured ", traceback, maxsplit=1, flags=re.MULTILINE)[0]
    locations = []
    for match in _LOCATION.finditer(text):
        path = match["file"] or match["path"]
        if not _EXTERNAL_PATH.match(path):
            locations.append(f"{path}:{match['number'] or match['line']}")
    if not locations:
        return None
    # In a Python or pytest traceback, the failing location is last. In a crash report or a compiler's output,
    # it is first.
    is_innermost_last = "most recent call last" in text or re.search(r"^E ", text, re.MULTILINE)
    return locations[-1] if is_innermost_last else locations[0]


class _PathMapper:
    """Maps a path in the cell to a file in the working tree."""

    def __init__(self, plan: ReplayPlan, files: Collection[str], failed_step: str | None) -> None:
        self._files = files
        self._checkout = plan.layout.checkout
        # A relative path is most likely relative to the directory of the failed step, or of a test step.
        steps = sorted(plan.steps, key=lambda step: (step.title != failed_step, not step.runs_tests))
        directories = [posixpath.join(plan.layout.workspace, step.working_directory or ".") for step in steps]
        directories += [plan.project_directory or self._checkout, self._checkout]
        self._directories = list(dict.fromkeys(directories))
        self._sources: dict[str, str | None] = {}  # the source file of each installed module looked up

    def find_user_file(self, path: str) -> str | None:
        """Return the file's path from the tree's root, or None if it is not the user's."""
        if installed := _INSTALLED.fullmatch(path):
            module = installed[1]
            if module not in self._sources:
                self._sources[module] = next(self._iter_source_files(module), None)
            return self._sources[module]
        for directory in self._directories:
            # Outside a sandbox, the runner's directories are nested in a cireplay directory.
            name = posixpath.normpath(posixpath.join(directory, path)).partition(f"{self._checkout}/")[2]
            if name in self._files:
                return name
        return None

    def _iter_source_files(self, module: str) -> Iterator[str]:
        """Yield the files that a project in this tree installs as `module`, excluding vendored copies."""
        same_name_files = [name for name in self._files if f"/{name}".endswith(f"/{module}")]
        for name in sorted(same_name_files, key=len):
            directory = name.removesuffix(module)
            for source in _SOURCE_DIRECTORIES:
                project = directory.removesuffix(f"{source}/") if source else directory
                if any(project + file in self._files for file in _PROJECT_FILES):
                    yield name


def _shorten_external_path(path: str) -> str:
    """Remove the leading directories from the path of another package's file. They exist only in the cell."""
    if installed := _INSTALLED.fullmatch(path):
        return f"site-packages/{installed[1]}"
    if standard := _STANDARD_LIBRARY.fullmatch(path):
        return standard[1]
    return path
