"""Gives a sandbox an image as its root: the job's container, or the runner's with its profile."""

import platform
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from pytest_cireplay.machine import normalize_architecture
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.run.cell_directory import CellDirectory
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.images.store import get_unpacked_image
from pytest_cireplay.run.sandbox.api import SYSTEM_PATH, Mount
from pytest_cireplay.run.sandbox.mount_points import write_file
from pytest_cireplay.run.sandbox.systems import ROOT, RUNNER
from pytest_cireplay.run.tools.image_pythons import RunInCell, find_in_image
from pytest_cireplay.run.tools.interpreters import Interpreter

assert sys.platform == "linux"

from pytest_cireplay.run.sandbox.hidden_programs import create_hiding_layer  # noqa: E402 (Linux only)
from pytest_cireplay.run.sandbox.namespaces import Namespaces  # noqa: E402
from pytest_cireplay.run.sandbox.profile_layer import APT_SETTINGS, ProfileBuilder  # noqa: E402


class ImageSystem:
    """A RootSystem from a registry. The constructor pulls the image, and raises ImageUnavailable."""

    def __init__(
        self,
        plan: ReplayPlan,
        context: Context,
        directory: CellDirectory,
        get_namespaces: Callable[[], Namespaces],
        *,
        has_overlay: bool,
    ) -> None:
        self._plan = plan
        self._context = context
        self._directory = directory
        self._get_namespaces = get_namespaces
        self._has_overlay = has_overlay
        self._arch = normalize_architecture(platform.machine())
        self._image = get_unpacked_image(plan.image or "", self._arch, context, plan.cell.id)
        self.user = plan.conditions.user or (RUNNER if plan.has_runner_profile else ROOT)
        self.identity = f"image {self._image.id}"
        self.differences = list(self._image.differences)
        self.layers = [self._image.layer]

    def prepare(self, variables: Mapping[str, str]) -> None:
        plan = self._plan
        if not plan.has_runner_profile:
            return
        builder = ProfileBuilder(
            plan, self._context, self._directory, self._get_namespaces, self._has_overlay
        )
        profile = builder.get_profile(self._image, variables)
        self.identity += f" {profile.build_id} {plan.missing_programs}"
        self.differences += profile.differences
        self.layers = list(profile.layers)
        if self._has_overlay:
            layer, root = self._directory.control / "hidden", self._image.layer / "root"
            self.layers += filter(None, [create_hiding_layer(layer, plan.missing_programs, root)])

    def populate_root(self, state: Path) -> Iterable[Mount]:
        root = state / "root"
        if (root / "etc" / "apt").is_dir() and not (root / APT_SETTINGS[0].lstrip("/")).exists():
            write_file(root, *APT_SETTINGS)
        return ()

    def get_variables(self) -> dict[str, str]:
        return {"PATH": SYSTEM_PATH, **self._image.env}

    def find_interpreter(self, version: str | None, run: RunInCell, *, is_system: bool) -> Interpreter | None:
        return None if self._plan.has_runner_profile else find_in_image(version, run, is_system=is_system)

    def list_cell_directories(self) -> dict[str, str]:
        return {}

    def mount_overlays(self, state: Path) -> dict[Path, Path]:
        return {}

    def get_foreign_arch(self) -> str | None:
        has_glibc = any((self._image.layer / "root").glob("lib*/ld-linux*"))
        return None if has_glibc else self._arch
