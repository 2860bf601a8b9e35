"""Reports how a build uses the project's modules, so that an edit does not always need a rebuild.

If the build only copies a module into the wheel, the installed copy can be replaced after an edit. If it
reads the module for another reason, such as a version, a rebuild is needed. If it starts an unknown program,
every edit needs a rebuild.
"""

from __future__ import annotations

import atexit
import os
import re
import sys
from typing import Any

from . import channel

VARIABLE = "CIREPLAY_IN_BUILD"
_SOURCE = "CIREPLAY_BUILD_SOURCE"  # the source directory of the project's current build

# The functions with which the standard library and the build backends copy a file.
_COPIES = re.compile(
    r".*(?:/shutil\.py:copyfile|/zipfile(?:/__init__)?\.py:write|/tarfile\.py:add"
    r"|distutils/file_util\.py:_copy_file_contents"
    r"|/site-packages/(?:hatchling|flit_core|poetry|pdm|wheel|setuptools)/.*"
    r"(?:wheel\w*\.py:_?(?:add_file\w*|write)|sdist\.py:build\w*))"
)
# These programs read no module, or load the probe. setuptools-scm runs hg to detect a repository.
_KNOWN_PROGRAMS = re.compile(
    r"(?:[\w.-]+-)?(?:python[\d.]*t?|cc|gcc|g\+\+|c\+\+|clang(?:\+\+)?|nvcc|hipcc|ld|ar|s?ccache|ninja"
    r"|uname|which|ldconfig|lsb_release|pkg-config|hg)"
)
_GIT_QUERIES = {"describe", "status", "rev-parse", "rev-list", "ls-files", "archive", "log", "tag", "branch"}
_GIT_QUERIES |= {"symbolic-ref", "config", "check-attr", "version", "--version"}
_STDLIB = os.path.dirname(os.path.realpath(os.__file__))

_reported: set[tuple[str, str]] = set()


def watch() -> None:
    """Install the audit hook if this process, or the build that started it, runs in the project's source."""
    source = os.environ.get(_SOURCE) or _find_source_directory()
    if source and hasattr(sys, "addaudithook"):
        os.environ[VARIABLE], os.environ[_SOURCE] = "1", source
        sys.addaudithook(_audit)
        atexit.register(_report_backend)


def _find_source_directory() -> str | None:
    """Return the copy of the tree or an unpacked sdist of the project, if this process runs in either."""
    directory, checkout = os.getcwd(), channel.settings["checkout"]
    if f"{directory}/".startswith(f"{checkout}/"):
        return str(checkout)
    try:
        with open("PKG-INFO", "rb") as file:
            name = re.search(rb"^Name: ([\w.-]+)", file.read(2000), re.MULTILINE)
    except OSError:
        return None
    is_project = name and channel.normalize_name(name.group(1).decode()) == channel.settings["project_name"]
    return directory if is_project else None


def adapt_isolation(module: Any) -> None:
    """Load the probe in pip's isolated builds, whose `sitecustomize` shadows the probe's."""
    if hasattr(module, "__path__"):
        return  # A newer pip has the class in a module of this package.
    environment_class = getattr(module, "VirtualBuildEnvironment", None) or getattr(
        module, "BuildEnvironment", None
    )
    if environment_class is None:
        return  # The build's reads are then unknown, so every edit causes a rebuild.
    start = environment_class.__init__

    def start_with_watch(environment: Any, *arguments: Any, **keywords: Any) -> None:
        start(environment, *arguments, **keywords)
        if hasattr(environment, "_site_dir"):
            with open(f"{environment._site_dir}/sitecustomize.py", "a", encoding="utf-8") as file:
                file.write(
                    f"\nsys.path.insert(0, {channel.settings['control']!r})\n"
                    "from _cireplay_probe.build_reads import watch\ndel sys.path[0]\nwatch()\n"
                )

    environment_class.__init__ = start_with_watch


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(arguments[0], int):
        _on_open(os.fsdecode(arguments[0]), sys._getframe().f_back)
    elif event == "shutil.copyfile":
        source, target = (os.path.basename(str(path)) for path in arguments)
        if source != target and source.endswith(".py"):
            report_use("used", source)
    elif event in ("subprocess.Popen", "os.posix_spawn", "os.exec"):
        _on_process_start([str(word) for word in arguments[1]])
    elif event in ("os.system", "os.spawn"):
        report_use("unknown", event)


def _on_open(path: str, caller: Any) -> None:
    if not path.endswith(".py"):
        return
    path = os.path.realpath(path)
    if is_tool_module(path):
        return
    while caller and "pathlib" in caller.f_code.co_filename:
        caller = caller.f_back
    if not (caller and _COPIES.fullmatch(f"{caller.f_code.co_filename}:{caller.f_code.co_name}")):
        report_use("used", os.path.basename(path))  # By base name, as `path` may be a copy of the module.
        return
    name = _get_path_in_tree(path)
    if name:
        report_use("backend", "")  # tox's backend is still running when the tests start.
        report_use("packed" if _is_building_sdist(caller) else "copied", name)


def is_tool_module(path: str) -> bool:
    """Return whether `path` belongs to Python, to an installed package or to the probe."""
    is_installed = "/site-packages/" in path or "/uv/.tmp" in path
    return is_installed or path.startswith((_STDLIB, channel.settings["control"]))


def _get_path_in_tree(path: str) -> str | None:
    """Return the build's file `path` relative to the tree's root, or None if it is outside the tree."""
    source, checkout = os.environ.get(_SOURCE), channel.settings["checkout"]
    if source and source != checkout and path.startswith(f"{source}/"):
        path = channel.settings["project_directory"] + path[len(source) :]
    return path[len(checkout) + 1 :] if path.startswith(f"{checkout}/") else None


def _is_building_sdist(frame: Any) -> bool:
    while frame and frame.f_code.co_name != "build_sdist":
        frame = frame.f_back
    return frame is not None


def _on_process_start(words: list[str]) -> None:
    program = os.path.basename(words[0])
    if not (is_git_query(words) or words[1:] == ["--version"] or _KNOWN_PROGRAMS.fullmatch(program)):
        report_use("unknown", program)


def is_git_query(words: list[str]) -> bool:
    """Return whether the command `words` only queries git's version or state."""
    return os.path.basename(words[0]) == "git" and bool(_GIT_QUERIES.intersection(words))


def _report_backend() -> None:
    if any("build_wheel" in getattr(module, "__dict__", ()) for module in list(sys.modules.values())):
        report_use("backend", "")


def report_use(use: str, name: str) -> None:
    """Send one use of a module or program, unless this process has sent it already."""
    if (use, name) not in _reported:
        _reported.add((use, name))
        channel.emit("build", use=use, name=name)
