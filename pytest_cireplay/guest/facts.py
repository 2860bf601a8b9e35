"""Prints the interpreter's version, paths and build options as JSON."""

import glob
import importlib.util
import json
import os
import site
import sys
import sysconfig


def import_own_sitecustomize() -> None:
    """Import `sitecustomize` only if it belongs to the Python installation.

    An editable install may put the project's `sitecustomize` on `sys.path`.
    """
    spec = importlib.util.find_spec("sitecustomize")
    directory = os.path.dirname(spec.origin or "") if spec else None
    if directory in (os.path.dirname(os.__file__), *site.getsitepackages()):
        importlib.import_module("sitecustomize")


if sys.flags.no_site:  # The host passes -S.
    vars(site)["execsitecustomize"] = import_own_sitecustomize
    site.main()

stdlib = os.path.dirname(os.__file__)

# The wheels of ensurepip. A Linux distribution may move them to WHEEL_PKG_DIR.
bundled_wheels = {}
names = ["pip", "setuptools"] if sys.version_info[:2] < (3, 12) else ["pip"]
for directory in filter(None, [sysconfig.get_config_var("WHEEL_PKG_DIR"), stdlib + "/ensurepip/_bundled"]):
    for name in names:
        for wheel in sorted(glob.glob(f"{glob.escape(directory)}/{name}-*.whl")):
            bundled_wheels[name] = wheel

try:
    import sqlite3

    loads_sqlite_extensions = hasattr(sqlite3.Connection, "enable_load_extension")
except ImportError:
    loads_sqlite_extensions = False

level = {"alpha": "a", "beta": "b", "candidate": "rc"}.get(sys.version_info.releaselevel)
facts = {
    "executable": sys.executable,
    "implementation": sys.implementation.name,
    "release": list(sys.version_info[:3]),
    "prerelease": f"{level}{sys.version_info.serial}" if level else "",
    "free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    "loads_sqlite_extensions": loads_sqlite_extensions,
    "bundled": bundled_wheels,
    "prefix": sys.prefix,
    "base_prefix": sys.base_prefix,
    "stdlib": stdlib,
    "search_path": [directory for directory in sys.path if os.path.isdir(directory)],
}
print(json.dumps(facts))
