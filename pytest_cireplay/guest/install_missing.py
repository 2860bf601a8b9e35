"""Installs the packages that CI had and this environment lacks, for a set-up step that cannot run here."""

import os
import subprocess
import sys
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .probe import channel
else:  # The probe's name in a cell
    channel = import_module("_cireplay_probe.channel")


def install(requirements: "list[str]", *options: str) -> bool:
    """Install `requirements` with uv, and return whether that succeeded."""
    uv = [os.environ["CIREPLAY_UV"], "pip", "install", "--python", sys.executable, "--break-system-packages"]
    return subprocess.call([*uv, *options, *requirements]) == 0


def main() -> None:
    """Install the packages together, or else one by one. The probe pins them to CI's versions if it can."""
    settings = channel.settings
    missing = sorted(settings["pins"].keys() - channel.describe_environment()["packages"].keys())
    installed = missing
    if missing and not install(missing):
        installed = [name for name in missing if install([name], "--only-binary", name)]
    if settings["had_project"] and settings["project_name"] not in channel.describe_environment()["packages"]:
        install([settings["project_directory"]], "--no-deps", "--editable")
    if installed:
        why = "the step that installed them in CI cannot run here, so they come from your index"
        channel.report_difference("index", "packages", None, ", ".join(installed), why)


if __name__ == "__main__":
    main()
