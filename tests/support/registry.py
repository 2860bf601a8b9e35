"""Builds layers, and publishes them as images in the registry of the `registry` fixture."""

import gzip
import hashlib
import io
import json
import platform
import tarfile
from pathlib import Path

import requests

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
INDEX_TYPE = "application/vnd.oci.image.index.v1+json"
HOST_ARCH = platform.machine()
MODIFICATION_TIME = 1_700_000_000
_GO_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def make_entry(name, content=b"", **attributes):
    """Return a layer entry: a regular file, unless `attributes` of its TarInfo specify otherwise."""
    header = tarfile.TarInfo(name)
    header.size, header.mtime = len(content), MODIFICATION_TIME
    for attribute, value in attributes.items():
        setattr(header, attribute, value)
    return header, content


def make_directory(name, mode=0o755):
    return make_entry(name, type=tarfile.DIRTYPE, mode=mode)


def make_symlink(name, target):
    return make_entry(name, type=tarfile.SYMTYPE, linkname=target)


def make_hard_link(name, target):
    return make_entry(name, type=tarfile.LNKTYPE, linkname=target)


def build_layer(*entries):
    """Return an uncompressed tar archive of `entries`."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for header, content in entries:
            archive.addfile(header, io.BytesIO(content))
    return buffer.getvalue()


def compute_digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def publish_image(name, layers, *, arch=HOST_ARCH, env=None):
    """Publish an image as `name` ("HOST:PORT/repository:tag"), and return its manifest's digest.

    Each of `layers`, lowest first, is an uncompressed tar archive: its bytes or its Path.
    """
    return _upload_image(name, layers, arch, env or {})["digest"]


def publish_index(name, layers_by_arch):
    """Publish a multi-platform image as `name`. Return the index's digest and each architecture's."""
    descriptors = {arch: _upload_image(name, layers, arch, {}) for arch, layers in layers_by_arch.items()}
    index = _upload_manifest(name, {"mediaType": INDEX_TYPE, "manifests": list(descriptors.values())})
    return index["digest"], {arch: descriptor["digest"] for arch, descriptor in descriptors.items()}


def _upload_image(name, layers, arch, env):
    archives = [layer.read_bytes() if isinstance(layer, Path) else layer for layer in layers]
    image_platform = {"os": "linux", "architecture": _GO_ARCHITECTURES[arch]}
    config = {
        **image_platform,
        "config": {"Env": [f"{variable}={value}" for variable, value in env.items()]},
        "rootfs": {"type": "layers", "diff_ids": list(map(compute_digest, archives))},
    }
    blobs = [gzip.compress(archive, compresslevel=1, mtime=0) for archive in archives]
    manifest = {
        "mediaType": MANIFEST_TYPE,
        "config": _upload_blob(name, "application/vnd.oci.image.config.v1+json", json.dumps(config).encode()),
        "layers": [_upload_blob(name, "application/vnd.oci.image.layer.v1.tar+gzip", blob) for blob in blobs],
    }
    return {**_upload_manifest(name, manifest), "platform": image_platform}


def _upload_blob(name, media_type, content):
    digest = compute_digest(content)
    upload = requests.post(f"{_get_repository_url(name)}/blobs/uploads/")
    requests.put(upload.headers["Location"], params={"digest": digest}, data=content).raise_for_status()
    return {"mediaType": media_type, "digest": digest, "size": len(content)}


def _upload_manifest(name, document):
    content, media_type = json.dumps({"schemaVersion": 2, **document}).encode(), document["mediaType"]
    url = f"{_get_repository_url(name)}/manifests/{name.rpartition(':')[2]}"
    requests.put(url, data=content, headers={"Content-Type": media_type}).raise_for_status()
    return {"mediaType": media_type, "digest": compute_digest(content), "size": len(content)}


def _get_repository_url(name):
    registry, _, repository = name.rpartition(":")[0].partition("/")
    return f"http://{registry}/v2/{repository}"
