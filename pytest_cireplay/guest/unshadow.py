"""Ensures that the tests import the project as it was installed, and not its bare source directory.

Each source directory is removed from the cell's copy of the tree. If it contains tests or is named by
`--keep`, the built files are copied into it instead.
"""

import argparse
import json
import shutil
from importlib.metadata import Distribution, distributions
from pathlib import Path


def main() -> None:
    """Remove or complete the sources of the distribution `--name`, or of those built from `directory`."""
    parser = argparse.ArgumentParser()
    parser.add_argument("directory", type=Path)
    parser.add_argument("--name")
    parser.add_argument("--keep", action="append", default=[])
    parser.add_argument("--keep-all", action="store_true")
    arguments = parser.parse_args()
    directory = arguments.directory.resolve()
    for distribution in distributions(name=arguments.name):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}").get("url")
        if not arguments.name and origin != directory.as_uri():
            continue
        for top_directory in _list_top_directories(distribution):
            must_preserve = arguments.keep_all or top_directory in arguments.keep
            if (
                _is_directory(directory / top_directory)
                and not must_preserve
                and not _contains_tests(directory / top_directory)
            ):
                shutil.rmtree(directory / top_directory)
            for base in (directory, directory / "src"):
                if _is_directory(base / top_directory):
                    _copy_built_files(base, top_directory, distribution)


def _list_top_directories(distribution: Distribution) -> "set[str]":
    """Return the names of the directories that the distribution has in site-packages."""
    return {file.parts[0] for file in distribution.files or () if len(file.parts) > 1} - {".."}


def _is_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _contains_tests(directory: Path) -> bool:
    return any(any(directory.rglob(name)) for name in ("test_*.py", "*_test.py", "conftest.py"))


def _copy_built_files(base: Path, top_directory: str, distribution: Distribution) -> None:
    """Copy into the source directory `base/top_directory` the installed files that it lacks."""
    for file in distribution.files or ():
        target = base / file
        if file.parts[0] == top_directory and target.parent.name != "__pycache__" and not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(str(file.locate()), target)


if __name__ == "__main__":
    main()
