"""Parses the manifest and the configuration of an OCI or Docker image."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pytest_cireplay.errors import ImageUnavailable
from pytest_cireplay.machine import normalize_architecture

_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """The manifest of one platform's image."""

    digest: str
    layer_digests: tuple[str, ...]  # lowest layer first
    download_size: int  # in bytes


@dataclass(frozen=True, kw_only=True)
class ImageConfig:
    """The fields of an image's configuration that a cell depends on."""

    os: str
    arch: str
    env: dict[str, str]


def parse_manifest(content: bytes) -> Manifest:
    """Return the manifest that `content` encodes. Raises ImageUnavailable if it is invalid."""
    try:
        layers = json.loads(content)["layers"] or []
        layer_digests = tuple(layer["digest"] for layer in layers)
        sizes = {layer["digest"]: int(layer["size"]) for layer in layers}
        if not all(map(_DIGEST.fullmatch, layer_digests)):  # Digests become file names.
            raise ValueError("a layer's digest is not SHA-256")
    except _PARSE_ERRORS as error:
        raise ImageUnavailable(f"invalid or unsupported image manifest ({error!r})") from error
    digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
    return Manifest(digest=digest, layer_digests=layer_digests, download_size=sum(sizes.values()))


def parse_env(config: Mapping[str, Any] | None) -> dict[str, str]:
    """Return the variables in the `Env` list of an image's runtime `config`."""
    env = {}
    for assignment in (config or {}).get("Env") or ():
        name, _, value = assignment.partition("=")
        env[name] = value
    return env


def parse_config(content: bytes) -> ImageConfig:
    """Return the configuration that `content` encodes. Raises ImageUnavailable if it is invalid."""
    try:
        document = json.loads(content)
        env = parse_env(document.get("config"))
        return ImageConfig(os=document["os"], arch=normalize_architecture(document["architecture"]), env=env)
    except _PARSE_ERRORS as error:
        raise ImageUnavailable(f"invalid image configuration ({error!r})") from error
