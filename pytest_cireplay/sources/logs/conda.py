"""Parses the output of conda, mamba and micromamba, and records the Python distributions installed."""

import re

from pytest_cireplay.conventions.conda import PYPI_NAMES
from pytest_cireplay.model.ci import Package
from pytest_cireplay.requirements import normalize_name
from pytest_cireplay.sources.logs.environments import Environments, get_environment_key
from pytest_cireplay.sources.logs.scanner import Follower, Rule

# Conda packages that have a Python build string but contain no Python distribution of the same name.
_NOT_DISTRIBUTIONS = (
    r"lib(?:opencv|xml2|boost|torch|mambapy|gdal).*|python[_-](?:abi|gil|freethreading)|cpython|opencv|_.*"
)
_PYTHON_BUILD = r"(?:^|_)(?:py(?:\d|h|_|pi_)|np\d+py)"
_ROW = (
    r"(?:\[conda\])? *(?P<sign>[+-] )?(?P<name>[\w.-]+) +(?P<version>\d[\w.!+]*) +(?P<build>\w[\w.+]*)"
    r"(?: +\S+)*"
)
# What a table has between its rows: gaps, comments, rules and headings.
_TABLE_FILLER = r"$|#(?: |$)| *[^\x00-\x7f]| *---|  [A-Z]\w+:$|  Name "
_PLANNED = r"(?:.*::(?P<name>.+)-)?(?P<version>\d[\w.!+]*)-(?P<build>[\w.+]+)"
_CONDA_BASE_DIRECTORY = r"(?i)(?:mini|ana)?conda\d?|\w+forge\d?"


class CondaParser:
    """Reads conda's plans and tables into the job's environments."""

    def __init__(self, environments: Environments) -> None:
        self._environments = environments

    def list_rules(self) -> list[Rule]:
        """Return the line-start patterns and their handlers."""
        return [
            (r"  (?:environment location|Prefix): ", self._on_location),
            (r"The following (?:NEW )?packages will be [A-Z]", self._on_plan),
            (r"# packages in environment at ", self._on_listing),
            (r"List of packages in environment: ", self._on_listing),
            (r"  Package  *Version  *Build ", self._on_table),
            (r"\[conda\] \w", self._on_collect_env),
        ]

    def _on_location(self, line: str) -> None:
        self._enter_environment(line.partition(": ")[2])

    def _enter_environment(self, directory: str) -> None:
        """Switch to the environment in `directory`. Later steps use it too, unless it is conda's base."""
        key = get_environment_key(directory)
        self._environments.enter(key, persistent=not re.fullmatch(_CONDA_BASE_DIRECTORY, key))

    def _on_plan(self, heading: str) -> Follower:
        removed = "REMOVED" in heading

        def follow(line: str) -> bool:
            if not line.startswith("  "):
                return not line
            words = line.split()
            # A long name is shortened with "~" in the first column, but not in the last.
            if found := re.fullmatch(_PLANNED, words[-1][:300]):
                self._record_package(
                    found["name"] or words[0], found["version"], found["build"], removed=removed
                )
            elif removed and words[-1].count("-") >= 2:
                name, version, build = words[-1].rsplit("-", 2)
                self._record_package(name, version, build, removed=True)
            return True

        return follow

    def _on_listing(self, heading: str) -> Follower:
        directory = re.sub(r"^.*? (?:at|environment:) (?!at )", "", heading[:1000]).strip('":')
        self._enter_environment(directory)
        return self._on_table(heading)

    def _on_table(self, _: str) -> Follower:
        def follow(line: str) -> bool:
            if found := re.fullmatch(_ROW, line[:300]):
                self._record_package(*found.group("name", "version", "build"), removed=found["sign"] == "- ")
                return True
            return bool(re.match(_TABLE_FILLER, line))

        return follow

    def _on_collect_env(self, line: str) -> None:
        """Parse a line of `torch.utils.collect_env`, which may describe an environment that the tests do not
        use.
        """
        if found := re.fullmatch(_ROW, line[:300]):
            self._record_package(*found.group("name", "version", "build"), removed=False, replaces=False)

    def _record_package(
        self, name: str, version: str, build: str, *, removed: bool, replaces: bool = True
    ) -> None:
        """Record one of conda's packages, if it is Python itself or holds a Python distribution."""
        environment = self._environments.get_for_update(self._environments.pip)
        if name == "python" and not removed:
            environment.python = version + ("t" if re.search(r"cp\d+t$", build) else "")
        if not re.search(_PYTHON_BUILD, build) or re.fullmatch(_NOT_DISTRIBUTIONS, name):
            return
        by_pip = build == "pypi_0"
        name = normalize_name(name if by_pip else PYPI_NAMES.get(name, name))
        existing = environment.packages.get(name)
        if removed:
            if existing and existing.version == version:
                del environment.packages[name]
        elif replaces or not existing:
            environment.confirm(Package(name=name, version=version, origin="index" if by_pip else "conda"))
