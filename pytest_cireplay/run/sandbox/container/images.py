"""Finds a cell's image locally, or pulls it by digest and then by tag."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import docker
from docker.errors import APIError, InvalidRepository
from docker.utils import parse_repository_tag

from pytest_cireplay.errors import CellError
from pytest_cireplay.machine import normalize_architecture
from pytest_cireplay.model.plan import Difference, ReplayPlan
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.downloads import get_consent, needs_consent
from pytest_cireplay.run.images.manifest import parse_env
from pytest_cireplay.run.images.reference import build_tag_difference, parse_reference
from pytest_cireplay.store import pulled
from pytest_cireplay.text import to_one_line


@dataclass(frozen=True, kw_only=True)
class Image:
    """An image that the engine has, and how it differs from CI's."""

    id: str
    arch: str
    env: Mapping[str, str]
    differences: tuple[Difference, ...] = ()


def get_image(client: docker.APIClient, name: str, plan: ReplayPlan, context: Context) -> Image:
    """Return the image `name`, and pull it if necessary. Raises CellError if it is unavailable."""
    return context.compute_once(
        ("image", name, plan.platform), lambda: _get_by_digest_or_tag(client, name, plan, context)
    )


def _get_by_digest_or_tag(client: docker.APIClient, name: str, plan: ReplayPlan, context: Context) -> Image:
    reference = parse_reference(name)
    tagged_name = reference.tagged_name
    differences: tuple[Difference, ...] = ()
    if reference.digest:
        digest_name = f"{reference.repository}@{reference.digest}"
        try:
            return _parse_image(client, _ensure_image(client, digest_name, plan, context), plan)
        except _PullError as error:
            differences = (build_tag_difference(name, str(error)),)
    try:
        return _parse_image(client, _ensure_image(client, tagged_name, plan, context), plan, differences)
    except _PullError as error:
        raise CellError(
            f"the image {tagged_name} could not be pulled: {error}. Override it with --ci-image "
            f"'{tagged_name}=IMAGE', or pass --ci-backend venv."
        ) from error


class _PullError(Exception):
    """The engine could not get an image. The message is its reason."""


def _ensure_image(client: docker.APIClient, name: str, plan: ReplayPlan, context: Context) -> dict[str, Any]:
    """Return the engine's details of the image, and pull it first if it is absent or to be refreshed."""
    try:
        local = pulled.inspect_image(client, name)
    except APIError as error:
        raise _PullError(to_one_line(str(error.explanation))) from error
    if local and not _has_expected_arch(client, local, plan):
        local = None  # The local image with this name is for another platform.
    was_pulled_by_cireplay = local is not None and pulled.record_use(context.cache, local)
    if local:
        # A digest is immutable, and a locally built image has no registry.
        may_be_newer = "@" not in name and local.get("RepoDigests")
        if not (context.refresh and may_be_newer):
            return local
    previous_ids = set(client.images(quiet=True, all=True))
    try:
        _pull_image(client, name, plan, context)
    except (APIError, InvalidRepository) as error:
        raise _PullError(to_one_line(str(getattr(error, "explanation", error)), 300)) from error
    image: dict[str, Any] = client.inspect_image(name)  # type: ignore[no-untyped-call]
    # An update of an image that the user had pulled is not recorded, so it is never pruned.
    if (local is None or was_pulled_by_cireplay) and (
        image["Id"] not in previous_ids or pulled.record_use(context.cache, image)
    ):
        pulled.record_pull(client, context.cache, name, image)
    return image


def get_image_arch(client: docker.APIClient, details: Mapping[str, Any], plan: ReplayPlan) -> str:
    """Return the architecture that a container of the image has, which is never empty.

    With containerd's store, `details` describes a multi-platform image only for the engine's own platform.
    Its architecture is empty if just another platform was pulled, as for an x86-64 image on Apple silicon.
    """
    planned = plan.platform.split("/")[1] if plan.platform else None
    return normalize_architecture(
        planned or details.get("Architecture") or plan.cell.arch or client.version()["Arch"]
    )


def _has_expected_arch(client: docker.APIClient, details: Mapping[str, Any], plan: ReplayPlan) -> bool:
    """Return whether a local image suits the cell's platform. An override may have any architecture."""
    reported = normalize_architecture(details.get("Architecture") or "")
    if plan.platform:
        return reported in ("", get_image_arch(client, details, plan))
    return plan.is_image_overridden or reported == normalize_architecture(client.version()["Arch"])


def _pull_image(client: docker.APIClient, name: str, plan: ReplayPlan, context: Context) -> None:
    """Pull an image with progress, and ask the user first if it turns out to be large."""
    cell = plan.cell.id
    context.observer.report_progress(cell, f"pulling {name}")
    repository, tag = parse_repository_tag(name)
    received: dict[str, int] = {}  # bytes, by layer
    sizes: dict[str, int] = {}
    for event in client.pull(repository, tag or "latest", stream=True, decode=True, platform=plan.platform):
        context.create_deadline().check_stop()
        if "error" in event:
            raise _PullError(to_one_line(event["error"], 300))
        detail = event.get("progressDetail") or {}
        if event.get("status") == "Downloading" and detail.get("total"):
            received[event["id"]] = detail.get("current", 0)
            sizes[event["id"]] = detail["total"]
            total = sum(sizes.values())
            context.observer.report_progress(cell, f"pulling {name}", sum(received.values()) / total)
            if needs_consent(total, context):
                get_consent(total, name, context)


def _parse_image(
    client: docker.APIClient,
    details: dict[str, Any],
    plan: ReplayPlan,
    differences: tuple[Difference, ...] = (),
) -> Image:
    env = parse_env(details.get("Config"))
    return Image(
        id=details["Id"], arch=get_image_arch(client, details, plan), env=env, differences=differences
    )
