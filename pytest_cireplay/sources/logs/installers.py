"""Parses the output of uv, Poetry, PDM and tox, and package listings such as `pip list`."""

import re
from dataclasses import replace

from pytest_cireplay import limits
from pytest_cireplay.model.ci import Package, Step
from pytest_cireplay.requirements import normalize_name
from pytest_cireplay.sources.logs.environments import UNRELATED, Environments
from pytest_cireplay.sources.logs.requirements import build_package, parse_frozen_requirement
from pytest_cireplay.sources.logs.scanner import Follower, Rule

# tox 4 writes "py311: commands[0]> ...", and tox 3 "py311 run-test: commands[0] | ...".
_TOX_4 = r"[\w.-]{1,80}: (?:install_\w+>|commands\w*\[|freeze>|venv>|uv-sync>|[\w.-]{1,80}(?:==\d| @ \w))"
_TOX_3 = r"[\w.-]{1,80} (?:create|installdeps|installed|run-test): "
_POETRY = (
    r"\S+ (?P<action>Installing|Updating|Downgrading|Removing) (?P<name>\S+) "
    r"\((?:.* -> )?(?P<version>\d[^\s)]*)(?: (?P<location>[^)]+))?\)(?P<status>.*)"
)
_PDM = r"\S+ (?P<action>Install|Update|Remove) (?P<name>\S+) (?:\S+ -> )?(?P<version>\d\S*) successful"
_PRINTS_FREEZE = r"(?:pip3? |--format[= ])freeze(?![^\n;&|]{0,200}>)"
_PRINTS_REQUIREMENTS = r"\bcat \S*(?:req|constr)|pip[ -]compile|uv export|poetry export"
_INDEX_OPTION = r"(?:index-url|--index|--default-index)[= ]+[\"']?(https?://[^\s\"'$]+)(?![^\s\"'])"
_LOCAL_OR_NIGHTLY = r"\+|\.dev\d{8}"


