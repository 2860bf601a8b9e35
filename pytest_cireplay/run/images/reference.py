"""Parses image references."""

from dataclasses import dataclass

from pytest_cireplay.model.plan import Difference

DOCKER_HUB = "docker.io"


@dataclass(frozen=True, kw_only=True)
class ImageReference:
    """The parts of `repository:tag@digest`."""

    repository: str
    tagged_name: str  # the reference without its digest
    digest: str | None

    @property
    def registry(self) -> str:
        """Return the registry's host, with its port if the reference has one."""
        host, separator, _ = self.repository.partition("/")
        is_host = separator and ("." in host or ":" in host or host == "localhost")
        return host if is_host else DOCKER_HUB


def parse_reference(name: str) -> ImageReference:
    """Split `name` into its parts. The registry client validates them."""
    tagged_name, _, digest = name.partition("@")
    repository, separator, tag = tagged_name.rpartition(":")
    if not separator or "/" in tag:  # The colon, if any, precedes the registry's port.
        repository = tagged_name
    return ImageReference(repository=repository, tagged_name=tagged_name, digest=digest or None)


def build_tag_difference(name: str, reason: str) -> Difference:
    """Return the Difference for using the tag of `name`, whose digest is unavailable because of `reason`."""
    why = f"CI's digest is unavailable, so this is the image that the tag refers to ({reason})"
    return Difference(aspect="image", ci=name, local=parse_reference(name).tagged_name, why=why)
