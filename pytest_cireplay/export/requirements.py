"""Writes a cell's packages as a requirements file: one install, where CI may have had several."""

import re
from dataclasses import replace

from packaging.utils import canonicalize_name

from pytest_cireplay.conventions.overrides import find_override
from pytest_cireplay.errors import CellError
from pytest_cireplay.export.cell import Export
from pytest_cireplay.export.comments import format_heading
from pytest_cireplay.model.ci import Package
from pytest_cireplay.model.plan import Difference, ReplayPlan
from pytest_cireplay.model.project import Project

_USAGE = "# From the project's root, in a new environment: pip install -r THIS_FILE"
_INDEX_OPTION = re.compile(
    r"(?:\s-i|index-url|--(?:default-)?index|INDEX_URL)[ =]+[\"']?(https?://[^\s\"'$;]+)"
)
_LINKS_OPTION = re.compile(r"\binstall\b.*?\s(?:-f|--find-links)[ =]+[\"']?(https?://[^\s\"'$;]+)")
_DIRECT_REFERENCE = re.compile(r"([\w.-]+)(?:\[[\w,.-]*\])? ?@ ?((?:git\+\w+|https?|file)://[^\s\"'$;]+)")


def render_requirements(export: Export, project: Project) -> str:
    """Return the text of the requirements file. Raises CellError where no version is known."""
    plan = export.plan
    if not plan.pins:
        raise CellError(
            f"no version of {plan.cell.id}'s packages is known, "
            f"as it was not replayed: {export.not_replayed_reason}"
        )
    options = _list_index_options(plan)
    lines = [_escape_line(line, plan) for line in (*options, *_list_requirements(export, project))]

    differences = list(plan.differences)
    if options:
        why = "one file has one set of indexes, so each package may come from any of them"
        differences.append(Difference(aspect="index", why=why))
    described = replace(plan, differences=tuple(differences), pass_env=())
    return "\n".join([*format_heading(replace(export, plan=described)), _USAGE, *lines]) + "\n"


def _escape_line(line: str, plan: ReplayPlan) -> str:
    """Return `line` escaped for pip, with paths relative to the project's root. Raises CellError."""
    if not line.isprintable() or " #" in line:
        raise CellError(f"a requirements file cannot contain {line!r}. Use --format script.")
    line = line.replace(f"file://{plan.layout.checkout}", "file:.")
    return line.replace("${", "%24{")  # pip would expand ${NAME} from the environment.


def _list_index_options(plan: ReplayPlan) -> list[str]:
    """Return an option for each index that served a package in CI, or that a step names."""
    text = _join_steps_and_variables(plan)
    served = [pin.index for pin in plan.pins if pin.index]
    urls_by_option = {
        "--extra-index-url": [*served, *_INDEX_OPTION.findall(text)],
        "--find-links": _LINKS_OPTION.findall(text),
    }
    options = []
    for option, urls in urls_by_option.items():
        for url in urls:
            index = find_override(url, plan.index_overrides) or url
            if index != "default":
                options.append(f"{option} {index}")
    return list(dict.fromkeys(options))


def _list_requirements(export: Export, project: Project) -> list[str]:
    """Return a line for each pinned package, and last for the project itself."""
    plan = export.plan
    direct = _DIRECT_REFERENCE.findall(_join_steps_and_variables(plan))
    urls: dict[str, str] = {canonicalize_name(name): url for name, url in direct}
    lines = [_format_requirement(pin, urls) for pin in plan.pins if pin.name != "pip"]
    if not export.builds_project:
        return lines
    if plan.project_name in urls:
        return [*lines, f"{plan.project_name} @ {urls[plan.project_name]}"]
    return [*lines, "." if project.directory == "." else f"./{project.directory}"]


def _format_requirement(pin: Package, urls: dict[str, str]) -> str:
    url = pin.url if pin.origin in ("git", "url") else urls.get(pin.name)
    return f"{pin.name} @ {url}" if url else f"{pin.name}=={pin.version}"


def _join_steps_and_variables(plan: ReplayPlan) -> str:
    """Return all the text in which the job may name an index or a URL, with each command on one line."""
    lines = [f"{name}={value}" for name, value in plan.variables.items()]
    for step in plan.steps:
        lines.append((step.script or "").replace("\\\n", " "))
        lines += [f"{name}={value}" for name, value in step.env.items()]
    return "\n".join(lines)