class InstallerParser:
    """Reads the reports of installers other than pip and conda into the job's environments."""

    def __init__(self, environments: Environments) -> None:
        self._environments = environments
        self._script = ""

    def list_rules(self) -> list[Rule]:
        """Return the line-start patterns and their handlers."""
        return [
            (r"Installed \d+ packages? in ", self._on_uv),
            (r"Uninstalled \d+ packages? in ", self._on_uv),
            (r"  \S{1,3} (?:Installing|Updating|Downgrading|Removing) \S+ \(", self._on_poetry),
            (r"Installing the current project: ", self._on_poetry_project),
            (r"  \S{1,3} (?:Install|Update|Remove) \S+ \d", self._on_pdm),
            (r"Package  *Version\b", self._on_pip_list),
            (r"\[pip3?\] ", self._on_collect_env),
            (r"\+\+* (?:\S+ ){0,3}pip3? freeze", self._on_traced_freeze),
            (_TOX_4, self._on_tox),
            (_TOX_3, self._on_tox),
        ]

    def begin_step(self, step: Step) -> None:
        """Record the step whose output follows."""
        self._script = step.script or ""

    def read_frozen(self, block: str) -> None:
        """Parse `block` as `pip freeze` output, if the step's script runs that command.

        The output has no heading that a rule could match.
        """
        if "freeze" not in self._script or not re.search(_PRINTS_FREEZE, self._script):
            return
        if re.search(_PRINTS_REQUIREMENTS, self._script):  # A requirements file has the same format.
            return
        for line in re.findall(r"\n([\w.-]{1,100}==\S+)(?=\n|\Z)", block):
            self._confirm_package(parse_frozen_requirement(line))

    def _confirm_package(self, package: Package | None) -> None:
        if package:
            self._environments.get_for_update(self._get_listing_key()).confirm(package)

    def _get_listing_key(self) -> str:
        """Return the key of the environment that a listing in this step shows."""
        environments = self._environments
        return environments.uv if re.search(r"\buv pip (?:list|freeze)", self._script) else environments.pip

    def _on_traced_freeze(self, _: str) -> Follower:
        def follow(line: str) -> bool:
            self._confirm_package(parse_frozen_requirement(line))
            return "==" in line or " @ " in line or line.startswith(("-e ", "# "))

        return follow

    def _on_uv(self, _: str) -> Follower:
        changes: list[tuple[str, Package]] = []

        def follow(line: str) -> bool:
            sign, _, entry = line.strip().partition(" ")
            if sign in ("+", "-", "~") and (package := parse_frozen_requirement(entry)):
                if len(changes) < limits.LOG_PACKAGES:
                    changes.append((sign, package))
                return True
            if not changes and re.match(r"Installed \d+ packages? in |Bytecode compiled |warning: ", line):
                return True
            if changes and not re.match(r"Installed \d+ executable", line):  # `uv tool install`
                self._apply_uv_changes(changes)
            return False

        return follow

    def _apply_uv_changes(self, changes: list[tuple[str, Package]]) -> None:
        """Apply the packages that uv lists, each after its sign: "+", "-" or "~"."""
        environment = self._environments.get_for_update(self._environments.uv)
        indexes = set(re.findall(_INDEX_OPTION, self._script))
        only_index = indexes.pop() if len(indexes) == 1 else None
        for sign, package in changes:
            if sign == "-":
                environment.packages.pop(package.name, None)
        for sign, package in changes:
            if sign == "-":
                continue
            # uv does not say which index served a package. A local or nightly version cannot be PyPI's.
            if only_index and package.origin == "index" and re.search(_LOCAL_OR_NIGHTLY, package.version):
                package = replace(package, index=only_index)
            environment.add(package)

    def _on_poetry(self, line: str) -> None:
        found = re.fullmatch(_POETRY, line.strip()[:500])
        if not found:
            return
        status = found["status"]
        if "Failed" in status or ("Skipped" in status and "Already installed" not in status):
            return
        environment = self._environments.get_for_update(self._environments.poetry)
        name, location = normalize_name(found["name"]), found["location"] or ""
        if found["action"] == "Removing":
            environment.packages.pop(name, None)
        elif re.fullmatch(r"[0-9a-f]{7,40}", location):  # a commit, of a repository that is not named
            environment.add(Package(name=name, version=found["version"], origin="git"))
        else:
            environment.add(build_package(name, found["version"], location))

    def _on_poetry_project(self, line: str) -> None:
        if found := re.search(r": (?P<name>\S+) \((?P<version>\d[^\s)]*)\)", line[:500]):
            project = build_package(normalize_name(found["name"]), found["version"], ".")
            self._environments.get_for_update(self._environments.poetry).add(project)

    def _on_pdm(self, line: str) -> None:
        found = re.match(_PDM, line.strip()[:500])
        if not found:
            return
        environment = self._environments.get_for_update(".venv")
        name = normalize_name(found["name"])
        if found["action"] == "Remove":
            environment.packages.pop(name, None)
        else:
            environment.add(Package(name=name, version=found["version"]))

    def _on_pip_list(self, heading: str) -> Follower | None:
        if "Latest" in heading or "Channel" in heading:  # --outdated; mamba
            return None
        editable_column = heading.find("Editable project location")
        has_seen_dashes = False

        def follow(line: str) -> bool:
            nonlocal has_seen_dashes
            if not has_seen_dashes:
                has_seen_dashes = bool(re.fullmatch(r"-+(?: +-+)+", line))
                return has_seen_dashes
            found = re.match(r"([A-Za-z0-9][\w.-]*) +(\d[\w.!+]*)(?: |$)", line)
            if not found:
                return False
            # Pasted text may have lost its column alignment. A misaligned line is a row only if it has just a
            # name and a version.
            if found.start(2) != heading.find("Version") and found.end() < len(line):
                return False
            location = line[editable_column : editable_column + 3].strip() if editable_column > 0 else ""
            self._confirm_package(build_package(normalize_name(found[1]), found[2], location))
            return True

        return follow

    def _on_collect_env(self, line: str) -> None:
        if package := parse_frozen_requirement(line.partition(" ")[2]):
            self._environments.get_for_update(self._environments.current).confirm(package)

    def _on_tox(self, line: str) -> None:
        name, _, rest = line.partition(" ")
        name, listing = name.removesuffix(":"), rest.removeprefix("installed: ")
        is_listing = re.match(r"[\w.-]+(?:==| @ )|-e |# ", listing)
        if is_listing and not rest.startswith("installed: ") and name not in self._environments.all:
            return  # such as "Requirement: a==1"
        if name.startswith((".pkg", ".package", ".tox")):  # tox's own, for building and provisioning
            self._environments.pip = self._environments.uv = UNRELATED
            return
        environment = self._environments.enter(name, separate=True)
        if is_listing:
            self._environments.get_for_update(name)
            for package in filter(None, map(parse_frozen_requirement, listing.split(","))):
                environment.confirm(package)
