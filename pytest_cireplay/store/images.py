"""Lists and removes a cache's Docker images: pulled images, and the checkpoints of containers."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, NotFound

from pytest_cireplay.errors import CellError
from pytest_cireplay.machine import engine
from pytest_cireplay.store import pulled
from pytest_cireplay.store.layout import ENGINE_LABEL
from pytest_cireplay.text import to_one_line

_CELL_LABEL = f"{ENGINE_LABEL}.checkpoint"


@dataclass(frozen=True, kw_only=True)
class CheckpointImages:
    """The checkpoints that the engine keeps for one cell."""

    size: int  # the bytes that they add to the cell's image
    made: float  # the creation time of the newest
    bases: frozenset[str]  # the ids of the images that they were made from


def list_checkpoint_images(cache: Path) -> dict[str, CheckpointImages]:
    """Return the checkpoint images by the name of their cell's directory, or none if no engine responds."""
    try:
        with engine.connect() as client:
            cells = _group_images_by_cell(client, cache)
            return {name: _sum_checkpoint_sizes(client, images) for name, images in cells.items()}
    except CellError:
        return {}


def remove_checkpoints(cache: Path, cell: str) -> None:
    """Remove the checkpoint images of the cell directory named `cell`, without force. Raises CellError."""
    with engine.connect() as client:
        remaining = _group_images_by_cell(client, cache).get(cell, {})
        while remaining:
            # The engine refuses to remove an image before its children.
            parents = {image["ParentId"] for image in remaining.values()}
            leaf_id = next(name for name in remaining if name not in parents)
            try:
                client.remove_image(leaf_id, noprune=True)  # The base may be an untagged image of the user's.
            except NotFound:
                pass
            except APIError as error:
                raise CellError(to_one_line(str(error.explanation))) from error
            del remaining[leaf_id]


def find_removed_images(records: list[dict[str, Any]]) -> set[str]:
    """Return the ids of the pulled images that no longer exist, or none if no engine responds."""
    try:
        with engine.connect() as client:
            current_engine_id = pulled.get_engine_id(client)
            ids = [record["id"] for record in records if record.get("engine") == current_engine_id]
            return {image for image in ids if pulled.inspect_image(client, image) is None}
    except CellError:
        return set()


def remove_pulled(record: dict[str, Any]) -> None:
    """Remove the pulled image that `record` describes. Raises CellError."""
    with engine.connect() as client:
        pulled.remove_image(client, record)


def _group_images_by_cell(client: docker.APIClient, cache: Path) -> dict[str, dict[str, Any]]:
    """Return this cache's checkpoint images, by their cell's directory and then by their id.

    Another cache may have a directory of the same name, so the label that names the cache counts too.
    """
    cells: dict[str, dict[str, Any]] = {}
    for image in pulled.list_labeled_images(client, f"{ENGINE_LABEL}={cache}"):
        if _CELL_LABEL in image["Labels"]:
            cells.setdefault(image["Labels"][_CELL_LABEL], {})[image["Id"]] = image
    return cells


def _sum_checkpoint_sizes(client: docker.APIClient, images: Mapping[str, Any]) -> CheckpointImages:
    """Add up one cell's checkpoints. The size that the engine gives for each includes its parent's."""
    size = 0
    for image in images.values():
        parent = images.get(image["ParentId"])
        if parent is None and image["ParentId"]:
            parent = pulled.inspect_image(client, image["ParentId"])
        size += max(0, image["Size"] - (parent["Size"] if parent else 0))
    return CheckpointImages(
        size=size,
        made=max(image["Created"] for image in images.values()),
        bases=frozenset(image["ParentId"] for image in images.values()).difference(images),
    )
