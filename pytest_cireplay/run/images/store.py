"""Returns unpacked images from the cache, and pulls those that are missing."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_cireplay.errors import ImageNotFound, ImageUnavailable, RegistryUnreachable
from pytest_cireplay.model.plan import Difference
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.images.reference import build_tag_difference, parse_reference
from pytest_cireplay.store import layout
from pytest_cireplay.store.files import read_record, write_record
from pytest_cireplay.store.unpacked import read_image_env
lazy from pytest_cireplay.run.images.pull import pull_image

RETRY_INTERVAL_SECONDS = 600  # for an unreachable registry


@dataclass(frozen=True, kw_only=True)
class UnpackedImage:
    """An image in the cache, and how it differs from CI's."""

    id: str  # the digest of the platform's manifest
    layer: Path  # an immutable overlay lower directory that contains only `root/`, the file system
    env: Mapping[str, str]
    differences: tuple[Difference, ...] = ()


def get_unpacked_image(name: str, arch: str, context: Context, cell: str) -> UnpackedImage:
    """Return the Linux image `name` for `arch`. It is not pruned while `context` is open.

    If the digest in `name` is unavailable, the result is the tag's image, with a Difference.
    Raises ImageUnavailable, CellError if the user declines the download, and OSError if the disk is full.
    """
    # A failure is also a result, so that the other cells do not repeat the pull.
    result = context.compute_once(
        ("unpacked image", name, arch), lambda: _get_result(name, arch, context, cell)
    )
    if isinstance(result, ImageUnavailable):
        raise result
    return result


def _get_result(name: str, arch: str, context: Context, cell: str) -> UnpackedImage | ImageUnavailable:
    try:
        if parse_reference(name).digest:
            return _get_by_digest_or_tag(name, arch, context, cell)
        return _load_or_pull(name, arch, context, cell, refresh=context.refresh)
    except ImageUnavailable as error:
        return error


def _get_by_digest_or_tag(name: str, arch: str, context: Context, cell: str) -> UnpackedImage:
    reference = parse_reference(name)
    digest_name = f"{reference.repository}@{reference.digest}"
    record_path = layout.get_reference_path(context.cache, digest_name, arch)
    reason = None if context.refresh else read_record(record_path).get("not_found")
    is_not_found = False
    if reason is None:
        try:
            return _load_or_pull(digest_name, arch, context, cell, refresh=False)  # A digest is immutable.
        except ImageUnavailable as error:
            reason, is_not_found = str(error), isinstance(error, ImageNotFound)
    image = get_unpacked_image(reference.tagged_name, arch, context, cell)
    if is_not_found:  # Recorded only now, since some registries answer 404 to a user who is not logged in.
        write_record(record_path, {"not_found": reason})
    return replace(image, differences=(build_tag_difference(name, reason),))


def _load_or_pull(name: str, arch: str, context: Context, cell: str, *, refresh: bool) -> UnpackedImage:
    if not refresh and (image := _load_image(name, arch, context, cell)):
        return image
    record_path = layout.get_reference_path(context.cache, name, arch)
    with context.get_mutex(record_path), context.lock_entry(record_path, cell):
        image = _load_image(name, arch, context, cell)  # Another process may have pulled it.
        if image and not refresh:
            return image
        try:
            write_record(record_path, {"id": _pull_if_reachable(name, arch, context, cell)})
        except ImageUnavailable:
            if image is None:  # If only a refresh failed, the cached image is still usable.
                raise
        image = _load_image(name, arch, context, cell)
    if image is None:
        raise ImageUnavailable(f"{name} was deleted from the cache during the pull")
    return image


def _load_image(name: str, arch: str, context: Context, cell: str) -> UnpackedImage | None:
    """Return the image that `name` last resolved to, if it is in the store, and mark it as recently used."""
    record_path = layout.get_reference_path(context.cache, name, arch)
    image_id = read_record(record_path).get("id")
    if not isinstance(image_id, str):
        return None
    image_directory = layout.get_image_directory(context.cache, image_id, arch)
    with context.lock_entry(image_directory, cell):  # This waits for a running prune, and blocks later ones.
        env = read_image_env(image_directory)
        if env is None:
            return None
        os.utime(image_directory)
        record_path.touch()
    return UnpackedImage(id=image_id, layer=image_directory / layout.IMAGE_LAYER, env=env)


def _pull_if_reachable(name: str, arch: str, context: Context, cell: str) -> str:
    """Pull `name` and return its id. Raises RegistryUnreachable at once if a recent attempt raised it."""
    record_path = layout.get_registry_path(context.cache, parse_reference(name).registry)
    context.remove_if_refreshing(record_path)
    match read_record(record_path):
        case {"reason": str(reason), "time": float(failure_time)}:
            if 0 <= time.time() - failure_time < RETRY_INTERVAL_SECONDS:
                raise RegistryUnreachable(reason)
    try:
        return pull_image(name, arch, context, cell)
    except RegistryUnreachable as error:
        write_record(record_path, {"reason": str(error), "time": time.time()})
        raise
