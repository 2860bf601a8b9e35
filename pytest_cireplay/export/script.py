"""Writes a cell as a POSIX shell script. The Dockerfile and the tox file embed the same text."""

import json
import re
import shlex
from importlib.resources import files

from pytest_cireplay.conventions.event_payload import build_event_payload
from pytest_cireplay.conventions.probe_settings import build_probe_settings
from pytest_cireplay.export.cell import Export
from pytest_cireplay.export.comments import NO_SANDBOX_WARNING, format_comment, format_heading
from pytest_cireplay.export.quoting import check_visible, format_here_document
from pytest_cireplay.export.steps import apply_index_overrides, format_steps, list_index_overrides
from pytest_cireplay.guest import GUEST_DIRECTORY
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.project import Project

_USAGE = (
    "Run it from the project's root. Its arguments go to pytest; with KEEP=1 its directory stays. The step "
    "runner comes first, and is the same for every cell. CI's steps are at the end, in `write_cell`."
)
_ROOT_MARKERS = ("pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "requirements.txt", "tests", "test")
_STARTS_A_SERVER = re.compile(
    r"(?<!&)&(?:\s|$)|\b(?:service|systemctl|pg_ctl\w*|daemonize)\b|--daemon|--fork"
)
# Patterns for the files of `guest/` that an export embeds, by their directory in the control directory.
_EMBEDDED_FILES = {
    "_cireplay_probe": ("probe/*.py",),
    "inside": (
        *("export_*.py", "step_runner.py", "installer_config.py"),
        *("prefix.py", "install_missing.py", "unshadow.py", "*-front.sh"),
    ),
    "site": ("sitecustomize.py",),
    "bin": ("bin/sudo", "bin/pipx"),
}


def render_script(export: Export, project: Project) -> str:
    """Return the whole script."""
    head = [
        "#!/bin/sh",
        *format_heading(export),
        *format_comment(NO_SANDBOX_WARNING),
        *format_comment(_USAGE),
    ]
    return "\n".join([*head, "", format_prelude(), format_cell_section(export, project)])


def format_prelude() -> str:
    """Return the functions that are the same for every cell."""
    commands = []
    for directory, patterns in _EMBEDDED_FILES.items():
        for pattern in patterns:
            for file in sorted(GUEST_DIRECTORY.glob(pattern)):
                command = f"write_file control/{directory}/{file.name}"
                commands.append(format_here_document(command, file.read_text("utf-8")))
    bootstrap = files("pytest_cireplay.export").joinpath("bootstrap.sh").read_text("utf-8")
    return f"{bootstrap}\n{_format_function('write_runner', commands)}\n"


def format_cell_section(export: Export, project: Project) -> str:
    """Return the cell's settings and steps, and the call that runs them."""
    plan = export.plan
    variables = _build_copy_variables(plan, project)
    assignments = "\n".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    description = json.dumps(_describe_cell(export), indent=1, ensure_ascii=False)
    check_visible(assignments + description, "a variable or a selected test", "Remove it from the source.")
    commands = [format_here_document("write_file cell.json", description)]
    if "GITHUB_EVENT_PATH" in plan.variables:
        payload = build_event_payload(plan.variables, plan.cell.ci)
        commands.append(format_here_document("write_file control/event.json", json.dumps(payload)))
    commands += format_steps(plan)
    return "\n\n".join([assignments, _format_function("write_cell", commands), 'main "$@"\n'])


def _format_function(name: str, commands: list[str]) -> str:
    body = "\n\n".join(commands)
    return f"{name}() {{\n{body}\n}}"


def _build_copy_variables(plan: ReplayPlan, project: Project) -> dict[str, str]:
    """Return the shell variables that the bootstrap's `copy_project` reads."""
    history = "--tags" if plan.history.tags else "--no-tags"
    if plan.history.depth:
        history += f" --depth={plan.history.depth}"
    return {
        "checkout": plan.layout.checkout,
        "landmark": _find_root_marker(project),
        "commit": plan.commit or "",
        "history": history,
        "wheels": "\n".join(plan.read_only_mounts),
        "commits_edits": "yes" if plan.history.requires_clean_tree else "",
    }


def _describe_cell(export: Export) -> dict[str, object]:
    """Return the content of cell.json, which `guest/export_runner.py` reads."""
    plan = export.plan
    job_env = {}
    if seed := plan.seeds.get("hash-seed"):
        job_env = dict.fromkeys(("PYTHONHASHSEED", "TOX_HASH_SEED"), seed)
    job_env |= {name: apply_index_overrides(value, plan) for name, value in plan.variables.items()}
    probe_settings = build_probe_settings(plan) | {
        "checkout": plan.layout.checkout,
        "project_directory": plan.project_directory,
        "indexes": list_index_overrides(plan),
    }
    return {
        "workspace": plan.layout.workspace,
        "directories": [plan.layout.workspace, plan.layout.temp],
        "has_image": bool(plan.image and plan.cell.image),
        "needs_setuptools": not all(step.is_generated for step in plan.steps),
        "step_count": len(plan.steps),
        "set_up_step_count": _count_set_up_steps(plan),
        "unfinished_message": export.unfinished_message,
        "tests_are_from_ci": plan.selection.from_ci and bool(plan.selection.tests),
        "failures_count": export.failures_count,
        "pass_env": plan.pass_env,
        "job_env": job_env,
        "user_env": dict(plan.env),
        "probe": probe_settings,
    }


def _find_root_marker(project: Project) -> str:
    """Return a file by which the script recognizes the project's root."""
    directory = project.root / project.directory
    candidates = [*(directory / name for name in _ROOT_MARKERS), *sorted(directory.glob("*.py")), directory]
    return next(path for path in candidates if path.exists()).relative_to(project.root).as_posix()


def _count_set_up_steps(plan: ReplayPlan) -> int:
    """Return how many steps `docker build` runs: those before the first that tests or starts a server."""
    for index, step in enumerate(plan.steps):
        if step.runs_tests or (not step.is_generated and _STARTS_A_SERVER.search(step.script or "")):
            return index
    return len(plan.steps)
