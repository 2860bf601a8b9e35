"""Reads the record of an unpacked image."""

from pathlib import Path

from pytest_cireplay.store.files import read_record
from pytest_cireplay.store.layout import IMAGE_LAYER, IMAGE_RECORD


def read_image_env(image_directory: Path) -> dict[str, str] | None:
    """Return the variables of an unpacked image, or None if it is absent or damaged."""
    env = read_record(image_directory / IMAGE_RECORD).get("env")
    return env if isinstance(env, dict) and (image_directory / IMAGE_LAYER / "root").is_dir() else None
