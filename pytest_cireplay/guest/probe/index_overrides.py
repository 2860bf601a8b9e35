"""Redirects an installer to the user's index overrides, and to the commits that CI installed."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from fnmatch import fnmatchcase

from . import channel

_GIT_REQUIREMENT = re.compile(
    r"(?:(?P<name>[\w.-]+)(?P<extras>\[.*\])? *@ *)?git\+(?P<url>https://[^@#\s]+)(?:@[^#\s]+)?(?P<fragment>#\S*)?"
)
_RELEASE = re.compile(r"(?P<name>\w[\w.-]*)(?P<extras>\[.*\])?(?:[=<>~!].*)?")
_WHEEL = re.compile(r"(?P<path>(?:[^:]*/)?(?P<name>[\w.]*)[^/]*\.(?:whl|tar\.gz))(?P<extras>\[.*\])?")
_LOCATED = re.compile(r"^[\w.-]+(?:\[.*\])? *@ *(?:file://)?")
_URL = re.compile(r"https?://[^\s,\"']+")
_INDEX_VARIABLE = re.compile(r"UV_(?:DEFAULT_)?INDEX|(?:UV|PIP)_(?:(?:EXTRA_)?INDEX_URL|FIND_LINKS)")
_FILE_OPTION = r"-[rc]|--requirements?|--constraints?"
_FILE_ARGUMENT = re.compile(rf"(?P<option>-[rc]|(?:{_FILE_OPTION})=)(?P<path>.+)")
_INCLUDE = re.compile(rf"^(?P<option>(?:{_FILE_OPTION})[ =]*)(?P<path>[^\s:]+)(?=\s|$)", re.MULTILINE)
_INDEX_LINE = re.compile(r"^\s*(?:-[if]|--(?:extra-)?index-url|--find-links).*", re.MULTILINE)
_UNREACHABLE = re.compile(
    r"Could not resolve|Failed to connect|Couldn't connect|timed out|CONNECT tunnel failed"
)


def resolve_index(url: str) -> str:
    """Return the index to use in place of `url`."""
    bare_url = url.rstrip("/")
    for glob, override, display_name in channel.settings["indexes"]:
        if bare_url == glob.rstrip("/") or fnmatchcase(bare_url, glob) or fnmatchcase(f"{bare_url}/", glob):
            if override.rstrip("/") != bare_url:
                why = "--ci-index overrides it, and that index may have other builds"
                channel.report_difference("index", None, url, display_name, why)
            return str(override)
    return url


def apply_overrides(arguments: list[str]) -> list[str]:
    """Replace CI's indexes in an installer's variables, and return `arguments` with the same replacements."""
    for name in filter(_INDEX_VARIABLE.fullmatch, list(os.environ)):
        os.environ[name] = _replace_indexes(os.environ[name])
    replaced = []
    for previous, argument in zip(["", *arguments], arguments):
        attached = _FILE_ARGUMENT.fullmatch(argument)
        if re.fullmatch(_FILE_OPTION, previous) or argument == "-":
            replaced.append(_rewrite_requirements(argument))
        elif attached:
            replaced.append(attached.group("option") + _rewrite_requirements(attached.group("path")))
        else:
            replaced.append(_replace_indexes(argument))
    return replaced


def _replace_indexes(text: str) -> str:
    return _URL.sub(lambda url: resolve_index(url.group()), text)


def _rewrite_requirements(path: str, parents: tuple[str, ...] = ()) -> str:
    """Return `path`, or a copy of that requirements file if it names an overridden index or is a pipe.

    A pipe can be read only once, and the installer may run several times.
    """
    is_pipe = path in ("-", "/dev/stdin") or path.startswith("/dev/fd/")
    if not is_pipe and (not channel.settings["indexes"] or not os.path.isfile(path) or path in parents):
        return path
    with open(0 if path == "-" else path, encoding="utf-8", errors="surrogateescape") as source:
        text = source.read()
    directory = "" if is_pipe else os.path.dirname(path)

    def locate_include(include: re.Match[str]) -> str:
        return include.group("option") + os.path.abspath(os.path.join(directory, include.group("path")))

    def rewrite_include(include: re.Match[str]) -> str:
        return include.group("option") + _rewrite_requirements(include.group("path"), (*parents, path))

    text = _INCLUDE.sub(locate_include, text)
    rewritten = _INDEX_LINE.sub(lambda line: _replace_indexes(line.group()), text)
    rewritten = _INCLUDE.sub(rewrite_include, rewritten)
    if rewritten == text and not is_pipe:
        return path
    descriptor, copy = tempfile.mkstemp(suffix=".txt", dir=channel.settings["exchange"])
    with open(descriptor, "w", encoding="utf-8", errors="surrogateescape") as target:
        target.write(rewritten)
    return copy


def resolve_requirement(argument: str) -> str:
    """Return what to install for one argument of an installer."""
    return _pin_git_requirement(_replace_project_requirement(argument))


def _replace_project_requirement(argument: str) -> str:
    """Return the project's directory if `argument` names its release, its nightly or a missing wheel."""
    if not channel.settings["had_built_copy"]:
        return argument
    project = channel.settings["project_name"]
    wheel = _WHEEL.fullmatch(_LOCATED.sub("", argument))
    if wheel and os.path.exists(wheel.group("path")):
        return argument
    match = wheel or _RELEASE.fullmatch(argument)
    if match is None or _is_among_local_links(project):
        return argument

    name = channel.normalize_name(match.group("name"))
    if wheel:
        name = name.rstrip("-") if name else project  # `dist/*.whl` names no package.
    if name not in (project, f"{project}-nightly"):
        return argument
    why = "the project under test is built from your tree"
    channel.report_difference("package", project, argument, "the working tree", why, "project-replaced")
    return str(channel.settings["project_directory"]) + (match.group("extras") or "")


