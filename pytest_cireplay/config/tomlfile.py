"""Reads the project's TOML files."""

import tomllib
from pathlib import Path
from typing import Any

from pytest_cireplay.errors import UsageError


def read_toml(path: Path) -> dict[str, Any]:
    """Return the file's content, which is empty if there is no such file. Raises UsageError."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError, NotADirectoryError:
        return {}
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} cannot be read as TOML: {error}. Correct the file.") from error
