"""Writes a cell's control directory: the guest files, and the settings of the probe and the installers."""

import json
import re
import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from pytest_cireplay.config.indexes import PROXY_VARIABLES, get_local_path
from pytest_cireplay.conventions.event_payload import EVENT_PATH, build_event_payload
from pytest_cireplay.conventions.overrides import find_override
from pytest_cireplay.conventions.probe_settings import build_probe_settings
from pytest_cireplay.credentials import redact
from pytest_cireplay.guest.installer_config import InstallerConfig, write_installer_config
from pytest_cireplay.model.plan import HOME, ReplayPlan
from pytest_cireplay.model.settings import Indexes
from pytest_cireplay.run import installers
from pytest_cireplay.run.apt import write_apt_settings
from pytest_cireplay.run.cell_directory import CONTROL, DOWNLOADS, EXCHANGE, TOOL_CACHE, CellDirectory
from pytest_cireplay.run.gateway import Gateway
from pytest_cireplay.run.guest_files import copy_guest_files
from pytest_cireplay.run.package_cutoff import PackageCutoff
from pytest_cireplay.run.sandbox.api import Mount, Sandbox
from pytest_cireplay.run.tree.snapshot import Snapshot
from pytest_cireplay.run.variables import select_user_variables
from pytest_cireplay.store.files import read_regular_file, write_atomically

HELPER_DIRECTORY = f"{TOOL_CACHE}/cireplay"  # cireplay's uv, and a Python for the guest programs
PROBE_BYTECODE = f"{HELPER_DIRECTORY}/bytecode"

_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
_UV_TRANSPORT = ("UV_HTTP_TIMEOUT", "UV_HTTP_RETRIES", "UV_CONCURRENT_DOWNLOADS", "UV_OFFLINE")
_INDEX_URL = re.compile(r"https?://[^\s\"'`;|&<>)]+")
_GITHUB = "https://github.com"


