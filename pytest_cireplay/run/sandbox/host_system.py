"""Gives a sandbox this machine's `/usr`, read-only, with a runner's own `/etc` and `/usr/local`."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from pytest_cireplay.model.ci import Accelerator
from pytest_cireplay.model.plan import HOME, Difference, ReplayPlan
from pytest_cireplay.run.cell_directory import CONTROL, CellDirectory
from pytest_cireplay.run.sandbox import host_files
from pytest_cireplay.run.sandbox.api import SYSTEM_PATH, Mount
from pytest_cireplay.run.sandbox.mount_points import ensure_directory, ensure_symlink
from pytest_cireplay.run.sandbox.systems import RUNNER
from pytest_cireplay.run.tools.image_pythons import RunInCell
from pytest_cireplay.run.tools.interpreters import Interpreter
from pytest_cireplay.store.files import make_directory, write_atomically

assert sys.platform == "linux"

from pytest_cireplay.run.sandbox.hidden_programs import create_hiding_layer  # noqa: E402 (Linux only)
from pytest_cireplay.run.sandbox.namespaces import Namespaces  # noqa: E402

USR = Path("/usr")
_APT_MARKER = "local/.apt"  # The apt-get wrapper creates it when it has unpacked a package.


class HostSystem:
    """A RootSystem that needs no download."""

    def __init__(
        self,
        plan: ReplayPlan,
        accelerator: Accelerator | None,
        directory: CellDirectory,
        get_namespaces: Callable[[], Namespaces],
    ) -> None:
        self._plan = plan
        self._directory = directory
        self._get_namespaces = get_namespaces
        self._rust = host_files.find_rust_toolchain()
        self._hiding_layer: Path | None = None
        self._accelerator = accelerator or plan.cell.accelerator
        self.user = plan.conditions.user or RUNNER
        self.identity = f"host {self._accelerator} {plan.missing_programs}"
        self.differences: list[Difference] = []
        self.layers: list[Path] = []

    def prepare(self, variables: Mapping[str, str]) -> None:
        layer = self._directory.control / "hidden"
        self._hiding_layer = create_hiding_layer(layer, self._plan.missing_programs, Path("/"))

    def populate_root(self, state: Path) -> Iterator[Mount]:
        ensure_directory(state, "local/bin")
        self._create_symlinks(ensure_directory(state, "root"))
        yield from host_files.list_system_mounts(self._accelerator)
        yield from self._write_settings()
        if self._rust:
            yield Mount(source=self._rust, target="/cireplay/rust")
        if self._plan.cell.image:
            yield Mount(source=Path("/usr/share"), target=host_files.SHARED_FILES)
            if not os.path.lexists(state / "share"):
                host_files.link_shared_files(state / "share")

    def get_variables(self) -> dict[str, str]:
        directories = [f"{CONTROL}/apt-bin"]
        if (self._directory.control / "compilers").exists():
            directories.append(f"{CONTROL}/compilers")
        if self._rust:
            directories.append("/cireplay/rust/bin")
        if self._accelerator == "cuda" and Path("/usr/local/cuda").exists():
            directories.append("/usr/local/cuda/bin")
        return {"PATH": ":".join([*directories, SYSTEM_PATH])}

    def find_interpreter(self, version: str | None, run: RunInCell, *, is_system: bool) -> Interpreter | None:
        return None

    def get_foreign_arch(self) -> str | None:
        return None

    def list_cell_directories(self) -> dict[str, str]:
        if self._plan.cell.image:  # A job in a container is root.
            return {"/usr/local": "local", "/usr/share": "share"}
        return {"/usr/local": "local"}

    def mount_overlays(self, state: Path) -> dict[Path, Path]:
        """Mount an overlay of `/usr` that omits the hidden programs and adds the files that apt unpacked.

        The host's files are above apt's, so that a symlink from the cell cannot redirect a mount. Without
        kernel support for overlays, nothing is mounted.
        """
        namespaces = self._get_namespaces()
        layers = [USR]
        if self._hiding_layer:
            layers.insert(0, self._hiding_layer / "root" / "usr")
        if os.path.lexists(namespaces.get_host_path(state) / _APT_MARKER):
            layers.append(state / "local")
        if layers == [USR]:
            return {}
        ensure_directory(namespaces.get_host_path(state), "usr")
        try:
            namespaces.mount_overlay(state / "usr", layers)
        except OSError:
            return {}
        return {USR: state / "usr"}

    def _write_settings(self) -> Iterator[Mount]:
        name, user_id = self.user.name, self.user.id
        files = {
            "passwd": f"root:x:0:0::/root:/bin/bash\n{name}:x:{user_id}:{user_id}::{HOME}:/bin/bash\n",
            "group": f"root:x:0:\n{name}:x:{user_id}:\n",
            "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
            "timezone": "Etc/UTC\n",
        }
        for file_name, text in files.items():
            path = make_directory(self._directory.control / "etc") / file_name
            write_atomically(path, text)
            yield Mount(source=path, target=f"/etc/{file_name}")

    def _create_symlinks(self, root: Path) -> None:
        """Create this machine's top-level links, and a runner's time zone."""
        for name in host_files.TOP_DIRECTORIES:
            if Path(name).is_symlink():
                ensure_symlink(root, name, Path(name).readlink())
        ensure_symlink(root, "/etc/localtime", Path("/usr/share/zoneinfo/Etc/UTC"))
        for directory in Path("/etc").glob("python3.*"):  # Debian's Python has its `sitecustomize` there.
            ensure_symlink(root, f"{directory}/sitecustomize.py", Path(f"{CONTROL}/site/sitecustomize.py"))
