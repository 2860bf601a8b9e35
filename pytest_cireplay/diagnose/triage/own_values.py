"""Masks cell-specific values in a message, so that one error has the same text in every cell."""

import re

from pytest_cireplay.model.ci import Cell

_OS_SPELLINGS = {
    "linux": r"(?:many|musl)?linux[\d_]*",
    "macos": r"macosx?[\d_]*|darwin|osx",
    "windows": r"windows|win32|win",
}
_ARCH_SPELLINGS = {"x86_64": "x86_64|amd64|x64", "aarch64": "aarch64|arm64"}
_MIN_VALUE_LENGTH = 3  # a shorter value, such as shard "1", matches too many messages


def mask_cell_values(text: str, cell: Cell, name_values: tuple[str, ...]) -> str:
    """Return `text` with the cell's Python, accelerator, OS, architecture and matrix values masked.

    Each is replaced by the placeholder `<own>`. `name_values` are the matrix values in the job's name.
    """
    # The order matters: if two patterns match at the same position, the earlier one is used.
    patterns = [
        _build_accelerator_pattern(cell),
        _build_python_pattern(cell),
        *_build_value_patterns(text, {*name_values, *map(str, cell.values.values())}),
        _OS_SPELLINGS.get(cell.os or ""),
        _ARCH_SPELLINGS.get(cell.arch or ""),
    ]
    alternatives = "|".join(filter(None, patterns))
    if not alternatives:
        return text
    whole_word_pattern = rf"(?<![0-9a-z])(?<!\d\.)(?:{alternatives})(?![0-9a-z]|\.\d)"
    return re.sub(whole_word_pattern, "<own>", text, flags=re.IGNORECASE)


def _build_accelerator_pattern(cell: Cell) -> str | None:
    """Return a regex for each spelling of the cell's accelerator: "cuda 12.6", "cuda12_6" or "cu126"."""
    if not cell.accelerator or not cell.accelerator_version:
        return cell.accelerator
    version = "[._]?".join(map(re.escape, cell.accelerator_version.split(".")))
    return rf"(?:{cell.accelerator}|cu)[ -]?{version}"


def _build_python_pattern(cell: Cell) -> str | None:
    """Return a regex for each spelling of the cell's Python: "3.12", "python3.12.4" or "cp312"."""
    version = re.search(r"(\d+)\.(\d+)", cell.python or "")
    if version is None:
        return None
    return rf"(?:cp|py|python)?{version[1]}[._]?{version[2]}(?:\.\d+)?t?"


def _build_value_patterns(text: str, values: set[str]) -> list[str]:
    """Return a pattern for each of `values` that occurs in `text`, the longest first."""
    patterns = []
    for value in sorted(values, key=lambda value: (-len(value), value)):
        if len(value) >= _MIN_VALUE_LENGTH and value.lower() in text.lower():
            version_suffix = r"(?:\.\d+)*" if value[-1].isdigit() else ""  # "2.1" also matches "2.1.3".
            patterns.append(re.escape(value) + version_suffix)
    return patterns
