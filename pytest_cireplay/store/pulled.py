"""Records the images that cireplay pulled or built, which are the only ones that it removes."""

from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, NotFound

from pytest_cireplay.errors import CellError
from pytest_cireplay.machine.engine_info import parse_engine_info
from pytest_cireplay.store.files import read_record, write_record
from pytest_cireplay.store.layout import CacheDirectory, compute_key
from pytest_cireplay.text import to_one_line

PROFILE_LABEL = "pytest-cireplay.profile"


def _get_record_path(cache: Path, image_id: str) -> Path:
    return cache / CacheDirectory.IMAGES / f"image-{compute_key(image_id)}.json"


def record_use(cache: Path, image: dict[str, Any]) -> bool:
    """Return whether cireplay pulled `image`, and if so mark it as recently used."""
    path = _get_record_path(cache, image["Id"])
    if path.exists():
        path.touch()
    return path.exists()


def record_pull(client: docker.APIClient, cache: Path, name: str, image: dict[str, Any]) -> None:
    """Record that cireplay pulled `image` as `name`."""
    path = _get_record_path(cache, image["Id"])
    names = sorted({*read_record(path).get("names", ()), name})
    write_record(
        path, {"id": image["Id"], "names": names, "size": image["Size"], "engine": get_engine_id(client)}
    )


def record_build(
    client: docker.APIClient, cache: Path, name: str, image: dict[str, Any], base_id: str
) -> None:
    """Record that cireplay built `image` from the image `base_id`, whose size is not counted again."""
    base_size = (inspect_image(client, base_id) or {}).get("Size", 0)
    record = {"id": image["Id"], "names": [name], "size": max(0, image["Size"] - base_size)}
    record |= {"engine": get_engine_id(client), "keeps_base": not _get_record_path(cache, base_id).exists()}
    write_record(_get_record_path(cache, image["Id"]), record)


def get_engine_id(client: docker.APIClient) -> str:
    """Return the id that distinguishes this engine from others."""
    return parse_engine_info(client.info()).id


def inspect_image(client: docker.APIClient, name: str) -> dict[str, Any] | None:
    """Return the engine's details of an image, or None if it has no such image."""
    try:
        details: dict[str, Any] = client.inspect_image(name)  # type: ignore[no-untyped-call]
    except NotFound:
        return None
    return details


def list_labeled_images(client: docker.APIClient, label: str) -> list[dict[str, Any]]:
    """Return the images that match `label`, which is "KEY" or "KEY=VALUE", intermediate ones included."""
    images: list[dict[str, Any]] = client.images(all=True, filters={"label": label})
    for image in images:
        if image["ParentId"] and ":" not in image["ParentId"]:  # Podman omits the algorithm only here.
            image["ParentId"] = f"sha256:{image['ParentId']}"
    return images


def remove_image(client: docker.APIClient, record: dict[str, Any]) -> None:
    """Remove the image in `record`, without force. It stays if the user has tagged it or is running it."""
    if record.get("engine") != get_engine_id(client):
        raise CellError("it is in another Docker engine")
    noprune = bool(record.get("keeps_base"))  # The user's base image may have no tag.
    try:
        for name in record["names"]:
            if (inspect_image(client, name) or {}).get("Id") == record["id"]:
                client.remove_image(name, noprune=noprune)
        remaining = inspect_image(client, record["id"])
        if remaining and not remaining.get("RepoTags") and not _has_profile_image(client, record["id"]):
            client.remove_image(record["id"], noprune=noprune)
    except APIError as error:
        raise CellError(to_one_line(str(error.explanation))) from error


def _has_profile_image(client: docker.APIClient, image_id: str) -> bool:
    """Return whether a profile image is built on `image_id`. The engine removes an untagged base with it."""
    return any(image["ParentId"] == image_id for image in list_labeled_images(client, PROFILE_LABEL))
