"""Gives a cell a Python that it can install into, as a runner's setup-python does.

Usage: PYTHON prefix.py link|layer|adopt|compile DIRECTORY SITECUSTOMIZE

`link` creates a prefix of symlinks to this interpreter's files, without packages. It is not a venv.
`layer` does the same on the host, for an overlay layer. `compile` then only compiles the probe in the cell.
`adopt` keeps an image's own Python with its packages, and only gives it the name `python`.
"""

import contextlib
import os
import py_compile
import shutil
import sys
import sysconfig
from pathlib import Path

_LEFT_OUT = ("site-packages", "EXTERNALLY-MANAGED", "sitecustomize.py")


def link_prefix(directory: Path, sitecustomize: Path) -> None:
    """Create a prefix of symlinks in `directory`. The executable is copied, as it determines the prefix."""
    base_prefix, stdlib = Path(sys.base_prefix), Path(os.__file__).parent
    executable = Path(sys.executable).resolve()
    new_stdlib = directory / stdlib.relative_to(base_prefix)
    (new_stdlib / "site-packages").mkdir(parents=True)
    (directory / "bin").mkdir()
    _link_all(stdlib, new_stdlib, "*")
    _link_all(stdlib.parent, new_stdlib.parent, "*")
    _link_all(executable.parent, directory / "bin", "lib*")  # PyPy keeps its library there.
    _link_all(executable.parent, directory / "bin", "python*-config")
    for headers in base_prefix.glob("include/py*"):
        if headers.is_dir():  # Packages add their own headers there.
            (directory / "include" / headers.name).mkdir(parents=True)
            for pattern in ("*.h", "cpython", "internal"):
                _link_all(headers, directory / "include" / headers.name, pattern)
    shutil.copy(executable, directory / "bin" / executable.name)
    _link_usual_names(directory / "bin" / executable.name, directory / "bin")
    (new_stdlib / "sitecustomize.py").symlink_to(sitecustomize)


def make_environment(directory: Path, sitecustomize: Path) -> None:
    """Create a virtual environment, for a system Python that does not work from another prefix."""
    import venv

    venv.create(directory, symlinks=os.name != "nt")
    for site_packages in directory.glob("[lL]ib/**/site-packages"):
        (site_packages / "sitecustomize.py").symlink_to(sitecustomize)
    link_probe(sitecustomize)


def link_probe(sitecustomize: Path) -> None:
    """Link `sitecustomize` into this interpreter's standard library, unless the cell is unconfined."""
    if os.environ.get("CIREPLAY_ISOLATION") != "unconfined":
        link = Path(os.__file__).parent / "sitecustomize.py"
        with contextlib.suppress(OSError):
            if os.path.lexists(link):
                link.unlink()
            link.symlink_to(sitecustomize)


def adopt(directory: Path, sitecustomize: Path) -> None:
    """Create `directory/bin/python` as a wrapper script. A symlink would bypass a virtual environment."""
    (directory / "bin").mkdir(parents=True)
    (directory / "bin" / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    (directory / "bin" / "python").chmod(0o755)
    link_probe(sitecustomize)
    print("scripts", sysconfig.get_path("scripts"))


def compile_probe(probe: Path) -> None:
    """Compile the probe's modules during set-up, because bytecode that a test run writes is discarded."""
    for name in ("__init__", "channel", "conditions", "dependencies", "pytest_plugin", "selection"):
        with contextlib.suppress(OSError):
            py_compile.compile(str(probe / f"{name}.py"))


def _link_all(source: Path, target: Path, pattern: str) -> None:
    """Symlink each entry of `source` that matches `pattern` into `target`, unless the name exists there."""
    for entry in source.glob(pattern):
        if entry.name not in _LEFT_OUT and not os.path.lexists(target / entry.name):
            (target / entry.name).symlink_to(entry)


def _link_usual_names(executable: Path, directory: Path) -> None:
    minor = "python{}.{}".format(*sys.version_info)
    for name in ("python", "python3", minor, minor + getattr(sys, "abiflags", "")):
        if not os.path.lexists(directory / name):
            (directory / name).symlink_to(executable.name)


if __name__ == "__main__":
    mode, directory, sitecustomize = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    if mode == "adopt":
        adopt(directory, sitecustomize)
    elif mode == "link" and (sys.base_prefix == "/usr" or sys.platform != "linux"):
        make_environment(directory, sitecustomize)
    elif mode != "compile":
        link_prefix(directory, sitecustomize)
    if mode != "layer":
        compile_probe(sitecustomize.parent.parent / "_cireplay_probe")
