"""Pulls one image and unpacks it into the store."""

import tarfile
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from errno import EDQUOT, ENOSPC
from pathlib import Path

from pytest_cireplay.errors import ImageNotFound, ImageUnavailable
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.downloads import get_consent, needs_consent
from pytest_cireplay.run.images.crane import Crane
from pytest_cireplay.run.images.layers import InvalidLayerError, RootFileSystem
from pytest_cireplay.run.images.manifest import Manifest
from pytest_cireplay.store import layout
from pytest_cireplay.store.files import remove_path, write_record
from pytest_cireplay.store.unpacked import read_image_env
from pytest_cireplay.text import to_one_line

_PROGRESS_INTERVAL_SECONDS = 0.1
_LAYER_ERRORS = (
    InvalidLayerError,
    tarfile.TarError,
    zlib.error,
    EOFError,
    OSError,
    OverflowError,
    RecursionError,
    ValueError,
)


def pull_image(name: str, arch: str, context: Context, cell: str) -> str:
    """Unpack the image that `name` refers to now, unless it is in the store, and return its id.

    The caller holds the lock for `name` and `arch`. Raises ImageUnavailable, CellError if the user
    declines the download, and OSError if the disk is full.
    """
    context.observer.report_progress(cell, f"pulling {name}")
    with _create_work_directory(layout.get_work_directory(context.cache, name, arch)) as work_directory:
        crane = Crane(name, arch, work_directory, context, cell)
        manifest = crane.fetch_manifest()
        image_directory = layout.get_image_directory(context.cache, manifest.digest, arch)
        # Another name may refer to the same image.
        with context.get_mutex(image_directory), context.lock_entry(image_directory, cell):
            if read_image_env(image_directory) is None:
                config = crane.fetch_config(manifest)
                if (config.os, config.arch) != ("linux", arch):
                    platform = to_one_line(f"{config.os}/{config.arch}")
                    raise ImageNotFound(f"{name} is an image for {platform}, not linux/{arch}")
                archives = _download_layers(crane, manifest, name, context, cell)
                staged_directory = work_directory / "image"
                _unpack_layers(archives, staged_directory / layout.IMAGE_LAYER / "root", name, context, cell)
                write_record(staged_directory / layout.IMAGE_RECORD, {"name": name, "env": config.env})
                remove_path(image_directory)
                staged_directory.rename(image_directory)
    return manifest.digest


@contextmanager
def _create_work_directory(path: Path) -> Iterator[Path]:
    # Images contain world-writable directories, and private ones may contain secrets.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.chmod(0o700)
    remove_path(path)  # A killed process may have left the directory.
    path.mkdir()
    try:
        yield path
    finally:
        remove_path(path)


def _download_layers(crane: Crane, manifest: Manifest, name: str, context: Context, cell: str) -> list[Path]:
    if needs_consent(manifest.download_size, context):
        get_consent(manifest.download_size, name, context)

    def report_size(size: int) -> None:
        context.observer.report_progress(
            cell, f"pulling {name}", min(1, size / max(1, manifest.download_size))
        )

    report_size(0)
    return crane.download_layers(manifest, report_size)


def _unpack_layers(archives: Sequence[Path], root: Path, name: str, context: Context, cell: str) -> None:
    """Apply `archives` to the new directory `root`, and delete each after its last use."""
    deadline = context.create_deadline()
    completed_size, next_report_time = 0, 0.0

    def report_progress() -> None:
        nonlocal next_report_time
        deadline.check_stop()
        if time.monotonic() >= next_report_time:
            next_report_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
            fraction = (completed_size + archive_file.tell()) / total_size
            context.observer.report_progress(cell, f"unpacking {name}", fraction)

    try:
        total_size = sum(archive.stat().st_size for archive in archives)
        file_system = RootFileSystem(root)
        for index, archive in enumerate(archives):
            with archive.open("rb") as archive_file:
                file_system.apply_layer(archive_file, report_progress)
            completed_size += archive.stat().st_size
            if archive not in archives[index + 1 :]:
                archive.unlink()
        file_system.apply_directory_metadata()
    except _LAYER_ERRORS as error:
        if isinstance(error, OSError) and error.errno in (ENOSPC, EDQUOT):
            raise
        raise ImageUnavailable(
            f"a layer of {name} could not be unpacked: {to_one_line(str(error))}"
        ) from error
