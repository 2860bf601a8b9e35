"""Defines the cache's directory layout: its root, its subdirectories and the names of their entries."""

import hashlib
import os
import re
from enum import StrEnum
from pathlib import Path

import platformdirs

# Change this when entries become incompatible. No code reads the directory of another version.
VERSION_DIRECTORY = "v2"
ENGINE_LABEL = "pytest-cireplay"  # on containers and checkpoint images; its value is the cache root
DISCARDED = "cireplay-discarded"  # the name of an entry while it is being removed
IMAGE_LAYER = "layer"  # in the directory of an unpacked image
IMAGE_RECORD = "image.json"  # in the directory of an unpacked image


class CacheDirectory(StrEnum):
    """A subdirectory of the cache root."""

    ACTIONS = "actions"
    BISECTIONS = "bisections"
    CELLS = "cells"
    COMMITS = "commits"
    CONDA = "conda"
    CONDA_PYTHONS = "conda-pythons"
    CONTROLS = "controls"
    DOWNLOADS = "downloads"
    HISTORIES = "histories"
    HOLDS = "holds"
    IMAGES = "images"
    INTERPRETERS = "interpreters"
    LAYERS = "layers"
    LOCKS = "locks"
    LOGS = "logs"
    OUTPUTS = "outputs"
    PROFILES = "profiles"
    PYTHONS = "pythons"
    READINGS = "readings"
    RECEIVED = "received"
    STATE = "state"
    TOOLS = "tools"
    TREES = "trees"
    UNPACKED_IMAGES = "unpacked-images"


class EntryKind(StrEnum):
    """What an entry holds."""

    ENVIRONMENT = "environment"  # a cell's state, or layers of checkpoints
    COPY = "copy"  # a working tree that a worker received
    COMMIT = "commit"  # a commit or a history from git
    DOWNLOADS = "downloads"  # an installer's own cache
    PYTHON = "python"
    TOOL = "tool"
    IMAGE = "image"  # an image that cireplay pulled, into the cache or into a Docker engine
    LOG = "log"  # a job's log from GitHub
    RECORD = "record"  # a small file of facts that are slow to find
    LEFTOVER = "leftover"  # what an interrupted prune or pull left, or images of a deleted cell


_KEY = "[0-9a-f]{16}"  # from `compute_key`
_NAMED = ".*-[0-9a-f]{10}"  # from `build_directory_name`
CELL_PATTERN = rf"{_NAMED}(?:-\d+)?"
PULLED_IMAGE_PATTERN = rf"image-{_KEY}\.json"

