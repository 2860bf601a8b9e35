"""Loads the probe in a Python that conda or pixi installed, and links it there for later venvs."""

import os
import sys

_site = os.path.join(os.path.dirname(os.path.realpath(__file__)), "sitecustomize.py")
if "_cireplay_probe" not in sys.modules:
    import contextlib

    with contextlib.suppress(OSError):  # The standard library is read-only, or has a sitecustomize.py.
        os.symlink(_site, os.path.join(os.path.dirname(os.__file__), "sitecustomize.py"))
    with open(_site) as _file:
        exec(compile(_file.read(), _site, "exec"), {"__file__": _site})
