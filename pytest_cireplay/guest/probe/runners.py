"""Reports what tox and nox do besides installing and testing, which a warm run must not skip."""

from __future__ import annotations

import glob
import os
import re
import shlex
import sys
from typing import Any

from . import build_reads, channel

_PYTHON = r"(?:python[\d.]*t?(?: -[A-Z]+)* (?:-m )?)?"
# Set-up commands, which read no module of the project or load the probe.
_SETS_UP = re.compile(
    rf"{_PYTHON}(?:pip[\d.]*|virtualenv|venv|py_info\.py|_py_info\w*\.py|_backend\.py)(?: .*)?"
    r"|python[\d.]*t? -Es -c import sys; .* runpy\.run_module\('pip', .*"
    r"|uv(?!.* run )(?: .*)? (?:pip|venv|sync|export|python|lock|self)(?: .*)?|uname .*|ldconfig .*",
    re.DOTALL,
)
_OWN_DIRECTORY = re.compile(r"(?:^|/)(?:\.tox|\.nox|site-packages)/")
_REPORTS_COVERAGE = re.compile(rf"{_PYTHON}coverage (?:erase|combine|report|html|xml|json|lcov)(?: .*)?")
# tox and nox run these commands to query uv and each interpreter.
_VERSION_QUERY = re.compile(
    r"(?:python[\d.]*t?|uv) --version"
    r"|python[\d.]*t? (?:-[A-Z]+ )*-c import (?:platform|sys)\b(?!.*(?:import|open\()).*",
    re.DOTALL,
)
STARTS_PYTEST = re.compile(
    r"(?:python[\d.]*t?(?: -[A-Za-z]+| -[WX] ?\S+)* (?:-m )?)?"
    r"(?:coverage run(?: --?\S+(?: [^\s-]\S*)?)* -m )?(?:pytest|py\.test)(?: .*)?"
)


def watch_runner(_module: Any) -> None:
    """Install the audit hook in this tox or nox process, unless a test started it."""
    if hasattr(sys, "addaudithook") and not channel.is_inside_tests():
        open(get_marker_path(os.getpid()), "w").close()
        build_reads.report_use("runner", "")
        sys.addaudithook(_audit)


def adapt_tox_seed(module: Any) -> None:
    """Give tox 3 the hash seed of CI's log. Unlike tox 4, it reads no variable for that."""
    seed = os.environ.get("TOX_HASH_SEED")
    if seed and hasattr(module, "make_hashseed"):
        module.make_hashseed = lambda: seed


def get_marker_path(pid: int) -> str:
    """Return the file whose existence shows that the process `pid` is a monitored runner."""
    return f"{channel.settings['exchange']}/runner-{pid}"


def strip_directories(words: list[str]) -> str:
    """Return the command `words` as one line, with each absolute path reduced to its base name."""
    return " ".join(os.path.basename(word) if os.path.isabs(word) else word for word in words)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(arguments[0], int):
        _on_open(os.fsdecode(arguments[0]))
    elif event == "subprocess.Popen":
        _, words, cwd, env = arguments
        _on_process_start([str(word) for word in words], cwd, env)
        if channel.settings.get("links_probe_into_venvs"):
            _link_probe(os.path.dirname(os.path.dirname(os.path.abspath(words[0]))))
    elif event in ("os.system", "os.spawn", "os.exec"):
        _on_process_start([event])


def _link_probe(prefix: str) -> None:
    """Link the probe into the virtual environment at `prefix`. tox's `python -I` ignores PYTHONPATH."""
    if not prefix.startswith(channel.settings["checkout"] + "/"):
        return
    for directory in glob.glob(f"{glob.escape(prefix)}/lib/*/site-packages"):
        link = f"{directory}/sitecustomize.py"
        if not os.path.lexists(link):
            os.symlink(f"{channel.settings['control']}/site/sitecustomize.py", link)


def _on_open(path: str) -> None:
    """Report that a project file was opened. A noxfile that reads one after pytest may fail because of it."""
    if _OWN_DIRECTORY.search(path) or not os.path.isfile(path):
        return
    real_path = os.path.realpath(path)
    if not real_path.startswith(channel.settings["checkout"] + "/") or build_reads.is_tool_module(real_path):
        return
    channel.emit("command")
    if path.endswith(".py"):
        build_reads.report_use("used", os.path.basename(path))


def _on_process_start(words: list[str], cwd: Any = None, env: Any = None) -> None:
    command = strip_directories([os.path.basename(words[0]), *words[1:]])
    if _REPORTS_COVERAGE.fullmatch(command):
        variables = [f"{name}={value}" for name, value in (os.environ if env is None else env).items()]
        argv = " ".join(map(shlex.quote, ["/usr/bin/env", "-i", *variables, *words]))
        channel.emit("coverage-command", script=f"cd {shlex.quote(os.path.abspath(cwd or '.'))}; {argv}")
        return
    if build_reads.is_git_query(words):
        return
    channel.emit("command")
    if not any(pattern.fullmatch(command) for pattern in (_VERSION_QUERY, _SETS_UP, STARTS_PYTEST)):
        build_reads.report_use("runner-command", os.path.basename(words[0]))
