"""Selects the user's environment variables that child processes receive."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase

_HOST_VARIABLES = """
    PATH USER LOGNAME TMPDIR TEMP TMP SYSTEMROOT SYSTEMDRIVE WINDIR COMSPEC PATHEXT USERPROFILE USERNAME
    APPDATA LOCALAPPDATA PROGRAMDATA PROGRAMFILES* PROCESSOR_* NUMBER_OF_PROCESSORS LD_LIBRARY_PATH
    DYLD_LIBRARY_PATH SSL_CERT_FILE SSL_CERT_DIR INCLUDE LIB SDKROOT DEVELOPER_DIR CARGO_HOME RUSTUP_HOME
"""
_TOKENS = ("GITHUB_TOKEN", "GH_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")


def select_user_variables(globs: Iterable[str]) -> dict[str, str]:
    """Return the user's variables that match `globs`. GitHub tokens are always excluded."""
    patterns = [glob.upper() for glob in globs]
    return {
        name: value
        for name, value in os.environ.items()
        if name not in _TOKENS and any(fnmatchcase(name.upper(), pattern) for pattern in patterns)
    }


def get_host_variables() -> dict[str, str]:
    """Return the variables that a program needs to run on the host, outside a sandbox."""
    return {"PATH": os.defpath, **select_user_variables(_HOST_VARIABLES.split())}
