"""Builds and finds the image that is a base image plus the runner profile.

All projects share the image. Its label is a digest of the base image and the profile script.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import docker
from docker.errors import APIError

from pytest_cireplay.errors import CellError
from pytest_cireplay.model.plan import Difference, ReplayPlan
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.guest_files import (
    PROFILE_INCOMPLETE_EXIT_CODE,
    PROFILE_RETRY_SECONDS,
    PROFILE_SCRIPT,
)
from pytest_cireplay.run.process import Deadline
from pytest_cireplay.run.sandbox.container.images import Image
from pytest_cireplay.run.sandbox.container.network import NetworkSettings
from pytest_cireplay.run.sandbox.container.temporary import run_script, start_temporary_container
from pytest_cireplay.store import pulled
from pytest_cireplay.store.layout import compute_key
from pytest_cireplay.store.pulled import PROFILE_LABEL

_REPOSITORY = "pytest-cireplay-runner"
_BUILD_TIMEOUT_SECONDS = 1800
_INCOMPLETE = Difference(
    aspect="image",
    name="runner profile",
    ci="apt's lists and the runner's tools",
    local="incomplete",
    why="apt's mirrors were unreachable when the image was prepared",
)

# Sets up a network until the ExitStack closes, and returns it with the variables of the user's proxies.
type NetworkFactory = Callable[[ExitStack], tuple[NetworkSettings, Mapping[str, str]]]


def get_profile_image(
    client: docker.APIClient, base: Image, plan: ReplayPlan, context: Context, open_network: NetworkFactory
) -> Image:
    """Return `base` with the runner profile, which is built unless the engine has it. Raises CellError."""

    def find_or_build() -> Image:
        with context.lock_entry(context.cache / f"profile-{compute_label(base.id)}", plan.cell.id):
            return _find_or_build(client, base, plan, context, open_network)

    return context.compute_once(("profile", base.id, plan.platform, plan.network), find_or_build)


def compute_label(base_id: str, platform: str | None = None) -> str:
    """Return the value of `PROFILE_LABEL` for the complete profile of a base image."""
    return compute_key(base_id, platform, PROFILE_SCRIPT.read_text("utf-8"))


def list_images(client: docker.APIClient, label: str) -> list[dict[str, Any]]:
    """Return the images whose `PROFILE_LABEL` equals `label`, oldest first."""
    images = client.images(filters={"label": f"{PROFILE_LABEL}={label}"})
    return sorted(images, key=lambda image: (image["Created"], image["Id"]))


def build_image(
    client: docker.APIClient,
    base_id: str,
    deadline: Deadline,
    *,
    network: NetworkSettings,
    incomplete_label: str,
    platform: str | None = None,
    variables: Mapping[str, str] | None = None,
) -> tuple[str, bool]:
    """Run the profile script in `base_id`. Return the new image's name, and whether it is complete."""
    with ExitStack() as stack:
        host_config = client.create_host_config(cap_drop=["NET_RAW"], **network.get_host_options())
        container_id = start_temporary_container(client, base_id, platform, host_config, stack)
        script = PROFILE_SCRIPT.read_text("utf-8")
        result = run_script(client, container_id, script, deadline, variables=variables)
        if result.code not in (0, PROFILE_INCOMPLETE_EXIT_CODE):
            reason = (
                f"the runner profile failed with exit code {result.code}. Name another image with --ci-image."
            )
            raise CellError(reason, result.output)
        label = incomplete_label if result.code else compute_label(base_id, platform)
        tag = container_id[:12]  # `docker image prune` would remove an untagged image.
        client.commit(container_id, _REPOSITORY, tag, pause=False, changes=[f"LABEL {PROFILE_LABEL}={label}"])
    return f"{_REPOSITORY}:{tag}", result.code == 0


def _find_or_build(
    client: docker.APIClient, base: Image, plan: ReplayPlan, context: Context, open_network: NetworkFactory
) -> Image:
    label = compute_label(base.id, plan.platform)
    incomplete_label = f"{label}-incomplete-{compute_key(plan.network)}"
    if complete_images := list_images(client, label):
        return _use_image(complete_images[0], base, context)
    incomplete_images = list_images(client, incomplete_label)
    if incomplete_images and not _should_retry(incomplete_images[-1], plan, context):
        return _use_image(incomplete_images[-1], base, context, _INCOMPLETE)

    context.observer.report_progress(plan.cell.id, f"adding the runner profile to {plan.image}")
    with ExitStack() as stack:
        network, variables = open_network(stack)
        name, is_complete = build_image(
            client,
            base.id,
            context.create_deadline(_BUILD_TIMEOUT_SECONDS),
            network=network,
            incomplete_label=incomplete_label,
            platform=plan.platform,
            variables=variables,
        )
    built = client.inspect_image(name)  # type: ignore[no-untyped-call]
    pulled.record_build(client, context.cache, name, built, base.id)
    for image in incomplete_images:
        with suppress(APIError):  # A checkpoint is based on it, so it stays until the cache is pruned.
            client.remove_image(image["Id"], noprune=True)
    return _use_image(built, base, context, *([] if is_complete else [_INCOMPLETE]))


def _should_retry(incomplete_image: Mapping[str, Any], plan: ReplayPlan, context: Context) -> bool:
    if plan.network == "none":
        return False
    return context.refresh or time.time() - incomplete_image["Created"] > PROFILE_RETRY_SECONDS


def _use_image(details: dict[str, Any], base: Image, context: Context, *differences: Difference) -> Image:
    pulled.record_use(context.cache, details)
    return replace(base, id=details["Id"], differences=(*base.differences, *differences))
