"""Builds the command that installs a system package on this machine."""

import shutil

_INSTALL_COMMANDS = {
    "apt-get": "sudo apt-get install",
    "dnf": "sudo dnf install",
    "zypper": "sudo zypper install",
    "pacman": "sudo pacman -S",
    "apk": "sudo apk add",
    "brew": "brew install",
}


def get_install_command(package: str) -> str | None:
    """Return the command that installs `package`, or None if no known package manager is on PATH."""
    for program, command in _INSTALL_COMMANDS.items():
        if shutil.which(program):
            return f"{command} {package}"
    return None