class ToolConfig:
    """Configures the real tools of one cell through variables, mounts, forwarded ports and files."""

    def __init__(
        self,
        plan: ReplayPlan,
        directory: CellDirectory,
        sandbox: Sandbox,
        indexes: Indexes,
        stack: ExitStack,
        cutoff: PackageCutoff | None,
    ) -> None:
        self._cutoff = cutoff
        self._plan = plan
        self._directory = directory
        self._sandbox = sandbox
        self._gateway = Gateway(indexes, sandbox.host_address, stack, directory.gateway)
        self.mounts = [Mount(source=Path(path), target=path) for path in plan.read_only_mounts]
        self.may_be_shadowed = False  # The tree has a `sitecustomize`, which may shadow the probe's.
        self._project_has_date = False  # The project's uv settings have an `exclude-newer`.
        self._certificate = indexes.certificate  # its path on this machine
        self._indexes = self._translate_indexes(indexes)
        # Each glob for CI's indexes, with its override as the cell sees it and as the user wrote it.
        self._overrides = [
            (glob, self._get_override_url(override), override) for glob, override in plan.index_overrides
        ]

    @property
    def ports(self) -> list[int]:
        """Return the ports of the user's loopback that the cell has to reach."""
        return list(self._gateway.ports)

    def write(self, snapshot: Snapshot, origin: tuple[str, dict[str, str]] | None) -> None:
        """Write the control directory. `origin` is a URL, and the files of a repository that replaces it."""
        control = self._directory.control
        copy_guest_files(control, self._sandbox.translate_paths(PROBE_BYTECODE))
        self.may_be_shadowed = snapshot.has_path_containing("sitecustomize")
        self._project_has_date = _has_exclude_newer(snapshot)
        if self._certificate:
            shutil.copyfile(self._certificate, control / "certificates.pem")
        self._write_installer_settings(snapshot)
        if self._plan.uses_host_system and not all(step.is_generated for step in self._plan.steps):
            self.mounts += write_apt_settings(control / "apt")
        self._write_git_settings(origin)
        payload = build_event_payload(self._plan.variables, self._plan.cell.ci)
        write_atomically(control / Path(EVENT_PATH).name, json.dumps(payload))
        self.write_probe_settings()

    def write_probe_settings(self, *, beyond_commands: bool = False) -> None:
        """Write what the probe reads. With `beyond_commands`, tests run even if CI's command lacks them."""
        plan, translate, cutoff = self._plan, self._sandbox.translate_paths, self._cutoff
        indexes = []
        for glob, url, override in self._overrides:
            label = "your default index" if override == "default" else redact(override)
            indexes.append((glob, url, label))
        settings = build_probe_settings(plan) | {
            "checkout": translate(plan.layout.checkout),
            "exchange": translate(EXCHANGE),
            "control": translate(CONTROL),
            "project_directory": translate(plan.project_directory),
            "uv_front": translate(f"{HELPER_DIRECTORY}/uv-front"),
            "beyond_commands": beyond_commands,
            "indexes": indexes,
            "hold": f"{cutoff.time:%Y-%m-%dT%H:%M:%S}" if cutoff and not cutoff.is_new else None,
            "project_has_date": self._project_has_date,
            "hides_local_files": bool(plan.as_of) and self._build_installer_config().has_local_files,
        }
        write_atomically(self._directory.control / "settings.json", json.dumps(settings))

    def apply_index_overrides(self, text: str) -> str:
        """Return `text` with each of CI's index URLs replaced by its override."""
        overrides = [(glob, url) for glob, url, _ in self._overrides]
        return _INDEX_URL.sub(lambda match: find_override(match[0], overrides) or match[0], text)

    def get_variables(self) -> dict[str, str]:
        """Return the variables that every command starts with."""
        translate, indexes = self._sandbox.translate_paths, self._indexes
        variables = {
            "HOME": translate(HOME),
            "LANG": "C.UTF-8",
            "XDG_CONFIG_HOME": translate(f"{HOME}/.config"),
            "CIREPLAY_UV": translate(f"{HELPER_DIRECTORY}/uv"),
            "CIREPLAY_INSIDE": translate(f"{CONTROL}/inside"),
            "CIREPLAY_EXCHANGE": translate(EXCHANGE),
            "CIREPLAY_ISOLATION": self._plan.isolation,
            **{name: value for name, value in indexes.variables.items() if name in _UV_TRANSPORT},
            **select_user_variables(["MAX_JOBS", "UV_PYTHON_DOWNLOADS"]),
        }
        if seed := self._plan.seeds.get("hash-seed"):
            variables |= dict.fromkeys(("PYTHONHASHSEED", "TOX_HASH_SEED"), seed)
        if not self._plan.capabilities.is_confined:
            variables |= {"TZ": "UTC", "GIT_CONFIG_SYSTEM": translate(f"{CONTROL}/gitconfig")}
        return variables | self.get_network_variables()

    def get_network_variables(self) -> dict[str, str]:
        """Return the variables for the user's proxies and certificates, as the cell sees them."""
        variables, indexes = {}, self._indexes
        for name in PROXY_VARIABLES:
            if name in indexes.variables:
                variables[name] = variables[name.lower()] = indexes.variables[name]
        if indexes.certificate:
            variables |= dict.fromkeys(_CERTIFICATE_VARIABLES, indexes.certificate)
        return variables

    def _write_installer_settings(self, snapshot: Snapshot) -> None:
        """Write the configuration of pip, uv and conda."""
        plan, control = self._plan, self._directory.control
        write_installer_config(
            control,
            self._build_installer_config(),
            f"{plan.as_of:%Y-%m-%dT%H:%M:%S}" if plan.as_of else None,
            has_lock=bool(snapshot.find_by_suffix("uv.lock")),
            project_has_date=self._project_has_date,
        )
        installers.write_conda_pins(control / "conda-pins.yml", plan.pins)
        for tool in ("pip", "uv"):
            self.mounts.append(Mount(source=control / "xdg" / tool, target=f"/etc/xdg/{tool}"))

    def _build_installer_config(self) -> InstallerConfig:
        indexes = self._indexes
        strategy = indexes.variables.get("UV_INDEX_STRATEGY")
        if not strategy and indexes.extra:
            strategy = "unsafe-best-match"  # This is how pip treats its extra indexes.
        return InstallerConfig(
            index_url=indexes.default,
            extra_indexes=(*indexes.preferred, *indexes.extra),
            find_links=indexes.find_links,
            no_index=indexes.no_index,
            insecure_hosts=indexes.insecure_hosts,
            certificate=indexes.certificate,
            cache_directory=self._sandbox.translate_paths(DOWNLOADS),
            index_strategy=strategy,
            timeout=indexes.variables.get("UV_HTTP_TIMEOUT"),
            retries=indexes.variables.get("UV_HTTP_RETRIES"),
        )

    def _write_git_settings(self, origin: tuple[str, dict[str, str]] | None) -> None:
        """Make git fetch the user's clones and the substitute for `origin`, instead of using GitHub."""
        control = self._directory.control
        overrides = {f"{_GITHUB}/{name}": path for name, path in self._plan.repository_overrides}
        self.mounts += [Mount(source=Path(path), target=path) for path in overrides.values()]
        if origin:
            url, files = origin
            overrides[url] = self._sandbox.translate_paths(f"{CONTROL}/origin")
            for name, text in files.items():
                write_atomically(control / "origin" / name, text)
        installers.write_git_settings(control / "gitconfig", overrides)
        self.mounts.append(Mount(source=control / "gitconfig", target="/etc/gitconfig"))

    def _translate_indexes(self, indexes: Indexes) -> Indexes:
        """Return `indexes` with the URLs and paths that the cell uses, which contain no credentials."""
        variables = {**indexes.variables, **self._gateway.get_proxy_variables()}
        insecure_hosts = indexes.insecure_hosts
        address = self._sandbox.host_address
        if address is not None and address != "127.0.0.1":
            insecure_hosts += (address,)  # The gateway speaks plain HTTP.
        return replace(
            indexes,
            default=indexes.default and self._get_index_url(indexes.default),
            extra=tuple(map(self._get_index_url, indexes.extra)),
            preferred=tuple(map(self._get_index_url, indexes.preferred)),
            find_links=tuple(map(self._get_index_url, indexes.find_links)),
            certificate=indexes.certificate and self._sandbox.translate_paths(f"{CONTROL}/certificates.pem"),
            insecure_hosts=insecure_hosts,
            variables=variables,
        )

    def _get_override_url(self, override: str) -> str:
        if override == "default":
            return self._indexes.default or "https://pypi.org/simple"
        return self._get_index_url(override)

    def _get_index_url(self, index: str) -> str:
        """Return the URL at which the cell reaches `index`. If it is a local directory, add its mounts."""
        url = self._gateway.get_index_url(index)
        if (path := get_local_path(url)) and path.exists():
            self.mounts += [
                Mount(source=directory, target=str(directory)) for directory in _list_index_directories(path)
            ]
        return url


def _has_exclude_newer(snapshot: Snapshot) -> bool:
    """Return whether the project's settings for uv have an `exclude-newer`."""
    directory = snapshot.project.root / snapshot.project.directory
    return any(
        "exclude-newer" in read_regular_file(directory / name) for name in ("pyproject.toml", "uv.toml")
    )


def _list_index_directories(index: Path) -> set[Path]:
    """Return the directory of a local `index`, and the sibling directories that its first page links to."""
    directories = {index}
    page = next(index.glob("*/index.html"), None)
    if page is None:
        return directories
    parent = re.escape(f"{index.parent}/")
    for name in re.findall(rf"href=[\"'](?:\.\./\.\./|file://{parent})(\w[\w.-]*)", read_regular_file(page)):
        sibling = index.parent / name
        if sibling.exists() and not sibling.is_symlink():
            directories.add(sibling)
    return directories