# A directory, a pattern for the names of entries in it, and their kind. Other files are never pruned.
ENTRY_PATTERNS = (
    (CacheDirectory.CELLS, CELL_PATTERN, EntryKind.ENVIRONMENT),
    (CacheDirectory.LAYERS, _KEY, EntryKind.ENVIRONMENT),
    (CacheDirectory.LAYERS, rf"{_KEY}\.json", EntryKind.RECORD),
    (CacheDirectory.PROFILES, f"{_KEY}-{_KEY}", EntryKind.IMAGE),
    (CacheDirectory.DOWNLOADS, _NAMED, EntryKind.DOWNLOADS),
    (CacheDirectory.CONDA, "packages|repodata", EntryKind.DOWNLOADS),
    (CacheDirectory.RECEIVED, rf"{_NAMED}-\d+", EntryKind.COPY),
    (CacheDirectory.COMMITS, _NAMED, EntryKind.COMMIT),
    (CacheDirectory.TREES, _NAMED, EntryKind.COMMIT),
    (CacheDirectory.HISTORIES, _NAMED, EntryKind.COMMIT),
    (CacheDirectory.ACTIONS, _NAMED, EntryKind.COMMIT),
    (CacheDirectory.ACTIONS, rf"{_KEY}\.ref", EntryKind.RECORD),
    (CacheDirectory.OUTPUTS, rf"{_KEY}\.json", EntryKind.RECORD),
    (CacheDirectory.PYTHONS, r"(?:cpython|pypy|graalpy)-\d.*", EntryKind.PYTHON),
    (CacheDirectory.CONDA_PYTHONS, r"python-\d.*", EntryKind.PYTHON),
    (CacheDirectory.TOOLS, r"python-\d.*-\w+", EntryKind.PYTHON),
    (CacheDirectory.TOOLS, rf"(?:uv-\d.*|(?:uv|pip|driver)-{_KEY}|program-\w+)-\w+", EntryKind.TOOL),
    (CacheDirectory.LOGS, rf"{_NAMED}\.log|tmp\w{{8}}\.partial", EntryKind.LOG),
    (CacheDirectory.READINGS, rf"{_KEY}\.pickle", EntryKind.RECORD),
    (CacheDirectory.BISECTIONS, _KEY, EntryKind.RECORD),
    (CacheDirectory.CONTROLS, rf"{_KEY}\.(?:json|pickle)", EntryKind.RECORD),
    (CacheDirectory.HOLDS, rf"{_KEY}\.json", EntryKind.RECORD),
    (CacheDirectory.INTERPRETERS, rf"{_KEY}\.json|image-{_KEY}|missing-\w*\d.*", EntryKind.RECORD),
    (CacheDirectory.UNPACKED_IMAGES, f"image-{_KEY}", EntryKind.IMAGE),
    (CacheDirectory.UNPACKED_IMAGES, f"pull-{_KEY}", EntryKind.LEFTOVER),
    (CacheDirectory.UNPACKED_IMAGES, rf"(?:reference|registry)-{_KEY}\.json", EntryKind.RECORD),
)
# A replay locks each entry of these directories while it uses it. Any running replay may need the others.
LOCKED_DIRECTORIES = (CacheDirectory.CELLS, CacheDirectory.RECEIVED)


def get_cache_root() -> Path:
    """Return this version's directory in `CIREPLAY_CACHE_DIR`, or else in the user's cache directory."""
    base = os.environ.get("CIREPLAY_CACHE_DIR") or platformdirs.user_cache_path("cireplay")
    return Path(base, VERSION_DIRECTORY).expanduser().resolve()


def compute_key(*parts: object) -> str:
    """Return a short hash of `parts`, which must have a stable repr, as strings and dataclasses do."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def build_directory_name(label: str, *parts: object) -> str:
    """Return a readable name that is safe on every file system, and as unique as `label` and `parts`."""
    readable = re.sub(r"[^A-Za-z0-9_.-]+", "_", label).strip("._-")[:32]
    return f"{readable}-{compute_key(label, *parts)[:10]}"


def get_lock_path(cache: Path, name: str) -> Path:
    """Return the file of the lock `name`."""
    return cache / CacheDirectory.LOCKS / f"{name}.lock"


def get_image_directory(cache: Path, image_id: str, arch: str) -> Path:
    """Return the directory of an unpacked image. A rename creates it when the image is complete."""
    return cache / CacheDirectory.UNPACKED_IMAGES / f"image-{compute_key(image_id, arch)}"


def get_work_directory(cache: Path, name: str, arch: str) -> Path:
    """Return the temporary directory for a pull of `name`."""
    return cache / CacheDirectory.UNPACKED_IMAGES / f"pull-{compute_key(name, arch)}"


def get_reference_path(cache: Path, name: str, arch: str) -> Path:
    """Return the record of the image id that `name` resolved to."""
    return cache / CacheDirectory.UNPACKED_IMAGES / f"reference-{compute_key(name, arch)}.json"


def get_registry_path(cache: Path, registry: str) -> Path:
    """Return the record of the last failure to reach `registry`."""
    return cache / CacheDirectory.UNPACKED_IMAGES / f"registry-{compute_key(registry)}.json"
