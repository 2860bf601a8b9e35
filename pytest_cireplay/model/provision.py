"""Describes what replaces a GitHub action in a cell."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Provision:
    """Interpreters and programs for the cell, then a bash script that finishes the action's work.

    The script finds uv as "$CIREPLAY_UV", and the last of `pythons` as "$CIREPLAY_PYTHON".
    """

    pythons: tuple[str, ...] = ()  # as the action's input writes them; "" is the cell's own
    activates: bool = True  # the last of `pythons` becomes the command `python`
    uv: str | None = None  # a version specifier for the `uv` on PATH; "" is any
    programs: tuple[str, ...] = ()  # "micromamba" or "pixi", from conda-forge
    script: str = ""
    outputs: Mapping[str, str] = field(default_factory=dict)
