"""Parses the output of each `pip install` for the installed packages and their origins."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from urllib.parse import unquote

from pytest_cireplay import limits
from pytest_cireplay.conventions.runners import normalize_arch
from pytest_cireplay.model.ci import Package
from pytest_cireplay.requirements import normalize_name
from pytest_cireplay.sources.logs.environments import BASE, Environments, parse_minor_python
from pytest_cireplay.sources.logs.requirements import parse_distribution_file, split_name_version
from pytest_cireplay.sources.logs.scanner import INDENT, Rule

_PYPI = ("pypi.org", "pypi.python.org", "files.pythonhosted.org")
_FILE = r"\S+\.(?:whl|tar\.gz|zip)(?!\S)"
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
_COLLECTING = re.compile(
    r"(?:Collecting|Obtaining) ([A-Za-z0-9][\w.-]*)(?![\w.+-]*:)(?:\[[^\]]*\])?(?: ?@ ?| from )?(\S*)"
)


@dataclass(kw_only=True)
class _DirectSource:
    """A repository, directory or URL passed to `pip install`. pip may not print its package name."""

    location: str
    name: str | None = None
    commit: str | None = None

    def guess_name(self) -> str:
        """Return the name of the directory or the repository, which is often the package's."""
        path = self.location.partition("#")[0].replace("\\", "/")[-300:]
        path = re.sub(r"(?:\.git)?(?:@[^/]*)?/?$", "", path)
        return normalize_name(path.rpartition("/")[2])

    def apply_origin(self, package: Package) -> Package:
        """Return `package` with this source as its origin."""
        package = replace(package, url=None, index=None)
        if self.location.startswith("git+"):
            return replace(package, origin="git", url=self._build_git_url())
        if self.location.startswith(("http:", "https:")):
            return replace(package, origin="url", url=self.location)
        return replace(package, origin="artifact" if self.location.endswith(".whl") else "local")

    def _build_git_url(self) -> str:
        """Return the repository's URL at the commit that pip resolved, with any subdirectory."""
        url, _, fragment = self.location.partition("#")
        if self.commit:
            url = re.sub(r"(://[^/]*/[^@]*)@.*", r"\1", url) + f"@{self.commit}"
        if subdirectory := re.search(r"subdirectory=[^&]+", fragment):
            url += f"#{subdirectory[0]}"
        return url


@dataclass(kw_only=True)
class _Command:
    """What one `pip install` has printed so far."""

    indexes: list[str] = field(default_factory=list)
    collected: set[str] = field(default_factory=set)  # the names that it looked up in an index
    files: dict[tuple[str, str], Package] = field(default_factory=dict)  # downloads, by name and version
    sources: list[_DirectSource] = field(default_factory=list)
    built: dict[str, int] = field(default_factory=dict)  # each name's index in "Successfully built"
    satisfied: set[str] = field(default_factory=set)  # whole lines
    environment: str | None = None  # the environment's key, if a printed path identified it


