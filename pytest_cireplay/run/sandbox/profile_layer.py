"""Applies the runner profile to an image once, and caches the result for all projects."""

import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_cireplay.errors import CellError
from pytest_cireplay.model.plan import Difference, ReplayPlan
from pytest_cireplay.run.cell_directory import CONTROL, CellDirectory
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.guest_files import (
    PROFILE_INCOMPLETE_EXIT_CODE,
    PROFILE_RETRY_SECONDS,
    compute_guest_digest,
)
from pytest_cireplay.run.images.store import UnpackedImage
from pytest_cireplay.run.sandbox import host_files
from pytest_cireplay.run.sandbox.api import SYSTEM_PATH
from pytest_cireplay.run.sandbox.mount_points import write_file
from pytest_cireplay.run.sandbox.overlay import Overlay
from pytest_cireplay.run.tools import programs
from pytest_cireplay.store.files import make_directory, read_record, remove_path, write_record
from pytest_cireplay.store.layout import CacheDirectory, compute_key

assert sys.platform == "linux"

from pytest_cireplay.run.sandbox.bwrap_command import Bind, Confinement, prepare_command  # noqa: E402
from pytest_cireplay.run.sandbox.namespaces import Namespaces  # noqa: E402

# apt verifies that it has changed to its download user, which the sandbox cannot do.
APT_SETTINGS = ("/etc/apt/apt.conf.d/99cireplay", 'APT::Sandbox::User "root";\n')


@dataclass(frozen=True, kw_only=True)
class Profile:
    """An image with the runner profile applied."""

    layers: Sequence[Path]  # starting at the bottom
    build_id: str
    differences: Sequence[Difference]


@dataclass(frozen=True)
class ProfileBuilder:
    """Builds a profile in the namespaces of the first cell that needs it."""

    plan: ReplayPlan
    context: Context
    directory: CellDirectory
    get_namespaces: Callable[[], Namespaces]
    has_overlay: bool

    def get_profile(self, image: UnpackedImage, variables: Mapping[str, str]) -> Profile:
        """Return the profile of `image`, and build it if necessary. Raises CellError."""
        key = compute_key(image.id, compute_guest_digest(), self.has_overlay)
        return self.context.compute_once(("profile", key), lambda: self._load_or_build(key, image, variables))

    def _load_or_build(self, key: str, image: UnpackedImage, variables: Mapping[str, str]) -> Profile:
        # Another replay may have an earlier build mounted, so each build has its own directory.
        parent = self.context.cache / CacheDirectory.PROFILES
        with self.context.lock_entry(parent / f"profile-{key}", self.plan.cell.id):
            make_directory(parent).chmod(0o700)
            directory = None if self.context.refresh else _find_latest_build(parent, key)
            if directory is None:
                directory = parent / f"{key}-{os.urandom(8).hex()}"
                try:
                    self._build_profile(directory, image, variables)
                except BaseException:
                    remove_path(directory)
                    raise
            directory.touch()
        differences = []
        if not read_record(directory / "profile.json").get("is_complete"):
            why = "apt's mirrors could not be reached, so the image may lack tools that a runner has"
            differences.append(Difference(aspect="image", name="runner profile", local="incomplete", why=why))
        layers = [image.layer, directory / "state"] if self.has_overlay else [directory / "state"]
        return Profile(layers=layers, build_id=directory.name, differences=differences)

    def _build_profile(self, directory: Path, image: UnpackedImage, variables: Mapping[str, str]) -> None:
        context, cell, namespaces = self.context, self.plan.cell.id, self.get_namespaces()
        context.observer.report_progress(cell, "adding the runner's tools to the image")
        state = make_directory(directory / "state")
        overlay = Overlay(state, self.get_namespaces)
        if self.has_overlay:
            overlay.system_layers = [image.layer]
            state = overlay.mount()
        else:
            copy_layer(image.layer, state, namespaces, context)
        root = namespaces.get_host_path(state) / "root"
        resolver = host_files.format_resolver_settings(shares_network=not namespaces.has_network)
        write_file(root, "/etc/resolv.conf", resolver)
        write_file(root, "/etc/hosts", host_files.format_hosts_file())
        write_file(root, *APT_SETTINGS)
        confinement = Confinement(
            program=programs.get_bubblewrap(context, cell),
            namespaces=namespaces,
            state=state,
            binds=[Bind(source=self.directory.control, target=CONTROL)],
            user_id=0,
            fakes_ownership=True,
        )
        argv = ["/bin/sh", f"{CONTROL}/inside/sandbox_profile.sh"]
        env = {"PATH": SYSTEM_PATH, **image.env, **variables, "HOME": "/root"}
        with prepare_command(confinement, argv, env, "/") as (command, descriptors):
            deadline = context.create_deadline(self.plan.timeout)
            result = context.processes.run(
                command, env={}, cwd="/", deadline=deadline, descriptors=descriptors
            )
        overlay.unmount()
        if result.code not in (0, PROFILE_INCOMPLETE_EXIT_CODE):
            reason = f"the runner profile could not be applied to {self.plan.image}"
            raise CellError(
                f"{reason}. Name another with --ci-image, or pass --ci-system host.", result.output
            )
        write_record(directory / "profile.json", {"is_complete": result.code == 0, "time": time.time()})


def copy_layer(layer: Path, state: Path, namespaces: Namespaces, context: Context) -> None:
    """Copy `layer` into `state`, where the kernel has no overlays. Raises CellError."""
    # As root of the cell's user namespace, `cp` can read a file with mode 000.
    copy = ["cp", "-a", "--reflink=auto", "--remove-destination", f"{layer}/.", str(state)]
    env = {"PATH": os.environ.get("PATH", os.defpath)}
    result = context.processes.run(
        [*namespaces.build_nsenter_command(), *copy], env=env, cwd="/", deadline=context.create_deadline()
    )
    if result.code:
        raise CellError(
            f"the image could not be copied to {state}. Check the free space there.", result.output
        )


def _find_latest_build(parent: Path, key: str) -> Path | None:
    """Return the directory of the latest build with `key`, unless it is incomplete and has expired."""
    records = {path: read_record(path / "profile.json") for path in parent.glob(f"{key}-*")}
    latest = max(records, key=lambda path: records[path].get("time", 0), default=None)
    if latest is None:
        return None
    has_expired = time.time() - records[latest].get("time", 0) > PROFILE_RETRY_SECONDS
    return latest if records[latest].get("is_complete") or not has_expired else None
