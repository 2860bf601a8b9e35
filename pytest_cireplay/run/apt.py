"""Lets a sandbox download from this machine's apt sources, without their credentials."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from pytest_cireplay.credentials import remove_logins
from pytest_cireplay.run.sandbox.api import Mount
from pytest_cireplay.store.files import read_regular_file, write_atomically

_APT = Path("/etc/apt")
_READ_ONLY_PATHS = ("/var/lib/dpkg/status", "/etc/apt/keyrings")


def write_apt_settings(directory: Path) -> Iterator[Mount]:
    """Write apt's settings into `directory`, and yield the mounts that apt needs. Without apt, do nothing."""
    if not (_APT.is_dir() and shutil.which("apt-get")):
        return
    for file in (_APT / "sources.list", *_APT.glob("sources.list.d/*")):
        write_atomically(directory / file.relative_to(_APT), remove_logins(read_regular_file(file)))
    write_atomically(
        directory / "apt.conf", "\n".join([*_read_download_settings(), 'APT::Sandbox::User "";', ""])
    )
    for name in ("trusted.gpg.d", "preferences.d", "sources.list.d"):
        (directory / name).mkdir(exist_ok=True)
    for key in (_APT / "trusted.gpg", *_APT.glob("trusted.gpg.d/*")):
        if key.is_file():
            shutil.copyfile(key, directory / key.relative_to(_APT))
    for name in _READ_ONLY_PATHS:
        if Path(name).exists():
            yield Mount(source=Path(name), target=name)


def _read_download_settings() -> Iterator[str]:
    """Yield the host's one-line `Acquire::` settings, except those with `@`, which may have credentials."""
    for file in _APT.glob("apt.conf.d/*"):
        for line in read_regular_file(file).splitlines():
            if re.fullmatch(r"Acquire::[^@{]*;", line):
                yield line