def _is_among_local_links(project: str) -> bool:
    """Return whether a `--find-links` directory contains `project`, which means that a step built it."""
    for directory in re.findall(r" (?:-f ?|--find-links[ =])(\S+)", " ".join(sys.argv)):
        files = os.listdir(directory) if os.path.isdir(directory) else []
        if any(channel.normalize_name(file).startswith(f"{project}-") for file in files):
            return True
    return False


def _pin_git_requirement(argument: str) -> str:
    """Return a git requirement at CI's commit, or as a release if its host cannot be reached."""
    match = _GIT_REQUIREMENT.fullmatch(argument)
    if match is None:
        return argument
    url = match.group("url")
    repository = re.sub(r"(?:\.git)?/?$", "", url).lower()
    name, commit = channel.settings["git_pins"].get(repository, (None, None))
    if _is_reachable(url):
        if commit is None or repository in channel.settings["repositories"]:
            return argument
        return f"{argument[: match.end('url')]}@{commit}{match.group('fragment') or ''}"
    name = name or match.group("name")
    if not name:
        egg = re.search(r"egg=([\w.-]+)", match.group("fragment") or "")
        name = egg.group(1) if egg else repository.rpartition("/")[2]
    why = "its host cannot be reached. Name a clone with --ci-repository OWNER/NAME=PATH"
    channel.report_difference("package", channel.normalize_name(name), f"git+{url}", "a release", why)
    return str(name) + (match.group("extras") or "")


def _is_reachable(url: str) -> bool:
    """Return whether the host of `url` responds, even with an error."""
    env = {**os.environ, "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    try:
        process = subprocess.run(
            ["git", "ls-remote", url, "HEAD"], env=env, capture_output=True, text=True, timeout=30
        )
    except subprocess.TimeoutExpired:
        return False
    except OSError:
        return True  # The installer will report that git is missing.
    return not _UNREACHABLE.search(process.stderr)