class PipParser:
    """Reads pip's output into the job's environments. Downloaded wheels also identify the `arch`."""

    def __init__(self, environments: Environments) -> None:
        self._environments = environments
        self._command = _Command()
        self.arch: str | None = None

    def list_rules(self) -> list[Rule]:
        """Return the line-start patterns and their handlers."""
        # pip indents the output for build dependencies, so these patterns do not match it.
        return [
            (r"Looking in indexes: ", self._on_indexes),
            (r"Collecting [!-~]", self._on_collecting),
            (r"Obtaining [!-~]", self._on_collecting),
            (r"Processing (?:[./]|[A-Za-z]:\\)", self._on_processing),
            (INDENT + f"Downloading {_FILE}", self._on_download),
            (INDENT + f"Using cached {_FILE}", self._on_download),
            (INDENT + r"Resolved \S+ to commit ", self._on_resolved),
            (r"Requirement already ", self._on_satisfied),
            (INDENT + r"Successfully uninstalled ", self._on_uninstalled),
            (r"     {0,4}Successfully uninstalled ", self._on_uninstalled),
            (r"Successfully built ", self._on_built),
            (r"Successfully installed ", self._on_installed),
        ]

    def end_step(self) -> None:
        """Discard the state of a command that installed nothing."""
        self._command = _Command()

    def record_pending_downloads(self) -> None:
        """Record the downloaded packages as installed, for a log that ends in the middle of an install."""
        for package in self._command.files.values():
            self._environments.get_for_update(self._environments.pip).confirm(package)

    def _on_indexes(self, line: str) -> None:
        self._command = _Command(indexes=line.partition(": ")[2].split(", ")[:20])

    def _on_collecting(self, line: str) -> None:
        command = self._command
        if len(command.collected) + len(command.sources) > limits.LOG_PACKAGES:
            return
        found = _COLLECTING.match(line)
        if not found:
            location = line.split()[1]
            egg = re.search(r"[#&]egg=([\w.-]+)", location)
            name = normalize_name(egg[1]) if egg else _parse_package_name(location)
            command.sources.append(_DirectSource(location=location, name=name))
        elif "://" in found[2]:
            command.sources.append(_DirectSource(location=found[2], name=normalize_name(found[1])))
        else:
            command.collected.add(normalize_name(found[1]))

    def _on_processing(self, line: str) -> None:
        path = line.partition(" ")[2].partition(" (from ")[0]
        is_cached = re.search(r"(?i)[/\\]pip[/\\](?:cache[/\\])?wheels[/\\]", path)
        if not is_cached and len(self._command.sources) < limits.LOG_PACKAGES:
            self._command.sources.append(_DirectSource(location=path, name=_parse_package_name(path)))

    def _on_download(self, line: str) -> None:
        location = line.split()[2 if "Using cached" in line[:16] else 1]
        package = parse_distribution_file(unquote(location))
        if not package or len(self._command.files) > limits.LOG_PACKAGES:
            return
        self.arch = self.arch or _parse_wheel_arch(location)
        # For a file on PyPI, pip prints only the file name.
        if "://" in location and _get_host(location) not in _PYPI:
            package = replace(package, url=location, index=self._find_index(location))
        self._command.files[package.name, package.version] = package

    def _find_index(self, url: str) -> str | None:
        """Return the command's index that served `url`, or None if it is PyPI or cannot be determined."""
        indexes = self._command.indexes
        same_host = [index for index in indexes if _get_host(index) == _get_host(url)]
        same_path = [index for index in same_host if url.startswith(index.rstrip("/") + "/")]
        only_one = indexes if len(indexes) == 1 else []
        candidates = same_path or same_host or only_one
        if not candidates or _get_host(candidates[0]) in _PYPI:
            return None
        return candidates[0]

    def _on_resolved(self, line: str) -> None:
        words = line.split()
        sources = self._command.sources
        if not sources or sources[-1].commit or not sources[-1].location.startswith("git+"):
            del sources[limits.LOG_PACKAGES :]
            sources.append(_DirectSource(location=f"git+{words[1]}"))
        sources[-1].commit = words[-1]

    def _on_satisfied(self, line: str) -> None:
        if len(line) >= 1000:  # The middle of the line only lists the package's dependants.
            line = line[:700] + line[-200:]
        seen = self._command.satisfied
        if line in seen:  # a script that installs in a loop
            return
        if len(seen) < limits.LOG_PACKAGES:
            seen.add(line)
        found = _parse_satisfied(line)
        if not found:
            return
        package, site_packages = found
        environments = self._environments
        if not site_packages:
            environments.get_for_update(environments.pip).confirm(package)
            return
        key = environments.resolve_pip_key(site_packages)
        self._command.environment = None if key == BASE else key
        environment = environments.get_for_update(key)
        environment.confirm(package)
        environment.minor_python = environment.minor_python or parse_minor_python(site_packages)

    def _get_target_key(self) -> str:
        return self._command.environment or self._environments.pip

    def _on_uninstalled(self, line: str) -> None:
        if package := split_name_version(line.split()[-1]):
            packages = self._environments[self._get_target_key()].packages
            if package.name in packages and packages[package.name].version == package.version:
                del packages[package.name]

    def _on_built(self, line: str) -> None:
        self._command.built = {
            normalize_name(name): position for position, name in enumerate(line.split()[2:])
        }

    def _on_installed(self, line: str) -> None:
        listed = filter(None, map(split_name_version, line.split()[2:]))
        packages = {package.name: self._add_download_origin(package) for package in listed}
        if not packages:
            return
        for name, source in _match_sources_to_packages(self._command, set(packages)):
            packages[name] = source.apply_origin(packages[name])
        environment = self._environments.get_for_update(self._get_target_key())
        for package in packages.values():
            environment.add(package)
        self._command = _Command()

    def _add_download_origin(self, package: Package) -> Package:
        """Return the package with the URL and the index that it came from, as far as pip showed them."""
        command = self._command
        if file := command.files.get((package.name, package.version)):
            return file
        if len(command.indexes) == 1 and _get_host(command.indexes[0]) not in _PYPI:
            return replace(package, index=command.indexes[0])
        return package


def _match_sources_to_packages(command: _Command, installed: set[str]) -> Iterator[tuple[str, _DirectSource]]:
    """Yield (package name, source) for each direct source that can be matched to a name in `installed`."""
    unmatched_names = installed - command.collected
    unnamed_sources = []
    for source in command.sources:
        name = source.name or source.guess_name()
        if name in (installed if source.name else unmatched_names):
            unmatched_names.discard(name)
            yield name, source
        elif not source.name:
            unnamed_sources.append(source)
    if len(unmatched_names) > len(unnamed_sources):
        unmatched_names &= command.built.keys()
    if len(unmatched_names) == len(unnamed_sources):
        # pip lists the built packages in the order in which they were requested.
        in_order = sorted(unmatched_names, key=lambda name: command.built.get(name, 0))
        yield from zip(in_order, unnamed_sources, strict=True)


def _parse_package_name(location: str) -> str | None:
    package = parse_distribution_file(location)
    return package.name if package else None


def _parse_wheel_arch(location: str) -> str | None:
    tag = re.search(r"(?:linux\w*?|win)_(x86_64|amd64|aarch64|arm64)\.whl$", location[-60:])
    return normalize_arch(tag[1]) if tag else None


@lru_cache(maxsize=2048)  # each install repeats most of these lines
def _parse_satisfied(line: str) -> tuple[Package, str | None] | None:
    """Parse a "Requirement already satisfied" line into (package, site-packages, or None if editable)."""
    requirement, _, rest = line.partition(": ")[2].partition(" in ")
    directory = rest.partition(" (")[0]
    version = rest.rpartition(" (")[2].removesuffix(")")
    name = _NAME.match(requirement)
    if not (name and version[:1].isdigit() and " " not in version):
        return None
    if directory.endswith(("-packages", ".egg")):
        return Package(name=normalize_name(name[0]), version=version), directory
    return Package(name=normalize_name(name[0]), version=version, origin="local"), None


def _get_host(url: str) -> str:
    return url.partition("://")[2].partition("/")[0].rpartition("@")[2]
