"""The probe, which every Python in a cell loads at startup under the name `_cireplay_probe`.

It waits until pytest, unittest, coverage, tox, nox, pip, Poetry or uv is imported, and then adapts that tool.
Until then it imports nothing.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Each module's name, with the probe's module and function that adapt it after it is loaded.
_HOOKS = {
    "_pytest.config": ("pytest_plugin", "adapt_config"),
    "unittest.main": ("unittest_runner", "adapt_main"),
    "coverage.results": ("selection", "adapt_coverage"),
    "pip._internal": ("pip_command", "adapt_command"),
    "pip._internal.index.package_finder": ("old_pip", "adapt_finder"),
    "pip._internal.resolution.resolvelib.factory": ("old_pip", "adapt_resolver"),
    "pip._internal.build_env": ("build_reads", "adapt_isolation"),
    "pip._internal.build_env.virtual": ("build_reads", "adapt_isolation"),
    "poetry.repositories.pypi_repository": ("poetry_index", "adapt_repository"),
    "tox.run": ("runners", "watch_runner"),
    "tox.config": ("runners", "adapt_tox_seed"),
    "nox.sessions": ("runners", "watch_runner"),
    "uv": ("uv_command", "adapt_package"),
}


class _Finder:
    """Delegates to the other finders, and wraps the loader of each module that has a hook."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _HOOKS:
            return None
        for finder in sys.meta_path:
            if finder is self or not hasattr(finder, "find_spec"):
                continue
            spec: Any = finder.find_spec(name, path, target)
            if spec is None:
                continue
            if hasattr(spec.loader, "exec_module"):
                spec.loader = _Loader(spec.loader)
            elif spec.loader is not None:
                spec.loader = _ZipLoader(spec.loader)
            return spec
        return None

    def invalidate_caches(self) -> None:
        pass


class _Loader:
    """Runs a module with the real loader, and then calls its hook."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _call_hook(name, module)


class _ZipLoader:
    """Like `_Loader`, for zipimport before Python 3.10, which lacks `exec_module`. pip 21 and 22 use it."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def load_module(self, name: str) -> Any:
        module = self._loader.load_module(name)
        _call_hook(name, module)
        return module


def _call_hook(name: str, module: Any) -> None:
    hook_module, function = _HOOKS[name]
    getattr(__import__(f"{__name__}.{hook_module}", fromlist=[function]), function)(module)


def start(site_directory: str) -> None:
    """Install the import hooks, then load the `sitecustomize` that the one in `site_directory` shadows."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
    _add_existing_packages()
    if _may_be_build():
        from .build_reads import watch

        watch()
    for directory in sys.path:
        for file in (f"{directory}/sitecustomize.py", f"{directory}/sitecustomize/__init__.py"):
            if os.path.isfile(file) and os.path.dirname(os.path.realpath(file)) != site_directory:
                _load_sitecustomize(file)
                return


def _may_be_build() -> bool:
    """Return whether an installer started this Python. tox and `uv run` do not pass on CIREPLAY_IN_BUILD."""
    script = "".join(getattr(sys, "argv", ())[:1])
    is_uv_build_hook = "/builds-v" in sys.prefix and script == "-c"
    return "CIREPLAY_IN_BUILD" in os.environ or "/pyproject_api/" in script or is_uv_build_hook


def _add_existing_packages() -> None:
    """Add the packages of `--ci-python` to `sys.path`, since steps install nothing under that option."""
    for directory in filter(None, os.environ.get("CIREPLAY_PACKAGES", "").split(os.pathsep)):
        if directory not in sys.path and "python{}.{}".format(*sys.version_info) in directory:
            import site

            site.addsitedir(directory)


def _load_sitecustomize(file: str) -> None:
    from importlib.util import module_from_spec, spec_from_file_location

    spec = spec_from_file_location("sitecustomize", file)
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)
